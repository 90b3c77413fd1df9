"""Measures of how well a method did."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.sparse import csgraph

from bayesirl.envs.trips import Trips


def auc(reliability: ArrayLike, good: ArrayLike) -> float:
    """The chance that a good trip is rated above a bad one."""
    reliability, good = np.asarray(reliability), np.asarray(good, bool)
    wins = stats.mannwhitneyu(reliability[good], reliability[~good], method="asymptotic").statistic
    return float(wins / good.sum() / (~good).sum())


def length_ratio(trips: Trips) -> np.ndarray:
    """Each trip's length over that of the shortest path between its first and last link."""
    lengths, graph = trips.network.lengths, trips.network.graph()
    shortest = [
        csgraph.dijkstra(graph, indices=path[0])[path[-1]] + lengths[path[0]] for path in trips
    ]
    return np.array([lengths[path].sum() for path in trips]) / shortest
