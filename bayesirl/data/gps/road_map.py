"""A network on a flat map in metres, with an index of its links by place."""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyproj
import shapely

from bayesirl.data.features import turn_kinds
from bayesirl.data.network import RoadNetwork
from bayesirl.errors import InputError
from bayesirl.kernels.road_search import Roads
from bayesirl.kernels.trellis import REACH

# In nats, against a match that makes a turn of each kind.
TURN_COSTS = {"left": 0.5, "right": 0.5, "u_turn": 3.0}
# Fixes in one square of so many metres share a query of the index.
CELL = 60.0

_known: WeakKeyDictionary[RoadNetwork, RoadMap] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class RoadMap:
    """What matching needs of a network.

    Attributes:
        project: From the network's coordinates to metres.
        bounds: [2, 2], the least and the greatest x and y, in the network's coordinates.
        tree: Of each segment's box, widened by `REACH`.
    """

    roads: Roads
    project: Callable[..., tuple[np.ndarray, np.ndarray]]
    bounds: np.ndarray
    tree: shapely.STRtree

    @classmethod
    def of(cls, network: RoadNetwork) -> RoadMap:
        if network not in _known:
            _known[network] = cls._drawn(network)
        return _known[network]

    @classmethod
    def _drawn(cls, network: RoadNetwork) -> RoadMap:
        if network.points is None or network.points.isna().any(axis=1).all():
            raise InputError(
                "GPS fixes cannot be matched to a network without coordinates; give --nodes, or "
                "links with a `geometry`"
            )
        points = network.points
        bounds, link = np.stack([points.min(), points.max()]), points.index.to_numpy()
        project: Callable[..., tuple[np.ndarray, np.ndarray]] = _as_they_are
        if network.in_degrees:
            lon, lat = points.median()
            project = pyproj.Proj(proj="stere", lon_0=lon, lat_0=lat, R=6_371_000)
        xy = np.column_stack(project(*points.to_numpy().T))
        xy[~np.isfinite(xy)] = np.nan
        piece = np.flatnonzero((np.diff(link) == 0) & ~np.isnan(np.diff(xy, axis=0)).any(1))
        start, step, owner = xy[piece], xy[piece + 1] - xy[piece], link[piece]

        drawn = np.bincount(owner, size := np.hypot(*step.T), network.n_links)
        # The network's own lengths count, since a link without its shape is longer than it looks.
        usable = (drawn > 0) & (network.lengths > 0)
        unit = np.median(drawn[usable] / network.lengths[usable]) if usable.any() else 0.0
        length = np.maximum(0.97 * drawn, unit * network.lengths * (network.measure == "length"))
        # Of links that lie on top of each other, every trip is to take the same: the last.
        length *= 1 - 1e-6 * np.arange(len(length)) / len(length)
        size *= (length / np.maximum(drawn, 1e-9))[owner]
        along = pd.Series(size).groupby(owner).cumsum().to_numpy()
        segments = np.column_stack([start, step, along - size, along])

        kinds = turn_kinds(network)[list(TURN_COSTS)]
        turn_cost = kinds.to_numpy().clip(0, 1) @ list(TURN_COSTS.values())
        # A link that has no place can still be driven between two that have.
        starts = pd.DataFrame(xy[np.searchsorted(link, np.arange(network.n_links))])
        arrays = (
            network.first_turn,
            network.to_link,
            turn_cost,
            length,
            starts.to_numpy(),
            segments,
            owner,
        )
        low, high = np.minimum(start, start + step) - REACH, np.maximum(start, start + step) + REACH
        roads = Roads(*(np.array(array, order="C") for array in arrays))
        return cls(roads, project, bounds, shapely.STRtree(shapely.box(*low.T, *high.T)))

    def nearby(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The fields of `Traces` that say which segments lie near each of these points."""
        cell, corners = pd.factorize(np.floor(x / CELL) + 1j * np.floor(y / CELL))
        left, bottom = CELL * corners.real, CELL * corners.imag
        owner, segment = self.tree.query(shapely.box(left, bottom, left + CELL, bottom + CELL))
        count = len(self.roads.segments)
        first = np.searchsorted(owner, np.arange(len(corners) + 1))
        return cell, first, np.sort(owner * count + segment) % count

    def holds(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Which points, in the network's coordinates, are within or about its bounds."""
        margin = 0.2 * np.ptp(self.bounds, axis=0).max()
        low, high = self.bounds[0] - margin, self.bounds[1] + margin
        return (x >= low[0]) & (x <= high[0]) & (y >= low[1]) & (y <= high[1])


def _as_they_are(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return x, y
