"""The Fisher information of a problem's choices, which stands in for their Hessian.

The Hessian itself is no use: the log-likelihood has a kink wherever two routes tie.
"""

from functools import cache, partial
from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy import sparse

from bayesirl.planning.problem import Problem

# A pair of options with less information than this is rounded at random to it, or to nothing.
SLIGHT = 0.01


def information(
    problem: Problem, reward: Array, log_probs: Array, alpha: Array, weight: Array | float
) -> Partial:
    """Called outside JAX, it gives S, where SᵀS is the information about the fields of `Moves`.

    Args:
        log_probs: [steps, width], of each option.
        alpha: [steps, 1], taken as known.
        weight: [steps, 1] or one number, how much each step counts.
    """
    planner = problem.planner
    # diag(p) − ppᵀ is the sum over pairs a < b of pₐ·p_b·(eₐ − e_b)(eₐ − e_b)ᵀ.
    both = weight * jnp.exp(log_probs[:, _pairs(planner.options.shape[1])].sum(-1))
    by_decision = planner.decision, len(planner.options)
    sums = (jax.ops.segment_sum(x, *by_decision) for x in (both, both * alpha**2))
    return Partial(partial(_root, problem), reward, *sums)


@cache
def _pairs(width: int) -> np.ndarray:
    return np.array([*combinations(range(width), 2)], int).reshape(-1, 2)


def _root(
    problem: Problem, reward: np.ndarray, plain: np.ndarray, scaled: np.ndarray
) -> sparse.csr_array:
    planner = problem.planner
    level = SLIGHT * np.random.default_rng(0).random(plain.shape, np.float32)
    decision, pair = np.nonzero(plain > level)
    plain, scaled = plain[decision, pair], scaled[decision, pair]
    plain, scaled = np.sqrt(np.maximum(SLIGHT / plain, 1) * [plain, scaled], dtype=np.float32)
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
