"""The posterior of a reward's last layer, under whatever features are put before it."""

import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesirl.data.rankings import Rankings
from bayesirl.fitting.preferences.hessian import Derivatives, LastLayerHessian
from bayesirl.inference.curvature import DenseCurvature
from bayesirl.inference.mode import descend
from bayesirl.inference.scales import mackay_change
from bayesirl.inference.target import Call, Target
from bayesirl.models.batches import Layout
from bayesirl.models.comparisons import Comparisons
from bayesirl.models.preferences import Items, last_layer
from bayesirl.progress import progress

# The search ends when a round gains less log density, and changes no log prior sd by more.
LEAST_GAIN, LEAST_CHANGE, MOST_ROUNDS = 1e-3, 0.02, 60


class Prior(NamedTuple):
    """[weights]. Those of a `group` have their `sd` scaled together; in group −1 it is fixed."""

    sd: np.ndarray
    group: np.ndarray

    @classmethod
    def shared(cls, size: int, length: float, sd: float | None) -> Prior:
        """One sd for all, learned unless it is given, for items of about this length."""
        return cls(np.full(size, sd or length**-0.5), np.full(size, -1 if sd else 0))


@dataclass(frozen=True, eq=False)
class Mode:
    """The mode of one form of the last layer, with the prior sds that the rankings favour.

    Attributes:
        sites: The unconstrained values of each site.
        precision: Of all of them, as one vector `z`.
        weights: Which elements of that are μ's weights.
    """

    items: Items
    prior: Prior
    z: np.ndarray
    sites: dict[str, np.ndarray]
    weights: np.ndarray
    precision: np.ndarray
    derivatives: Derivatives
    log_density: float
    converged: bool

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the weights."""
        return _covariance(DenseCurvature(self.precision), self.weights)

    @property
    def log_evidence(self) -> float:
        """By Laplace's approximation."""
        return self.log_density - np.linalg.slogdet(self.precision / (2 * np.pi))[1] / 2


class LastLayer:
    """Rankings, arranged once for every form of the last layer that is tried on them.

    Attributes:
        spans: [items, 2], the distinct episodes or snippets that are ranked.
        length: Their typical number of steps.
        discount: What the rankings' own weights have been divided by.
        guess: [items], returns for a search to begin near, if it is given no mode.
    """

    def __init__(self, comparisons: Comparisons, rater_prior: Any = None) -> None:
        self.comparisons, self.discount = comparisons, 1.0
        self.raters, self.spans, rankings = comparisons.raters, comparisons.spans, self.rankings
        lengths = np.diff(rankings.spans)[:, 0]
        self.length = float(lengths.mean())
        self.lengths_differ = (lengths != lengths[rankings.first_item[rankings.ranking]]).any()
        self._model = partial(
            last_layer,
            ties=rankings.has_ties,
            rater_counts=comparisons.counts,
            rater_prior=rater_prior,
        )
        # A prior of the user's may read anything, and so shares no code with another fit.
        self._key = None if rater_prior else (last_layer, *self._model.keywords.values())
        self.guess: np.ndarray | None = None
        self._targets: dict[str, Target] = {}

    @property
    def rankings(self) -> Rankings:
        return self.comparisons.rankings

    @property
    def layout(self) -> Layout:
        return self.comparisons.layout

    def discounted(self, discount: float) -> LastLayer:
        """With another `discount`. It shares the compiled code."""
        other = copy.copy(self)
        other.comparisons = self.comparisons.discounted(discount / self.discount)
        other.discount = discount
        return other

    def items(self, basis: np.ndarray) -> Items:
        """For features that are summed over `spans`."""
        return Items(basis, None, self.layout.slots, item=self.comparisons.item)

    def by_item(self, values: np.ndarray) -> np.ndarray:
        """From a value for each of `spans` to one for each item of the rankings."""
        return values[self.comparisons.item[self.layout.ranks > 0][np.argsort(self.layout.item)]]

    def target(self, items: Items) -> Target:
        """Items of the same shapes share compiled code."""
        shapes, args = str(jax.tree.map(np.shape, items)), (items, self.layout.ranks)
        if shapes not in self._targets:
            self._targets[shapes] = Target.of(Call(self._model, args, traced=True), self._key)
        return self._targets[shapes].with_args(*args)

    def hessian(self, items: Items) -> LastLayerHessian:
        return LastLayerHessian(self.target(items))

    def mode(self, items: Items, prior: Prior, near: Mode | None = None) -> Mode:
        """Alternate a search for the mode with MacKay's (1992) update of the prior sds.

        Args:
            near: A mode to start from. Its weights stand for the last of these ones.
        """
        resumed = near is not None and np.array_equal(near.prior.sd, prior.sd)
        items = items._replace(prior_sd=near.items.prior_sd if near and resumed else prior.sd)
        hessian = self.hessian(items)
        target, weights = hessian.target, hessian.weights
        z, value, gain = target.start.copy(), np.inf, np.inf
        if self.guess is not None and not near:
            z[weights] = _nearest(items.basis, prior.sd, self.guess)
        for name, known in near.sites.items() if near else ():
            z[target.sites.positions[name][-len(known) :]] = known
        with progress("finding the mode", unit="round") as bar:
            for done in range(MOST_ROUNDS + 1):
                precision = hessian.precision(z)
                curvature = DenseCurvature(precision)
                sd = _tuned(prior, items, z, curvature, weights) if done else items.prior_sd
                settled = np.abs(np.log(sd / items.prior_sd)).max() < LEAST_CHANGE
                if (converged := settled and gain < LEAST_GAIN) or done == MOST_ROUNDS:
                    break
                if not settled:
                    hessian = self.hessian(items := items._replace(prior_sd=sd))
                z, value, gain = descend(hessian.value_and_grad, z, curvature, 30, LEAST_GAIN / 10)
                # Raters can be contrary, so the opposite reward is a mode too.
                opposite = np.where(weights, -z, z)
                if len(self.raters) and hessian.value_and_grad(opposite)[0] < value - LEAST_GAIN:
                    z, gain = opposite, np.inf
                bar.update()
        sites = {name: z[positions] for name, positions in target.sites.positions.items()}
        derivatives = hessian.derivatives(z)
        return Mode(items, prior, z, sites, weights, precision, derivatives, -value, converged)

    def refit(self, near: Mode, **changes: Any) -> Mode:
        """The same form, with other values for some fields of its `Items`."""
        return self.mode(near.items._replace(**changes), near.prior, near)


def _nearest(basis: np.ndarray, sd: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """The weights that best give these returns, but for their level, by ridge regression."""
    scaled = (basis - basis.mean(0)) * sd
    return sd * np.linalg.solve(scaled.T @ scaled + np.eye(len(sd)), scaled.T @ returns)


def _covariance(curvature: DenseCurvature, weights: np.ndarray) -> np.ndarray:
    return curvature.solve(np.eye(len(weights))[weights])[:, weights]


def _tuned(
    prior: Prior, items: Items, z: np.ndarray, curvature: DenseCurvature, weights: np.ndarray
) -> np.ndarray:
    sd = prior.sd.copy()
    if prior.group.max() < 0:
        return sd
    determined = 1 - np.diag(_covariance(curvature, weights)) / np.square(items.prior_sd)
    for own in np.unique(prior.group[prior.group >= 0])[:, None] == prior.group:
        squares = np.sum((z[weights] / prior.sd)[own] ** 2)
        sd[own] *= np.exp(mackay_change(squares, determined[own].sum(), 1))
    return sd
