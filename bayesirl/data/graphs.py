"""Turn GraphML files and NetworkX graphs into tables of links and nodes."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree import ElementTree

import pandas as pd

from bayesirl.data.cells import column_name, read_text
from bayesirl.data.tables import Table, as_text
from bayesirl.errors import InputError

if TYPE_CHECKING:
    import networkx as nx

type Node = tuple[Any, dict[str, Any]]  # id, attributes
type Edge = tuple[Any, Any, Any, bool, dict[str, Any]]  # u, v, key, is directed, attributes


class RawNetwork(NamedTuple):
    """A network as its source has it, with the coordinate reference system if that is stated."""

    links: Table
    nodes: Table | None
    crs: Any


def from_networkx(graph: nx.Graph) -> RawNetwork:
    """A graph's links, and those of its nodes that have coordinates."""
    if graph.is_multigraph():
        keyed = graph.edges(keys=True, data=True)
    else:
        keyed = ((u, v, 0, data) for u, v, data in graph.edges(data=True))
    edges = ((u, v, key, graph.is_directed(), data) for u, v, key, data in keyed)
    return _tables("the graph", graph.nodes(data=True), edges, graph.graph.get("crs"))


def from_graphml(path: str | os.PathLike[str]) -> RawNetwork:
    """A GraphML file's links, and those of its nodes that have coordinates.

    NetworkX's reader would turn the key `01` into 1, and merge edges that share a key.
    """
    try:
        root = ElementTree.fromstring(read_text(path).lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not well-formed GraphML: {error}") from None
    if len(graphs := root.findall("{*}graph")) != 1:
        raise InputError(f"{path}: expected GraphML with one graph, found {len(graphs)}")
    keys = root.findall("{*}key")
    names = {key.get("id"): key.get("attr.name", key.get("id")) for key in keys}
    defaults = [(key, text) for key in keys if (text := key.findtext("{*}default"))]

    def attributes(element: ElementTree.Element, kind: str) -> dict[str, Any]:
        data: dict[Any, Any] = {
            k.get("id"): text for k, text in defaults if k.get("for", "all") in (kind, "all")
        }
        data |= {item.get("key"): item.text for item in element.findall("{*}data")}
        return {str(names.get(key, key)): text for key, text in data.items()}

    edges: list[Edge] = []
    seen: Counter[tuple[str | None, str | None]] = Counter()
    one_way = "false" if graphs[0].get("edgedefault") == "undirected" else "true"
    for edge in graphs[0].findall(".//{*}edge"):
        u, v, data = edge.get("source"), edge.get("target"), attributes(edge, "edge")
        key = edge.get("id") or data.get("key") or seen[u, v]
        seen[u, v] += 1
        edges.append((u, v, key, edge.get("directed", one_way) == "true", data))
    nodes = [(n.get("id"), attributes(n, "node")) for n in graphs[0].findall(".//{*}node")]
    return _tables(str(path), nodes, edges, attributes(graphs[0], "graph").get("crs"))


def _tables(name: str, nodes: Iterable[Node], edges: Iterable[Edge], crs: Any) -> RawNetwork:
    records, tidy = [], cache(column_name)
    for u, v, key, directed, data in edges:
        data = {tidy(tag): value for tag, value in data.items()}
        # An undirected edge of OSMnx's still says which way it may be driven.
        once = directed or u == v or {"from", "to", "oneway"} <= data.keys()
        ends = [(u, v)] if once else [(u, v), (v, u)]
        records += [data | {"u": start, "v": end, "key": key} for start, end in ends]
    if not records:
        raise InputError(f"{name}: there are no edges")
    frame = pd.DataFrame(records, dtype=object).drop(columns="link", errors="ignore")
    links = Table(name, frame, frame.index.to_numpy(), unit="edge")
    links = replace(links, rows=edge_names(links).to_numpy())

    placed = [(node, data["x"], data["y"]) for node, data in nodes if {"x", "y"} <= data.keys()]
    points = pd.DataFrame(placed, columns=["node", "x", "y"], dtype=object)
    labels = as_text(points["node"]).to_numpy()
    return RawNetwork(links, Table(name, points, labels, unit="node") if placed else None, crs)


def edge_names(table: Table) -> pd.Series:
    """OSMnx's name for each link, `u-v-key`."""
    return table.ids("u") + "-" + table.ids("v") + "-" + table.ids("key")
