"""What a trip's record leaves out: the links in its gaps, and which way it took two-way streets."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from bayesirl.data.network import RoadNetwork

NEARBY = 30.0  # typical links: most gaps are short, and a bounded search is much faster
# What counts against a reading of a trip. A gap also counts its length, in typical links.
GAP, UNMEASURED, U_TURN, NOT_AS_TYPED = 1e6, 1e4, 1e-3, 1e-7


def shortest_paths(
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


def orient(
    network: RoadNetwork, links: np.ndarray, continues: np.ndarray, measure_gaps: bool
) -> np.ndarray:
    """Each link or its `reverse`, whichever leaves its trip the fewest gaps, and the shortest.

    The trips lie end to end, and `continues` is false where one starts.
    """
    other = links if network.reverse is None else network.reverse[links]
    options = np.column_stack([links, np.where(other < 0, links, other)])
    rows = np.arange(len(links))
    # [rows, the option before, this row's option]
    before, after = np.broadcast_arrays(np.roll(options, 1, 0)[:, :, None], options[:, None])
    joined = network.find_turns(before.ravel(), after.ravel()).reshape(after.shape) >= 0
    repeat = (links == np.roll(links, 1))[:, None, None]
    costs = np.where(joined, U_TURN * repeat, GAP + UNMEASURED) * (before != after)
    costs[~continues] = 0
    costs[:, :, 1] += NOT_AS_TYPED
    chosen = _viterbi(costs, continues)
    gap = costs[rows, np.roll(chosen, 1), chosen] >= GAP
    if measure_gaps and gap.any():
        near = (gap | np.roll(gap, 1) | np.roll(gap, -1))[:, None, None] & (costs >= GAP)
        pairs = list(zip(before[near].tolist(), after[near].tolist(), strict=True))
        paths, lengths = shortest_paths(network.graph(), pairs), np.append(network.lengths, GAP)
        costs[near] += np.array([lengths[paths[pair]].sum() for pair in pairs]) - UNMEASURED
        chosen = _viterbi(costs, continues)
    return options[rows, chosen]


def _viterbi(costs: np.ndarray, continues: np.ndarray) -> np.ndarray:
    """The option of each row that gives each trip the least cost, for all trips at once."""
    position = np.arange(len(costs)) - np.flatnonzero(~continues)[np.cumsum(~continues) - 1]
    _, *later = np.split(np.argsort(position, kind="stable"), np.bincount(position).cumsum()[:-1])
    total, came_from = costs[:, 0].copy(), np.zeros((len(costs), 2), int)
    for rows in later:
        ways = total[rows - 1, :, None] + costs[rows]
        total[rows], came_from[rows] = ways.min(1), ways.argmin(1)
    chosen = total.argmin(1)
    for rows in reversed(later):
        chosen[rows - 1] = came_from[rows, chosen[rows]]
    return chosen
