"""NUTS with a Gaussian approximation's covariance as its mass matrix."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Event
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.hmc_util import dual_averaging
from numpyro.infer.util import ParamInfo

from bayesirl.inference.curvature import (
    AnyCurvature,
    CorrectedCurvature,
    DenseCurvature,
    Gaussian,
    IterativeCurvature,
)
from bayesirl.inference.mass import Spread
from bayesirl.inference.target import Target
from bayesirl.kernels import bridge, threads
from bayesirl.progress import progress

WARMUP = 60
# With no Gaussian to go by, warm-up also has to learn the mass matrix, which is dense up to a size.
FULL_WARMUP, DENSE_MASS = 400, 20
# After its first `SETTLING` draws, warm-up shows whether a better mass matrix is worth learning: it
# is if draws take over `LONG` steps, and the Gaussian's shape is wrong by `MISMATCH`.
SETTLING, LONG, MISMATCH = 15, 40, 1.5
# It is learned in rounds, from this many draws for each parameter, of which there may be so many.
LEARNING_DRAWS, MOST_LEARNED = (1.25, 3), 1000
# NumPyro's schedule would restart this six draws before `WARMUP` ends, so it is run directly. The
# first step is a fair guess, and the usual gamma of 0.05 swings too widely to settle so soon.
_begin_averaging, _average = dual_averaging(gamma=0.1)
# Compiled code finds a curvature by its id, so that the same code serves any of them.
_on_host: WeakValueDictionary[int, AnyCurvature] = WeakValueDictionary()


@dataclass(frozen=True)
class Chains:
    """Unconstrained draws [chain, draw, parameters], and sampler statistics [chain, draw]."""

    z: np.ndarray
    statistics: dict[str, np.ndarray]


class Frame(NamedTuple):
    """z = centre + `scale` applied to x, then the low-rank `correction` of a `CorrectedCurvature`.

    `scale` is a matrix, a diagonal, or the id of a curvature whose own products are called.
    """

    centre: Any
    scale: Any
    correction: Any = None

    @classmethod
    def of(cls, gaussian: Gaussian) -> Frame:
        centre, curvature = gaussian.centre, gaussian.curvature
        corrected = curvature if isinstance(curvature, CorrectedCurvature) else None
        if isinstance(base := corrected.base if corrected else curvature, IterativeCurvature):
            return cls(
                centre, base.unwhiten(np.ones(len(centre))), corrected and corrected.correction
            )
        # A triangular product in float32 is faster, but only a CPU can call it.
        if len(centre) > DenseCurvature.SMALL and jax.default_backend() == "cpu":
            _on_host[id(curvature)] = curvature
            return cls(centre, np.int64(id(curvature)))
        return cls(centre, curvature.unwhiten(np.eye(len(centre))))

    def position(self, x: Array) -> Array:
        if self.scale.ndim == 0:
            return self.centre + _unwhiten_on_host(self.scale, x)
        offset = x @ self.scale if self.scale.ndim == 2 else x * self.scale
        if self.correction:
            offset += offset @ self.correction[0].T @ self.correction[1]
        return self.centre + offset


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tuning:
    """Warm-up only has to find a step size, unless it is to `adapt` as stock NumPyro does."""

    target_accept: float
    adapt: bool = field(metadata={"static": True})


class Sampler:
    """Chains that run on all cores and can be continued.

    Samplers share their compiled code wherever their targets do.
    """

    def __init__(self, target: Target, target_accept: float, adapt: bool = False) -> None:
        self.target, self._tuning = target, jax.device_put(Tuning(target_accept, adapt))

    def start(self, gaussian: Gaussian, chains: int, seed: int) -> None:
        """Warm up new chains, from draws of the Gaussian."""
        size, self._rng = len(gaussian.centre), np.random.default_rng(seed)
        self._gaussian = gaussian  # This also keeps it in `_on_host`.
        warm = self._warm_up(Frame.of(gaussian), self._rng.standard_normal((chains, size)))
        if size <= MOST_LEARNED and warm.statistics["n_steps"][:, SETTLING:].mean() > LONG:
            self._learn_mass(warm.z[:, SETTLING:])

    def start_at(self, points: np.ndarray, seed: int) -> None:
        """Warm up a chain that is to `adapt` from each of these points."""
        size, self._rng = points.shape[1], np.random.default_rng(seed)
        self._warm_up(Frame(np.zeros(size), np.ones(size)), points)

    def retune(self, target_accept: float) -> None:
        """Warm up again from where the chains are, for another acceptance rate."""
        self._tuning = jax.device_put(replace(self._tuning, target_accept=target_accept))
        points = np.array([state.z for state in self._states])
        self._warm_up(self._frame, points)

    def run(self, draws: int, label: str = "NUTS") -> Chains:
        """The next draws of every chain."""
        step, stop = partial(self.target.jit(_step), self._frame, self._tuning), Event()

        def advance(chain: int) -> Any:
            rows: list[Any] = []
            with jax.enable_x64():
                while len(rows) < draws and not stop.is_set():
                    self._states[chain], row = step(self._states[chain])
                    rows.append(jax.device_get(row))
                    bar.update()
            return _stack(rows)

        total = len(self._states) * draws
        with progress(label, total, "draw") as bar, ThreadPoolExecutor(threads.cores()) as pool:
            try:
                found = _stack([*pool.map(advance, range(len(self._states)))])
            finally:
                stop.set()
        return Chains(found.pop("z"), found)

    def _warm_up(self, frame: Frame, points: np.ndarray) -> Chains:
        self._frame = jax.device_put(frame)
        keys = jax.random.split(jax.random.key(self._rng.integers(2**31)), len(points))
        initial = partial(self.target.jit(_initial), self._frame, self._tuning)
        self._states = [initial(*pair) for pair in zip(keys, points, strict=True)]
        return self.run(FULL_WARMUP if self._tuning.adapt else WARMUP, "warming up")

    def _learn_mass(self, z: np.ndarray) -> None:
        """From the draws of all the chains together, if they show the Gaussian to be at fault."""
        chains, _, size = z.shape
        if not self._spread(z).mismatch > MISMATCH:
            return
        for each in LEARNING_DRAWS:
            if (lacking := math.ceil(each * size / chains) - z.shape[1]) > 0:
                z = np.hstack([z, self.run(lacking, "warming up").z])
            centre, curvature = self._gaussian = self._spread(z).gaussian()
            x = np.linalg.solve(curvature.unwhiten(np.eye(size)).T, (z[:, -1] - centre).T).T
            z = np.hstack([z, self._warm_up(Frame.of(self._gaussian), x).z])

    def _spread(self, z: np.ndarray) -> Spread:
        z = z.reshape(-1, z.shape[-1])
        return Spread.of(self._gaussian, z, np.array([self.target.value_and_grad(x)[1] for x in z]))


def _kernel(
    target: Target, frame: Frame, tuning: Tuning, start: Array | ParamInfo, key: Array
) -> tuple[HMCState, Callable[[HMCState], HMCState]]:
    """A first state and the transition, which NumPyro sets up only while it makes that state."""
    begin, transition = hmc(lambda x: target.potential(frame.position(x)))
    state = begin(
        start,
        FULL_WARMUP * tuning.adapt,
        step_size=0.5 * target.size**-0.25,
        adapt_step_size=tuning.adapt,
        adapt_mass_matrix=tuning.adapt,
        dense_mass=tuning.adapt and target.size <= DENSE_MASS,
        target_accept_prob=tuning.target_accept,
        rng_key=key,
    )
    return state, transition


def _initial(target: Target, frame: Frame, tuning: Tuning, key: Array, x: Array) -> HMCState:
    state = _kernel(target, frame, tuning, x, key)[0]
    if tuning.adapt:
        return state
    averages = _begin_averaging(jnp.log(state.adapt_state.step_size))
    return state._replace(adapt_state=state.adapt_state._replace(ss_state=averages))


def _step(
    target: Target, frame: Frame, tuning: Tuning, state: HMCState
) -> tuple[HMCState, dict[str, Array]]:
    here = ParamInfo(state.z, state.potential_energy, state.z_grad)
    state = _kernel(target, frame, tuning, here, state.rng_key)[1](state)
    if not tuning.adapt:
        state = _with_tuned_step(state, tuning.target_accept)
    return state, {
        "z": frame.position(state.z),
        "diverging": state.diverging,
        "energy": state.energy,
        "n_steps": state.num_steps,
        "acceptance_rate": state.accept_prob,
        "step_size": state.adapt_state.step_size,
        "lp": -state.potential_energy,
    }


def _with_tuned_step(state: HMCState, target_accept: float) -> HMCState:
    tuned = state.adapt_state
    averages = _average(target_accept - state.accept_prob, tuned.ss_state)
    latest, average = jnp.exp(averages[0]), jnp.exp(averages[1])
    size = jnp.select([state.i < WARMUP, state.i == WARMUP], [latest, average], tuned.step_size)
    return state._replace(adapt_state=tuned._replace(step_size=size, ss_state=averages))


def _call_curvature(method: str, curvature: Array, x: Array) -> Array:
    def fill(out: np.ndarray, curvature: np.ndarray, x: np.ndarray) -> None:
        out[:] = getattr(_on_host[int(curvature)], method)(x)

    return bridge.call(fill, [jax.ShapeDtypeStruct(x.shape, x.dtype)], curvature, x)[0]


_unwhiten_on_host = jax.custom_vjp(lambda curvature, x: _call_curvature("unwhiten", curvature, x))
_unwhiten_on_host.defvjp(
    lambda curvature, x: (_unwhiten_on_host(curvature, x), curvature),
    lambda curvature, g: (None, _call_curvature("unwhiten_transposed", curvature, g)),
)


def _stack(rows: list[Any]) -> Any:
    return jax.tree.map(lambda *values: np.stack(values), *rows)
