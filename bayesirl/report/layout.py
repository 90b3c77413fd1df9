"""Where to draw a network's links, with or without coordinates."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from bayesirl.data.features import true_to_shape
from bayesirl.data.network import RoadNetwork

PIVOTS = 60
SMOOTHING = 200


def lines(network: RoadNetwork) -> pd.DataFrame:
    """The points along each link, as in `RoadNetwork.points`: on the map, or in a schematic."""
    if (points := true_to_shape(network)) is not None:
        return points
    link = np.arange(network.n_links).repeat(2)
    return pd.DataFrame(schematic(network).reshape(-1, 2), link, ["x", "y"])


def by_link(points: pd.DataFrame) -> list[np.ndarray]:
    """An array [points, 2] for each link."""
    return np.split(points.to_numpy(), np.flatnonzero(np.diff(points.index)) + 1)


def schematic(network: RoadNetwork) -> np.ndarray:
    """[links, 2, 2], each link's start and end, placed from lengths and turns alone."""
    size = network.n_links
    # A turn says that one link's end and another's start are the same junction.
    same = np.ones(network.n_turns), (2 * network.from_link + 1, 2 * network.to_link)
    count, junction = csgraph.connected_components(sparse.coo_array(same, (2 * size,) * 2), False)
    ends = junction.reshape(size, 2)
    pairs, first = np.unique(np.sort(ends), axis=0, return_index=True)
    graph = sparse.csr_array((network.lengths[first] + 0.01, tuple(pairs.T)), (count, count))
    return _relaxed(_pivot_scaling(graph), graph.tocoo())[ends]


def _pivot_scaling(graph: sparse.csr_array) -> np.ndarray:
    """Classical scaling of the distances to a few junctions (Brandes and Pich, 2007)."""
    part = csgraph.connected_components(graph, False)[1]
    main = np.flatnonzero(part == np.bincount(part).argmax())
    rng = np.random.default_rng(0)
    distance = csgraph.dijkstra(graph, False, rng.permutation(main)[:PIVOTS])[:, main].T
    squares = distance**2 - (distance**2).mean(0)
    left, sizes, _ = np.linalg.svd(squares - squares.mean(1, keepdims=True), full_matrices=False)
    found = np.pad(left * np.sqrt(sizes), ((0, 0), (0, 1)))[:, :2]
    reach = distance.max() + 0.01
    # Parts that are cut off go in a strip below the main one.
    place = reach * (rng.uniform([-0.5, -0.7], [0.5, -0.6], (part.max() + 1, 2))[part])
    place[main] = found * reach / max(np.ptp(found), 1e-9)
    return place + rng.normal(0, 0.01, place.shape)


def _relaxed(place: np.ndarray, graph: sparse.coo_array) -> np.ndarray:
    """Move links toward their lengths, since scaling folds up dead ends and small streets."""
    ends = np.concatenate([graph.row, graph.col])
    degree = np.maximum(np.bincount(ends, minlength=len(place)), 1)
    for _ in range(SMOOTHING):
        along = place[graph.col] - place[graph.row]
        pull = along * (1 - graph.data / np.maximum(np.hypot(*along.T), 1e-9))[:, None] / 2
        for axis, force in enumerate(np.concatenate([pull, -pull]).T):
            place[:, axis] += np.bincount(ends, force, len(place)) / degree
    return place
