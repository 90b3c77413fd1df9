"""A road network as a deterministic MDP: links are states and turns are actions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirl.errors import InputError

MEASURES = "length", "travel_time"


def _view_of(compute: Callable[["RoadNetwork"], np.ndarray]) -> Any:
    """A cached array that is handed out as a new view each time.

    JAX remembers the width at which it first saw an array object. A fit runs in 64 bits, and would
    otherwise break a later 32-bit model on the same network.
    """
    cached = cached_property(compute)
    cached.attrname = f"_{compute.__name__}"
    return property(lambda self: cached.__get__(self).view(), doc=compute.__doc__)


@dataclass(frozen=True, eq=False, repr=False)
class RoadNetwork:
    """Links, the turns allowed between them and, if known, where the nodes are.

    Attributes:
        links: Indexed by text id. Holds `u` and `v` where known, then any attributes.
        turns: `from_link` and `to_link` as positions in `links`, sorted by both, then any
            attributes.
        nodes: `x` and `y`, indexed by text id.
    """

    links: pd.DataFrame
    turns: pd.DataFrame
    nodes: pd.DataFrame | None = None

    @classmethod
    def from_links(cls, links: pd.DataFrame, nodes: pd.DataFrame | None = None) -> "RoadNetwork":
        """Allow every turn between links that meet at a node, U-turns included."""
        position = np.arange(len(links))
        arriving = pd.DataFrame({"node": links["v"].to_numpy(), "from_link": position})
        leaving = pd.DataFrame({"node": links["u"].to_numpy(), "to_link": position})
        turns = arriving.merge(leaving, on="node").drop(columns="node")
        return cls(links, turns.sort_values(["from_link", "to_link"], ignore_index=True), nodes)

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

    @property
    def segments(self) -> np.ndarray | None:
        """[links, 2, 2], the x and y of each link's start and end: NaN if a node has none."""
        if self.nodes is None or "u" not in self.links:
            return None
        return np.stack([self.nodes.reindex(self.links[end])[["x", "y"]] for end in "uv"], axis=1)

    def position(self, link: object) -> int:
        """Of the link with this id."""
        if (name := str(link).strip()) not in self.links.index:
            example = self.links.index[0]
            raise InputError(f"link {name!r} is not in the network, whose ids are like {example!r}")
        return self.links.index.get_loc(name)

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
