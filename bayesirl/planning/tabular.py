"""Optimal Q-values in a tabular MDP."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import linalg

from bayesirl.data.mdp import TabularMDP
from bayesirl.planning.bellman import optimal_values, value_iteration
from bayesirl.planning.policies import PolicyIteration

# Expected visits are solved for in blocks of this many numbers, and dropped when this rare.
BLOCK, RARE = 2**21, 1e-9


class TabularPlanner:
    """Q-values at the distinct ones among some states. A move is a pair, numbered `s·A + a`.

    Attributes:
        decision: [given states], the decision that each faces.
        options: [decisions, A], each action's move, or -1 where it is not available.
        cuts: The decisions are a single part.
    """

    def __init__(self, mdp: TabularMDP, states: np.ndarray, compiled: bool = False) -> None:
        self.mdp, self.n_moves = mdp, mdp.allowed.size
        self._states, self.decision = np.unique(states, return_inverse=True)
        self._moves = np.arange(self.n_moves, dtype=np.int32).reshape(mdp.allowed.shape)
        self.options = np.where(mdp.allowed, self._moves, -1)[self._states]
        self.cuts = [0, len(self._states)]

        first, count = mdp.transitions.indptr[:-1, None], np.diff(mdp.transitions.indptr)[:, None]
        real = np.arange(count.max()) < count
        entry = np.where(real, first + np.arange(count.max()), 0)[self._moves]
        self._successors = mdp.transitions.indices[entry]
        self._policy = jax.jit(lambda reward: value_iteration(*self._bellman_arguments(reward))[1])
        self._weights = mdp.discount * mdp.transitions.data[entry] * real[self._moves]
        self._kernels = (
            PolicyIteration.of(mdp, self._successors, self._weights) if compiled else None
        )

    def q_values(self, reward: Array) -> Array:
        """Q [decisions, A] for each move's reward; zero where the action is not available."""
        arguments = self._bellman_arguments(reward)
        value = self._kernels.values(arguments[0]) if self._kernels else optimal_values(*arguments)
        ahead = self._weights[self._states] * value[self._successors[self._states]]
        return jnp.where(self.options >= 0, arguments[0][self._states] + ahead.sum(-1), 0)

    def contrasts(
        self, reward: np.ndarray, decision: np.ndarray, pair: np.ndarray
    ) -> sparse.csr_array:
        """∂(one option's Q − another's)/∂reward, for a `pair` [n, 2] of columns per decision."""
        mdp = self.mdp
        policy = np.maximum(
            self._kernels.plan(reward)[1] if self._kernels else self._policy(reward), 0
        )
        best = self._moves[np.arange(mdp.n_states), policy]
        moves = sparse.eye_array(self.n_moves, format="csr")
        earned = sparse.diags_array(1.0 * ~mdp.terminal) @ moves[best]
        one, other = self.options[decision[:, None], pair].T
        apart = mdp.discount * (mdp.transitions[one] - mdp.transitions[other])
        # The difference is solved for, since it stays sparse where the two futures merge.
        solver, visits = linalg.splu(mdp.policy_matrix(np.asarray(policy))), []
        size = max(BLOCK // mdp.n_states, 1)
        for first in range(0, max(len(one), 1), size):
            rows = solver.solve(apart[first : first + size].toarray().T, "T").T
            visits.append(sparse.csr_array(rows * (np.abs(rows) > RARE)))
        return moves[one] - moves[other] + sparse.vstack(visits, "csr") @ earned

    def _bellman_arguments(self, reward: Array | np.ndarray) -> tuple[Array, ...]:
        reward = jnp.asarray(reward, float).reshape(self.mdp.allowed.shape)
        floor = (jnp.minimum(jax.lax.stop_gradient(reward).min(), 0) - 1) * self.mdp.horizon.view()
        structure = self._successors, self._weights, self.mdp.allowed, floor
        return reward, *map(jnp.asarray, structure)


def optimal_q(mdp: TabularMDP, rewards: ArrayLike | None = None) -> np.ndarray:
    """Q* [S, A] under `rewards`, by default the MDP's own; −∞ where an action is not available."""
    reward = mdp.checked(mdp.rewards if rewards is None else rewards)  # type: ignore[arg-type]
    with jax.enable_x64():
        q = TabularPlanner(mdp, np.arange(mdp.n_states)).q_values(jnp.asarray(reward))
    return np.where(mdp.allowed, q, -np.inf)
