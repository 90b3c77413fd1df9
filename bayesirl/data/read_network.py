"""Read a road network from a link table, a file of lines, GraphML or a NetworkX graph."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesirl.data import geometry
from bayesirl.data.attributes import name_wild_values, read_attributes
from bayesirl.data.directions import REVERSE, Directed, cost_columns, direct
from bayesirl.data.graphs import RawNetwork, edge_names, from_graphml, from_networkx
from bayesirl.data.ids import find_ids, one_spelling
from bayesirl.data.link_columns import EXPECTED, UNUSED, standard_columns
from bayesirl.data.network import DEGREES, MEASURES, RoadNetwork
from bayesirl.data.outliers import wild_lengths
from bayesirl.data.shapes import SUFFIXES, from_shapes
from bayesirl.data.tables import Source, Table, read_table
from bayesirl.errors import InputError

if TYPE_CHECKING:
    import networkx as nx

log = logging.getLogger(__name__)

NODE_COLUMNS = {
    "node": ("osmid", "id"),
    "x": ("x_coord", "lon", "lng", "longitude"),
    "y": ("y_coord", "lat", "latitude"),
}
TURN_COLUMNS = {"from_link": ("ib_link", "from_edge"), "to_link": ("ob_link", "to_edge")}
# A long link is believed if it is at most this many times as long as it looks on the map.
WINDING = 5.0


def read_network(
    source: Source | nx.Graph, *, nodes: Source | None = None, turns: Source | None = None
) -> RoadNetwork:
    """Read a road network.

    Args:
        source: A table `link,u,v` with any attributes, a GraphML file, a NetworkX graph, or a
            file of lines. A graph's links are named `u-v-key`, and an undirected edge gives two.
            A street that `oneway` or the like calls two-way also gives `<link>:reverse`.
        nodes: A table `node,x,y`, which replaces a graph's own coordinates.
        turns: A table `from_link,to_link` of the allowed turns, with any attributes. The links
            then need no `u,v`. By default, every turn between links that meet is allowed.

    Raises:
        InputError: Naming the file, the row and the cause.
    """
    raw = _read_source(source)
    table = standard_columns(raw.links, needs_ends=turns is None)
    keyed = "link" not in table
    names = edge_names(table) if keyed else table.ids("link")
    names = replace(table, frame=names.to_frame("link")).ids("link", unique=True)
    lines, own_crs = geometry.read_lines(table)
    directed = direct(table, _streets(table, keyed), geometry.middles(lines), keyed)
    links, reverse = _named(table, names, directed, keyed)

    points = raw.nodes
    if nodes is not None:
        points = read_table(nodes, ("node", "osmid", "x", "y"), "the nodes table")
        points = points.recognise(**NODE_COLUMNS)
        points.log_ignored([*NODE_COLUMNS, *geometry.GEOMETRY])
    if turns is None:
        network = replace(RoadNetwork.from_links(links), reverse=reverse)
    else:
        allowed = read_table(turns, ("from_link", "to_link"), "the turns table")
        network = RoadNetwork(links, _turns(allowed, links, reverse), reverse=reverse)
    lines = geometry.turned(lines[directed.row], directed.flipped)
    network = _on_the_map(network, lines, points, raw.crs or own_crs)
    _check_lengths(table, network, directed.row)
    name_wild_values(
        table, links.drop(columns=network.measure or [], errors="ignore"), directed.row
    )
    return network


def _read_source(source: Source | nx.Graph) -> RawNetwork:
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        if not hasattr(source, "is_multigraph"):
            kind = type(source).__name__
            raise InputError(f"a network is a path, a DataFrame or a NetworkX graph, not {kind}")
        return from_networkx(source)
    if isinstance(source, pd.DataFrame):
        crs = getattr(source, "crs", None) if hasattr(type(source), "crs") else None
        return RawNetwork(read_table(pd.DataFrame(source), name="the links table"), None, crs)
    name = os.fspath(source).lower().removesuffix(".gz")
    if name.endswith((".graphml", ".xml")):
        return from_graphml(source)
    if name.endswith(SUFFIXES):
        return from_shapes(source)
    return RawNetwork(read_table(source, EXPECTED), None, None)


def _streets(table: Table, keyed: bool) -> pd.DataFrame:
    """Each row's ends and attributes."""
    ends = {}
    if "u" in table:
        both = one_spelling(pd.concat([table.ids("u"), table.ids("v")]))
        ends = {"u": both.iloc[: len(table)], "v": both.iloc[len(table) :]}
    skip = ["link", "u", "v", *["key"] * keyed, *UNUSED, *geometry.GEOMETRY, *cost_columns(table)]
    attributes = read_attributes(table, skip, measures=MEASURES)
    for column in MEASURES:
        if column in attributes:
            table.refuse(attributes[column] < 0, column, "is negative")
    return pd.DataFrame(ends | attributes, index=table.frame.index)


