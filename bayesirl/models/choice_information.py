"""The Fisher information of a problem's choices, which stands in for their Hessian.

The Hessian itself is no use: the log-likelihood has a kink wherever two routes tie.
The information of one softmax is diag(p) − ppᵀ, which is the sum over pairs of options a < b of
pₐ·p_b·(eₐ − e_b)(eₐ − e_b)ᵀ.
"""

from functools import cache
from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from bayesirl.kernels import bridge, softmax, threads
from bayesirl.models.curves import with_stopping
from bayesirl.planning.problem import Problem

# A pair of options with less information than this is rounded at random to it, or to nothing.
SLIGHT = 0.01
# That threshold rises until so many pairs are left: in all, or for each move if that is more.
MOST_PAIRS, PAIRS_PER_MOVE = 2_000_000, 10


def sums(problem: Problem, log_probs: Array, alpha: Array, weight: Array) -> list[Array]:
    """Σ weight·pₐ·p_b over the steps of each decision, and the same times α²: [decisions, pairs].

    Args:
        log_probs: [steps, width], of each option.
        alpha: [groups], taken as known.
        weight: [trips], how much each counts.
    """
    planner, pairs = problem.planner, _pairs(log_probs.shape[1])
    both = weight[problem.trip, None] * jnp.exp(log_probs[:, pairs].sum(-1))
    each = both, both * alpha[problem.group, None] ** 2
    return [jax.ops.segment_sum(x, planner.decision, len(planner.options)) for x in each]


def compiled_sums(
    problem: Problem, reward: Array, habit: Array, style: Array, alpha: Array, weight: Array
) -> list[Array]:
    """`sums` for the usual policy, without an array for all the steps."""
    planner = problem.planner
    if problem.per == "action":
        weight = weight[problem.trip]
    else:
        alpha = alpha[problem.group_of_trip]

    def fill(*arrays: np.ndarray) -> None:
        threads.in_parts(softmax.sum_pairs, planner.cuts, problem.index, *arrays)

    q = planner.q_values(reward)
    out = jax.ShapeDtypeStruct((len(q), len(_pairs(q.shape[1]))), q.dtype)
    return bridge.call(fill, [out, out], q, *map(with_stopping, (habit, style)), alpha, weight)


@cache
def _pairs(width: int) -> np.ndarray:
    return np.array([*combinations(range(width), 2)], int).reshape(-1, 2)


def root(
    problem: Problem, reward: np.ndarray, plain: np.ndarray, scaled: np.ndarray
) -> sparse.csr_array:
    """S, where SᵀS is the information about the fields of `Moves`, from the two `sums`."""
    planner, least = problem.planner, SLIGHT
    priority = plain / np.random.default_rng(0).random(plain.shape, np.float32).clip(1e-9)
    most = max(MOST_PAIRS, PAIRS_PER_MOVE * planner.n_moves)
    while np.count_nonzero(priority > least) > most:
        least *= 1.5
    decision, pair = np.nonzero(priority > least)
    plain, scaled = plain[decision, pair], scaled[decision, pair]
    plain, scaled = np.sqrt(np.maximum(least / plain, 1) * [plain, scaled], dtype=np.float32)
    columns = _pairs(planner.options.shape[1])[pair]
    in_reward = planner.contrasts(reward, decision, columns).astype(np.float32)
    in_reward.data *= np.repeat(scaled, np.diff(in_reward.indptr))
    moves = planner.options[decision[:, None], columns].ravel()

    def own(weight: np.ndarray) -> sparse.csr_array:
        arrays = (
            np.column_stack([weight, -weight]).ravel(),
            moves,
            np.arange(0, len(moves) + 1, 2, dtype=np.int32),
        )
        return sparse.csr_array(arrays, shape=(len(decision), planner.n_moves + 1))[:, :-1]

    return sparse.hstack([in_reward, own(plain), own(-scaled)], format="csr")
