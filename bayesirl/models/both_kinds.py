"""Demonstrations and rankings as evidence about one reward."""

import numpyro
import numpyro.distributions as dist
from jax import Array

from bayesirl.models import reliability
from bayesirl.models.choices import Choices, RobustChoices
from bayesirl.models.comparisons import Comparisons
from bayesirl.models.preferences import sample_threshold
from bayesirl.models.rewards import RewardPrior, default_rewards
from bayesirl.planning.problem import Problem


def joint(
    problem: Problem,
    comparisons: Comparisons,
    actions: Array | None = None,
    ranks: Array | None = None,
    *,
    rewards: RewardPrior | None = None,
    robust: bool = True,
    sharpness: float | dist.Distribution = 1.0,
) -> None:
    """RBIRL for the demonstrations, and rankings of trips by their return under the same reward.

    Demonstrators and raters each have a β of their own.

    Args:
        comparisons: From `Comparisons.of_trips`, on the problem's network or MDP.
        robust: Whether sources have reliabilities, or are all trusted.
        sharpness: How finely a reliable rater tells returns apart, against a reliable demonstrator
            and Q-values; or a prior on that.
    """
    moves = (rewards or default_rewards(problem))(problem)
    choices, raters = Choices(problem, moves), None
    if robust:
        choices = RobustChoices(problem, moves, reliability.laplace(reliability.sample_beta(None)))
    if robust and comparisons.counts:
        raters = reliability.laplace(reliability.sample_beta(None, "rater_beta"))
    numpyro.sample("actions", choices, obs=actions)

    if isinstance(sharpness, dist.Distribution):
        sharpness = numpyro.sample("sharpness", sharpness)
    returns = comparisons.sums(moves.reward[comparisons.episodes.features[:, 0].astype(int)])
    threshold = sample_threshold(comparisons.rankings.has_ties)
    numpyro.sample(
        "ranks", comparisons.ranked(sharpness * returns, None, threshold, raters), obs=ranks
    )
