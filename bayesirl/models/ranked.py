"""The likelihood of rankings, with ties, of items whose returns are Gaussian.

Given the returns, the best remaining item is drawn as in Plackett–Luce, each other remaining item
may tie with it, and the rest are ranked in the same way. For a pair this is the ordered logit,
P(i ≻ j) = sigmoid(Gᵢ − Gⱼ − threshold). The likelihood is its expectation over the returns.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.nn import log_sigmoid, logsumexp
from jax.scipy.special import erfc
from jax.tree_util import Partial
from jax.typing import ArrayLike
from scipy import linalg

from bayesirl.models import pair_curves, rank_information, reliability
from bayesirl.models.curves import Knots

# The expectation for a list of three or more is a mean over this many quasi-random returns.
LIST_DRAWS = 128
RATER_KNOTS = Knots(12, 0.1)
ERFC_LIMIT = 8.0
# The prior chance that a rater ranks backwards, and so has a negative α.
CONTRARY = 0.02


class Slots(NamedTuple):
    """Rankings padded into blocks of like size. Arrays over [slots] run through every block.

    Attributes:
        present: For each block, [rankings, width]: whether the slot holds an item.
        rater: [rankings], through every block.
        weight: [rankings] or one number, the power of each one's likelihood.
        position: [rankings], of each among the rankings as they were given, if that differs.
    """

    present: tuple[Any, ...]
    rater: np.ndarray
    weight: np.ndarray | Array | float = 1.0
    position: np.ndarray | None = None

    def split(self, values: ArrayLike) -> list[Array]:
        ends = np.cumsum([block.size for block in self.present])
        parts = zip(jnp.split(values, ends[:-1]), self.present, strict=True)
        return [part.reshape(block.shape) for part, block in parts]

    def spread(self, values: Array) -> Array:
        """From [rankings] to [slots]."""
        ends = np.cumsum([len(block) for block in self.present])
        parts = zip(jnp.split(values, ends[:-1]), self.present, strict=True)
        return jnp.concatenate([jnp.repeat(part, block.shape[1]) for part, block in parts])


class ByItem(NamedTuple):
    """What the slots were filled from, which is far smaller than they are.

    Attributes:
        item: [slots], the item in each.
        returns: [items].
        threshold: [raters], or [1] if they are pooled; or None if there are no ties.
    """

    item: np.ndarray
    returns: Array
    threshold: Array | None


def _logistic_as_normals() -> tuple[np.ndarray, np.ndarray]:
    """Variances and weights of six Gaussians whose mixture has the logistic CDF within 2e-6.

    A logistic variable is 2K·N(0, 1), with K Kolmogorov-distributed (Stefanski, 1991). This is the
    Gaussian quadrature of log K, by Golub and Welsch's method.
    """
    grid = np.linspace(-1.7, 1.5, 200)
    # The density of log K, by its alternating series.
    squares = np.square(np.arange(1, 41) * np.exp(grid[:, None]))
    mass = np.maximum(8 * (squares * np.exp(-2 * squares)) @ np.resize([1, -1], 40), 0)
    bordered = np.diag(np.append(0, grid))
    bordered[0, 1:] = bordered[1:, 0] = np.sqrt(mass)
    nodes, vectors = linalg.eigh(linalg.hessenberg(bordered)[1:7, 1:7])
    return 4 * np.exp(2 * nodes), vectors[0] ** 2


def log_expected_sigmoid(mean: Array, variance: Array | None) -> Array:
    """log E[sigmoid(x)] for a Gaussian x, with a useful gradient however wrong the sign is."""
    if variance is None:
        return log_sigmoid(mean)
    # sigmoid(x) = eˣ·sigmoid(−x) turns the far tail, where the mixture is poor, into the near one.
    far = mean < -variance / 2
    near = jnp.where(far, -mean - variance, mean)
    variances, weights = np.asarray(_logistic_as_normals(), mean.dtype)
    x = -near[..., None] * jax.lax.rsqrt(2 * (variance[..., None] + variances))
    # Before erfc underflows in float32, it is continued by its asymptote exp(−x²)/x.
    beyond = jnp.maximum(x[..., -1], ERFC_LIMIT)
    tail = ERFC_LIMIT**2 - beyond**2 - jnp.log(beyond / ERFC_LIMIT)
    total = (erfc(x - (beyond - ERFC_LIMIT)[..., None]) * weights).sum(-1)
    return jnp.log(total / 2) + tail + jnp.where(far, mean + variance / 2, 0)


def pair_log_prob(
    mean: Array, variance: Array | None, rank: Array, threshold: Array | None
) -> Array:
    """For arrays [..., 2]."""
    lead = mean[..., 0] - mean[..., 1]
    variance = None if variance is None else variance.sum(-1)
    lead = jnp.where(
        rank[..., 0] == rank[..., 1], -jnp.abs(lead), jnp.sign(rank[..., 1] - rank[..., 0]) * lead
    )
    if threshold is None:
        return log_expected_sigmoid(lead, variance)
    win, not_lose = (log_expected_sigmoid(lead + sign * threshold, variance) for sign in (-1, 1))
    tie = not_lose + jnp.log(-jnp.expm1(jnp.minimum(win - not_lose, -1e-12)))
    return jnp.where(rank[..., 0] == rank[..., 1], tie, win)


def _log_ties(lead: Array, threshold: Array) -> tuple[Array, Array]:
    """The log chance that an item ties with a leader who is `lead` ahead, and that it does not."""
    tie = jnp.log(-jnp.expm1(-threshold)) + log_sigmoid(threshold - lead)
    return tie, log_sigmoid(lead - threshold) - log_sigmoid(lead)


def list_log_prob(value: Array, rank: Array, present: Array, threshold: Array | None) -> Array:
    """For one list of known returns, [width]."""
    if threshold is None:
        order = jnp.argsort(jnp.where(present, rank, jnp.inf))
        value = jnp.where(present, value, -1e30)[order]
        return jnp.where(present[order], value - jax.lax.cumlogsumexp(value, reverse=True), 0).sum()
    itself = np.eye(len(value), dtype=bool)
    level = (rank[:, None] == rank) & present & present[:, None] | itself
    below = (rank[:, None] < rank) & present
    tie, beaten = _log_ties(value[:, None] - value, threshold)
    leads = value - logsumexp(jnp.where(level | below, value, -1e30), -1)
    leads += jnp.where(level & ~itself, tie, jnp.where(below, beaten, 0)).sum(-1)
    # Any member of a tier might have been its leader.
    tiers = logsumexp(jnp.where(level, leads, -1e30), -1) / level.sum(-1)
    return jnp.where(present, tiers, 0).sum()


def expected_list_log_prob(
    mean: Array, variance: Array, rank: Array, present: Array, threshold: Array | None, draws: int
) -> Array:
    """`list_log_prob` over Gaussian returns, by importance sampling on fixed quasi-random numbers.

    In a long list hardly any returns from the prior are in the observed order, so the proposal
    is a diagonal Laplace approximation of their posterior.
    """
    remaining = (rank[:, None] <= rank) & present & present[:, None] | np.eye(len(mean), dtype=bool)

    def newton(shift: Array, _: None) -> tuple[Array, Array]:
        chosen = jax.nn.softmax(jnp.where(remaining, mean + shift, -1e30))
        slope, bend = 1 - chosen.sum(0), (chosen * (1 - chosen)).sum(0)
        damped = 1 + variance * (1.5 * bend + slope**2 / 2)
        return shift + (variance * slope - shift) / damped, bend

    shift, bends = jax.lax.scan(newton, jnp.zeros_like(mean), length=8)
    sd, white = jnp.sqrt(variance + 1e-12), _noise(len(mean), draws)
    # Wider than that, the more so in a short list, because the posterior is skewed.
    narrower = (1 + 0.7 * variance * bends[-1] * present.sum() / (present.sum() + 8)) ** -0.5
    noise = shift / sd + narrower * white
    log_weights = jnp.where(present, (white**2 - noise**2) / 2 + jnp.log(narrower), 0).sum(-1)
    each = jax.vmap(lambda x: list_log_prob(mean + sd * x, rank, present, threshold))(noise)
    return logsumexp(each + log_weights) - np.log(draws)


def _noise(width: int, draws: int) -> np.ndarray:
    from scipy.stats import qmc  # It is slow to import.

    half = qmc.MultivariateNormalQMC(np.zeros(width), rng=0).random(draws // 2)
    return np.concatenate([half, -half]) / np.sqrt((half**2).mean(0))


def _sample_list(key: Array, value: Array, present: Array, threshold: Array | None) -> Array:
    def stage(left: Array, keys: Array) -> tuple[Array, Array]:
        leader = jax.random.categorical(keys[0], jnp.where(left, value, -1e30))
        tier = jnp.arange(len(value)) == leader
        if threshold is not None:
            tie = _log_ties(value[leader] - value, threshold)[0]
            tier |= jax.random.bernoulli(keys[1], jnp.exp(tie))
        return left & ~tier, left

    return jax.lax.scan(stage, present, jax.random.split(key, (len(value), 2)))[1].sum(0)


class Ranked(dist.Distribution):
    """The rank of every slot. `log_prob` returns one weighted term per ranking.

    Args:
        mean: [slots], each item's expected return.
        variance: [slots], or None for returns without noise.
        threshold: One number or [rankings], how far ahead an item must be not to tie; or None if
            there are no ties.
        alpha: [rankings], the reliability of each one's rater, which multiplies the returns.

    Attributes:
        by_item: `Comparisons.ranked` sets it for returns without noise. With it there is a fast
            curvature, and a kernel for rated pairs.
    """

    support = dist.constraints.independent(dist.constraints.nonnegative_integer, 1)
    pytree_data_fields = ("slots", "expected", "noise", "threshold", "alpha", "by_item")
    list_draws = LIST_DRAWS
    term_dim, source_dim = "ranking", "rater"

    def __init__(
        self,
        slots: Slots,
        mean: Array,
        variance: Array | None,
        threshold: Array | None,
        alpha: ArrayLike = 1.0,
    ) -> None:
        self.slots, self.expected, self.noise = slots, mean, variance
        self.threshold, self.alpha = threshold, alpha
        self.by_item: ByItem | None = None
        super().__init__(event_shape=mean.shape, validate_args=False)

    def given(self, alpha: ArrayLike, ranks: Array) -> Array:
        """[rankings], the log-probabilities at this α."""
        slots = self.slots
        alpha = slots.spread(jnp.asarray(alpha)) if jnp.ndim(alpha) else alpha
        means = slots.split(alpha * self.expected)
        variances = (
            [None] * len(means) if self.noise is None else slots.split(alpha**2 * self.noise)
        )
        ranked = slots.split(jnp.asarray(ranks))
        blocks = zip(means, variances, ranked, slots.present, self._thresholds(), strict=True)
        return jnp.concatenate([self._block_log_prob(*block) for block in blocks])

    def log_prob(self, value: Array) -> Array:
        return self.slots.weight * self.given(self.alpha, value)

    def weighted(self, weight: Array) -> Self:
        other, slots = copy.copy(self), self.slots
        weight = weight if slots.position is None else weight[slots.position]
        other.slots = slots._replace(weight=slots.weight * weight)
        return other

    def pointwise(self, ranks: Array, key: Array) -> tuple[Array, dict[str, Array]]:
        """Each ranking's log-likelihood, given a draw of each rater's α from its posterior."""
        # It is kept in float32, which is twice as quick.
        narrow = copy.copy(self)
        narrow.expected, narrow.noise, narrow.threshold = jax.tree.map(
            lambda x: jnp.asarray(x, np.float32), (self.expected, self.noise, self.threshold)
        )
        alpha, variables = narrow.posterior_alpha(ranks, key)
        terms, position = narrow.given(alpha, ranks), self.slots.position
        return terms if position is None else jnp.zeros_like(terms).at[position].set(
            terms
        ), variables

    def statistic(self, ranks: Array) -> Array:
        """[rankings], the first slot's wins less its losses: 1, 0 or −1 for a pair."""
        blocks = zip(self.slots.split(jnp.asarray(ranks, int)), self.slots.present, strict=True)
        net = jnp.concatenate([(jnp.sign(r - r[:, :1]) * on).sum(1) for r, on in blocks])
        return net if (at := self.slots.position) is None else jnp.zeros_like(net).at[at].set(net)

    def posterior_alpha(self, ranks: Array, key: Array) -> tuple[ArrayLike, dict[str, Array]]:
        """A draw for each ranking, and what the posterior keeps of each rater."""
        return self.alpha, {}

    def at_alpha(self, alpha: ArrayLike) -> Ranked:
        """The same rankings with α known."""
        return Ranked(self.slots, self.expected, self.noise, self.threshold, alpha)

    def expected_alpha(self, ranks: Array) -> ArrayLike:
        return self.alpha

    @property
    def natural(self) -> Array:
        _, returns, threshold = self._items()
        return returns if threshold is None else jnp.concatenate([returns, threshold])

    @property
    def scaling(self) -> Array:
        """The direction in which α scales the `natural` parameters."""
        returns = self._items().returns
        return jnp.pad(returns - returns.mean(), (0, len(self.natural) - len(returns)))

    @property
    def information(self) -> Callable[[Array], Partial]:
        item, _, threshold = self._items()

        def at(ranks: Array) -> Partial:
            known = self.at_alpha(self.expected_alpha(ranks))
            known.threshold = None if threshold is None else threshold[self.slots.rater]
            return Partial(rank_information.root, known, ranks, item, self.natural)

        return at

    def _items(self) -> ByItem:
        if self.by_item is None:
            raise AttributeError("only returns that are given by item have a fast curvature")
        return self.by_item

    def sample_alpha(self, key: Array) -> ArrayLike:
        return self.alpha

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """New ranks, from 1, for the same items."""

        def one(keys: Array) -> Array:
            noise = 0 if self.noise is None else jnp.sqrt(self.noise)
            value = self.expected + noise * jax.random.normal(keys[0], self.expected.shape)
            value *= self.slots.spread(
                jnp.broadcast_to(self.sample_alpha(keys[1]), self.slots.rater.shape)
            )
            blocks = self.slots.split(value), self.slots.present, self._thresholds()
            ranks = [
                jax.vmap(_sample_list)(jax.random.split(k, len(block)), block, *rest).ravel()
                for k, block, *rest in zip(keys[2:], *blocks, strict=True)
            ]
            return jnp.concatenate(ranks)

        keys = jax.random.split(key, (int(np.prod(sample_shape)), 2 + len(self.slots.present)))
        return jax.vmap(one)(keys).reshape(*sample_shape, -1)

    def _thresholds(self) -> list[Any]:
        """For each block, [rankings] or None."""
        ends = np.cumsum([len(block) for block in self.slots.present])
        if self.threshold is None:
            return [None] * len(ends)
        return jnp.split(jnp.broadcast_to(self.threshold, (ends[-1],)), ends[:-1])

    def _block_log_prob(
        self, mean: Array, variance: Array | None, rank: Array, present: Array, threshold: Any
    ) -> Array:
        if mean.shape[1] == 2:
            return pair_log_prob(mean, variance, rank, threshold)
        if variance is None:
            return jax.vmap(list_log_prob)(mean, rank, present, threshold)
        expected = partial(expected_list_log_prob, draws=self.list_draws)
        return jax.vmap(expected)(mean, variance, rank, present, threshold)


