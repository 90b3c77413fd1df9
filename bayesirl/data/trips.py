"""Read trips, setting aside those that cannot have been driven on the network."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from bayesirl.data.ordering import SEQUENCE, TIME, sort_key, sort_rows
from bayesirl.data.tables import Source, Table, read_table
from bayesirl.envs.network import RoadNetwork
from bayesirl.envs.trips import Trips

log = logging.getLogger(__name__)

PATH_COLUMNS = ("link", "cpath", "path", "node", "nodes")
SEPARATORS = ",;|>[]()'\" \t\n"
NEARBY = 30.0  # typical links: most gaps are short, and a bounded search is much faster


@dataclass
class _Visits:
    """Every trip's links (or nodes) end to end, from which unusable trips are removed.

    Attributes:
        rows: `trip` as a code, `position` within the trip as given (from 1), and `at`, the
            link's or node's place in the network.
        reasons: Why each removed trip was removed, by code.
    """

    rows: pd.DataFrame
    reasons: dict[int, str] = field(default_factory=dict)

    def __getitem__(self, column: str) -> np.ndarray:
        return self.rows[column].to_numpy()

    @property
    def continues(self) -> np.ndarray:
        """Which rows are not the first of their trip."""
        return np.diff(self["trip"], prepend=-1) == 0

    @property
    def previous(self) -> np.ndarray:
        """`at` of the row before, which means something only where the trip continues."""
        return np.roll(self["at"], 1)

    def reject(self, bad: np.ndarray, cause: Callable[[int], str]) -> None:
        """Remove the trips with a `bad` row, giving `cause(i)` for the first such row of each."""
        if bad.any():
            trip, position = self["trip"], self["position"]
            trips, first = np.unique(trip[bad], return_index=True)
            for i in np.flatnonzero(bad)[first]:
                self.reasons[trip[i]] = f"position {position[i]}: {cause(i)}"
            self.rows = self.rows[~np.isin(trip, trips)]

    def drop_repeats(self, loops: np.ndarray) -> None:
        """Read `a,a` as `a`, unless it is one of `loops`."""
        repeat = self.continues & (self["at"] == self.previous)
        self.rows = self.rows[~repeat | np.isin(self["at"], loops)]

    def bridge(self, gap: np.ndarray, graph: sparse.csr_array, names: np.ndarray) -> None:
        """Insert the shortest path before each `gap` row, or reject its trip if there is none."""
        if not gap.any():
            return
        before, at = self.previous, self["at"]
        pairs = list(zip(before[gap].tolist(), at[gap].tolist(), strict=True))
        found = _shortest_paths(graph, pairs)
        counts = np.ones(len(gap), int)
        counts[gap] = [len(found[pair]) for pair in pairs]
        filled = np.repeat(at, counts)
        filled[np.repeat(gap, counts)] = np.concatenate([found[pair] for pair in pairs])
        origin = np.repeat(np.arange(len(gap)), counts)
        self.rows = self.rows.iloc[origin].assign(at=filled, inferred=gap[origin])
        self.reject(
            filled < 0,
            lambda i: f"{names[at[origin[i]]]!r} is unreachable from {names[before[origin[i]]]!r}",
        )


def read_trips(source: Source, network: RoadNetwork, *, fill_gaps: bool = False) -> Trips:
    """Read trips on a network. Those that cannot be used are listed in `Trips.rejected`.

    Args:
        source: A table `trip,link` or `trip,node`, in driving order unless it has a column of
            sequence numbers or times; or one row per trip with a delimited `path`, `cpath` or
            `nodes`. Either may have a `driver`.
        network: The network that they were driven on.
        fill_gaps: Join links that do not meet by the shortest path, instead of rejecting the trip.

    Raises:
        InputError: If the table itself cannot be read, naming the file, the row and the cause.
    """
    table = read_table(source, ("trip", "trip_id", "id", *PATH_COLUMNS), "the trips table")
    column = table.find(*PATH_COLUMNS)
    kind = "node" if column.startswith("node") else "link"
    if kind == "node" and "u" not in network.links:
        raise table.error("trips are given as nodes, but the network's links have no u and v")
    known = network.links.index if kind == "link" else _node_ids(network)

    if column == kind:
        trip, ids = pd.factorize(table.ids(table.find("trip", "trip_id")))
        owner, typed = trip, table.ids(column, blank=True)
    else:
        row, typed = _split_paths(table, column, known)
        trip, ids = pd.factorize(_row_ids(table, has_path=np.isin(np.arange(len(table)), row)))
        owner = trip[row]
    codes, spellings = pd.factorize(typed)
    at, words = known.get_indexer(spellings)[codes], spellings.to_numpy()
    order, tied = np.arange(len(at)), np.zeros(len(at), bool)
    if column == kind:
        order, tied = _driving_order(table, trip, at, _joins(network, kind))
    position = pd.Series(owner[order]).groupby(owner[order]).cumcount().to_numpy() + 1
    rows = {"trip": owner[order], "position": position, "at": at[order], "word": codes[order]}
    visits = _Visits(pd.DataFrame(rows | {"tied": tied, "inferred": False}))

    drivers, excluded = _drivers(table, trip, ids)
    if column != kind:
        excluded |= dict.fromkeys(trip[pd.Index(trip).duplicated()], "several rows have this id")
    empty = np.bincount(owner, (words != "")[codes], len(ids)) == 0
    visits.reasons = excluded | dict.fromkeys(np.flatnonzero(empty).tolist(), f"no {kind}s")
    visits.rows = visits.rows[~np.isin(visits["trip"], list(visits.reasons))]
    visits.reject(visits["tied"], lambda i: f"two {kind}s have the same sequence number")
    word = visits["word"]
    visits.reject(
        visits["at"] < 0,
        lambda i: f"unknown {kind} {words[word[i]]!r}" if words[word[i]] else f"blank {kind}",
    )
    if kind == "node":
        _nodes_to_links(visits, network, fill_gaps)
    _check_turns(visits, network, fill_gaps)

    usable, starts = np.unique(visits["trip"], return_index=True)
    names = ids.tolist()
    return Trips(
        network,
        [names[i] for i in usable],
        np.split(visits["at"].astype(np.int64), starts)[1:],
        None if drivers is None else [drivers[i] for i in usable],
        {names[i]: reason for i, reason in sorted(visits.reasons.items())},
        names,
    )


def _node_ids(network: RoadNetwork) -> pd.Index:
    return pd.Index(pd.concat([network.links["u"], network.links["v"]])).unique()


def _hops(network: RoadNetwork) -> pd.DataFrame:
    """For each pair of nodes `u,v` with a link: the shortest `link`, its `length`, and how many."""
    nodes = _node_ids(network)
    hops = pd.DataFrame({end: nodes.get_indexer(network.links[end]) for end in "uv"})
    hops = hops.assign(link=hops.index, length=network.lengths + 1e-9)
    groups = hops.sort_values("length", kind="stable").groupby(["u", "v"])
    return groups.first().assign(parallel=groups.size())


def _joins(network: RoadNetwork, kind: str) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """A test of whether one link (or node) can be followed directly by another."""
    if kind == "link":
        return lambda a, b: network.find_turns(a, b) >= 0
    hops = _hops(network).index
    return lambda a, b: hops.get_indexer(pd.MultiIndex.from_arrays([a, b])) >= 0


def _row_ids(table: Table, has_path: np.ndarray) -> pd.Series:
    """The trip id of each row. FMM writes 0 for every trip it fails to match: tell those apart."""
    ids = table.ids(table.find("trip", "trip_id", "id"))
    placeholder = ids.duplicated(keep=False) & ~has_path
    return ids.mask(placeholder, ids + " (row " + pd.Series(table.rows).astype("str") + ")")


def _split_paths(table: Table, column: str, known: pd.Index) -> tuple[np.ndarray, pd.Series]:
    """The row that each id of a column of paths came from, and the id."""
    cells = table.frame[column]
    if any(map(pd.api.types.is_list_like, cells)):
        flat = cells.explode()
        rows = flat.index.to_numpy()
        spread = replace(table, frame=flat.to_frame(), rows=table.rows[rows])
        return rows, spread.ids(column, blank=True)
    in_ids = set("".join(known))
    separators = "".join(re.escape(mark) for mark in SEPARATORS if mark not in in_ids)
    lists = compute.split_pattern_regex(pa.array(table.text(column)), f"[{separators}]+")
    ids = pd.Series(compute.list_flatten(lists), dtype="str").str.strip()
    rows = compute.list_parent_indices(lists).to_numpy()
    return rows[ids != ""], ids[ids != ""]


def _driving_order(
    table: Table, trip: np.ndarray, at: np.ndarray, joins: Callable[..., np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The order of the rows, and which of them (in that order) contest a sequence number."""

    def breaks(order: np.ndarray) -> int:
        a, b = at[order[:-1]], at[order[1:]]
        moves = (np.diff(trip[order]) == 0) & (a != b)
        return int((~joins(a[moves], b[moves])).sum())

    keys = [sort_key(table, column, trip) for column in SEQUENCE if column in table]
    order = sort_rows(trip, keys)
    same = np.diff(trip[order], prepend=-1) == 0
    for key in keys:
        same &= np.diff(key[order], prepend=np.nan) == 0
    # Times matter only where sequence numbers leave the order open.
    if (clocks := [column for column in TIME if column in table]) and same.any():
        times = [sort_key(table, column, trip) for column in clocks]
        by_time = sort_rows(trip, keys + times)
        if np.array_equal(by_time, order) or breaks(by_time) <= breaks(order):
            order = by_time
            for key in times:
                same &= np.diff(key[order], prepend=np.nan) == 0
        else:  # The time spent on each link, say.
            message = "%s: not sorting by %r, since the trips are better connected as they stand"
            log.warning(message, table.name, clocks[-1])
    numbered = np.zeros(len(trip), bool)
    for key in keys:
        numbered |= np.bincount(trip, key != 0)[trip[order]] > 0
    return order, same & numbered & (np.diff(at[order], prepend=0) != 0)


