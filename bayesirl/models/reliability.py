"""The prior on a source's reliability α = exp(−γ²), and quadrature over it.

A source is whatever gives evidence about a reward: an action, a trip, a driver or a rater.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from scipy.special import roots_legendre

from bayesirl.compiling import in_blocks
from bayesirl.errors import InputError

# A source is anomalous when its α is below this.
ANOMALOUS = 0.5
# A search starts with log β this much above its prior mean, where nearly every source is trusted.
TRUSTING = 1.5
# The sds of |γ| in two classes. Narrower ones would fall between the quadrature's nodes.
CLASS_SDS = np.array([0.08, 0.25])
KERNEL_SD, NO_MASS = 0.2, -1e4
# More sources than the first of these are integrated in blocks of the second, to bound memory.
MANY_SOURCES, BLOCK = 16_384, 512


def laplace(beta: ArrayLike) -> dist.Distribution:
    """|γ| when γ is Laplace with rate β: most sources are reliable, and a few very bad."""
    return dist.Exponential(beta)


def gaussian(beta: ArrayLike) -> dist.Distribution:
    """|γ| when γ is Gaussian with the same density at 0 as that Laplace."""
    return dist.HalfNormal(2 / (beta * np.sqrt(2 * np.pi)))


def beta_of(prior: Any) -> Any:
    """The β of `laplace` or `gaussian`."""
    if isinstance(prior, dist.Exponential):
        return prior.rate
    return 2 / (prior.scale * np.sqrt(2 * np.pi))


def two_classes(share: ArrayLike, typical: ArrayLike = 0.1) -> dist.Distribution:
    """|γ| when a `share` of sources have an α of about `typical`, and the rest one of about 1."""
    classes = dist.Categorical(jnp.stack([1 - share, share]))  # type: ignore[operator]
    centres = jnp.stack([jnp.zeros_like(typical), jnp.sqrt(-jnp.log(typical))])
    return dist.MixtureSameFamily(classes, dist.FoldedDistribution(dist.Normal(centres, CLASS_SDS)))


class horseshoe(dist.Distribution):
    """|γ| when γ ~ N(0, (λ·scale)²) with λ half-Cauchy (Carvalho, Polson and Scott, 2010)."""

    support = dist.constraints.positive
    pytree_data_fields = ("scale",)

    def __init__(self, scale: ArrayLike) -> None:
        self.scale = scale
        super().__init__(validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        local, noise = jax.random.split(key)
        spread = self.scale * jax.random.cauchy(local, sample_shape)
        return jnp.abs(spread * jax.random.normal(noise, sample_shape))

    def log_prob(self, value: Array) -> Array:
        """The trapezoid rule over log λ."""
        log_local = np.arange(-16, 12, 0.5)
        mass = np.log(0.5 / (np.pi * np.cosh(log_local)))
        normal = dist.HalfNormal(self.scale * np.exp(log_local))
        return jax.nn.logsumexp(mass + normal.log_prob(jnp.asarray(value)[..., None]), -1)


class Tabulated(dist.Distribution):
    """A prior on |γ| as a saved run keeps it: its log density at each point of `GRID`."""

    GRID = np.geomspace(1e-4, 400, 400)
    support = dist.constraints.positive
    pytree_data_fields = ("table",)

    def __init__(self, table: Array) -> None:
        self.table = table
        super().__init__(validate_args=False)

    @classmethod
    def of(cls, prior: dist.Distribution) -> Tabulated:
        return cls(jnp.maximum(prior.log_prob(cls.GRID), NO_MASS))

    @classmethod
    def like(cls, alpha: Array) -> Tabulated:
        """A kernel density estimate, for a new source that is like those whose α were sampled."""
        log_gamma = jnp.log(jnp.clip(jnp.sqrt(-jnp.log(alpha)), 1e-3, 30))
        kernels = dist.LogNormal(log_gamma[:, None], KERNEL_SD).log_prob(cls.GRID)
        return cls(jnp.maximum(jax.nn.logsumexp(kernels, 0) - np.log(len(alpha)), NO_MASS))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        logits = self.table + np.log(np.gradient(self.GRID))
        return jax.random.choice(key, self.GRID, sample_shape, p=jax.nn.softmax(logits))

    def log_prob(self, value: Array) -> Array:
        return jnp.interp(value, self.GRID, self.table)


def checked_prior(prior: Any) -> dist.Distribution:
    if not isinstance(prior, dist.Distribution) or prior.support.is_discrete or prior.shape():
        raise InputError(
            "a prior on reliability must be a continuous distribution of one number, |γ|, such as "
            "`dist.HalfCauchy(0.1)`; `two_classes` stands for a discrete one"
        )
    return prior


def sample_beta(beta: float | dist.Distribution | None, name: str = "beta") -> ArrayLike:
    """A fixed β, or a site under the given prior or else the default one."""
    if beta is None:
        beta = dist.LogNormal(1.0, 1.0)
    if not isinstance(beta, dist.Distribution):
        return beta
    return numpyro.sample(name, beta, infer={"start_offset": TRUSTING})


def sample_scale_mixture(beta: ArrayLike, sources: int) -> tuple[Array, Array]:
    """|γ| and α for each source, through the sites `tau`, `gamma` and `alpha`.

    γ ~ N(0, variance τ) with τ ~ Exponential(rate β²/2) is Laplace with rate β. Only γ² matters,
    so the site holds |γ|: a signed one would have two mirrored modes, and a meaningless R̂.
    """
    with numpyro.plate("source", sources):
        tau = numpyro.sample("tau", dist.Exponential(beta**2 / 2))
        gamma = numpyro.sample("gamma", dist.HalfNormal(jnp.sqrt(tau)))
        return gamma, numpyro.deterministic("alpha", jnp.exp(-(gamma**2)))


@dataclass(frozen=True, eq=False)
class Quadrature:
    """Gauss–Legendre panels over |γ|: the reliable, the anomalous, and the tail where α ≈ 0."""

    gamma: np.ndarray
    log_width: np.ndarray

    @staticmethod
    def for_steps(steps: int) -> Quadrature:
        """A rule fine enough for a source with this many observations."""
        # The posterior of γ narrows as 1/√steps.
        size = int(np.clip(2 * np.sqrt(steps), 8, 512))
        edge, end = np.sqrt(-np.log(ANOMALOUS)), 4.0
        gamma, width = [], []
        for low, high, count in (0, edge, size + 10), (edge, end, 4 * size), (0, 1, 10):
            x, w = roots_legendre(count)
            gamma.append(low + (high - low) * (x + 1) / 2)
            width.append((high - low) * w / 2)
        gamma[-1], width[-1] = end / gamma[-1], end * width[-1] / gamma[-1] ** 2
        return Quadrature(np.concatenate(gamma), np.log(np.concatenate(width)))

    @property
    def alpha(self) -> np.ndarray:
        return np.exp(-(self.gamma**2))

    def log_weights(self, prior: dist.Distribution) -> Array:
        """The log prior mass at each node, which sums to one, for a prior on |γ|."""
        return jax.nn.log_softmax(prior.log_prob(self.gamma) + self.log_width)


class Integrated(NamedTuple):
    """For each source: log ∫ likelihood × prior, then E[α] and P(anomalous) given its evidence.

    `draw` is one α from its posterior.
    """

    log_evidence: Array
    reliability: Array
    p_anomalous: Array
    draw: Array


def integrate(
    curves: Array,
    basis: Callable[[np.ndarray], np.ndarray],
    steps: np.ndarray,
    prior: dist.Distribution,
    key: Array | None = None,
) -> Integrated:
    """Integrate α out for every source, each on a rule that suits its number of `steps`.

    The log-likelihood [sources, nodes] is `curves @ basis(alpha).T`. Without a `key`, `draw` is the
    median.
    """
    ceiling = 2 * 4 ** np.ceil(np.log2(np.maximum(steps, 8) / 2) / 2).astype(int)
    parts = []
    for size in np.unique(ceiling):
        rule, own = Quadrature.for_steps(int(size)), curves[np.flatnonzero(ceiling == size)]
        level = jnp.full((len(own), 1), 0.5)
        if key is not None:
            level = jax.random.uniform(jax.random.fold_in(key, size), level.shape)
        on_rule = partial(_on_nodes, rule.alpha, basis(rule.alpha), rule.log_weights(prior))
        many = len(own) > MANY_SOURCES
        parts.append(in_blocks(on_rule, (own, level), BLOCK) if many else on_rule((own, level)))
    order = np.argsort(np.argsort(ceiling, kind="stable"))
    return Integrated(*(jnp.concatenate(column)[order] for column in zip(*parts, strict=True)))


def _on_nodes(
    alpha: np.ndarray, basis: np.ndarray, log_weights: Array, sources: tuple[Array, Array]
) -> Integrated:
    curves, level = sources
    joint = curves @ basis.T + log_weights
    evidence = jax.nn.logsumexp(joint, -1)
    posterior = jnp.exp(joint - evidence[:, None])
    draw = jnp.take(alpha, (jnp.cumsum(posterior, -1) < level).sum(-1), mode="clip")
    return Integrated(evidence, posterior @ alpha, posterior @ (alpha < ANOMALOUS), draw)
