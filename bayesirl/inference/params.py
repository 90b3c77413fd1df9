"""Any `numpyro.param`, set by maximising the marginal likelihood."""

from collections.abc import Callable, Iterable

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.distributions import biject_to
from scipy import optimize, special

from bayesirl.errors import InputError
from bayesirl.inference.curvature import Gaussian, IterativeCurvature
from bayesirl.inference.information import DENSE_LIMIT, curvature_at
from bayesirl.inference.mode import descend, find_mode
from bayesirl.inference.nuts import Sampler
from bayesirl.inference.target import Target
from bayesirl.progress import progress

# A log marginal likelihood this far below its peak is a third of a standard error from it.
LEVEL = 0.05
# Reweighted draws are trusted only near where they were drawn. At ½ the step is EM's.
CAUTION = 0.02
ATTEMPTS, DRAWS = 10, 600
# A search without gradients is the more exact, but its cost grows quickly past this many numbers.
FEW = 8
# For more: rounds of variational EM, the L-BFGS iterations in each, and the pairs of draws.
EM_ROUNDS, EM_ITERATIONS, EM_PAIRS = 40, 100, 4


def free_params(target: Target) -> list[str]:
    """A Flax wrapper whose weights all have priors leaves a param that holds nothing."""
    held = (name for name, value in target.params.items() if jax.tree.leaves(value))
    return [name for name in held if name not in target.sites.scale_of]


