"""Votes between items that have no features."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from bayesirl.models import reliability
from bayesirl.models.comparisons import Comparisons
from bayesirl.models.preferences import sample_threshold

# A rater has a tie threshold of their own from this many comparisons. With fewer its posterior is
# far from Gaussian, and thousands of such errors add up.
REGULAR = 8


def leaderboard(
    comparisons: Comparisons, ranks: Array | None = None, *, prior_sd: float | None = None
) -> None:
    """A `score` for each item, and a reliability and a tie threshold for each rater.

    Args:
        prior_sd: Of each item's log-worth. By default it is the param `score_sd`.
    """
    sd = prior_sd or _learned_sd("score_sd", "log_worth")
    with numpyro.plate("item", len(comparisons.spans)):
        log_worth = numpyro.sample("log_worth", dist.Normal(0.0, sd))
        # Votes show only differences.
        numpyro.deterministic("score", log_worth - jnp.mean(log_worth))

    threshold, prior = sample_threshold(comparisons.rankings.has_ties), None
    if comparisons.counts:
        prior = reliability.laplace(reliability.sample_beta(None))
    regular = np.flatnonzero(np.array(comparisons.counts) >= REGULAR)
    if len(regular) and threshold is not None:
        spread = _learned_sd("tie_habit_sd", "tie_habit")
        with numpyro.plate("regular_rater", len(regular)):
            habit = numpyro.sample("tie_habit", dist.Normal(0.0, spread))
        with numpyro.plate("rater", len(comparisons.raters)):
            habit = jnp.zeros(len(comparisons.raters)).at[regular].set(habit)
            threshold = numpyro.deterministic("rater_threshold", threshold * jnp.exp(habit))
    numpyro.sample("ranks", comparisons.ranked(log_worth, None, threshold, prior), obs=ranks)


def _learned_sd(name: str, site: str) -> Array:
    return numpyro.param(name, 1.0, constraint=dist.constraints.positive, scale_of=site)
