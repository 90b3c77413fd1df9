"""GR-IRL (Lin and Shin, 2025) and its baseline T-REX, as plain NumPyro models.

Each takes its data and the observed ranks. Without those it simulates ranks for the same items.
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from bayesirl.models import reliability
from bayesirl.models.networks import GaussianReward, Steps
from bayesirl.models.ranked import Ranked, RatedRanked, Slots

Likelihood = Literal["expected", "published", "t-rex"]


class Batch(NamedTuple):
    """Rankings, with each step held once however many of their items include it.

    Attributes:
        span: [slots, 2], where each item starts and stops in `steps`.
    """

    steps: Steps
    span: np.ndarray
    slots: Slots


class Items(NamedTuple):
    """Rankings under a fixed network.

    Attributes:
        basis: [slots, n], the last layer's features summed over each item.
        variance: [slots], Σσ², or None for no noise.
        offset: [slots], added to the mean return.
        weight: The power of the likelihood, as in `Rankings`.
    """

    basis: np.ndarray
    variance: Any
    slots: Slots
    offset: np.ndarray | float = 0.0
    weight: float = 1.0


def returns(mean: Any, variance: Any, likelihood: Likelihood) -> tuple[Any, Any]:
    """The mean and variance that are ranked, from an item's Σμ and Σσ²."""
    if likelihood == "published":
        return mean + variance / 2, None
    return mean, variance if likelihood == "expected" else None


def _threshold(ties: bool) -> Array | None:
    return numpyro.sample("threshold", dist.LogNormal(-0.5, 1.5)) if ties else None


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
    _, mean, sd = reward.apply(weights, batch.steps)  # type: ignore[misc]
    # Widened where JAX allows, since differences of long running sums lose digits.
    running = jnp.cumsum(jnp.pad(jnp.stack([mean, sd**2]).astype(float), ((0, 0), (1, 0))), axis=1)
    mean, variance = running[:, batch.span[:, 1]] - running[:, batch.span[:, 0]]

    alpha: Array | float = 1.0
    if raters:
        _, each = reliability.sample_scale_mixture(reliability.sample_beta(beta), raters)
        alpha = each[batch.slots.rater]
    ranked = Ranked(
        batch.slots, *returns(mean, jax.nn.relu(variance), likelihood), _threshold(ties), alpha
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
) -> None:
    """The weights of μ's head, given the rest of the network. For a linear reward that is all of μ.

    Args:
        prior_sd: Of each weight. By default it is the param `weight_sd`, from `start_sd`.
        rater_counts: If raters have reliabilities, about how many comparisons each made.
    """
    sd = prior_sd or numpyro.param("weight_sd", start_sd, constraint=dist.constraints.positive)
    with numpyro.plate("feature", items.basis.shape[1]):
        weight = numpyro.sample("weight", dist.Normal(0.0, sd))
    ranked = Ranked(
        items.slots, items.basis @ weight + items.offset, items.variance, _threshold(ties)
    )
    if rater_counts:
        ranked = RatedRanked(
            ranked, reliability.laplace(reliability.sample_beta(beta)), rater_counts
        )
    with numpyro.handlers.scale(scale=items.weight):
        numpyro.sample("ranks", ranked, obs=ranks)
