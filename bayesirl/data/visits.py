"""Join the links or nodes of trips into paths, and say why where that cannot be done."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirl.data.directions import have_opposite
from bayesirl.data.gaps import orient, shortest_paths
from bayesirl.data.network import RoadNetwork

# With a reverse for fewer of its links than this, a network may just have one row for each street.
FEW_REVERSED = 0.1


@dataclass
class Visits:
    """Every trip's links (or nodes) end to end, from which unusable trips are removed.

    Attributes:
        rows: `trip` as a code, `position` within the trip as given (from 1), `at`, the link's or
            node's place in the network, and whether it was `filled` into a gap.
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
        found = shortest_paths(graph, pairs)
        counts = np.ones(len(gap), int)
        counts[gap] = [len(found[pair]) for pair in pairs]
        path = np.repeat(at, counts)
        path[np.repeat(gap, counts)] = np.concatenate([found[pair] for pair in pairs])
        origin = np.repeat(np.arange(len(gap)), counts)
        inserted = np.diff(origin, append=-1) == 0
        self.rows = self.rows.iloc[origin].assign(at=path, filled=self["filled"][origin] | inserted)
        self.reject(
            path < 0,
            lambda i: f"{names[at[origin[i]]]!r} is unreachable from {names[before[origin[i]]]!r}",
        )


def node_ids(network: RoadNetwork) -> pd.Index:
    return pd.Index(pd.concat([network.links["u"], network.links["v"]])).unique()


def hops_of(network: RoadNetwork) -> pd.DataFrame:
    """For each pair of nodes `u,v` with a link: the shortest `link`, its `length`, and how many."""
    nodes = node_ids(network)
    hops = pd.DataFrame({end: nodes.get_indexer(network.links[end]) for end in "uv"})
    hops = hops.assign(link=hops.index, length=network.lengths + 1e-9)
    groups = hops.sort_values("length", kind="stable").groupby(["u", "v"])
    return groups.first().assign(parallel=groups.size())


def nodes_to_links(visits: Visits, network: RoadNetwork, fill_gaps: bool) -> None:
    hops, names = hops_of(network), node_ids(network).to_numpy()
    u, v = (hops.index.get_level_values(end).to_numpy(np.int32) for end in "uv")
    # The last is for a hop of -1, which has no link.
    link, parallel = (np.append(hops[column], -1) for column in ("link", "parallel"))

    def find_hops(direction: int = 1) -> np.ndarray:
        ends = [visits.previous, visits["at"]][::direction]
        return hops.index.get_indexer(pd.MultiIndex.from_arrays(ends))

    def gaps() -> np.ndarray:
        return visits.continues & (find_hops() < 0)

    def between(i: int) -> str:
        start, end = names[visits["at"][i - 1 : i + 1]]
        return f"from node {start!r} to {end!r}"

    visits.drop_repeats(loops=u[u == v])
    if (gap := gaps()).any():
        _reject_wrong_way(visits, network, np.where(gap, link[find_hops(-1)], -1), fill_gaps)
    if fill_gaps:
        graph = sparse.csr_array((hops["length"].to_numpy(), (u, v)), shape=(len(names),) * 2)
        visits.bridge(gaps(), graph, names)
    else:
        visits.reject(gaps(), lambda i: f"gap: no link leads {between(i)}")
    # From here on a row stands for the link that leads to its node.
    visits.rows = visits.rows.assign(filled=visits["filled"] | np.roll(visits["filled"], 1))

    hop, links = find_hops(), network.links.reset_index(names="link")
    groups = links[links.duplicated(["u", "v"], keep=False)].groupby(["u", "v"])["link"]
    choices = {ends: listed(group) for ends, group in groups}
    visits.reject(
        visits.continues & ~visits["filled"] & (parallel[hop] > 1),
        lambda i: (
            f"ambiguous: parallel links {choices[names[u[hop[i]]], names[v[hop[i]]]]} "
            f"lead {between(i)}"
        ),
    )
    visits.reject(np.bincount(visits["trip"])[visits["trip"]] == 1, lambda i: "only one node")
    visits.rows = visits.rows.assign(at=link[find_hops()])[visits.continues]


def orient_streets(visits: Visits, network: RoadNetwork, fill_gaps: bool) -> None:
    """Where an id is that of a two-way street, take the direction in which the trip joins up."""
    if network.reverse is None:
        return
    broken = _gaps(visits, network) & (visits["at"] != visits.previous)
    rows, at = np.isin(visits["trip"], visits["trip"][broken]), visits["at"].copy()
    if rows.any():
        at[rows] = orient(network, at[rows], visits.continues[rows], fill_gaps)
        visits.rows = visits.rows.assign(at=at)


def check_turns(visits: Visits, network: RoadNetwork, fill_gaps: bool) -> None:
    names = network.links.index.to_numpy()
    visits.drop_repeats(loops=network.to_link[network.from_link == network.to_link])
    if (gap := _gaps(visits, network)).any() and "u" in network.links:
        against = np.full(len(gap), -1)
        against[gap] = _driven_backward(network, visits.previous[gap], visits["at"][gap])
        _reject_wrong_way(visits, network, against, fill_gaps)
        gap = _gaps(visits, network)
    before, at = visits.previous, visits["at"]
    if fill_gaps:
        visits.bridge(gap, network.graph(), names)
    else:
        visits.reject(gap, lambda i: f"gap: no turn from {names[before[i]]!r} to {names[at[i]]!r}")
    visits.reject(np.bincount(visits["trip"])[visits["trip"]] == 1, lambda i: "only one link")


def listed(ids: pd.Series) -> str:
    return ", ".join(map(repr, sorted(ids)))


def _gaps(visits: Visits, network: RoadNetwork) -> np.ndarray:
    return visits.continues & (network.find_turns(visits.previous, visits["at"]) < 0)


def _driven_backward(network: RoadNetwork, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For pairs of links that would meet if one with no reverse were turned round: it, or -1."""
    u, v = (network.links[end].to_numpy() for end in "uv")
    lone = ~have_opposite(network.links) & (u != v)
    cases = [
        v[first] == u[second],  # A banned turn.
        (v[first] == v[second]) & lone[second],
        ((u[first] == u[second]) | (u[first] == v[second])) & lone[first],
        (u[first] == v[second]) & lone[second],
    ]
    return np.select(cases, [-1, second, first, second], -1)


def _reject_wrong_way(
    visits: Visits, network: RoadNetwork, against: np.ndarray, fill_gaps: bool
) -> None:
    """Reject each trip with a row that runs `against` a link.

    If the network may only have left out the other direction, filling would invent a lap.
    """
    links = network.links
    said = "oneway" in links and links["oneway"].notna().any()
    unsaid = have_opposite(links).mean() < FEW_REVERSED and not said
    advice = "; if streets are two-way, say so in a `oneway` column of the network" * int(unsaid)
    ids, u, v = links.index.to_numpy(), links["u"].to_numpy(), links["v"].to_numpy()

    def cause(i: int) -> str:
        link = against[i]
        return (
            f"runs against link {ids[link]!r}, which leads only from node {u[link]!r} "
            f"to {v[link]!r}{advice}"
        )

    if unsaid or not fill_gaps:
        visits.reject(against >= 0, cause)
