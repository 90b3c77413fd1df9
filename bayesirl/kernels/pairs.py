"""Each rater's log-likelihood of their pairs, at ±α for one α in each lane.

With E = exp(α·lead) and T = exp(threshold), the leader wins with probability 1/(1 + T/E), and
ties with probability (1 − T⁻²)/(1 + T⁻² + (E + 1/E)/T).
"""

from typing import Any

import numpy as np
from numba import njit
from numpy import ndarray

from bayesirl.kernels.caching import kernel
from bayesirl.kernels.simd import LANES, exp, load, log, splat, store, total

# On a lead and on a threshold, so that T·E stays finite.
LIMIT = 300.0
# The logarithm of a product that is still finite.
ROOM = 700.0


@njit(inline="always")
def _pair(i: int, alpha: ndarray, returns: ndarray, item: ndarray, rank: ndarray) -> Any:
    """The winner, the loser, whether they tied after all, the lead, and E."""
    swapped = np.intp(rank[2 * i] > rank[2 * i + 1])
    winner, loser = item[2 * i + swapped], item[2 * i + 1 - swapped]
    lead = min(max(returns[winner] - returns[loser], -LIMIT), LIMIT)
    return winner, loser, rank[2 * i] == rank[2 * i + 1], lead, exp(load(alpha, 0) * lead)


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
    """[raters, 2, LANES], of the pairs from `start` to `stop`.

    Logarithms would take most of the time. So a rater's inverse probabilities are multiplied
    together, for as long as they have one weight and their product cannot overflow.
    """
    out, product = np.zeros((len(threshold), 2, LANES)), np.ones((len(threshold), 2, LANES))
    power, used, ties = np.zeros((3, len(threshold)))
    limited = np.minimum(threshold, LIMIT)
    odds = np.exp(limited)
    for i in range(start, stop):
        _, _, tied, lead, e = _pair(i, alpha, returns, item, rank)
        who = rater[i]
        # At least the logarithm of either factor, since no α is over 1.
        size = abs(lead) + limited[who] + 1.5
        if weight[i] != power[who] or used[who] + size > ROOM:
            _empty(who, product, power[who], out)
            power[who], used[who] = weight[i], 0.0
        t, at = odds[who], 2 * LANES * who
        if tied:
            forwards = backwards = (e + 1.0 / e + (t + 1 / t)) * (1 / t)
            ties[who] += weight[i]
        else:
            forwards, backwards = 1.0 + t / e, 1.0 + t * e
        store(product, at, load(product, at) * forwards)
        store(product, at + LANES, load(product, at + LANES) * backwards)
        used[who] += size
    for who in range(len(threshold)):
        _empty(who, product, power[who], out)
        if ties[who]:
            out[who] += ties[who] * np.log(-np.expm1(-2 * threshold[who]))
    return out


@njit(inline="always")
def _empty(who: int, product: ndarray, power: float, out: ndarray) -> None:
    """Move a rater's product into their log-likelihood."""
    for at in range(2 * LANES * who, 2 * LANES * (who + 1), LANES):
        store(out, at, load(out, at) - log(load(product, at)) * power)
        store(product, at, splat(1.0))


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
        winner, loser, tied, _, e = _pair(i, alpha, returns, item, rank)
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
