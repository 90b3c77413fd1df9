"""The weight of a gap in a trip's record: the sum over all paths across it."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesirl.data.network import RoadNetwork
from bayesirl.planning.soft import SoftValues

# The chance that a gap goes on for one more link. If gaps could be of any length, an endless random
# walk would pass every recorded link, and so explain the records best.
GOES_ON = 0.75
# Loops that weigh less than this are lost in the rounding of 1 + their weight.
LEAST_LOOP = 1e-12


class GapWeights:
    """log Σ of each path's weight times `GOES_ON` for each link within it.

    Args:
        gaps: [2, n], the links before and after each.
        rows: How many rows of log-weights it is given.
    """

    def __init__(self, network: RoadNetwork, gaps: np.ndarray, rows: int, compiled: bool) -> None:
        self._values = SoftValues(network, [gaps] * rows, compiled)
        # Z counts the path of no turns from a link to itself, which crosses no gap.
        self._loops = np.flatnonzero(gaps[0] == gaps[1])
        self._size = gaps.shape[1]

    def __call__(self, log_weight: Array) -> Array:
        """[rows, gaps], from the log-weights [rows, turns]."""
        if not self._size:
            return log_weight[:, :0]
        z = jnp.stack(self._values(log_weight + np.log(GOES_ON)))
        loops = jnp.log(jnp.expm1(z[:, self._loops].clip(LEAST_LOOP)))
        return z.at[:, self._loops].set(loops) - np.log(GOES_ON)

    def on_host(self, log_weight: np.ndarray) -> np.ndarray:
        """The same, outside JAX."""
        if not self._size:
            return log_weight[:, :0]
        z = self._entries(log_weight)
        z[:, self._loops] = np.log(np.expm1(z[:, self._loops].clip(LEAST_LOOP)))
        return z - np.log(GOES_ON)

    def gradient(self, log_weight: np.ndarray, flow: np.ndarray) -> np.ndarray | float:
        """[rows, turns], of the weights times their `flow` [rows, gaps]."""
        if not self._size:
            return 0.0
        flow, loops = flow.copy(), self._entries(log_weight)[:, self._loops]
        flow[:, self._loops] *= (loops > LEAST_LOOP) / -np.expm1(-loops.clip(LEAST_LOOP))
        by_entry = np.bincount(np.concatenate(self._values.places), flow.ravel())
        return self._values.gradient(log_weight + np.log(GOES_ON), by_entry)

    def _entries(self, log_weight: np.ndarray) -> np.ndarray:
        z = self._values.distinct(log_weight + np.log(GOES_ON))
        return np.stack([z[place] for place in self._values.places])
