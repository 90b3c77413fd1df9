"""Whether a Gaussian can stand for the posterior."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from bayesirl.inference.curvature import DenseCurvature, Gaussian, is_dense
from bayesirl.inference.laplace import Approximation
from bayesirl.inference.mode import descend
from bayesirl.inference.refine import can_refine
from bayesirl.inference.target import Target
from bayesirl.kernels.simd import LANES

PROBES = 8 * LANES
FEW_PARAMETERS = 100
# A parameter is held by making its precision this many times as great.
HELD = 1e8
# With very many observations, any curve in the posterior's valleys raises the stiffness: it is 1.9
# for 10,000 real trips. So a fit that is too large to refine has a higher limit.
MOST_STIFFNESS, MOST_IF_LARGE = 1.3, 5.0
# A mode this far below the centre in log density holds too little to matter.
NEGLIGIBLE_MODE = 4.0
# A marginal is wrong if its mean is off by half an sd, or its 90% interval holds under 75%.
MOST_DISTANCE, LEAST_COVERAGE = 0.2, 0.75


@dataclass(frozen=True)
class Fidelity:
    """If the posterior were the Gaussian, a Newton step from any draw would reach the centre.

    The thresholds are from priors of many shapes on small cities, set beside NUTS.

    Attributes:
        miss: [parameters], the sd of where such steps end, in the Gaussian's sds.
        priors_miss: The part of a typical step's miss that is due to the prior and to its map to
            the likelihood. The likelihood's own kinks and walls add more without doing harm.
        reach: The share of the way that the steps go. It is small if the Gaussian is too narrow.
        kinked: Whether the likelihood's part could be told from the prior's.
    """

    miss: np.ndarray
    priors_miss: np.ndarray
    reach: np.ndarray
    kinked: bool

    @property
    def close(self) -> bool:
        """Whether the Gaussian is nearly exact, or no worse than under the built-in priors."""
        if not self.kinked:
            return bool(((self.miss < 0.5) & (self.reach > 0.8)).all())
        as_built_in = (self.priors_miss < 0.5) & (self.miss < 6)
        return bool((((self.miss < 0.75) | as_built_in) & (self.reach > 0.8)).all())

    @property
    def wrong(self) -> np.ndarray:
        """[parameters]. Between this and `close`, only NUTS can tell."""
        return ~((self.priors_miss < 1.5) & (self.reach > 0.3))


def stiffness(found: Approximation) -> float:
    """The posterior's curvature over the Gaussian's, on average over its draws and its directions.

    It is 1 for the best Gaussian, and far more for one that reaches past walls in the likelihood.
    """
    if found.probes is None:
        return 1.0
    offsets, _, gradients = found.probes
    if (size := offsets.shape[1]) > FEW_PARAMETERS:
        return float(np.vecdot(offsets, gradients).mean() / size)
    if not np.isfinite(gradients).all():
        return np.nan
    # Over few parameters that is noisy, so each is measured against its own draws.
    steps = found.gaussian.curvature.solve(gradients)
    return float(np.mean((steps * offsets).sum(0) / (offsets**2).sum(0)))


def misfit(found: Approximation) -> str:
    """What the Gaussian's own probes show to be wrong with it, if anything."""
    most = MOST_STIFFNESS if can_refine(found.target) else MOST_IF_LARGE
    if 1 / MOST_STIFFNESS < (ratio := stiffness(found)) < most:
        return ""
    return f"the posterior is far from Gaussian: it bends {ratio:.2g} times as much as this one"


def examine(
    found: Approximation, starts: np.ndarray, seed: int
) -> tuple[bool, str, np.ndarray | None]:
    """Under a prior of any shape: whether the Gaussian is close, any fault, and any rival mode."""
    target, gaussian = found.target, found.gaussian
    measured = fidelity(target, gaussian, seed)
    if wrong := target.sites.holding(measured.wrong):
        return False, f"the posterior of {', '.join(map(repr, wrong))} is far from Gaussian", None
    if (rival := rival_mode(target, gaussian, starts)) is not None:
        return False, "the posterior has more than one mode", rival
    return measured.close, "", None


