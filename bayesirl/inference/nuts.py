"""NUTS in coordinates that a Gaussian approximation has whitened."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc import hmc

from bayesirl.inference.curvature import DenseCurvature
from bayesirl.inference.laplace import Gaussian
from bayesirl.inference.target import Target
from bayesirl.kernels import bridge
from bayesirl.progress import progress

WARMUP = 60


@dataclass(frozen=True)
class Chains:
    """Unconstrained draws [chain, draw, parameters], and sampler statistics [chain, draw]."""

    z: np.ndarray
    statistics: dict[str, np.ndarray]


class Sampler:
    """Chains that run on all cores and can be continued. Warm-up only has to find a step size."""

    def __init__(self, target: Target, target_accept: float) -> None:
        def whitened(centre: Array, matrix: Array | None) -> Callable[[Array], Array]:
            if matrix is None:
                return lambda x: target.potential(centre + self._colour(x))
            return lambda x: target.potential(centre + x @ matrix)

        begin, transition = hmc(potential_fn_gen=whitened)

        def initial(key: Array, frame: Any) -> Any:
            x = jax.random.normal(jax.random.fold_in(key, 1), target.start.shape)
            return begin(
                x,
                0,
                step_size=0.5 * len(x) ** -0.25,
                adapt_step_size=False,
                adapt_mass_matrix=False,
                model_args=frame,
                rng_key=key,
            )

        def step(state: Any, frame: Any) -> tuple[Any, dict[str, Array]]:
            state = transition(state, frame)
            # NumPyro restarts its tuning in the last tenth of warm-up, which here is too short.
            rate = (state.i <= WARMUP) * 4 / (4 + state.i)
            miss = (state.accept_prob - target_accept) / (2 * (1 - target_accept)) ** 0.5
            size = state.adapt_state.step_size * jnp.exp(rate * miss)
            state = state._replace(adapt_state=state.adapt_state._replace(step_size=size))
            return state, {
                "x": state.z,
                "diverging": state.diverging,
                "energy": state.energy,
                "n_steps": state.num_steps,
                "acceptance_rate": state.accept_prob,
                "step_size": state.adapt_state.step_size,
                "lp": -state.potential_energy,
            }

        self._initial, self._step = target.compile(initial), target.compile(step)

    def start(self, gaussian: Gaussian, chains: int, seed: int) -> None:
        """Begin new chains, from draws of the Gaussian."""
        self._gaussian, self._warmup = gaussian, WARMUP
        size = len(gaussian.centre)
        matrix = gaussian.curvature.colour(np.eye(size)) if size <= DenseCurvature.SMALL else None
        self._frame = jax.device_put((gaussian.centre, matrix))
        keys = jax.random.split(jax.random.key(seed), chains)
        self._states = [self._initial(key, self._frame) for key in keys]

    def run(self, draws: int) -> Chains:
        """The next draws of every chain, after any warm-up that is still due."""
        skipped, self._warmup, stop = self._warmup, 0, Event()

        def advance(chain: int) -> Any:
            rows: list[Any] = []
            with jax.enable_x64():
                while len(rows) < skipped + draws and not stop.is_set():
                    self._states[chain], row = self._step(self._states[chain], self._frame)
                    rows.append(jax.device_get(row))
                    bar.update()
            return _stack(rows[skipped:])

        total = len(self._states) * (skipped + draws)
        with progress("NUTS", total, "draw") as bar, ThreadPoolExecutor(bridge.cores()) as pool:
            try:
                found = _stack([*pool.map(advance, range(len(self._states)))])
            finally:
                stop.set()
        offsets = [self._gaussian.curvature.colour(chain) for chain in found.pop("x")]
        return Chains(self._gaussian.centre + np.stack(offsets), found)

    def _colour(self, x: Array) -> Array:
        """The Gaussian's own products, for a matrix that is too large to multiply by in full."""

        def on_host(method: str, x: Array) -> Array:
            def fill(out: np.ndarray, value: np.ndarray) -> None:
                out[:] = getattr(self._gaussian.curvature, method)(value)

            return bridge.call(fill, [jax.ShapeDtypeStruct(x.shape, x.dtype)], x)[0]

        colour = jax.custom_vjp(lambda x: on_host("colour", x))
        colour.defvjp(lambda x: (colour(x), None), lambda _, g: (on_host("colour_transposed", g),))
        return colour(x)


def _stack(rows: list[Any]) -> Any:
    return jax.tree.map(lambda *values: np.stack(values), *rows)