def _drivers(table: Table, trip: np.ndarray, ids: pd.Index) -> tuple[Any, dict[int, str]]:
    """Each trip's driver if any is named, and the reason against each trip with several."""
    if "driver" not in table:
        return None, {}
    named = pd.DataFrame({"trip": trip, "driver": table.ids("driver", blank=True)})
    named = named[named["driver"] != ""].drop_duplicates()
    # Unnamed drivers are not all one person.
    drivers = ("(unknown, trip " + ids + ")").to_numpy(copy=True)
    drivers[named["trip"]] = named["driver"].to_numpy()
    shared = named[named.duplicated("trip", keep=False)].groupby("trip")["driver"]
    reasons = {code: f"more than one driver: {_listed(names)}" for code, names in shared}
    return drivers if len(named) else None, reasons


def _listed(ids: Any) -> str:
    return ", ".join(map(repr, sorted(ids)))


def _nodes_to_links(visits: _Visits, network: RoadNetwork, fill_gaps: bool) -> None:
    hops, names = _hops(network), _node_ids(network).to_numpy()
    u, v = (hops.index.get_level_values(end).to_numpy(np.int32) for end in "uv")

    def find_hops() -> np.ndarray:
        return hops.index.get_indexer(pd.MultiIndex.from_arrays([visits.previous, visits["at"]]))

    def between(i: int) -> str:
        start, end = names[visits["at"][i - 1 : i + 1]]
        return f"from node {start!r} to {end!r}"

    visits.drop_repeats(loops=u[u == v])
    gap = visits.continues & (find_hops() < 0)
    if fill_gaps:
        graph = sparse.csr_array((hops["length"].to_numpy(), (u, v)), shape=(len(names),) * 2)
        visits.bridge(gap, graph, names)
    else:
        visits.reject(gap, lambda i: f"gap: no link leads {between(i)}")

    hop, links = find_hops(), network.links.reset_index(names="link")
    parallel = links[links.duplicated(["u", "v"], keep=False)].groupby(["u", "v"])["link"]
    choices = {ends: _listed(group) for ends, group in parallel}
    visits.reject(
        visits.continues & ~visits["inferred"] & (hops["parallel"].to_numpy()[hop] > 1),
        lambda i: (
            f"ambiguous: parallel links {choices[names[u[hop[i]]], names[v[hop[i]]]]} "
            f"lead {between(i)}"
        ),
    )
    visits.reject(np.bincount(visits["trip"])[visits["trip"]] == 1, lambda i: "only one node")
    visits.rows = visits.rows.assign(at=hops["link"].to_numpy()[find_hops()])[visits.continues]


