"""The Gaussian approximation of a posterior."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayesirl.inference.curvature import Gaussian, is_dense
from bayesirl.inference.information import hidden_sites, marginal_curvature
from bayesirl.inference.mode import Mode, descent_for, find_mode
from bayesirl.inference.newton import ValueAndGrad
from bayesirl.inference.posterior import Posterior
from bayesirl.inference.skew import Skew, skew_of
from bayesirl.inference.target import Target
from bayesirl.progress import progress

# The centre has settled once a round moves it by less than this many sds.
SETTLED = 0.15
MOST_ROUNDS = 12
# A `Skew` takes some hundreds of gradients and several curvatures, so large fits go without.
SKEW_PAIRS, SKEW_PARAMETERS, SKEW_OBSERVATIONS = 16, 1000, 10_000
# Pairs of draws times parameters. With many parameters, their errors average out over few pairs.
PROBED, FEWEST_PAIRS, MOST_PAIRS = 16_000, 4, 24
# Up to so many, a smooth likelihood is cheap enough for twice the fewest pairs.
FEW_OBSERVATIONS = 30_000
# With so many observations for each parameter, the kinks of their mean over the probes are slight.
PLENTY = 20


class Probes(NamedTuple):
    """The potential [n] and its gradient [n, parameters] at `Gaussian.offsets` from a point."""

    offsets: np.ndarray
    values: np.ndarray
    gradients: np.ndarray

    @classmethod
    def around(cls, value_and_grad: ValueAndGrad, z: np.ndarray, offsets: np.ndarray) -> Probes:
        values, gradients = zip(*map(value_and_grad, z + offsets), strict=True)
        return cls(offsets, np.array(values), np.array(gradients))


@dataclass(frozen=True)
class Approximation:
    """A Gaussian, with the problems and diagnostics of the search that found it.

    Attributes:
        probes: Around its centre, if the search left any. They test it at no further cost.
    """

    target: Target
    gaussian: Gaussian
    problems: list[str]
    diagnostics: dict[str, Any]
    probes: Probes | None = None

    def sample(self, method: str, draws: int, seed: int) -> Posterior:
        """Independent draws, as one chain: an R̂ across several would pass whatever went wrong."""
        z, skews = self.gaussian.sample(np.random.default_rng([seed, 1]), draws), _skews(self)
        z += sum(skew.shift(z - self.gaussian.centre) for skew in skews)
        exact = None if skews else self.gaussian
        return Posterior(self.target, method, z[None], self.problems, self.diagnostics, {}, exact)


def approximate(target: Target, seed: int, at_mode: bool = False) -> Approximation:
    """`at_mode` leaves the Gaussian where the search for the mode ended."""
    found = around(find_mode(target, rough=not at_mode))
    return found if at_mode else recentred(found, seed)


def around(mode: Mode) -> Approximation:
    diagnostics = {"rounds": len(mode.log_density), "log_density": mode.log_density[-1]}
    problems = [] if mode.converged else ["the search for the mode was still climbing at its end"]
    return Approximation(mode.target, gaussian_at(mode.target, mode.z), problems, diagnostics)


def gaussian_at(target: Target, z: np.ndarray) -> Gaussian:
    """Laplace's approximation, if `z` is the mode."""
    return Gaussian(z, marginal_curvature(target, z))


def recentred(found: Approximation, seed: int, size: int | None = None) -> Approximation:
    """Move the Gaussian to where the potential's mean over it is least, as variational Bayes does.

    With many effects, the mode explains bad evidence better than a typical draw does, and so finds
    too little of it. The mean is taken over fixed pairs of opposite draws. The curvature is renewed
    once, after the first round, unless the likelihood is smooth: renewing it always can oscillate.
    Its moves are measured as if shared among `size` parameters, by default all.
    """
    target, (z, curvature) = found.target, found.gaussian
    pairs = int(np.clip(PROBED // len(z), FEWEST_PAIRS, MOST_PAIRS))
    if target.sites.smooth and target.sites.observations <= FEW_OBSERVATIONS:
        pairs = max(pairs, 2 * FEWEST_PAIRS)
    renewals, size = int(not target.sites.smooth), size or len(z)
    # Without a dense factor, L-BFGS takes twice the gradients of Newton's method.
    plentiful = target.sites.observations >= PLENTY * len(z) and not is_dense(curvature)
    descent = descent_for(target.sites.smooth or plentiful, damping=target.sites.smooth)
    best: Probes | None = None
    best_at = z

    def averaged(z: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, best_at
        # Each round begins where the last one ended.
        known = best if np.array_equal(z, best_at) else None
        probes = known or Probes.around(target.value_and_grad, z, offsets)
        if best is None or probes.values.mean() <= best.values.mean():
            best, best_at = probes, z
        bar.update()
        return probes.values.mean(), probes.gradients.mean(0)

    with progress("centring the Gaussian", unit="step") as bar:
        for done in range(MOST_ROUNDS):
            if done <= renewals:
                offsets, best = Gaussian(z, curvature).offsets(seed, pairs), None
            z, _, gain = descent(averaged, z, curvature, 8, SETTLED**2 * size / 4)
            shift = float(np.sqrt(2 * gain / size))
            if done < renewals:
                curvature = marginal_curvature(target, z)
            elif not shift > SETTLED:
                break
    moving = [f"the Gaussian's centre was still moving, by {shift:.2f} sd"] * (not shift <= SETTLED)
    return replace(
        found,
        gaussian=Gaussian(z, curvature),
        problems=found.problems + moving,
        diagnostics=found.diagnostics | {"last_shift": shift},
        probes=best,
    )


def _skews(found: Approximation) -> list[Skew]:
    """For each of the `hidden_sites` that is one number."""
    target, gaussian = found.target, found.gaussian
    large = target.size > SKEW_PARAMETERS or target.sites.observations > SKEW_OBSERVATIONS
    if large or target.sites.smooth or not is_dense(gaussian.curvature) or found.probes is None:
        return []

    sites = (target.sites.positions[name] for name in hidden_sites(target, gaussian.centre))
    offsets = found.probes.offsets[: 2 * SKEW_PAIRS]
    skews = (skew_of(target, gaussian, offsets, at.item()) for at in sites if len(at) == 1)
    return [skew for skew in skews if skew]
