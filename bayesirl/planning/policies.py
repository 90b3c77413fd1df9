"""Optimal values by policy iteration, which begins from the policy that it found last."""

import math
import threading
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy import sparse
from scipy.sparse import linalg

from bayesirl.data.mdp import TabularMDP
from bayesirl.kernels import bridge, policy_iteration
from bayesirl.kernels.policy_iteration import Pattern
from bayesirl.planning.bellman import with_derivative

# Value iteration is the faster where a factor would cost more than about this many of its sweeps.
MOST_SWEEPS = 100


class PolicyIteration:
    """A sampler's or a search's rewards change little between calls, and so does the policy.

    The start shows only in the time taken: the same rewards always give the same bits.
    """

    def __init__(
        self, mdp: TabularMDP, pattern: Pattern, successors: np.ndarray, weights: np.ndarray
    ) -> None:
        self._pattern, self._successors, self._weights = pattern, successors, weights
        outcomes = np.concatenate([successors, weights], -1).reshape(mdp.allowed.size, -1)
        kinds = np.unique(outcomes, axis=0, return_inverse=True)[1].reshape(mdp.allowed.shape)
        arrays = successors.astype(np.uint32), weights, np.where(mdp.allowed, kinds, -1)
        self._iterate = partial(policy_iteration.iterate, pattern, *arrays)
        # Heading for the end has finite values even without discounting.
        to_go = np.where(mdp.allowed, (weights * mdp.horizon[successors]).sum(-1), np.inf)
        self._first_policy = np.where(mdp.terminal, -1, to_go.argmin(1)).astype(np.int32)
        # By thread. A `threading.local` is emptied each time that one of XLA's leaves Python.
        self._last: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    @classmethod
    def of(
        cls, mdp: TabularMDP, successors: np.ndarray, weights: np.ndarray
    ) -> PolicyIteration | None:
        """None if the factors would be too dense."""
        pattern = _pattern(mdp, MOST_SWEEPS * weights.size)
        return pattern and cls(mdp, pattern, successors, weights)

    def plan(self, reward: np.ndarray) -> tuple[np.ndarray, ...]:
        """The values, policy and factor for each move's reward. The next call reuses the arrays."""
        reward = np.array(reward, float).reshape(self._weights.shape[:2])
        value, last = np.empty(len(reward)), self._last.pop(threading.get_ident(), None)
        if not (last and self._iterate(reward, value, *last, True)):
            last = self._first_policy.copy(), np.zeros(len(self._pattern.column))
            self._iterate(reward, value, *last, False)
        if not math.isnan(value[0]):
            self._last[threading.get_ident()] = last
        return value, *last

    def values(self, reward: Array) -> Array:
        """As `bellman.optimal_values`."""
        outputs = [
            jax.ShapeDtypeStruct(self._first_policy.shape, reward.dtype),
            jax.ShapeDtypeStruct(self._first_policy.shape, np.int32),
            jax.ShapeDtypeStruct(self._pattern.column.shape, reward.dtype),
        ]

        def fill(value: np.ndarray, policy: np.ndarray, factor: np.ndarray, reward: Any) -> None:
            value[:], policy[:], factor[:] = self.plan(reward)

        value, policy, factor = bridge.call(fill, outputs, jax.lax.stop_gradient(reward))
        solvers = map(self._solver, (policy_iteration.solve, policy_iteration.solve_transposed))
        structure = self._successors, self._weights
        return with_derivative((*solvers,), reward, value, policy, *structure, factor)

    def _solver(self, kernel: Callable[..., None]) -> Callable[..., Array]:
        def fill(x: np.ndarray, factor: np.ndarray, b: np.ndarray) -> None:
            x[:] = b
            kernel(self._pattern, factor, x)

        return lambda factor, _, b: bridge.call(
            fill, [jax.ShapeDtypeStruct(b.shape, b.dtype)], factor, b
        )[0]


def _pattern(mdp: TabularMDP, most_work: float) -> Pattern | None:
    """Of every policy's factor, unless making one could take over `most_work` multiplications."""
    size, (move, successor) = mdp.n_states, mdp.transitions.nonzero()
    links = sparse.csc_array((np.ones(len(move)), (move // mdp.n_actions, successor)), (size, size))
    links = links + links.T
    # SciPy gives its minimum-degree order only with a factor, so ask for one that keeps nothing.
    dominant = sparse.csc_array(links + sparse.diags_array(1 + 2 * links.sum(0)))
    rank = linalg.spilu(dominant, drop_tol=1, fill_factor=1, permc_spec="MMD_AT_PLUS_A").perm_c
    order = np.argsort(rank)
    later = [*map(set, sparse.triu(links[order][:, order], 1, "lil").rows)]
    for each in later:
        if (most_work := most_work - len(each) ** 2) < 0:
            return None
        if each:  # Eliminating a state joins its later neighbours, of which the first inherits all.
            first = min(each)
            later[first] |= each - {first}
    columns, ends = np.fromiter(chain(*later), int), np.cumsum([0, *map(len, later)])
    upper = sparse.csr_array((np.ones(len(columns)), columns, ends), (size, size))
    full = sparse.csr_array(upper + upper.T + sparse.eye_array(size))[rank].sorted_indices()
    diagonal = np.flatnonzero(full.indices == rank.repeat(np.diff(full.indptr)))
    arrays = order, full.indptr, diagonal, order[full.indices]
    return Pattern(*(array.astype(np.uint32) for array in arrays))
