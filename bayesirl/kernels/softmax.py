"""The log-likelihood of softmax choices at several values of α, one in each lane.

A decision's normaliser is computed once, however many steps share it. The steps of decision `u`
are `steps[first_step[u]:first_step[u + 1]]`, and each adds to the row `unit[step]`.
"""

import numpy as np
from numba import njit
from numpy import ndarray

from bayesirl.kernels.simd import LANES, exp, load, log, splat, store, total


@njit(inline="always")
def _against_best(
    u: int, q: ndarray, habit: ndarray, options: ndarray, gap: ndarray, rivals: ndarray
) -> tuple[int, int]:
    """Fill in each option's Q and habit less the best option's, and list the others."""
    best, count = 0, 0
    highest = -np.inf
    for a in range(options.shape[1]):
        value = q[u, a] if options[u, a] >= 0 else -np.inf
        best = a if value > highest else best
        highest = max(value, highest)
    for a in range(options.shape[1]):
        gap[a, 0] = q[u, a] - q[u, best]
        gap[a, 1] = habit[options[u, a]] - habit[options[u, best]]
        rivals[count] = a
        count += (options[u, a] >= 0) & (a != best)
    return best, count


@njit(nogil=True, cache=True)
def add_log_likelihood(
    start: int,
    stop: int,
    q: ndarray,
    habit: ndarray,
    actions: ndarray,
    alphas: ndarray,
    options: ndarray,
    first_step: ndarray,
    steps: ndarray,
    unit: ndarray,
    out: ndarray,
) -> None:
    gap = np.empty((options.shape[1], 2))
    rivals = np.empty(options.shape[1], np.int64)
    log_normaliser = np.empty(len(alphas))
    for u in range(start, stop):
        _, count = _against_best(u, q, habit, options, gap, rivals)
        if count == 0:
            continue
        for k in range(0, len(alphas), LANES):
            alpha, normaliser = load(alphas, k), splat(1.0)
            for j in range(count):
                normaliser += exp(alpha * gap[rivals[j], 0] + gap[rivals[j], 1])
            store(log_normaliser, k, log(normaliser))
        for i in range(first_step[u], first_step[u + 1]):
            a, row = actions[steps[i]], unit[steps[i]] * len(alphas)
            for k in range(0, len(alphas), LANES):
                term = load(alphas, k) * gap[a, 0] + gap[a, 1] - load(log_normaliser, k)
                store(out, row + k, load(out, row + k) + term)


@njit(nogil=True, cache=True)
def pull_back(
    start: int,
    stop: int,
    q: ndarray,
    habit: ndarray,
    actions: ndarray,
    alphas: ndarray,
    options: ndarray,
    first_step: ndarray,
    steps: ndarray,
    unit: ndarray,
    weight: ndarray,
    weight_sums: ndarray,
    q_gradient: ndarray,
) -> ndarray:
    """Fill the gradient in Q of the weighted log-likelihood, and return that in the habits.

    `weight_sums` holds each row's Σ weight·α and Σ weight.
    """
    width = options.shape[1]
    gap = np.empty((width, 2))
    rivals = np.empty(width, np.int64)
    odds = np.empty((width, len(alphas)))
    share = np.empty(len(alphas))
    habit_gradient = np.zeros(len(habit))
    for u in range(start, stop):
        for a in range(width):
            q_gradient[u, a] = 0
        best, count = _against_best(u, q, habit, options, gap, rivals)
        if count == 0:
            continue
        for i in range(first_step[u], first_step[u + 1]):
            a, row = actions[steps[i]], unit[steps[i]]
            if a != best:
                q_gradient[u, a] += weight_sums[row, 0]
                q_gradient[u, best] -= weight_sums[row, 0]
                habit_gradient[options[u, a]] += weight_sums[row, 1]
                habit_gradient[options[u, best]] -= weight_sums[row, 1]
        for k in range(0, len(alphas), LANES):
            alpha, normaliser, mass = load(alphas, k), splat(1.0), splat(0.0)
            for j in range(count):
                term = exp(alpha * gap[rivals[j], 0] + gap[rivals[j], 1])
                store(odds, j * len(alphas) + k, term)
                normaliser += term
            for i in range(first_step[u], first_step[u + 1]):
                mass += load(weight, unit[steps[i]] * len(alphas) + k)
            store(share, k, mass / normaliser)
        for j in range(count):
            plain, scaled = splat(0.0), splat(0.0)
            for k in range(0, len(alphas), LANES):
                term = load(odds, j * len(alphas) + k) * load(share, k)
                plain += term
                scaled += term * load(alphas, k)
            in_q, in_habit = total(scaled), total(plain)
            q_gradient[u, rivals[j]] -= in_q
            q_gradient[u, best] += in_q
            habit_gradient[options[u, rivals[j]]] -= in_habit
            habit_gradient[options[u, best]] += in_habit
    return habit_gradient
