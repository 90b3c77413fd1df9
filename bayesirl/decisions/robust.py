"""A policy for a tabular MDP that weighs its mean return against its worst returns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bayesirl.data.mdp import TabularMDP
from bayesirl.decisions.risk import cvar, maximise_cvar
from bayesirl.errors import InputError

# Every state is a start this often, so that the policy is sensible in those that it avoids too.
ANYWHERE = 1e-5


@dataclass(frozen=True, eq=False)
class RobustPolicy:
    """A stochastic policy, and how it does over the reward's posterior.

    Attributes:
        probabilities: [S, A], of each action. A terminal state's are zero.
        returns: Its expected return from the start, under each draw of the reward.
        mean: Of those.
        cvar: The mean of the worst of them, at the risk level that was planned for.
    """

    probabilities: np.ndarray
    returns: np.ndarray
    mean: float
    cvar: float

    def __repr__(self) -> str:
        return f"RobustPolicy(mean return {self.mean:.4g}, CVaR {self.cvar:.4g})"


def robust_policy(
    mdp: TabularMDP, rewards: ArrayLike, start: ArrayLike, risk: float = 0.95, caution: float = 0.5
) -> RobustPolicy:
    """Maximise (1 − `caution`)·mean + `caution`·CVaR of the expected return.

    Args:
        rewards: Equally likely draws [draws, S, A].
        start: [S], the chance of starting in each state, or counts.
    """
    rewards, start = np.asarray(rewards, float), np.asarray(start, float)
    if rewards.shape[1:] != mdp.allowed.shape or not np.isfinite(rewards).all():
        raise InputError(f"rewards must be finite draws, each of shape {mdp.allowed.shape}")
    if start.shape != (mdp.n_states,) or not (start.min() >= 0 and 0 < start.sum() < np.inf):
        raise InputError(f"the start must give a chance to each of {mdp.n_states} states")
    moves, live, start = np.flatnonzero(mdp.allowed), ~mdp.terminal, start / start.sum()
    rewards = rewards.reshape(len(rewards), -1)[:, moves]
    leaving = sparse.eye_array(mdp.n_states, format="csr")[moves // mdp.n_actions]
    balance = (leaving - mdp.discount * mdp.transitions[moves]).T.tocsr()[live]

    # The returns are linear in how often each move is made (Brown, Niekum and Petrik, 2020).
    visits = np.zeros(mdp.allowed.shape)
    supply = start[live] / ANYWHERE + 1 / live.sum()
    visits.flat[moves] = maximise_cvar(rewards, balance, supply, risk, caution).clip(0)
    policy = visits / np.where(live, visits.sum(1), 1)[:, None]

    acting = sparse.csr_array(leaving[:, live] * policy.flat[moves][:, None])
    returns = rewards @ acting @ sparse.linalg.spsolve(balance @ acting, start[live])
    return RobustPolicy(policy, returns, float(returns.mean()), cvar(returns, risk))
