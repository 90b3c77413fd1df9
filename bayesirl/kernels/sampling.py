"""Paths between two links, drawn in proportion to their weights."""

from typing import Any

import numpy as np
from numpy import ndarray

from bayesirl.kernels.caching import kernel
from bayesirl.kernels.elimination import Tree
from bayesirl.kernels.simd import LANES, aligned, any_less, load, store
from bayesirl.kernels.weights import one, over, plus, times, zero


@kernel()
def columns(tree: Tree, up: ndarray, down: ndarray, ends: ndarray, logs: Any) -> ndarray:
    """[links, LANES], the columns of Z for up to `LANES` links."""
    first, upper = tree.first, tree.upper
    out = aligned(len(tree.depth), zero(logs))
    for lane, end in enumerate(ends):
        out[end, lane] = one(logs)
    for link in range(len(out)):
        ways = load(out, link * LANES)
        if any_less(zero(logs), ways):
            for arc in range(first[link], first[link + 1] - 1):
                at = upper[arc] * LANES
                store(out, at, plus(load(out, at), times(ways, down[arc], logs), logs))
    # A link's own arc comes last, and finds the ways down that were left there.
    for link in range(len(out) - 1, -1, -1):
        ways = times(load(out, upper[first[link]] * LANES), up[first[link]], logs)
        for arc in range(first[link] + 1, first[link + 1]):
            ways = plus(ways, times(load(out, upper[arc] * LANES), up[arc], logs), logs)
        store(out, link * LANES, ways)
    return out


@kernel()
def draw_paths(
    first_turn: ndarray,
    to_link: ndarray,
    position: ndarray,
    weight: ndarray,
    values: ndarray,
    asked: ndarray,
    most: int,
    rng: np.random.Generator,
    logs: Any,
) -> tuple[ndarray, ndarray]:
    """The turns of all the paths end to end, and how many each has: at `most` so many.

    Args:
        position: Each link's row of `values`, which are from `columns`.
        weight: Of each turn.
        asked: [paths, 3], the first link, the last, and its lane of `values`.
    """
    turns, sizes = [], np.zeros(len(asked), np.int64)
    for path in range(len(asked)):
        link, end, lane = asked[path]
        reachable = values[position[link], lane] > zero(logs) / 2
        while reachable and sizes[path] < most:
            left, chosen, here = rng.random(), -1, values[position[link], lane]
            for turn in range(first_turn[link], first_turn[link + 1]):
                ahead = values[position[to_link[turn]], lane]
                chance = over(times(weight[turn], ahead, logs), here, logs)
                chance = chance if logs is None else np.exp(chance)
                if chance > 0 and left >= 0:
                    left, chosen = left - chance, turn
            # What chance is left on the last link is that of stopping.
            if chosen < 0 or (link == end and left >= 0):
                break
            turns.append(np.int32(chosen))
            link, sizes[path] = to_link[chosen], sizes[path] + 1
    return np.array(turns), sizes
