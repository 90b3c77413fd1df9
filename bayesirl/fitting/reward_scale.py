"""The prior sd of a tabular MDP's rewards.

Only α·reward is identified, so under an sd that is far too large every agent looks unreliable.
"""

import numpy as np

from bayesirl.inference.information import DENSE_LIMIT
from bayesirl.inference.laplace import Approximation, Probes, approximate
from bayesirl.inference.target import Target
from bayesirl.models.reliability import ANOMALOUS
from bayesirl.models.rewards import SCALE

# The sd is divided by this, at most this many times.
STEP, MOST_STEPS = 10**0.5, 4
# Shares of anomalous agents. A try costs a fit, and under the first the sd has done no harm.
FEW, MANY = 0.08, 0.25
# Pairs of opposite draws, over which the log density is averaged.
PAIRS = 16


def lower_scale(target: Target, seed: int) -> Approximation:
    """The approximation at the sd that has the greatest evidence lower bound (ELBO).

    The rule that sets the roads' scales works at the mode, and here can shrink this one to nothing.
    """
    best = approximate(target, seed)
    for _ in range(MOST_STEPS if target.size <= DENSE_LIMIT else 0):
        if not _may_be_too_wide(best):
            break
        narrower = approximate(_scaled(best.target, 1 / STEP), seed)
        if not _elbo(narrower) > _elbo(best):
            break
        best = narrower
    return best


def _scaled(target: Target, factor: float) -> Target:
    return target.with_params({SCALE: np.asarray(factor * target.params[SCALE])})


def _mean_potential(target: Target, found: Approximation) -> float:
    offsets = found.gaussian.offsets(0, PAIRS)
    return Probes.around(target.value_and_grad, found.gaussian.centre, offsets).values.mean()


def _elbo(found: Approximation) -> float:
    root = found.gaussian.curvature.unwhiten(np.eye(found.target.size))
    return np.linalg.slogdet(root)[1] - _mean_potential(found.target, found)


def _may_be_too_wide(found: Approximation) -> bool:
    """Whether many agents look unreliable, or some do and the ELBO rises as the sd falls."""
    target = found.target
    if "beta" in target.sites.positions:
        beta = np.exp(found.gaussian.centre[target.sites.positions["beta"]].item())
        anomalous = np.exp(-beta * np.sqrt(-np.log(ANOMALOUS)))
        if not FEW < anomalous < MANY:
            return bool(anomalous >= MANY)
    return _mean_potential(_scaled(target, 0.99), found) < _mean_potential(target, found)
