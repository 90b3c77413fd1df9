"""NUTS in coordinates that a Gaussian approximation has whitened."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event
from typing import Any

import jax
import numpy as np
from jax import Array
from numpyro.infer.hmc import hmc

from bayesirl.inference.laplace import Gaussian
from bayesirl.inference.progress import progress
from bayesirl.inference.target import Target
from bayesirl.kernels import bridge

STATISTICS = {
    "diverging": lambda state: state.diverging,
    "energy": lambda state: state.energy,
    "n_steps": lambda state: state.num_steps,
    "acceptance_rate": lambda state: state.accept_prob,
    "step_size": lambda state: state.adapt_state.step_size,
    "lp": lambda state: -state.potential_energy,
}


@dataclass(frozen=True)
class Chains:
    """Unconstrained draws [chain, draw, parameters], and sampler statistics [chain, draw]."""

    z: np.ndarray
    statistics: dict[str, np.ndarray]


class Sampler:
    """Chains that start from draws of the Gaussian, run on all cores, and can be continued."""

    def __init__(
        self,
        target: Target,
        gaussian: Gaussian,
        chains: int,
        warmup: int,
        seed: int,
        target_accept: float = 0.8,
    ) -> None:
        self._gaussian, self._warmup = gaussian, warmup
        start, self._step = hmc(_whitened(target, gaussian))
        self._step = jax.jit(self._step)

        def initial(key: Array) -> Any:
            x = jax.random.normal(jax.random.fold_in(key, 1), gaussian.centre.shape)
            return start(
                x / 2,
                warmup,
                step_size=0.2,
                adapt_mass_matrix=False,
                target_accept_prob=target_accept,
                rng_key=key,
            )

        self._states = [initial(key) for key in jax.random.split(jax.random.key(seed), chains)]

    def run(self, draws: int) -> Chains:
        """The next draws of every chain, after any warm-up that is still due."""
        skipped, self._warmup, stop = self._warmup, 0, Event()

        def advance(chain: int) -> list[Any]:
            kept = []
            with jax.enable_x64():
                for _ in range(skipped + draws):
                    if stop.is_set():
                        break
                    state = self._states[chain] = self._step(self._states[chain])
                    row = [state.z, *(read(state) for read in STATISTICS.values())]
                    kept.append([np.asarray(value) for value in row])
                    bar.update()
            return [np.array(column) for column in zip(*kept[skipped:], strict=True)]

        total = len(self._states) * (skipped + draws)
        with progress("NUTS", total, "draw") as bar, ThreadPoolExecutor(bridge.cores()) as pool:
            try:
                x, *rest = map(
                    np.stack, zip(*pool.map(advance, range(len(self._states))), strict=True)
                )
            finally:
                stop.set()
        z = self._gaussian.centre + np.stack([self._gaussian.curvature.colour(rows) for rows in x])
        return Chains(z, dict(zip(STATISTICS, rest, strict=True)))


def _whitened(target: Target, gaussian: Gaussian) -> Any:
    def host(function: Any, x: Array) -> Array:
        def fill(out: np.ndarray, value: np.ndarray) -> None:
            out[:] = function(value)

        return bridge.call(fill, [jax.ShapeDtypeStruct(x.shape, x.dtype)], x)[0]

    curvature = gaussian.curvature
    colour = jax.custom_vjp(lambda x: host(curvature.colour, x))
    colour.defvjp(lambda x: (colour(x), None), lambda _, g: (host(curvature.colour_transposed, g),))
    return lambda x: target.potential(gaussian.centre + colour(x))
