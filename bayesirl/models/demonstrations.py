"""RBIRL (Zheng, Liu and Ni, 2014) and its baselines, as plain NumPyro models.

Each takes a `Problem` and the observed actions, `problem.actions`. Without those it simulates
actions at the same decisions.
"""

import numpyro
import numpyro.distributions as dist
from jax import Array

from bayesirl.models import reliability
from bayesirl.models.choices import Choices, Moves, RobustChoices
from bayesirl.models.rewards import RewardPrior, default_rewards
from bayesirl.planning.problem import Problem

type Beta = float | dist.Distribution | None


def _sample_moves(problem: Problem, rewards: RewardPrior | None) -> Moves:
    return (rewards or default_rewards(problem))(problem)


def birl(
    problem: Problem, actions: Array | None = None, *, rewards: RewardPrior | None = None
) -> None:
    """Every demonstration is trusted: α = 1."""
    numpyro.sample("actions", Choices(problem, _sample_moves(problem, rewards)), obs=actions)


def rbirl(
    problem: Problem,
    actions: Array | None = None,
    *,
    rewards: RewardPrior | None = None,
    beta: Beta = None,
) -> None:
    """γ is Laplace, and is integrated out. `beta` is a value or a prior, by default LogNormal."""
    prior = reliability.laplace(reliability.sample_beta(beta))
    choices = RobustChoices(problem, _sample_moves(problem, rewards), prior)
    numpyro.sample("actions", choices, obs=actions)


def gbirl(
    problem: Problem,
    actions: Array | None = None,
    *,
    rewards: RewardPrior | None = None,
    beta: Beta = None,
) -> None:
    """As `rbirl`, with a Gaussian γ."""
    prior = reliability.gaussian(reliability.sample_beta(beta))
    choices = RobustChoices(problem, _sample_moves(problem, rewards), prior)
    numpyro.sample("actions", choices, obs=actions)


def rbirl_mixture(
    problem: Problem,
    actions: Array | None = None,
    *,
    rewards: RewardPrior | None = None,
    beta: Beta = None,
) -> None:
    """`rbirl` as the paper writes it, with τ, γ and α as sites for each group."""
    _, alpha = reliability.sample_scale_mixture(reliability.sample_beta(beta), problem.n_groups)
    choices = Choices(problem, _sample_moves(problem, rewards), alpha)
    numpyro.sample("actions", choices, obs=actions)
