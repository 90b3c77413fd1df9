"""Link costs as GeoJSON, and on a NetworkX graph."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely

from bayesirl.data.graphs import edge_names, from_networkx
from bayesirl.data.network import DEGREES, RoadNetwork
from bayesirl.errors import InputError
from bayesirl.report.layout import by_link

if TYPE_CHECKING:
    import networkx as nx

NAMES = {"mean": "cost", "sd": "cost_sd", "lower": "cost_lower", "upper": "cost_upper"}


def to_geojson(network: RoadNetwork, costs: pd.DataFrame) -> dict[str, Any]:
    if (points := network.points) is None:
        raise InputError("GeoJSON needs coordinates; fit with nodes")
    table = _with_costs(network, costs).reset_index(names="link")
    records = json.loads(table.to_json(orient="records", double_precision=15))
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "LineString", "coordinates": line.tolist()}
            if np.isfinite(line).all()
            else None,
            "properties": properties,
        }
        for line, properties in zip(by_link(points), records, strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


def new_graph(network: RoadNetwork, costs: pd.DataFrame) -> nx.MultiDiGraph:
    import networkx as nx

    if "u" not in network.links:
        raise InputError("a graph needs links with u and v")
    graph = nx.MultiDiGraph(**{"crs": DEGREES} if network.georeferenced else {})
    rows = _with_costs(network, costs).to_dict("index")
    if (shapes := network.shapes) is not None:
        # As WKT, which GraphML can hold.
        for link, line in zip(shapes.index.unique(), by_link(shapes), strict=True):
            rows[network.links.index[link]]["geometry"] = shapely.linestrings(line).wkt
    for link, row in rows.items():
        graph.add_edges_from([(row.pop("u"), row.pop("v"), link, row)])
    if network.nodes is not None:
        nx.set_node_attributes(graph, network.nodes.to_dict("index"))
    return graph


def onto_graph(graph: nx.Graph, costs: pd.DataFrame) -> nx.Graph:
    graph = graph.to_directed()
    names = edge_names(from_networkx(graph).links)
    if not names.isin(costs.index).any():
        raise InputError(f"no edge of this graph, such as {names[0]!r}, is a link of the run")
    rows = costs.rename(columns=NAMES).to_dict("index")
    for name, (*_, attributes) in zip(names, graph.edges(data=True), strict=True):
        if name in rows:
            attributes.update(_keeping(attributes, rows[name]))
    return graph


def _with_costs(network: RoadNetwork, costs: pd.DataFrame) -> pd.DataFrame:
    return network.links.assign(**_keeping(network.links, dict(costs.rename(columns=NAMES))))


def _keeping(given: Any, learned: dict[str, Any]) -> dict[str, Any]:
    """`learned`, with whatever of the user's it would overwrite as `input_...`."""
    return {f"input_{name}": given[name] for name in learned if name in given} | learned
