"""Each rater's log-likelihood of their pairs, at ±α for one α in each lane.

With E = exp(α·lead) and T = exp(threshold), the leader wins with probability 1/(1 + T/E), and
ties with probability (1 − T⁻²)/(1 + T⁻² + (E + 1/E)/T).
"""

from typing import Any

import numpy as np
from numba import njit
from numpy import ndarray

from bayesirl.kernels.caching import kernel
from bayesirl.kernels.simd import LANES, exp, load, log, store, total

# On a lead and on a threshold, so that T·E stays finite.
LIMIT = 300.0


@njit(inline="always")
def _pair(i: int, alpha: ndarray, returns: ndarray, item: ndarray, rank: ndarray) -> Any:
    """The winner, the loser, whether they tied after all, and E."""
    swapped = np.intp(rank[2 * i] > rank[2 * i + 1])
    winner, loser = item[2 * i + swapped], item[2 * i + 1 - swapped]
    lead = min(max(returns[winner] - returns[loser], -LIMIT), LIMIT)
    return winner, loser, rank[2 * i] == rank[2 * i + 1], exp(load(alpha, 0) * lead)


@kernel()
def log_likelihood(
    start: int,
    stop: int,
    alpha: ndarray,
    returns: ndarray,
    threshold: ndarray,
    item: ndarray,
    rank: ndarray,
    rater: ndarray,
    weight: ndarray,
) -> ndarray:
    """[raters, 2, LANES], of the pairs from `start` to `stop`."""
    out = np.zeros((len(threshold), 2, LANES))
    odds, tying = np.exp(np.minimum(threshold, LIMIT)), np.log(-np.expm1(-2 * threshold))
    for i in range(start, stop):
        _, _, tied, e = _pair(i, alpha, returns, item, rank)
        t, at = odds[rater[i]], 2 * LANES * rater[i]
        if tied:
            forwards = backwards = log((e + 1.0 / e + (t + 1 / t)) * (1 / t)) - tying[rater[i]]
        else:
            forwards, backwards = log(1.0 + t / e), log(1.0 + t * e)
        store(out, at, load(out, at) - forwards * weight[i])
        store(out, at + LANES, load(out, at + LANES) - backwards * weight[i])
    return out


@kernel()
def pull_back(
    start: int,
    stop: int,
    alpha: ndarray,
    returns: ndarray,
    threshold: ndarray,
    item: ndarray,
    rank: ndarray,
    rater: ndarray,
    weight: ndarray,
    factors: ndarray,
) -> ndarray:
    """The gradient of the sum of `factors`·`log_likelihood`, in the returns and then thresholds."""
    out = np.zeros(len(returns) + len(threshold))
    odds, tying = np.exp(np.minimum(threshold, LIMIT)), 2 / np.expm1(2 * threshold)
    for i in range(start, stop):
        winner, loser, tied, e = _pair(i, alpha, returns, item, rank)
        t, at = odds[rater[i]], 2 * LANES * rater[i]
        forwards, backwards = load(factors, at), load(factors, at + LANES)
        if tied:
            inverse, both = 1.0 / e, forwards + backwards
            share = both / (e + inverse + (t + 1 / t))
            in_lead = share * (inverse - e)
            in_threshold = total(share * (e + inverse + 2 / t) + both * tying[rater[i]])
        else:
            forwards, backwards = forwards * t / (t + e), backwards * (t * e) / (1.0 + t * e)
            in_lead, in_threshold = forwards - backwards, -total(forwards + backwards)
        slope = weight[i] * total(in_lead * load(alpha, 0))
        out[winner] += slope
        out[loser] -= slope
        out[len(returns) + rater[i]] += weight[i] * in_threshold
    return out
