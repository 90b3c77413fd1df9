"""The prior scales that maximise the marginal likelihood around a mode."""

import numpy as np

from bayesirl.inference.curvature import Curvature
from bayesirl.inference.target import Target

# A tuned scale is drawn toward its starting value as if by this many well-measured effects.
SCALE_PRIOR_COUNT = 5


class ScaleTuner:
    """MacKay's (1992) update of each parameter `<site>_sd`.

    The new variance is the effects' sum of squares over the number that the data determine.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.sites = [target.positions[name.removesuffix("_sd")] for name in target.tunable]
        self.first = np.array([target.scales[name] for name in target.tunable])
        self.change, self.stride = np.zeros(len(self.sites)), np.ones(len(self.sites))

    def update(self, z: np.ndarray, curvature: Curvature) -> float:
        """Returns the largest log change that the rule called for."""
        target, sites = self.target, self.sites
        precision = target.prior_precision(z)
        rng, probes = np.random.default_rng(0), np.zeros((16, len(z)))
        for i, probe in enumerate(probes):
            site = sites[i % len(sites)]
            probe[site] = np.sqrt(precision[site]) * rng.choice([-1, 1], len(site))
        # Hutchinson's estimate of how much of each site's prior variance is left.
        left = np.vecdot(probes, curvature.solve(probes))
        determined = [max(len(s) - left[i :: len(sites)].mean(), 0) for i, s in enumerate(sites)]
        scales = np.array([target.scales[name] for name in target.tunable])
        squares = scales**2 * [precision[site] @ z[site] ** 2 for site in sites]
        squares += SCALE_PRIOR_COUNT * self.first**2
        change = np.log(squares / np.add(determined, SCALE_PRIOR_COUNT) / scales**2) / 2
        # The rule creeps where the data are weak, so a secant through two steps sets a stride.
        slowing = np.divide(change, self.change, np.zeros_like(change), where=self.change != 0)
        self.stride = np.where(slowing < 1, self.stride / (1 - slowing.clip(max=0.9)), 1).clip(1, 3)
        self.change = change
        for name, scale in zip(target.tunable, scales * np.exp(self.stride * change), strict=True):
            target.scales[name] = np.asarray(scale)
        return np.abs(change).max()
