"""The pairs that rankings imply, and how many of them some values get right."""

import numpy as np

from bayesirl.data.episodes import ranges
from bayesirl.data.rankings import Rankings


def implied_pairs(rankings: Rankings) -> tuple[np.ndarray, np.ndarray]:
    """The positions of both items of every pair within a ranking."""
    items = np.arange(len(rankings.episode))
    later = rankings.first_item[1:][rankings.ranking] - items - 1
    return np.repeat(items, later), ranges(items + 1, later)


def pair_accuracy(rankings: Rankings, value: np.ndarray) -> float | None:
    """The share of untied pairs that the items' values put in order; an equal pair counts half."""
    first, second = implied_pairs(rankings)
    better = np.sign(rankings.rank[second] - rankings.rank[first])
    lead = value[first] - value[second]
    lead[np.isclose(value[first], value[second], rtol=1e-7, atol=1e-9)] = 0
    return float(((1 + better * np.sign(lead)) / 2)[better != 0].mean()) if better.any() else None