def _check_turns(visits: _Visits, network: RoadNetwork, fill_gaps: bool) -> None:
    names = network.links.index.to_numpy()
    visits.drop_repeats(loops=network.to_link[network.from_link == network.to_link])
    before, at = visits.previous, visits["at"]
    gap = visits.continues & (network.find_turns(before, at) < 0)
    if fill_gaps:
        visits.bridge(gap, network.graph(), names)
    else:
        visits.reject(gap, lambda i: f"gap: no turn from {names[before[i]]!r} to {names[at[i]]!r}")
    visits.reject(np.bincount(visits["trip"])[visits["trip"]] == 1, lambda i: "only one link")


def _shortest_paths(
    graph: sparse.csr_array, pairs: list[tuple[int, int]]
) -> dict[tuple[int, int], list[int]]:
    """For each pair, the path after its start and up to its end; `[-1]` if there is none."""
    ends_of: dict[int, list[int]] = {}
    for start, end in set(pairs):
        ends_of.setdefault(start, []).append(end)
    paths = {}
    for start, ends in ends_of.items():
        for limit in (NEARBY, np.inf):
            parent = dijkstra(graph, indices=start, return_predecessors=True, limit=limit)[1]
            if (parent[ends] >= 0).all():
                break
        for end in ends:
            path = [end if parent[end] >= 0 else -1]
            while path[-1] >= 0 and parent[path[-1]] != start:
                path.append(parent[path[-1]])
            paths[start, end] = path[::-1]
    return paths
