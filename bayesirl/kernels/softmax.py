"""The log-likelihood of softmax choices at several values of α, one in each lane.

A decision's normaliser is computed once, however many steps share it. Work goes by tiles of
decisions that fit the cache, in flat passes over their options and steps: loops of two or three
options would spend most of their time on mispredicted branches.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from bayesirl.kernels.caching import kernel
from bayesirl.kernels.simd import LANES, exp, load, log, store, total

TILE = 128


class Index(NamedTuple):
    """The options and the steps, each in order of decision. Unsigned, so as to need no checks."""

    first_option: ndarray
    option_decision: ndarray
    option_column: ndarray
    option_move: ndarray
    first_step: ndarray
    step_decision: ndarray
    step_unit: ndarray


@kernel()
def _gaps(low: int, high: int, index: Index, q: ndarray, style: ndarray, gap: ndarray) -> None:
    """What α scales, less the decision's best, for each option of a tile."""
    best = np.full(TILE, -np.inf)
    options = range(index.first_option[low], index.first_option[high])
    for j, o in enumerate(options):
        u = index.option_decision[o]
        gap[j] = q[u, index.option_column[o]] - style[index.option_move[o]]
        best[u - low] = max(gap[j], best[u - low])
    for j, o in enumerate(options):
        gap[j] -= best[index.option_decision[o] - low]


@kernel()
def add_log_likelihood(
    start: int,
    stop: int,
    index: Index,
    alphas: ndarray,
    q: ndarray,
    habit: ndarray,
    style: ndarray,
    chosen: ndarray,
    out: ndarray,
) -> None:
    """Add each step's log-probability to its unit's row. `chosen` numbers each step's option."""
    gap, normaliser = np.empty(TILE * q.shape[1]), np.empty(TILE * LANES)
    for low in range(start, stop, TILE):
        high = min(low + TILE, stop)
        first = index.first_option[low]
        _gaps(low, high, index, q, style, gap)
        for k in range(0, len(alphas), LANES):
            alpha = load(alphas, k)
            normaliser[:] = 0
            for o in range(first, index.first_option[high]):
                at = (index.option_decision[o] - low) * LANES
                odds = exp(alpha * gap[o - first] + habit[index.option_move[o]])
                store(normaliser, at, load(normaliser, at) + odds)
            for at in range(0, (high - low) * LANES, LANES):
                store(normaliser, at, log(load(normaliser, at)))
            for s in range(index.first_step[low], index.first_step[high]):
                o, row = chosen[s], index.step_unit[s] * len(alphas) + k
                logit = alpha * gap[o - first] + habit[index.option_move[o]]
                logit -= load(normaliser, (index.step_decision[s] - low) * LANES)
                store(out, row, load(out, row) + logit)


@kernel()
def pull_back(
    start: int,
    stop: int,
    index: Index,
    alphas: ndarray,
    q: ndarray,
    habit: ndarray,
    style: ndarray,
    chosen: ndarray,
    weight: ndarray,
    weight_sums: ndarray,
    q_gradient: ndarray,
) -> ndarray:
    """Fill the gradient in Q of the weighted log-likelihood; return those in habit and style.

    `weight_sums` holds each unit's Σ weight·α and Σ weight.
    """
    size = TILE * q.shape[1]
    gap, in_gap, in_habit = np.empty(size), np.empty(size), np.empty(size)
    odds, normaliser, mass = np.empty(size * LANES), np.empty(TILE * LANES), np.empty(TILE * LANES)
    gradients = np.zeros((2, len(habit)))
    for low in range(start, stop, TILE):
        high = min(low + TILE, stop)
        first = index.first_option[low]
        options = range(first, index.first_option[high])
        steps = range(index.first_step[low], index.first_step[high])
        _gaps(low, high, index, q, style, gap)
        in_gap[:], in_habit[:] = 0, 0
        for s in steps:
            in_gap[chosen[s] - first] += weight_sums[index.step_unit[s], 0]
            in_habit[chosen[s] - first] += weight_sums[index.step_unit[s], 1]
        for k in range(0, len(alphas), LANES):
            alpha = load(alphas, k)
            normaliser[:], mass[:] = 0, 0
            for o in options:
                at = (index.option_decision[o] - low) * LANES
                term = exp(alpha * gap[o - first] + habit[index.option_move[o]])
                store(odds, (o - first) * LANES, term)
                store(normaliser, at, load(normaliser, at) + term)
            for s in steps:
                at = (index.step_decision[s] - low) * LANES
                store(mass, at, load(mass, at) + load(weight, index.step_unit[s] * len(alphas) + k))
            for at in range(0, (high - low) * LANES, LANES):
                store(mass, at, load(mass, at) / load(normaliser, at))
            for o in options:
                term = load(odds, (o - first) * LANES)
                term *= load(mass, (index.option_decision[o] - low) * LANES)
                in_gap[o - first] -= total(term * alpha)
                in_habit[o - first] -= total(term)
        q_gradient[low:high] = 0
        for o in options:
            q_gradient[index.option_decision[o], index.option_column[o]] = in_gap[o - first]
            gradients[0, index.option_move[o]] += in_habit[o - first]
            gradients[1, index.option_move[o]] -= in_gap[o - first]
    return gradients


@kernel()
def sum_pairs(
    start: int,
    stop: int,
    index: Index,
    plain: ndarray,
    scaled: ndarray,
    q: ndarray,
    habit: ndarray,
    style: ndarray,
    alpha: ndarray,
    weight: ndarray,
) -> None:
    """Fill the rows of `choice_information.sums`, given the α and the weight of each unit."""
    width = q.shape[1]
    gap, odds = np.empty(TILE * width), np.empty(width)
    for low in range(start, stop, TILE):
        high = min(low + TILE, stop)
        _gaps(low, high, index, q, style, gap)
        plain[low:high], scaled[low:high] = 0, 0
        for s in range(index.first_step[low], index.first_step[high]):
            decision, unit = index.step_decision[s], index.step_unit[s]
            odds[:] = 0
            for o in range(index.first_option[decision], index.first_option[decision + 1]):
                logit = alpha[unit] * gap[o - index.first_option[low]] + habit[index.option_move[o]]
                odds[index.option_column[o]] = np.exp(logit)
            scale, pair = weight[unit] / odds.sum() ** 2, 0
            for a in range(width):
                for b in range(a + 1, width):
                    plain[decision, pair] += scale * odds[a] * odds[b]
                    scaled[decision, pair] += scale * odds[a] * odds[b] * alpha[unit] ** 2
                    pair += 1
