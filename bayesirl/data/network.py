"""A road network as a deterministic MDP: links are states and turns are actions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirl.data.ids import find_ids
from bayesirl.errors import InputError

MEASURES = "length", "travel_time"
TABLES = "links", "turns", "nodes", "shapes", "reverse", "crs"
DEGREES = "epsg:4326"


def _view_of(compute: Callable[[RoadNetwork], np.ndarray]) -> Any:
    """A cached array that is handed out as a new view each time.

    JAX remembers the width at which it first saw an array object. A fit runs in 64 bits, and would
    otherwise break a later 32-bit model on the same network.
    """
    cached = cached_property(compute)
    cached.attrname = f"_{compute.__name__}"
    return property(lambda self: cached.__get__(self).view(), doc=compute.__doc__)


def ends_of(points: pd.DataFrame) -> np.ndarray:
    """[links, 2, 2], the first and last of each link's `RoadNetwork.points`."""
    sides = (~points.index.duplicated(keep) for keep in ("first", "last"))
    return np.stack([points.to_numpy()[side] for side in sides], axis=1)


@dataclass(frozen=True, eq=False, repr=False)
class RoadNetwork:
    """Links, the turns allowed between them and, if known, where the nodes are.

    Attributes:
        links: Indexed by text id. Holds `u` and `v` where known, then any attributes.
        turns: `from_link` and `to_link` as positions in `links`, sorted by both, then any
            attributes.
        nodes: `x` and `y`, indexed by text id.
        shapes: `x` and `y` of the points along each link that has a line of its own, in driving
            order, indexed by the link's position. Other links are straight.
        reverse: Where the input had one row for a two-way street, the position of the link that
            was added for its other direction; else -1. A trip may use the row's id for either.
        georeferenced: Whether the input's CRS showed `x` and `y` to be longitude and latitude.
    """

    links: pd.DataFrame
    turns: pd.DataFrame
    nodes: pd.DataFrame | None = None
    shapes: pd.DataFrame | None = None
    reverse: np.ndarray | None = None
    georeferenced: bool = False

    @classmethod
    def from_links(cls, links: pd.DataFrame, nodes: pd.DataFrame | None = None) -> RoadNetwork:
        """Allow every turn between links that meet at a node, U-turns included."""
        position = np.arange(len(links))
        arriving = pd.DataFrame({"node": links["v"].to_numpy(), "from_link": position})
        leaving = pd.DataFrame({"node": links["u"].to_numpy(), "to_link": position})
        turns = arriving.merge(leaving, on="node").drop(columns="node")
        return cls(links, turns.sort_values(["from_link", "to_link"], ignore_index=True), nodes)

    @classmethod
    def from_tables(cls, tables: Mapping[str, pd.DataFrame]) -> RoadNetwork:
        """The inverse of `to_tables`."""
        frames = tables["links"], tables["turns"], tables.get("nodes"), tables.get("shapes")
        reverse = tables["reverse"]["link"].to_numpy() if "reverse" in tables else None
        return cls(*frames, reverse, georeferenced="crs" in tables)

    def to_tables(self) -> dict[str, pd.DataFrame]:
        """Everything, as frames that Parquet can hold, under some of the names in `TABLES`."""
        reverse = None if self.reverse is None else pd.DataFrame({"link": self.reverse})
        crs = pd.DataFrame({"crs": [DEGREES]}) if self.georeferenced else None
        frames = self.links, self.turns, self.nodes, self.shapes, reverse, crs
        return {name: f for name, f in zip(TABLES, frames, strict=True) if f is not None}

    def __repr__(self) -> str:
        return f"RoadNetwork({self.n_links} links, {self.n_turns} turns)"

    @property
    def n_links(self) -> int:
        return len(self.links)

    @property
    def n_turns(self) -> int:
        return len(self.turns)

    @_view_of
    def from_link(self) -> np.ndarray:
        return self.turns["from_link"].to_numpy(np.int64)

    @_view_of
    def to_link(self) -> np.ndarray:
        return self.turns["to_link"].to_numpy(np.int64)

    @_view_of
    def first_turn(self) -> np.ndarray:
        """The turns out of link `i` are `first_turn[i]:first_turn[i + 1]`."""
        return np.searchsorted(self.from_link, np.arange(self.n_links + 1))

    @property
    def turn_table(self) -> np.ndarray:
        """[links, width], the turns out of each link, and then −1s."""
        turns = self.first_turn[:-1, None] + np.arange(np.diff(self.first_turn).max())
        return np.where(turns < self.first_turn[1:, None], turns, -1)

    @property
    def measure(self) -> str | None:
        """The column that says how long links are: `length`, or else `travel_time`."""
        usable = (name for name in MEASURES if name in self.links and (self.links[name] > 0).any())
        return next(usable, None)

    @_view_of
    def lengths(self) -> np.ndarray:
        """Each link's `measure` in units of a typical link.

        A missing length counts as typical, and so does every link of a network without lengths.
        """
        if self.measure is None:
            return np.ones(self.n_links)
        values = self.links[self.measure].to_numpy(float)
        # Rounding removes the last trace of the unit.
        return np.nan_to_num(values / np.median(values[values > 0]), nan=1.0).round(7)

    @cached_property
    def points(self) -> pd.DataFrame | None:
        """As `shapes`, for every link: a straight one has its two nodes, NaN if unknown."""
        if self.nodes is None or "u" not in self.links:
            if self.shapes is None:
                return None
            ends = np.full((self.n_links, 2, 2), np.nan)
        else:
            ends = np.stack([self.nodes.reindex(self.links[e])[["x", "y"]] for e in "uv"], axis=1)
        link = pd.Index(np.arange(self.n_links).repeat(2), name="link")
        straight = pd.DataFrame(ends.reshape(-1, 2), link, ["x", "y"], float)
        if self.shapes is None:
            return straight
        both = pd.concat([straight[~link.isin(self.shapes.index)], self.shapes])
        return both.sort_index(kind="stable")

    @cached_property
    def in_degrees(self) -> bool:
        """A town in degrees is a small patch far from the origin; one in kilometres is not."""
        if self.georeferenced or (points := self.points) is None:
            return self.georeferenced
        extent, size = (points.max() - points.min()).max(), points.abs()
        far = 10 * extent < size["y"].min()
        # Near the equator only the links' lengths show it: they are far under a unit.
        short = size["y"].max() <= 90 and extent < 3 and self._typical_span() < 0.01
        return bool(size["x"].max() <= 180 and size["y"].min() <= 90 and (far or short))

    def _typical_span(self) -> float:
        ends = ends_of(self.points)
        return pd.Series(np.hypot(*(ends[:, 1] - ends[:, 0]).T)).median()

    @property
    def segments(self) -> np.ndarray | None:
        """[links, 2, 2], the x and y of each link's start and end: NaN if a node has none."""
        return None if self.points is None else ends_of(self.points)

    def position(self, link: object) -> int:
        """Of the link with this id."""
        name = str(link).strip()
        if (found := find_ids(self.links.index, [name])[0]) < 0:
            example = self.links.index[0]
            raise InputError(f"link {name!r} is not in the network, whose ids are like {example!r}")
        return int(found)

    def find_turns(self, from_link: np.ndarray, to_link: np.ndarray) -> np.ndarray:
        """The position of the turn between each pair of links, or -1 where there is none."""
        known = pd.Index(self.from_link * self.n_links + self.to_link)
        return known.get_indexer(np.asarray(from_link, np.int64) * self.n_links + to_link)

    def graph(self, turn_costs: np.ndarray | None = None) -> sparse.csr_array:
        """The links × links matrix of turn costs, by default the length of the link entered."""
        if turn_costs is None:
            # Free links would tie with loops around them.
            turn_costs = self.lengths[self.to_link] + 1e-9
        index = self.to_link.astype(np.int32), self.first_turn.astype(np.int32)
        return sparse.csr_array((turn_costs, *index), shape=(self.n_links, self.n_links))

    def cheapest_path(self, turn_costs: np.ndarray | None, start: int, end: int) -> np.ndarray:
        """Positions of links, from one to another, under the costs of `graph`."""
        distance, before = sparse.csgraph.dijkstra(self.graph(turn_costs), True, start, True)
        if np.isinf(distance[end]):
            first, last = self.links.index[[start, end]]
            raise InputError(f"link {last!r} is unreachable from link {first!r}")
        path = [end]
        while path[-1] != start:
            path.append(before[path[-1]])
        return np.array(path[::-1])