class Raters(NamedTuple):
    """[raters], each one's posterior.

    Attributes:
        log_evidence: Of their rankings, with α integrated out.
        forwards: The log Bayes factor for their ranking forwards, not backwards.
        alpha: E[α].
        reliability: E[max(α, 0)].
        p_contrary: P(α < 0).
        draw: One α.
    """

    log_evidence: Array
    forwards: Array
    alpha: Array
    reliability: Array
    p_contrary: Array
    draw: Array


class RatedRanked(Ranked):
    """`Ranked` with each rater's α = ±exp(−γ²) integrated out. `log_prob` has a term per rater.

    Args:
        prior: On each rater's |γ|.
        counts: [raters], about how many comparisons each made, which sets the quadrature.
    """

    pytree_data_fields = ("prior",)  # type: ignore[assignment]
    pytree_aux_fields = ("counts",)

    def __init__(self, plain: Ranked, prior: dist.Distribution, counts: tuple[int, ...]) -> None:
        super().__init__(plain.slots, plain.expected, plain.noise, plain.threshold)
        self.prior, self.counts = reliability.checked_prior(prior), counts

    def curves(self, ranks: Array) -> Array:
        """[raters, 2, knots], each one's log-likelihood as a function of α and of −α."""
        slots, raters = self.slots, len(self.counts)
        many_pairs = len(ranks) == 2 * len(slots.rater) >= 2 * pair_curves.FEWEST
        if self.by_item and many_pairs and jax.default_backend() == "cpu":
            item, returns, threshold = self.by_item
            threshold = jnp.zeros(raters) if threshold is None else threshold
            votes = item, ranks, slots.rater, slots.weight
            return pair_curves.pair_curves(RATER_KNOTS.alpha, returns, threshold, *votes)
        knots = np.outer([1, -1], RATER_KNOTS.alpha).astype(self.expected.dtype)
        own = jax.vmap(self.given, (0, None))(knots.ravel(), ranks) * slots.weight
        return jax.ops.segment_sum(own.T, slots.rater, raters).reshape(-1, *knots.shape)

    def integrate(self, ranks: Array, key: Array | None = None) -> Raters:
        counts = np.array(self.counts)

        def one_sign(curves: Array) -> reliability.Integrated:
            return reliability.integrate(curves, RATER_KNOTS.basis, counts, self.prior, key)

        evidence, size, _, draw = jax.vmap(one_sign, 1)(self.curves(ranks))
        joint = evidence + np.log([[1 - CONTRARY], [CONTRARY]])
        chance = jax.nn.softmax(joint, 0)
        level = 0.5 if key is None else jax.random.uniform(key, counts.shape)
        return Raters(
            logsumexp(joint, 0),
            evidence[0] - evidence[1],
            chance[0] * size[0] - chance[1] * size[1],
            chance[0] * size[0],
            chance[1],
            jnp.where(level < chance[1], -draw[1], draw[0]),
        )

    def log_prob(self, value: Array) -> Array:
        return self.integrate(value).log_evidence

    def posterior_alpha(self, ranks: Array, key: Array) -> tuple[Array, dict[str, Array]]:
        found = self.integrate(ranks, key)
        kept = {"rater_alpha": found.draw, "reliability": found.reliability}
        return found.draw[self.slots.rater], kept | {"p_contrary": found.p_contrary}

    def sources(self, ranks: Array) -> dict[str, Array]:
        found = self.integrate(ranks)
        return {"reliability": found.reliability, "p_contrary": found.p_contrary}

    def expected_alpha(self, ranks: Array) -> Array:
        return self.integrate(ranks).alpha[self.slots.rater]

    def sample_alpha(self, key: Array) -> Array:
        return new_raters(key, self.prior, len(self.counts))[self.slots.rater]


def new_raters(key: Array, prior: dist.Distribution, count: int) -> Array:
    """[count], an α for each, from a prior on |γ|."""
    keys = jax.random.split(key)
    sign = 1 - 2 * jax.random.bernoulli(keys[0], CONTRARY, (count,))
    return sign * jnp.exp(-(prior.sample(keys[1], (count,)) ** 2))


def ranked_items(
    slots: Slots,
    item: Any,
    mean: Array,
    variance: Array | None,
    threshold: Array | None,
    prior: dist.Distribution | None,
    counts: tuple[int, ...],
) -> Ranked:
    """From values for each item, and a `threshold` for all raters or for each.

    Args:
        item: [slots], the item in each; or None if every slot has an item of its own.
        prior: On each rater's |γ|; or None to trust them all.
    """
    if item is not None:
        mean, variance = jax.tree.map(lambda x: jnp.take(x, item), (mean, variance))
    if threshold is not None and counts:
        threshold = jnp.broadcast_to(threshold, (len(counts),))[slots.rater]
    plain = Ranked(slots, mean, variance, threshold)
    return plain if prior is None else RatedRanked(plain, prior, counts)