class Params:
    """A target's `free_params` as one unconstrained vector. Its searches return the target with
    other params, and whether they levelled off."""

    def __init__(self, target: Target, points: np.ndarray) -> None:
        self.names = free_params(target)
        first, self._unravel = ravel_pytree(target.jit(self._unconstrained, brief=True)())
        self.size = len(first)
        slopes = sum(np.abs(target.jit(self._value_and_grad)(first, z)[1][0]) for z in points)
        causes = {
            "it starts outside its constraint": self._where(~np.isfinite(first), any),
            "the density does not depend on it": self._where(np.equal(slopes, 0), all),
            f"there are over {DENSE_LIMIT} sampled parameters beside it; give it a prior with "
            "`numpyro.sample`": self.names * (target.size > DENSE_LIMIT),
        }
        for cause, names in causes.items():
            if names:
                raise InputError(f"the param {names[0]!r} cannot be fitted: {cause}")

    def maximise(self, target: Target) -> tuple[Target, bool]:
        return self._by_simplex(target) if self.size <= FEW else self._by_em(target)

    def maximise_by_nuts(self, target: Target, z: np.ndarray, seed: int) -> tuple[Target, bool]:
        """Alternate a chain from `z` with `step_from_draws`."""
        sampler = Sampler(target, 0.9, adapt=True)
        for _ in range(ATTEMPTS):
            sampler.start_at(z[None], seed)
            draws = sampler.run(DRAWS).z[0]
            sampler.target, level = self.step_from_draws(sampler.target, draws)
            if level:
                break
            z = draws[-1]
        return sampler.target, level

    def step_from_draws(self, target: Target, draws: np.ndarray) -> tuple[Target, bool]:
        """Geyer and Thompson's (1992) step from exact posterior draws, unless it is needless.

        The marginal likelihood changes by the mean over the draws of the change in the density.
        """

        def loss(value: np.ndarray) -> tuple[float, np.ndarray]:
            potentials, slopes, _ = self._at(target, value, draws)
            if not np.isfinite(change := now - potentials).all():
                return np.nan, value
            spread = change - change.mean()
            gain = special.logsumexp(change, b=1 / len(draws)) - CAUTION * spread.var()
            return -gain, (special.softmax(change) - 2 * CAUTION * spread / len(draws)) @ slopes

        now, slopes, _ = self._at(target, first := self._vector(target), draws)
        value, _, gain = descend(loss, first, _diagonal(1 + slopes.var(0)), 5)
        # Fitting n numbers to the draws gains about n/2 over their effective number by chance.
        level = gain < LEVEL + (self.size > FEW) * self.size / len(draws)
        return (target, True) if level else (self._set(target, value), False)

    def _by_simplex(self, target: Target) -> tuple[Target, bool]:
        """Climb Laplace's approximation, which kinks in a likelihood make slightly rough."""
        z, least = target.start, np.inf

        def loss(value: np.ndarray) -> float:
            nonlocal z, least
            trial = self._set(tuned, value)
            bar.update()
            if not np.isfinite(trial.value_and_grad(z)[0]):
                return np.inf
            mode, curvature = z, curvature_at(trial, z)
            for _ in range(10):
                mode, height, gain = descend(trial.value_and_grad, mode, curvature, 30, LEVEL / 10)
                curvature = curvature_at(trial, mode)
                if not gain > LEVEL:
                    break
            found = height + curvature.log_determinant / 2  # type: ignore[union-attr]
            if found < least:
                z, least = mode, found
            return float(np.nan_to_num(found, nan=np.inf))

        best = self._vector(target)
        with progress("fitting params", unit="step") as bar:
            # A simplex can collapse short of the peak, so it starts afresh while that helps.
            for attempt in range(ATTEMPTS):
                mode = find_mode(target, rough=True)
                tuned, z, least = mode.target, mode.z, np.inf
                before, steps = loss(best), (-1) ** attempt * np.diag(0.2 + 0.2 * np.abs(best))
                options = {
                    "initial_simplex": np.vstack([best, best + steps]),
                    "xatol": np.inf,
                    "fatol": LEVEL / 10,
                    "maxfev": 100 * len(best),
                }
                best = optimize.minimize(loss, best, method="Nelder-Mead", options=options).x
                target = self._set(target, best)
                if attempt and before - least < LEVEL:
                    return target, True
        return target, False

    def _by_em(self, target: Target) -> tuple[Target, bool]:
        """Climb the evidence lower bound in the params and a Gaussian's centre together."""

        def loss(both: np.ndarray) -> tuple[float, np.ndarray]:
            value, z = np.split(both, [self.size])
            potentials, *slopes = self._at(target, value, z + offsets)
            return potentials.mean(), np.hstack(slopes).mean(0)

        mode = find_mode(target, rough=True)
        target, value, z = mode.target, self._vector(target), mode.z
        pairs, level = min(EM_PAIRS * target.size, 16 * EM_PAIRS), False
        with progress("fitting params", unit="round") as bar:
            for _ in range(EM_ROUNDS):
                offsets = Gaussian(z, curvature_at(target, z)).offsets(0, pairs)
                scaling = _diagonal(
                    np.append(np.ones(self.size), np.maximum(offsets.var(0), 1) ** -1)
                )
                both, _, gain = descend(loss, np.append(value, z), scaling, EM_ITERATIONS)
                value, z = np.split(both, [self.size])
                target = self._set(target, value)
                bar.update()
                # A log-likelihood gains a half for each number that is fitted to noise.
                if level := bool(gain < LEVEL * self.size):
                    break
        return target, level

    def _at(self, target: Target, value: np.ndarray, draws: np.ndarray) -> list[np.ndarray]:
        """The potential at each draw, and its gradients in the params and in the draw."""
        found = (target.jit(self._value_and_grad)(value, z) for z in draws)
        return [*map(np.array, zip(*((height, *slopes) for height, slopes in found), strict=True))]

    def _vector(self, target: Target) -> np.ndarray:
        return np.asarray(ravel_pytree(target.jit(self._unconstrained)())[0])

    def _set(self, target: Target, value: np.ndarray) -> Target:
        return target.with_params(jax.device_get(target.jit(self._constrained, brief=True)(value)))

    def _unconstrained(self, target: Target) -> dict[str, Array]:
        return {n: biject_to(target.sites.constraints[n]).inv(target.params[n]) for n in self.names}

    def _constrained(self, target: Target, value: Array) -> dict[str, Array]:
        constraints = target.sites.constraints
        return {name: biject_to(constraints[name])(x) for name, x in self._unravel(value).items()}

    def _value_and_grad(self, target: Target, value: Array, z: Array) -> tuple[Array, Array]:
        def potential(value: Array, z: Array) -> Array:
            return target.with_params(self._constrained(target, value)).potential(z)

        return jax.value_and_grad(potential, (0, 1))(value, z)

    def _where(self, mask: np.ndarray, join: Callable[[Iterable[bool]], bool]) -> list[str]:
        found = self._unravel(1.0 * mask)
        return [name for name in self.names if join(ravel_pytree(found[name])[0].tolist())]


def _diagonal(precision: np.ndarray) -> IterativeCurvature:
    return IterativeCurvature(np.zeros_like, lambda _: np.zeros((1, len(precision))), precision)
