"""The prior scales that maximise the marginal likelihood around a mode."""

from collections.abc import Collection
from typing import Any

import numpy as np

from bayesirl.inference.curvature import Curvature
from bayesirl.inference.target import Target
from bayesirl.kernels.simd import LANES

# A tuned scale is drawn toward its starting value as if by this many well-measured effects.
SCALE_PRIOR_COUNT = 5
SIGN_FLIPS = 4


def mackay_change(squares: Any, determined: Any, now: Any) -> np.ndarray:
    """MacKay's (1992) change in the log of an sd: the new variance is the effects' sum of
    `squares` over the number that the data have `determined`.

    The squares and the sd as it is `now` are in units of its starting value.
    """
    variance = (squares + SCALE_PRIOR_COUNT) / (np.maximum(determined, 0) + SCALE_PRIOR_COUNT)
    return np.log(variance) / 2 - np.log(now)


class ScaleTuner:
    """Updates each param that is the `scale_of` a site.

    Args:
        held: Params to leave as they are.
        clusters: [terms of the one observed site], numbers those that may err together. Data that
            are noisier than the model allows pass for effects in MacKay's rule. With these, the
            noise is measured, by giving each cluster a random sign.
    """

    def __init__(
        self, target: Target, held: Collection[str] = (), clusters: np.ndarray | None = None
    ) -> None:
        self.names, self.clusters = (
            [name for name in target.sites.scale_of if name not in held],
            clusters,
        )
        self.sites = [target.sites.positions[target.sites.scale_of[name]] for name in self.names]
        self.first = np.array([target.params[name] for name in self.names])
        self.change, self.stride = np.zeros(len(self.sites)), np.ones(len(self.sites))

    def update(self, target: Target, z: np.ndarray, curvature: Curvature) -> tuple[Target, float]:
        """Also returns the largest log change that the rule called for."""
        sites, precision = self.sites, target.prior_precision(z)
        rng, probes = np.random.default_rng(0), np.zeros((LANES, len(z)))
        for i, probe in enumerate(probes):
            site = sites[i % len(sites)]
            probe[site] = np.sqrt(precision[site]) * rng.choice([-1, 1], len(site))
        # Hutchinson's estimate of how much of each site's prior variance is left.
        left = np.vecdot(probes, solved := curvature.solve(probes))
        determined = [len(site) - left[i :: len(sites)].mean() for i, site in enumerate(sites)]
        now = np.array([target.params[name] for name in self.names]) / self.first
        squares = now**2 * [precision[site] @ z[site] ** 2 for site in sites]
        if self.clusters is not None:
            allowed, noise = left - solved**2 @ precision, self._noise(target, z, curvature)
            for i, site in enumerate(sites):
                excess = noise[site] @ precision[site] - allowed[i :: len(sites)].mean()
                squares[i] = max(squares[i] - now[i] ** 2 * excess, squares[i] / 4)
        change = mackay_change(squares, determined, now)
        # The rule creeps where the data are weak, so a secant through two steps sets a stride.
        slowing = np.divide(change, self.change, np.zeros_like(change), where=self.change != 0)
        self.stride = np.where(slowing < 1, self.stride / (1 - slowing.clip(max=0.9)), 1).clip(1, 3)
        if target.sites.smooth:  # It takes few steps between updates, so the rule can swing.
            self.stride[slowing < -0.5] = 0.5
        self.change = change
        scales = map(np.asarray, self.first * now * np.exp(self.stride * change))
        return target.with_params(dict(zip(self.names, scales, strict=True))), np.abs(change).max()

    def _noise(self, target: Target, z: np.ndarray, curvature: Curvature) -> np.ndarray:
        """The variance that the data's noise gives each parameter's mode."""
        assert self.clusters is not None
        (site,), rng = target.sites.observed, np.random.default_rng(0)
        weight = target.inputs.weights.get(site, np.ones(len(self.clusters)))

        def gradient(signs: np.ndarray) -> np.ndarray:
            signed = target.with_inputs(weights={site: weight * signs[self.clusters]})
            return np.asarray(signed.value_and_grad(z)[1])

        size = self.clusters.max() + 1
        flips = [gradient(rng.permutation(np.resize([1.0, -1.0], size))) for _ in range(SIGN_FLIPS)]
        return (curvature.solve(np.array(flips) - gradient(np.zeros(size))) ** 2).mean(0)
