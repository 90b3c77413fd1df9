"""GR-IRL (Lin and Shin, 2025) and its baseline T-REX, as plain NumPyro models.

Each takes its data and the observed ranks. Without those it simulates ranks for the same items.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from bayesirl.compiling import in_blocks
from bayesirl.models import reliability
from bayesirl.models.neural import MLP, GaussianReward, Steps
from bayesirl.models.ranked import Ranked, Slots, ranked_items
from bayesirl.models.step_noise import Noise
from bayesirl.models.sums import span_sums, times

Likelihood = Literal["expected", "published", "t-rex"]
# An MLP trains on this many steps at a time.
BLOCK = 512


class Batch(NamedTuple):
    """Rankings, with each step held once however many of their items include it.

    Attributes:
        span: [slots, 2], where each item starts and stops in `steps`.
    """

    steps: Steps
    span: np.ndarray
    slots: Slots


class Items(NamedTuple):
    """Rankings under fixed hidden layers.

    Attributes:
        basis: [items, n], the last layer's features summed over each item.
        variance: [items], Σσ²; `Noise` to infer it; or None for no noise.
        offset: [items], added to the mean return.
        item: [slots], the item in each. By default every slot has an item of its own.
        prior_sd: [n], of each weight, in place of the model's.
        threshold_sd: Of the logs of the raters' own tie thresholds. By default they share one.
    """

    basis: np.ndarray
    variance: Any
    slots: Slots
    offset: np.ndarray | float = 0.0
    item: np.ndarray | None = None
    prior_sd: Any = None
    threshold_sd: np.ndarray | None = None


def returns(mean: Any, variance: Any, likelihood: Likelihood) -> tuple[Any, Any]:
    """The mean and variance that are ranked, from an item's Σμ and Σσ²."""
    if likelihood == "published":
        return mean + variance / 2, None
    return mean, variance if likelihood == "expected" else None


def sample_threshold(ties: bool) -> Array | None:
    return numpyro.sample("threshold", dist.LogNormal(-0.5, 1.5)) if ties else None


def _sample_variance(noise: Noise) -> Array:
    """Σσ² of each item. An even noise only rescales μ, so the prior takes it to be low."""
    level = numpyro.sample("noise_level", dist.Normal(-1.5, 1.0))
    with numpyro.plate("noise_term", len(noise.terms)):
        weight = numpyro.sample("noise_weight", dist.Normal(0.0, 1.0))
    return noise.variance(weight, level)


def _moments(reward: GaussianReward, weights: Any, steps: Steps) -> tuple[Array, ...]:
    """μ and σ of each step."""

    def of(steps: Steps) -> tuple[Array, ...]:
        return reward.apply(weights, steps)[1:]  # type: ignore[return-value]

    count, is_mlp = len(steps.features), isinstance(reward.trunk, MLP)  # type: ignore[arg-type]
    blocked = count >= 8 * BLOCK and is_mlp and jax.default_backend() == "cpu"
    return in_blocks(of, steps, BLOCK) if blocked else of(steps)


def gr_irl(
    batch: Batch,
    ranks: Array | None = None,
    *,
    reward: GaussianReward,
    likelihood: Likelihood = "expected",
    ties: bool = False,
    raters: int = 0,
    beta: float | dist.Distribution | None = None,
    total: int | None = None,
) -> None:
    """A Gaussian reward for each step, from the Flax module whose weights are the param `network`.

    Args:
        likelihood: `expected` is the expectation over the Gaussian returns. `published` ranks by
            Σ(μ + σ²/2), and `t-rex` by Σμ.
        ties: Whether ranks can be equal.
        raters: How many raters have a reliability of their own, under RBIRL's prior.
        total: How many rankings there are in all, if this is a minibatch.
    """
    weights = numpyro.param("network", lambda key: reward.init(key, batch.steps))
    mean, sd = _moments(reward, weights, batch.steps)
    mean, variance = span_sums(mean, batch.span), span_sums(sd**2, batch.span)

    alpha: Array | float = 1.0
    if raters:
        _, each = reliability.sample_scale_mixture(reliability.sample_beta(beta), raters)
        alpha = each[batch.slots.rater]
    ranked = Ranked(
        batch.slots,
        *returns(mean, jax.nn.relu(variance), likelihood),
        sample_threshold(ties),
        alpha,
    )
    with numpyro.handlers.scale(scale=1.0 if total is None else total / len(batch.slots.rater)):
        numpyro.sample("ranks", ranked, obs=ranks)


def t_rex(
    batch: Batch, ranks: Array | None = None, *, reward: GaussianReward, ties: bool = False
) -> None:
    """`gr_irl` without noise (Brown and others, 2019)."""
    gr_irl(batch, ranks, reward=reward, likelihood="t-rex", ties=ties)


def last_layer(
    items: Items,
    ranks: Array | None = None,
    *,
    prior_sd: float | None = None,
    start_sd: float = 1.0,
    ties: bool = False,
    rater_counts: tuple[int, ...] = (),
    beta: float | dist.Distribution | None = None,
    rater_prior: Callable[[], dist.Distribution] | None = None,
) -> None:
    """The weights of the heads, given the hidden layers. For a linear reward that is everything.

    Args:
        prior_sd: Of each weight. By default it is the param `weight_sd`, from `start_sd`.
        rater_counts: If raters have reliabilities, about how many comparisons each made.
        rater_prior: Samples any sites that it needs, and returns a prior on their |γ|.
    """
    sd = prior_sd if items.prior_sd is None else items.prior_sd
    if sd is None:
        sd = numpyro.param(
            "weight_sd", start_sd, constraint=dist.constraints.positive, scale_of="weight"
        )
    with numpyro.plate("feature", items.basis.shape[1]):
        weight = numpyro.sample("weight", dist.Normal(0.0, sd))
    mean, variance = times(items.basis, weight) + items.offset, items.variance
    if isinstance(variance, Noise):
        variance = _sample_variance(variance)
    threshold, prior = sample_threshold(ties), None
    if threshold is not None and items.threshold_sd is not None:
        with numpyro.plate("rater", len(rater_counts)):
            own = dist.LogNormal(jnp.log(threshold), items.threshold_sd)
            threshold = numpyro.sample("rater_threshold", own)
    if rater_counts:
        prior = rater_prior() if rater_prior else reliability.laplace(reliability.sample_beta(beta))
    ranked = ranked_items(items.slots, items.item, mean, variance, threshold, prior, rater_counts)
    numpyro.sample("ranks", ranked, obs=ranks)
