"""The prior scales that maximise the marginal likelihood around a mode."""

from typing import Any

import numpy as np

from bayesirl.inference.curvature import Curvature
from bayesirl.inference.target import Target
from bayesirl.kernels.simd import LANES

# A tuned scale is drawn toward its starting value as if by this many well-measured effects.
SCALE_PRIOR_COUNT = 5


def mackay_change(squares: Any, determined: Any, now: Any) -> np.ndarray:
    """MacKay's (1992) change in the log of an sd: the new variance is the effects' sum of
    `squares` over the number that the data have `determined`.

    The squares and the sd as it is `now` are in units of its starting value.
    """
    variance = (squares + SCALE_PRIOR_COUNT) / (np.maximum(determined, 0) + SCALE_PRIOR_COUNT)
    return np.log(variance) / 2 - np.log(now)


def determined_effects(
    sites: list[np.ndarray], precision: np.ndarray, curvature: Curvature
) -> np.ndarray:
    """[2, sites]: how many of each one's effects the data determine; and the part of that number
    which is the noise in their estimates, if the model is right."""
    rng, probes = np.random.default_rng(0), np.zeros((LANES, len(precision)))
    for i, probe in enumerate(probes):
        site = sites[i % len(sites)]
        probe[site] = np.sqrt(precision[site]) * rng.choice([-1, 1], len(site))
    # Hutchinson's estimate of how much of each site's prior variance is left.
    left = np.vecdot(probes, solved := curvature.solve(probes))
    noise = left - solved**2 @ precision
    own = [slice(i, None, len(sites)) for i in range(len(sites))]
    each = zip(sites, own, strict=True)
    return np.transpose([(len(site) - left[i].mean(), noise[i].mean()) for site, i in each])


class ScaleTuner:
    """Updates each param that is the `scale_of` a site."""

    def __init__(self, target: Target) -> None:
        self.names = list(target.sites.scale_of)
        self.sites = [target.sites.positions[site] for site in target.sites.scale_of.values()]
        self.first = np.array([target.params[name] for name in self.names])
        self.change, self.factor = np.zeros(len(self.sites)), np.ones(len(self.sites))

    def update(self, target: Target, z: np.ndarray, curvature: Curvature) -> tuple[Target, float]:
        """Also returns the largest log change that the rule called for."""
        sites, precision = self.sites, target.prior_precision(z)
        determined = determined_effects(sites, precision, curvature)[0]
        now = np.array([target.params[name] for name in self.names]) / self.first
        squares = now**2 * [precision[site] @ z[site] ** 2 for site in sites]
        change = mackay_change(squares, determined, now)
        # The rule converges slowly where data are weak, so the secant method scales its step.
        slowing = np.divide(change, self.change, np.zeros_like(change), where=self.change != 0)
        self.factor = np.where(slowing < 1, self.factor / (1 - slowing.clip(max=0.9)), 1).clip(1, 3)
        # With few steps between updates, it can also oscillate.
        self.factor[slowing < -0.5] = 0.5
        self.change = change
        scales = map(np.asarray, self.first * now * np.exp(self.factor * change))
        return target.with_params(dict(zip(self.names, scales, strict=True))), np.abs(change).max()
