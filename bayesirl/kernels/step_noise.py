"""Σ softplus(weight·terms + level)² over spans of steps, in one pass over the terms.

`terms` is [n, steps], and `weight` ends with the level. All sums are in float64.
"""

import numpy as np
from numpy import ndarray

from bayesirl.kernels.caching import kernel
from bayesirl.kernels.simd import LANES, exp, if_less, load, log, store

# So many steps' terms stay in the cache between the two uses that a gradient makes of them.
TILE = 1024


@kernel(fastmath=True)
def _spreads(terms: ndarray, low: int, weight: ndarray, out: ndarray) -> None:
    out[:] = weight[-1]
    for j in range(len(terms)):
        row, own = terms[j, low : low + TILE], weight[j]
        for step in range(len(row)):
            out[step] += own * row[step]


@kernel()
def _softplus(spread: ndarray, out: ndarray) -> None:
    for at in range(0, TILE, LANES):
        x = load(spread, at)
        positive = if_less(x, 0.0, 0.0, x)
        store(out, at, positive + log(1.0 + exp(x - 2.0 * positive)))


@kernel(fastmath=True)
def _add_products(terms: ndarray, low: int, factor: ndarray, out: ndarray) -> None:
    out[-1] += factor.sum()
    for j in range(len(terms)):
        row, product = terms[j, low : low + TILE], 0.0
        for step in range(len(row)):
            product += factor[step] * row[step]
        out[j] += product


@kernel()
def sums(out: ndarray, terms: ndarray, span: ndarray, weight: ndarray) -> None:
    steps, so_far = terms.shape[1], 0.0
    running, spread, sd = np.empty(steps + 1), np.empty(TILE), np.empty(TILE)
    running[0] = 0
    for low in range(0, steps, TILE):
        _spreads(terms, low, weight, spread)
        _softplus(spread, sd)
        for step in range(min(TILE, steps - low)):
            so_far += sd[step] ** 2
            running[low + step + 1] = so_far
    for item in range(len(span)):
        out[item] = running[span[item, 1]] - running[span[item, 0]]


@kernel()
def pull_back(out: ndarray, terms: ndarray, span: ndarray, weight: ndarray, flow: ndarray) -> None:
    """The gradient in `weight` of `flow`·`sums`."""
    steps = terms.shape[1]
    change, spread, sd = np.zeros(steps + 1), np.empty(TILE), np.empty(TILE)
    for item in range(len(span)):
        change[span[item, 0]] += flow[item]
        change[span[item, 1]] -= flow[item]
    out[:], factor, covering = 0, np.empty(TILE), 0.0
    for low in range(0, steps, TILE):
        size = min(TILE, steps - low)
        _spreads(terms, low, weight, spread)
        _softplus(spread, sd)
        for at in range(0, TILE, LANES):
            store(factor, at, 2.0 * load(sd, at) * exp(load(spread, at) - load(sd, at)))
        for step in range(size):
            covering += change[low + step]
            factor[step] *= covering
        _add_products(terms, low, factor[:size], out)
