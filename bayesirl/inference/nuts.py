"""NUTS in coordinates that a Gaussian approximation has whitened."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc import hmc

from bayesirl.inference.curvature import (
    CorrectedCurvature,
    DenseCurvature,
    Gaussian,
    IterativeCurvature,
)
from bayesirl.inference.target import Target
from bayesirl.kernels import bridge
from bayesirl.progress import progress

WARMUP = 60
# With no Gaussian to go by, warm-up also has to learn the mass matrix, which is dense up to a size.
FULL_WARMUP, DENSE_MASS = 400, 20


@dataclass(frozen=True)
class Chains:
    """Unconstrained draws [chain, draw, parameters], and sampler statistics [chain, draw]."""

    z: np.ndarray
    statistics: dict[str, np.ndarray]


class Frame(NamedTuple):
    """z = centre + `scale` applied to x, then the low-rank `correction` of a `CorrectedCurvature`.

    `scale` is a matrix, a diagonal, or None where the Gaussian's own products are called.
    """

    centre: Any
    scale: Any
    correction: Any = None

    @classmethod
    def of(cls, gaussian: Gaussian) -> "Frame":
        centre, curvature = gaussian.centre, gaussian.curvature
        corrected = curvature if isinstance(curvature, CorrectedCurvature) else None
        if isinstance(base := corrected.base if corrected else curvature, IterativeCurvature):
            return cls(
                centre, base.unwhiten(np.ones(len(centre))), corrected and corrected.correction
            )
        # A triangular product in float32 is faster, but only a CPU can call it.
        on_host = len(centre) > DenseCurvature.SMALL and jax.default_backend() == "cpu"
        return cls(centre, None if on_host else curvature.unwhiten(np.eye(len(centre))))

    def position(self, x: Array) -> Array:
        offset = x @ self.scale if self.scale.ndim == 2 else x * self.scale
        if self.correction:
            offset += offset @ self.correction[0].T @ self.correction[1]
        return self.centre + offset


class Sampler:
    """Chains that run on all cores and can be continued.

    Warm-up only has to find a step size, unless it is to `adapt` as stock NumPyro does.
    Before a start, `target` may be set to one that shares its compiled code.
    """

    def __init__(self, target: Target, target_accept: float, adapt: bool = False) -> None:
        self.target = target

        def whitened(target: Target, frame: Frame) -> Callable[[Array], Array]:
            if frame.scale is None:
                return lambda x: target.potential(frame.centre + self._unwhiten(x))
            return lambda x: target.potential(frame.position(x))

        begin, transition = hmc(potential_fn_gen=whitened)

        def initial(target: Target, key: Array, x: Array | None, frame: Frame) -> Any:
            size = target.size
            return begin(
                jax.random.normal(jax.random.fold_in(key, 1), (size,)) if x is None else x,
                FULL_WARMUP * adapt,
                step_size=0.5 * size**-0.25,
                adapt_step_size=adapt,
                adapt_mass_matrix=adapt,
                dense_mass=adapt and size <= DENSE_MASS,
                target_accept_prob=target_accept,
                model_args=(target, frame),
                rng_key=key,
            )

        def step(target: Target, state: Any, frame: Frame) -> tuple[Any, dict[str, Array]]:
            state = transition(state, (target, frame))
            # NumPyro restarts its tuning in the last tenth of warm-up, which here is too short.
            rate = (not adapt) * (state.i <= WARMUP) * 4 / (4 + state.i)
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

        self._initial, self._step = initial, step

    def start(self, gaussian: Gaussian, chains: int, seed: int) -> None:
        """Begin new chains, from draws of the Gaussian."""
        self._gaussian = gaussian
        self._begin(Frame.of(gaussian), [None] * chains, WARMUP, seed)

    def start_at(self, points: np.ndarray, seed: int) -> None:
        """Begin a chain that is to `adapt` at each of these points."""
        size = points.shape[1]
        self._begin(Frame(np.zeros(size), np.ones(size)), list(points), FULL_WARMUP, seed)

    def _begin(self, frame: Frame, points: list[Any], warmup: int, seed: int) -> None:
        self._frame, self._warmup = jax.device_put(frame), warmup
        keys = jax.random.split(jax.random.key(seed), len(points))
        initial = self.target.jit(self._initial)
        self._states = [initial(*pair, self._frame) for pair in zip(keys, points, strict=True)]

    def run(self, draws: int) -> Chains:
        """The next draws of every chain, after any warm-up that is still due."""
        skipped, self._warmup, stop = self._warmup, 0, Event()
        step = self.target.jit(self._step)

        def advance(chain: int) -> Any:
            rows: list[Any] = []
            with jax.enable_x64():
                while len(rows) < skipped + draws and not stop.is_set():
                    self._states[chain], row = step(self._states[chain], self._frame)
                    rows.append(jax.device_get(row))
                    bar.update()
            return _stack(rows[skipped:])

        total = len(self._states) * (skipped + draws)
        with progress("NUTS", total, "draw") as bar, ThreadPoolExecutor(bridge.cores()) as pool:
            try:
                found = _stack([*pool.map(advance, range(len(self._states)))])
            finally:
                stop.set()
        x, frame = found.pop("x"), jax.device_get(self._frame)
        if frame.scale is not None:
            return Chains(frame.position(x), found)
        return Chains(frame.centre + np.stack([*map(self._gaussian.curvature.unwhiten, x)]), found)

    def _unwhiten(self, x: Array) -> Array:
        """The Gaussian's own products, for a matrix that is too large to multiply by in full."""

        def on_host(method: str, x: Array) -> Array:
            def fill(out: np.ndarray, value: np.ndarray) -> None:
                out[:] = getattr(self._gaussian.curvature, method)(value)

            return bridge.call(fill, [jax.ShapeDtypeStruct(x.shape, x.dtype)], x)[0]

        unwhiten = jax.custom_vjp(lambda x: on_host("unwhiten", x))
        unwhiten.defvjp(
            lambda x: (unwhiten(x), None), lambda _, g: (on_host("unwhiten_transposed", g),)
        )
        return unwhiten(x)


def _stack(rows: list[Any]) -> Any:
    return jax.tree.map(lambda *values: np.stack(values), *rows)