def _gradients(target: Target, centre: Array, offset: Array) -> tuple[Array, Array]:
    """The potential's, and what is left of it once the prior and its map are made linear."""

    def distributions(z: Array) -> list[Any]:
        return [one.distribution for one in target.observations(z).values()]

    def potential(each: list[Any]) -> Any:
        pairs = zip(each, target.observations(centre).values(), strict=True)
        return -sum(one.log_prob(seen.value).sum() for one, seen in pairs)

    slope = jax.grad(target.prior_potential)
    here, pull_here = jax.vjp(distributions, centre + offset)
    pull_centre = jax.vjp(distributions, centre)[1]
    force = jax.grad(potential, allow_int=True)(here)
    whole = slope(centre + offset) + pull_here(force)[0]
    return whole, whole - pull_centre(force)[0] - jax.jvp(slope, (centre,), (offset,))[1]


def fidelity(target: Target, gaussian: Gaussian, seed: int) -> Fidelity:
    (centre, curvature), tested = gaussian, target.sites.tested
    if not tested.all() and len(centre) <= DenseCurvature.SMALL:
        # Among few parameters, the familiar ones would blur the rest unless they were held.
        precision = np.linalg.inv(curvature.solve(np.eye(len(centre))))
        curvature = DenseCurvature(precision + HELD * np.diag(~tested * precision.diagonal()))
    offsets = curvature.sample(np.random.default_rng([seed, 2]), PROBES)
    # Only a likelihood with a fast curvature is known to have harmless kinks.
    if kinked := 0 < len(target.sites.informed) == len(target.sites.observed):
        compiled = target.jit(_gradients, brief=len(centre) <= DenseCurvature.SMALL)
        found = np.stack([compiled(centre, offset) for offset in offsets], axis=1)
    else:
        found = np.array([[target.value_and_grad(z)[1] for z in centre + offsets]])
    blocks = np.nan_to_num(found).reshape(-1, LANES, len(centre))
    steps = np.where(
        np.isfinite(found), np.reshape([*map(curvature.solve, blocks)], found.shape), np.nan
    )
    steps, offsets = steps / offsets.std(0), offsets / offsets.std(0)
    misses = [steps[0] - offsets, *steps[1:]]
    from scipy import stats  # It is slow to import.

    typical = stats.median_abs_deviation(misses, axis=1, scale="normal").min(0)
    reach = ((steps[0] - steps[0].mean(0)) * offsets).mean(0)
    return Fidelity(tested * misses[0].std(0), tested * typical, np.where(tested, reach, 1), kinked)


def rival_mode(target: Target, gaussian: Gaussian, starts: np.ndarray) -> np.ndarray | None:
    """A point found from one of `starts` that is about as probable as the mode, and far from it."""
    centre, curvature = gaussian.centre, gaussian.curvature
    if not is_dense(curvature):
        return None
    sd = curvature.sample(np.random.default_rng(0), PROBES).std(0)
    mode, height, _ = descend(target.value_and_grad, centre, curvature, 30, 0.1)
    tested = target.sites.tested
    for start in np.where(tested, starts, mode):
        z, value, _ = descend(target.value_and_grad, start, curvature, 30, 0.1)
        if value < height + NEGLIGIBLE_MODE and (np.abs(z - mode) > 4 * sd)[tested].any():
            return z
    return None


def disagree(draws: np.ndarray, exact: np.ndarray) -> bool:
    """Whether any marginal of draws [n, ...] is far from that of exact ones [m, ...]."""

    def coverage(of: np.ndarray, by: np.ndarray) -> float:
        lower, upper = np.quantile(by, [0.05, 0.95], axis=0, method="nearest")
        return ((of >= lower) & (of <= upper)).mean(0).min(initial=1)

    from scipy import stats  # It is slow to import.

    distance = np.max(stats.ks_2samp(draws, exact, method="asymp").statistic, initial=0)
    covered = min(coverage(exact, draws), coverage(draws, exact))
    return not (distance < MOST_DISTANCE and covered > LEAST_COVERAGE)
