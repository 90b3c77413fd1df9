"""Read a road network from a link table, a shapefile, GraphML or a NetworkX graph."""

import ast
import logging
import os
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesirl.data.graphs import from_graphml, from_networkx, name_links
from bayesirl.data.shapes import SUFFIXES, from_shapes
from bayesirl.data.tables import Source, Table, as_text, read_table
from bayesirl.envs.network import MEASURES, RoadNetwork
from bayesirl.errors import InputError

if TYPE_CHECKING:
    import networkx as nx

log = logging.getLogger(__name__)

GEOMETRY = ("geometry", "geom", "the_geom", "wkt")
LABELS = ("name", "ref")  # Text, even in a town of numbered streets.
# OpenStreetMap allows words in these tags, as in `maxspeed=signals`.
FREE_TEXT = ("maxspeed", "lanes", "width", "est_width")
GROUPED_DIGITS = r"[-+]?\d{1,3}(?:[.,'’ \xa0]\d{3})+(?:[.,]\d+)?"


def read_network(
    source: "Source | nx.Graph", *, nodes: Source | None = None, turns: Source | None = None
) -> RoadNetwork:
    """Read a road network.

    Args:
        source: A table `link,u,v` with any attributes, a GraphML file, a NetworkX graph, or a
            shapefile. A graph's links are named `u-v-key`, and an undirected edge gives two.
        nodes: A table `node,x,y`, which replaces a graph's own coordinates.
        turns: A table `from_link,to_link` of the allowed turns, with any attributes. The links
            then need no `u,v`. By default, every turn between links that meet is allowed.

    Raises:
        InputError: Naming the file, the row and the cause.
    """
    table, points = _link_table(source)
    ids = pd.Index(table.ids("link", unique=True), name="link")
    has_ends = turns is None or "u" in table or "v" in table
    ends = {end: table.ids(end) for end in "uv"} if has_ends else {}
    attributes = _attributes(table, ("link", "u", "v"), measures=MEASURES)
    for column in MEASURES:
        if column in attributes:
            table.refuse(attributes[column] < 0, column, "is negative")
    links = pd.DataFrame(ends | attributes, index=table.frame.index).set_axis(ids)

    if nodes is not None:
        points = read_table(nodes, ("node", "osmid", "x", "y"), "the nodes table")
    coordinates = None if points is None else _coordinates(points, links)
    if turns is None:
        return RoadNetwork.from_links(links, coordinates)
    allowed = read_table(turns, ("from_link", "to_link"), "the turns table")
    return RoadNetwork(links, _turns(allowed, links), coordinates)


def _link_table(source: "Source | nx.Graph") -> tuple[Table, Table | None]:
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        if not hasattr(source, "is_multigraph"):
            kind = type(source).__name__
            raise InputError(f"a network is a path, a DataFrame or a NetworkX graph, not {kind}")
        return from_networkx(source)
    if not isinstance(source, pd.DataFrame):
        name = os.fspath(source).lower().removesuffix(".gz")
        if name.endswith((".graphml", ".xml")):
            return from_graphml(source)
        if name.endswith(SUFFIXES):
            return from_shapes(source)
    table = read_table(source, ("link", "u", "v", "key"), "the links table")
    return name_links(table) if "key" in table and "link" not in table else table, None


def _coordinates(table: Table, links: pd.DataFrame) -> pd.DataFrame:
    if "u" not in links:
        raise table.error("coordinates cannot be used, because the links have no u and v")
    column = table.find("node", "osmid")
    xy = {axis: table.numbers(axis, missing=True) for axis in "xy"}
    nodes = pd.DataFrame({"node": table.ids(column), **xy}).dropna()
    nodes = _without_repeats(table, nodes, ["node"])
    nodes = nodes[nodes["node"].isin(links["u"]) | nodes["node"].isin(links["v"])]
    if nodes.empty:
        example = links["u"].iloc[0]
        raise table.error(f"no node with coordinates is among the links' ends, such as {example!r}")
    return nodes.set_index("node")


def _turns(table: Table, links: pd.DataFrame) -> pd.DataFrame:
    pair = {end: links.index.get_indexer(table.ids(end)) for end in ("from_link", "to_link")}
    for end, positions in pair.items():
        table.refuse(positions < 0, end, "is not in the network")
    if "u" in links:
        apart = links["v"].array[pair["from_link"]] != links["u"].array[pair["to_link"]]
        table.refuse(apart, "to_link", "does not start at the node where from_link ends")
    turns = pd.DataFrame(pair | _attributes(table, pair, measures=("angle",)))
    return _without_repeats(table, turns, list(pair)).sort_values(list(pair), ignore_index=True)


def _without_repeats(table: Table, frame: pd.DataFrame, key: list[str]) -> pd.DataFrame:
    """Drop rows that say the same thing again, and refuse those that say something else."""
    frame = frame.drop_duplicates()
    if (clash := frame.duplicated(key)).any():
        cause = f"an earlier {table.unit} has the same {' and '.join(key)} with different values"
        raise table.error(cause, clash.idxmax())
    return frame


def _attributes(table: Table, skip: Collection[str], measures: Collection[str]) -> dict[str, Any]:
    """Each other column as floats or as text. `measures` must be numbers."""
    attributes: dict[str, Any] = {}
    for column in table.frame.columns:
        if column in skip or column in GEOMETRY:
            continue
        # With a row for each element of a list, a tag is judged like any other column.
        cells = table.frame[column]
        cells = cells if cells.dtype.kind in "biuf" else _elements(cells)
        owner = cells.index.to_numpy()
        flat = replace(table, frame=cells.to_frame(), rows=table.rows[owner])
        if column in measures:
            values = flat.numbers(column, missing=True)
        elif (found := _numbers_if_mostly(flat, column)) is not None:
            values = found
        else:
            text = flat.text(column).str.normalize("NFC").replace("", np.nan).sort_values()
            attributes[column] = text[~text.index.duplicated()].sort_index()
            continue
        # Sorted, so that rounding cannot depend on a list's order.
        attributes[column] = pd.Series(values, owner).sort_values().groupby(level=0).mean()
    return attributes


def _elements(cells: pd.Series) -> pd.Series:
    """Spread out lists, real or written as `['a', 'b']`, repeating the index."""

    def parse(cell: Any) -> Any:
        if isinstance(cell, str) and cell.startswith("[") and cell.endswith("]"):
            try:
                return ast.literal_eval(cell)
            except (ValueError, SyntaxError, TypeError):
                # Bare words, as in [a, b] or [1, nan].
                return [item.strip(" '\"") for item in cell[1:-1].split(",")]
        return cell

    parsed = pd.Series([parse(cell) for cell in cells], dtype=object, name=cells.name)
    return as_text(parsed.explode())


def _numbers_if_mostly(table: Table, column: str) -> np.ndarray | None:
    """A column's numbers, or None if it is a column of text."""
    if column in LABELS:
        return None
    values, stray = table.try_numbers(column)
    if not stray.any():
        return values
    grouped = stray & table.text(column).str.fullmatch(GROUPED_DIGITS).to_numpy()
    if np.isfinite(values).sum() + grouped.sum() < (stray & ~grouped).sum():
        return None
    try:
        table.refuse(stray, column, "is not a plain number, though this is a column of numbers")
    except InputError as error:
        if table.unit == "row" and column not in FREE_TEXT:
            raise
        log.warning("%s; %d such value(s) read as missing", error, stray.sum())
    return values
