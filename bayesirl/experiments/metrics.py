"""Measures of how well a method did."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats


def auc(reliability: ArrayLike, good: ArrayLike) -> float:
    """The chance that a good trip is rated above a bad one."""
    reliability, good = np.asarray(reliability), np.asarray(good, bool)
    wins = stats.mannwhitneyu(reliability[good], reliability[~good], method="asymptotic").statistic
    return float(wins / good.sum() / (~good).sum())


def dcg(true_q: np.ndarray, learned_q: np.ndarray) -> float:
    """The mean over states of Σ P(the action that is truly i-th best) / log₂(i + 1)."""
    order = np.argsort(-true_q, kind="stable")
    gains = np.take_along_axis(special.softmax(learned_q, axis=1), order, axis=1)
    return float(gains.mean(0) @ (1 / np.log2(np.arange(order.shape[1]) + 2)))


def route_similarity(
    route: Sequence[int], references: Sequence[Sequence[int]]
) -> tuple[float, float]:
    """The edit distance and BLEU of a route, against the routes driven between its two ends.

    The first is the least Levenshtein distance over that reference's length, capped at 1. The
    second is 4-gram BLEU, with 0.1 in place of a count of no matches (Chen and Cherry's method 1).
    """
    distance = min(_levenshtein(route, other) / len(other) for other in references)
    precisions = []
    for n in range(1, 5):
        own, seen = _grams(route, n), reduce(or_, (_grams(other, n) for other in references))
        precisions.append(((own & seen).total() or 0.1) / max(own.total(), 1))
    nearest = min(map(len, references), key=lambda size: (abs(size - len(route)), size))
    return min(distance, 1), stats.gmean(precisions) * min(np.exp(1 - nearest / len(route)), 1)


def _grams(route: Sequence[int], n: int) -> Counter:
    return Counter(zip(*(route[i:] for i in range(n)), strict=False))


def _levenshtein(a: Sequence[int], b: Sequence[int]) -> int:
    row = steps = np.arange(len(b) + 1)
    for i, link in enumerate(a):
        row = np.append(i + 1, np.minimum(row[1:] + 1, row[:-1] + np.not_equal(b, link)))
        row = np.minimum.accumulate(row - steps) + steps
    return int(row[-1])
