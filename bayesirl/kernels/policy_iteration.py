"""Howard's policy iteration, which evaluates each policy by a sparse LU factor of I − γP.

That is an M-matrix, so it needs no pivoting, and one pattern of nonzeros serves every policy.
"""

from typing import NamedTuple

import numpy as np

from bayesirl.kernels.caching import kernel

# Q-values this close, as a share of the largest value, are tied.
TIE = 1e-12
# A smaller pivot shows a cycle that is never left.
LEAST_PIVOT = 1e-14
ONE = np.uint32(1)


class Pattern(NamedTuple):
    """The nonzeros of L and U, in one row for each state. All are uint32.

    Attributes:
        order: [S], in which the states are eliminated. Each row is sorted by it.
        first: [S + 1], where each row begins.
        diagonal: [S], the entry before which a row is L's, and from which it is U's.
        column: [entries].
    """

    order: np.ndarray
    first: np.ndarray
    diagonal: np.ndarray
    column: np.ndarray


@kernel(fastmath=True)
def _factorise(
    pattern: Pattern,
    successors: np.ndarray,
    weights: np.ndarray,
    policy: np.ndarray,
    factor: np.ndarray,
) -> bool:
    """Whether the policy has finite values. The diagonal holds the reciprocals of U's."""
    order, first, diagonal, column = pattern
    row = np.zeros(len(order))
    for state in order:
        row[state] = 1.0
        action = policy[state]
        if action >= 0:
            for i in range(successors.shape[2]):
                row[successors[state, action, i]] -= weights[state, action, i]
        for entry in range(first[state], diagonal[state]):
            earlier = column[entry]
            if row[earlier] != 0:
                row[earlier] = multiple = row[earlier] * factor[diagonal[earlier]]
                for other in range(diagonal[earlier] + ONE, first[earlier + ONE]):
                    row[column[other]] -= multiple * factor[other]
        if row[state] < LEAST_PIVOT:
            return False
        row[state] = 1 / row[state]
        for entry in range(first[state], first[state + ONE]):
            factor[entry], row[column[entry]] = row[column[entry]], 0.0
    return True


@kernel(fastmath=True)
def solve(pattern: Pattern, factor: np.ndarray, x: np.ndarray) -> None:
    """x ← (I − γP)⁻¹x, which turns rewards into values."""
    order, first, diagonal, column = pattern
    for state in order:
        total = x[state]
        for entry in range(first[state], diagonal[state]):
            total -= factor[entry] * x[column[entry]]
        x[state] = total
    for state in order[::-1]:
        total = x[state]
        for entry in range(diagonal[state] + ONE, first[state + ONE]):
            total -= factor[entry] * x[column[entry]]
        x[state] = total * factor[diagonal[state]]


@kernel(fastmath=True)
def solve_transposed(pattern: Pattern, factor: np.ndarray, x: np.ndarray) -> None:
    """x ← (I − γP)⁻ᵀx, which turns starts into expected visits."""
    order, first, diagonal, column = pattern
    for state in order:
        x[state] = visits = x[state] * factor[diagonal[state]]
        for entry in range(diagonal[state] + ONE, first[state + ONE]):
            x[column[entry]] -= factor[entry] * visits
    for state in order[::-1]:
        visits = x[state]
        for entry in range(first[state], diagonal[state]):
            x[column[entry]] -= factor[entry] * visits


@kernel()
def _improve(
    successors: np.ndarray,
    weights: np.ndarray,
    kinds: np.ndarray,
    reward: np.ndarray,
    value: np.ndarray,
    policy: np.ndarray,
) -> tuple[bool, bool]:
    """Whether any action changed, and whether any ties with one of another kind.

    Such a tie changes nothing, which keeps the policy out of cycles that tie with moving on.
    """
    tie, q = 0.0, np.empty(reward.shape[1])
    for each in value:
        tie = max(tie, TIE * abs(each))
    changed = tied = False
    for state in range(len(policy)):
        held = policy[state]
        if held < 0:
            continue
        best, most = held, -np.inf
        for action in range(len(q)):
            total = reward[state, action] if kinds[state, action] >= 0 else -np.inf
            for i in range(successors.shape[2]):
                total += weights[state, action, i] * value[successors[state, action, i]]
            q[action] = total
            if total > most:
                best, most = action, total
        if best != held and (most > q[held] + tie or kinds[state, best] == kinds[state, held]):
            policy[state], changed = best, True
        for action in range(len(q)):
            tied |= (q[action] >= most - tie) & (kinds[state, action] != kinds[state, best])
    return changed, tied


@kernel()
def iterate(
    pattern: Pattern,
    successors: np.ndarray,
    weights: np.ndarray,
    kinds: np.ndarray,
    reward: np.ndarray,
    value: np.ndarray,
    policy: np.ndarray,
    factor: np.ndarray,
    factorised: bool,
) -> bool:
    """Improve `policy` in place, with its `value` and `factor`. Returns whether it is the only
    optimal one, so that any start would have led to it. The values are NaN if there is none.

    Args:
        successors: [S, A, B], as for `bellman.value_iteration`, and likewise `weights`.
        kinds: [S, A], equal for actions with the same outcomes, and -1 for those not available.
        policy: [S], which is -1 at a terminal state.
        factorised: Whether `factor` is already that of `policy`.
    """
    # Even on a long chain, a round carries news of a reward one state further.
    for _ in range(0 if np.isnan(reward.sum()) else 100 + 10 * len(policy)):
        if not (factorised or _factorise(pattern, successors, weights, policy, factor)):
            break
        for state, action in enumerate(policy):
            value[state] = reward[state, action] if action >= 0 else 0.0
        solve(pattern, factor, value)
        changed, tied = _improve(successors, weights, kinds, reward, value, policy)
        if not changed:
            return not tied and np.isfinite(value.sum())
        factorised = False
    for state in range(len(value)):
        value[state] = np.nan
    return False
