"""The weight of a gap in a trip's record: the sum over all paths across it."""

import numpy as np
from scipy import special

from bayesirl.data.network import RoadNetwork
from bayesirl.data.trips import Trips
from bayesirl.planning.soft import SoftValues

# The prior's mean and sd for the log-odds that a gap goes on, and for their slope in log length.
PRIOR_MEAN, PRIOR_SD = np.array([1.0, 0.0]), np.array([1.0, 0.5])
# No data can make a gap sure to end, or sure to go on.
LIMITS = 0.1, 0.95
# Loops that weigh less than this are lost in the rounding of 1 + their weight.
LEAST_LOOP = 1e-12


def gap_chance(trips: Trips) -> np.ndarray:
    """[links], the chance that a gap goes on through each, as these trips' gaps show it.

    If gaps could be of any length, an endless random walk would pass every recorded link, and so
    would explain the records best. A short link is the likelier to be missed.
    """
    size = trips.network.n_links
    x = np.column_stack([np.ones(size), np.log(trips.network.lengths + 0.1)])
    if trips.filled is None:
        return special.expit(x @ PRIOR_MEAN).clip(*LIMITS)
    from scipy import optimize  # It is slow to import.

    link, filled = np.concatenate(trips.paths)[1:], np.concatenate(trips.filled)
    met, missed = (np.bincount(link[filled[:-1] & m], minlength=size) for m in (True, filled[1:]))

    def slope(weight: np.ndarray) -> np.ndarray:
        return (missed - met * special.expit(x @ weight)) @ x - (weight - PRIOR_MEAN) / PRIOR_SD**2

    return special.expit(x @ optimize.root(slope, PRIOR_MEAN).x).clip(*LIMITS)


class GapWeights:
    """log Σ of each path's weight times the `gap_chance` for each link within it.

    Args:
        gaps: [2, n], the links before and after each.
        rows: How many rows of log-weights it is given.

    Attributes:
        loops: The gaps from a link to itself. Z counts a path of no turns there, which is no gap.
        missed, last: The log of the `gap_chance` where each turn leads, and where each gap ends.
    """

    def __init__(
        self, network: RoadNetwork, gaps: np.ndarray, chance: np.ndarray, rows: int
    ) -> None:
        self.values, self.size = SoftValues(network, [gaps] * rows), gaps.shape[1]
        self.loops = np.flatnonzero(gaps[0] == gaps[1])
        self.missed, self.last = np.log(chance[network.to_link]), np.log(chance[gaps[1]])

    def __call__(self, log_weight: np.ndarray) -> np.ndarray:
        """[rows, gaps], from the log-weights [rows, turns]."""
        if not self.size:
            return log_weight[:, :0]
        z = self._entries(log_weight)
        z[:, self.loops] = np.log(np.expm1(z[:, self.loops].clip(LEAST_LOOP)))
        return z - self.last

    def gradient(self, log_weight: np.ndarray, flow: np.ndarray) -> np.ndarray | float:
        """[rows, turns], of the weights times their `flow` [rows, gaps]."""
        if not self.size:
            return 0.0
        flow, loops = flow.copy(), self._entries(log_weight)[:, self.loops]
        flow[:, self.loops] *= (loops > LEAST_LOOP) / -np.expm1(-loops.clip(LEAST_LOOP))
        return self.values.pair_gradient(log_weight + self.missed, flow)

    def _entries(self, log_weight: np.ndarray) -> np.ndarray:
        return np.stack(self.values(log_weight + self.missed))