def _named(
    table: Table, names: pd.Series, directed: Directed, keyed: bool
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """The links under their ids, and the network's `reverse`."""
    links, row, flipped = directed
    ids, reverse = names.iloc[row].reset_index(drop=True), None
    added = pd.Index(row).duplicated()
    if keyed and flipped.any():
        ids = links["u"] + "-" + links["v"] + "-" + _keys(table, directed)
    elif added.any():
        ids = ids.mask(added, ids + REVERSE)
        reverse = np.full(len(ids), -1)
        reverse[np.searchsorted(row[~added], row[added])] = np.flatnonzero(added)
    if (again := ids.duplicated()).any():
        cause = f"its other direction would be {ids[again].iloc[0]!r}, which is another link's id"
        raise table.error(cause, row[again][0])
    return links.set_axis(pd.Index(ids, name="link")), reverse


def _keys(table: Table, directed: Directed) -> pd.Series:
    """The key of each link of a graph that had only one edge for a two-way street."""
    links, row, _ = directed
    edges = links[["u", "v"]].assign(key=table.ids("key").array[row])
    number = pd.to_numeric(edges["key"], errors="coerce")
    anew = edges.duplicated()
    if "from" in table and table.unit != "edge":
        # To save a graph so, OSMnx changes the keys of streets that share both of their ends.
        ends = pd.DataFrame(np.sort(table.frame[["u", "v"]].to_numpy(str)))
        anew |= ends.duplicated(keep=False).to_numpy()[row]
        if (parallel := links.duplicated(["u", "v"], keep=False)).any():
            log.warning(
                "%s: the keys of %d parallel links may differ from those in OSMnx's graph; "
                "save it with directed=True to keep them",
                *(table.name, parallel.sum()),
            )
    anew = anew.groupby([edges["u"], edges["v"]]).transform("any")
    rank = number.fillna(0).groupby([edges["u"], edges["v"]]).rank(method="first") - 1
    return edges["key"].mask(anew, rank.astype(int).astype("str"))


def _on_the_map(
    network: RoadNetwork, lines: np.ndarray, points: Table | None, crs: Any
) -> RoadNetwork:
    """With its nodes and shapes, in degrees if possible, and with lengths if it had none."""
    links = network.links
    nodes = None if points is None else _coordinates(points, links)
    if points is not None and nodes is not None and not geometry.agree(lines, links, nodes):
        # A file of nodes has no CRS, and may be in degrees beside projected lines.
        projected = geometry.reproject(nodes, DEGREES, crs) if crs else nodes
        if projected is not None and geometry.agree(lines, links, projected):
            nodes = projected
        else:
            message = "%s: the nodes are far from the links' lines, which are therefore not used"
            log.warning(message, points.name)
            lines, crs = np.full(len(lines), None), None
    lines, nodes = geometry.place(lines, links, nodes)
    network = replace(network, nodes=nodes, shapes=geometry.points_of(lines))
    if crs:
        frames = {"nodes": network.nodes, "shapes": network.shapes}
        degrees = {k: geometry.in_degrees(f, crs) for k, f in frames.items() if f is not None}
        if degrees and all(frame is not None for frame in degrees.values()):
            network = replace(network, **degrees, georeferenced=True)
    if "length" not in links and network.shapes is not None:
        network = replace(network, links=links.assign(length=_drawn_lengths(network)))
    return network


def _drawn_lengths(network: RoadNetwork) -> np.ndarray:
    if (points := network.points) is None:
        return np.full(network.n_links, np.nan)
    return geometry.measure(points, network.in_degrees)


def _check_lengths(table: Table, network: RoadNetwork, rows: np.ndarray) -> None:
    """A cost grows with length, so one wild length would pull on every other cost."""
    if (column := network.measure) is None:
        return
    lengths = network.links[column].to_numpy()
    if (wild := wild_lengths(lengths)).any():
        ratio = pd.Series(lengths) / _drawn_lengths(network)
        wild &= ~(ratio <= WINDING * ratio[np.isfinite(ratio)].median()).to_numpy()
    if wild.any():
        raise table.error(
            f"{column} {lengths[wild][0]:g} is far above the others, like a code for missing; "
            "correct it or leave it blank, or if it is right give coordinates that bear it out",
            rows[wild][0],
        )


def _coordinates(table: Table, links: pd.DataFrame) -> pd.DataFrame:
    if "u" not in links:
        raise table.error("coordinates cannot be used, because the links have no u and v")
    xy = {axis: table.numbers(axis, missing=True) for axis in "xy"}
    nodes = pd.DataFrame({"node": table.ids("node"), **xy}).dropna()
    nodes = _without_repeats(table, nodes, ["node"])
    ends = pd.Index(pd.concat([links["u"], links["v"]])).unique()
    found = find_ids(ends, nodes["node"])
    if (found < 0).all():
        example = links["u"].iloc[0]
        raise table.error(f"no node with coordinates is among the links' ends, such as {example!r}")
    return nodes.assign(node=ends[found])[found >= 0].set_index("node")


def _turns(table: Table, links: pd.DataFrame, reverse: np.ndarray | None) -> pd.DataFrame:
    table, key = table.recognise(**TURN_COLUMNS), list(TURN_COLUMNS)
    pair = {end: find_ids(links.index, table.ids(end)) for end in key}
    for end, positions in pair.items():
        table.refuse(positions < 0, end, "is not in the network")
    turns = pd.DataFrame(pair | read_attributes(table, pair, measures=("angle",)))
    if "angle" in turns:
        _check_angles(table, turns["angle"].abs().to_numpy())
    name_wild_values(table, turns.drop(columns="angle", errors="ignore"), np.arange(len(table)))
    if "u" in links:
        turns = _meeting(turns, links, reverse)
        apart = ~np.isin(np.arange(len(table)), turns.index)
        table.refuse(apart, "to_link", "does not start at the node where from_link ends")
    return _without_repeats(table, turns, key).sort_values(key, ignore_index=True)


def _meeting(turns: pd.DataFrame, links: pd.DataFrame, reverse: np.ndarray | None) -> pd.DataFrame:
    """The turns whose links meet, in whichever directions of two-way streets they do."""
    ways = [np.arange(len(links))] + ([] if reverse is None else [reverse])
    found = []
    for first, second in product(ways, ways):
        a, b = first[turns["from_link"]], second[turns["to_link"]]
        meet = (a >= 0) & (b >= 0) & np.asarray(links["v"].array[a] == links["u"].array[b])
        found.append(turns.assign(from_link=a, to_link=b)[meet])
    return pd.concat(found)


def _check_angles(table: Table, size: np.ndarray) -> None:
    """One large angle would have all the others read as degrees."""
    large = size > 6.3
    in_radians = large.mean() < 0.1 and 5 * large.sum() < ((size > 1) & ~large).sum()
    table.refuse(size > 360, "angle", "is more than a full turn; correct it or leave it blank")
    table.refuse(large & in_radians, "angle", "is not in radians, as the other angles are")


def _without_repeats(table: Table, frame: pd.DataFrame, key: list[str]) -> pd.DataFrame:
    """Drop rows that say the same thing again, and refuse those that say something else."""
    frame = frame.drop_duplicates()
    if (clash := frame.duplicated(key)).any():
        cause = f"an earlier {table.unit} has the same {' and '.join(key)} with different values"
        raise table.error(cause, clash.idxmax())
    return frame
