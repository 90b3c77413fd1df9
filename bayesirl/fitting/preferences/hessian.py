"""The curvature of the posterior over a reward's last layer."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy import sparse

from bayesirl.inference.curvature import CorrectedCurvature, DenseCurvature, Gaussian
from bayesirl.inference.laplace import FEWEST_PAIRS, Probes
from bayesirl.inference.target import Target
from bayesirl.models.rank_information import STEP, SlotDerivatives, fields, likelihood
from bayesirl.models.ranked import Ranked, RatedRanked, Raters
from bayesirl.models.step_noise import Noise

# Pairs of them. Where they only test the Gaussian, fewer do beyond this many slots.
OPPOSITE_DRAWS, QUICK = 24, 2000
MEASURED_RATERS = 10


class Thresholds(NamedTuple):
    """The derivatives of the log-likelihood in the log of each rater's tie threshold.

    Attributes:
        slope: [raters].
        bend: [raters], the negative second derivative, less any part of it that is negative.
        across: [raters, items], the negative derivative of `slope` in the mean returns.
    """

    slope: np.ndarray
    bend: np.ndarray
    across: sparse.csr_array


class Derivatives(NamedTuple):
    """Of the weighted log-likelihood in the items' mean returns, at each rater's expected α.

    Attributes:
        slope: [rankings, items], of each ranking.
        noise_slope: [rankings, items], of each ranking in the items' variances.
        bend: [items, items], the negative Hessian of them all.
        raters: Their posterior, if there are any.
        thresholds: If there are raters and ties.
    """

    slope: sparse.csr_array
    noise_slope: sparse.csr_array
    bend: sparse.csr_array
    raters: Raters | None
    thresholds: Thresholds | None


def _distribution(target: Target, z: Array) -> Ranked:
    return target.observations(z)["ranks"].distribution


def _chain(target: Target, z: Array, gradient: Any) -> tuple[Array, Array]:
    """The prior's potential, and the whole potential's gradient from that of the `fields`."""
    (prior, _), pull = jax.vjp(
        lambda z: (-target.prior_potential(z), fields(_distribution(target, z))), z
    )
    return -prior, -pull((1.0, gradient))[0]


class LastLayerHessian:
    """The gradient and the Hessian of `last_layer`."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.weights = np.isin(np.arange(len(target.start)), target.sites.positions["weight"])
        # Without noise these are little more than a product with the basis.
        brief = not isinstance(target.args[0].variance, Noise)
        self._ranked, self._chain = (target.jit(f, brief) for f in (_distribution, _chain))

    def value_and_grad(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Of the target's potential."""
        value, gradient, _ = likelihood(self._ranked(z), self.target.args[1])
        prior, slope = self._chain(z, gradient)
        return float(prior) - float(value), np.asarray(slope)

    def derivatives(self, z: np.ndarray) -> Derivatives:
        (items, ranks), ranked = self.target.args, self._ranked(z)
        raters = thresholds = None
        rater, size = np.asarray(ranked.slots.rater), len(items.basis)
        if isinstance(ranked, RatedRanked):
            raters = jax.device_get(likelihood(ranked, ranks)[2])
            ranked = ranked.at_alpha(raters.alpha[rater])
        found = SlotDerivatives.of(ranked, ranks)
        ranking, (values, one, other) = found.ranking, found.entries()
        item = np.arange(len(ranking)) if items.item is None else np.asarray(items.item)
        bend = sparse.csr_array((values, (item[one], item[other])), (size, size))
        # A little noise v multiplies a likelihood L by 1 + v·L″/2L.
        weight = np.broadcast_to(np.asarray(items.slots.weight), len(rater))[ranking]
        slopes = (
            sparse.csr_array((slope, (ranking, item)), (len(rater), size))
            for slope in (found.slope, (found.slope**2 / weight - found.diagonal) / 2)
        )
        if found.ties:
            first, second = (np.bincount(rater, each) for each in found.ties[:2])
            across = sparse.csr_array((found.ties[2], (rater[ranking], item)), (len(first), size))
            thresholds = Thresholds(first, second + np.maximum(-first, 0), across)
        return Derivatives(next(slopes), next(slopes), (bend + bend.T) / 2, raters, thresholds)

    def precision(self, z: np.ndarray) -> np.ndarray:
        """Exact, but that among the weights and the raters' thresholds each α is taken as known."""
        items, weights = self.target.args[0], self.weights
        precision, basis = np.zeros((len(z), len(z))), np.asarray(items.basis)
        prior = self.target.prior_precision(z) if items.prior_sd is None else None
        prior = np.asarray(items.prior_sd) ** -2.0 if prior is None else prior[weights]
        derivatives, rest = self.derivatives(z), np.flatnonzero(~weights)
        precision[np.ix_(weights, weights)] = basis.T @ (derivatives.bend @ basis) + np.diag(prior)
        if derivatives.thresholds is not None and items.threshold_sd is not None:
            own = self.target.sites.positions["rater_threshold"]
            _, bend, across = derivatives.thresholds
            precision[own, own] = bend + float(items.threshold_sd) ** -2
            cross = own[:, None], np.flatnonzero(weights)
            precision[cross] = precision[cross[::-1]] = across @ basis
            rest = np.setdiff1d(rest, own)
        here = self._gradient(z)
        for i in rest:
            moved = self._gradient(z + STEP * (np.arange(len(z)) == i))
            precision[i] = precision[:, i] = (moved - here) / STEP
        return precision

    def gaussian(self, z: np.ndarray, known: DenseCurvature) -> tuple[Gaussian, Probes]:
        """The Gaussian approximation, from the mode and the curvature there, with its probes.

        The mode overstates a tie threshold and β. They take one Newton step toward the centre
        that variational Bayes would choose, on the mean gradient over opposite draws.
        """
        positions = self.target.sites.positions
        at_mode = Gaussian(z, self._with_unknown_alpha(z, known))
        moved = [positions[name].item() for name in ("threshold", "beta") if name in positions]
        quick = self.target.sites.observations < QUICK
        offsets = at_mode.offsets(0, OPPOSITE_DRAWS if moved or quick else FEWEST_PAIRS)
        probes, centre = Probes.around(self.value_and_grad, z, offsets), z.copy()
        # Where some draws fit very badly, so long a step would be far outside the quadratic.
        sd = offsets[:, moved].std(0)
        centre[moved] -= np.clip(known.solve(probes.gradients.mean(0)[None])[0, moved], -sd, sd)
        return at_mode._replace(centre=centre), probes

    def _with_unknown_alpha(
        self, z: np.ndarray, known: DenseCurvature
    ) -> DenseCurvature | CorrectedCurvature:
        """With the curvature measured where unknown α flatten it.

        That is along the weights' overall size, and toward the raters who pull on them hardest.
        """
        if self.target.sites.kinds["ranks"] is not RatedRanked or not z[self.weights].any():
            return known
        items, slope = self.target.args[0], self.derivatives(z).slope
        rater = np.asarray(items.slots.rater)
        members = sparse.csr_array((np.ones(len(rater)), (rater, np.arange(len(rater)))))
        pulls = np.zeros((members.shape[0], len(z)))
        pulls[:, self.weights] = members @ slope @ np.asarray(items.basis)
        toward = known.solve(pulls)
        strength = np.vecdot(toward, pulls)
        hardest = np.argsort(-strength)[: min(MEASURED_RATERS, np.sum(strength > 1e-6))]
        size = known.solve(self.weights * known.times((z * self.weights)[None]))
        directions = np.vstack([size, toward[hardest]])
        return CorrectedCurvature(
            known, directions, lambda step: self._gradient(z + step), np.zeros(len(z))
        )

    def _gradient(self, z: np.ndarray) -> np.ndarray:
        return self.value_and_grad(z)[1]
