"""A simulated city in the form of an OSMnx graph, for trying the way from GPS logs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyproj
import shapely

from bayesirl.envs.simulate import make_city

if TYPE_CHECKING:
    import networkx as nx

MAP = "+proj=stere +lon_0=-8.61 +lat_0=41.15 +ellps=WGS84"
TREES = "Ash Beech Cedar Elm Fir Hazel Larch Maple Oak Pine Rowan Willow"
# A street's middle lies to one side by about so many metres.
BEND = 12.0


def make_graph(size: int = 7, seed: int = 0) -> tuple[nx.MultiDiGraph, pd.Series]:
    """`make_city` in longitude and latitude, with named and curved streets.

    Also returns each link's true cost, by its id in `read_network(graph)`.
    """
    import networkx as nx  # It is slow to import.

    network, costs = make_city(size, seed)
    assert network.nodes is not None
    xy, project = network.nodes.to_numpy(), pyproj.Proj(MAP)
    graph, trees = nx.MultiDiGraph(crs="epsg:4326"), TREES.split()
    for node, (lon, lat) in enumerate(
        np.column_stack(project(xy[:, 0], xy[:, 1], inverse=True)).tolist()
    ):
        graph.add_node(node, x=lon, y=lat, street_count=4)
    for link in network.links.itertuples():
        u, v = int(link.u), int(link.v)
        bend = np.random.default_rng([seed, min(u, v), max(u, v)]).normal(0, BEND, 2)
        points = np.stack([xy[u], (xy[u] + xy[v]) / 2 + bend, xy[v]])
        lap, tree = divmod(u % size, len(trees))
        street = f"{trees[tree]} Street" + f" {lap + 1}" * bool(lap)
        graph.add_edge(
            u,
            v,
            osmid=min(u, v) * size**2 + max(u, v),
            name=f"Avenue {u // size + 1}" if u // size == v // size else street,
            highway=link.highway,
            oneway=False,
            length=round(shapely.LineString(points).length, 1),
            geometry=shapely.LineString(
                np.column_stack(project(points[:, 0], points[:, 1], inverse=True))
            ),
        )
    return graph, pd.Series(costs, network.links.index + "-0")
