"""The prior on a source's reliability α = exp(−γ²), and quadrature over it.

A source is whatever gives evidence about a reward: an action, a trip, a driver or a rater.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from scipy.special import roots_legendre

# A source is anomalous when its α is below this.
ANOMALOUS = 0.5


def laplace(beta: ArrayLike) -> dist.Distribution:
    """|γ| when γ is Laplace with rate β: most sources are reliable, and a few very bad."""
    return dist.Exponential(beta)


def gaussian(beta: ArrayLike) -> dist.Distribution:
    """|γ| when γ is Gaussian with the same density at 0 as that Laplace."""
    return dist.HalfNormal(2 / (beta * np.sqrt(2 * np.pi)))


def sample_beta(beta: float | dist.Distribution | None) -> ArrayLike:
    """A fixed β, or the site `beta` under the given prior or else the default one."""
    if beta is None:
        beta = dist.LogNormal(1.0, 1.0)
    return numpyro.sample("beta", beta) if isinstance(beta, dist.Distribution) else beta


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
    def for_steps(steps: int) -> "Quadrature":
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
    log_likelihood: Callable[[np.ndarray, np.ndarray], Array],
    steps: np.ndarray,
    prior: dist.Distribution,
    key: Array | None = None,
) -> Integrated:
    """Integrate α out for every source, each on a rule that suits its number of `steps`.

    `log_likelihood(sources, alpha)` is [sources, nodes]. Without a `key`, `draw` is the median.
    """
    ceiling = 2 * 4 ** np.ceil(np.log2(np.maximum(steps, 8) / 2) / 2).astype(int)
    parts = []
    for size in np.unique(ceiling):
        rule = Quadrature.for_steps(int(size))
        joint = log_likelihood(np.flatnonzero(ceiling == size), rule.alpha) + rule.log_weights(
            prior
        )
        evidence = jax.nn.logsumexp(joint, -1)
        posterior = jnp.exp(joint - evidence[:, None])
        level = (
            0.5
            if key is None
            else jax.random.uniform(jax.random.fold_in(key, size), (len(joint), 1))
        )
        draw = jnp.take(rule.alpha, (jnp.cumsum(posterior, -1) < level).sum(-1), mode="clip")
        parts.append((evidence, posterior @ rule.alpha, posterior @ (rule.alpha < ANOMALOUS), draw))
    order = np.argsort(np.argsort(ceiling, kind="stable"))
    return Integrated(*(jnp.concatenate(column)[order] for column in zip(*parts, strict=True)))
