"""Entries of Z = (I − M)⁻¹ for one behaviour, from its factor, and their gradient.

Every path has a latest link, which is an ancestor of both its ends. So Z[a, b] is a sum over their
common ancestors, of the ways up from a times the ways down to b. Sixteen depths of ancestor are
worked at a time, which keeps memory in proportion to the links.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from bayesirl.kernels.caching import kernel
from bayesirl.kernels.elimination import Tree
from bayesirl.kernels.simd import LANES, aligned, load, splat, store, total
from bayesirl.kernels.weights import (
    add_lanes,
    nothing,
    one,
    part,
    per_weight,
    plus,
    times,
    window,
    zero,
)


class Pairs(NamedTuple):
    """The entries that are wanted.

    Attributes:
        start, end: [pairs], in falling order of how many blocks of depths they share.
        shared: [pairs], how many ancestors they have in common, counting themselves.
        starts, ends: Those links and all their ancestors, latest first.
    """

    start: ndarray
    end: ndarray
    shared: ndarray
    starts: ndarray
    ends: ndarray


@kernel()
def entries(tree: Tree, pairs: Pairs, up: ndarray, down: ndarray, out: ndarray, logs: Any) -> None:
    """`up` and `down` [arcs] are the behaviour's lanes of the factor."""
    rising, falling = aligned(len(tree.depth), 0.0), aligned(len(tree.depth), 0.0)
    mask = window(LANES, logs)
    out[:] = zero(logs)
    for top in range(0, pairs.shared.max(), LANES):
        _ways(tree, pairs.starts, up, top, True, rising, logs)
        _ways(tree, pairs.ends, down, top, False, falling, logs)
        for i in range(len(out)):
            left = np.int64(pairs.shared[i]) - top
            if left <= 0:
                break
            out[i] = add_lanes(
                out[i],
                _terms(pairs.start[i], pairs.end[i], left, rising, falling, mask, logs),
                logs,
            )


@kernel()
def entry_flows(
    tree: Tree,
    pairs: Pairs,
    up: ndarray,
    down: ndarray,
    found: ndarray,
    flow: ndarray,
    up_flow: ndarray,
    down_flow: ndarray,
    logs: Any,
) -> None:
    """Carry the `flow` through each entry that `entries` has `found` back to the factor's arcs."""
    size, mask = len(tree.depth), window(LANES, logs)
    rising, falling = aligned(size, 0.0), aligned(size, 0.0)
    rising_flow, falling_flow = aligned(size, 0.0), aligned(size, 0.0)
    ready, begin = per_weight(flow, found, logs), tree.first.copy()
    up_flow[:], down_flow[:] = 0, 0
    for top in range(0, pairs.shared.max(), LANES):
        _ways(tree, pairs.starts, up, top, True, rising, logs)
        _ways(tree, pairs.ends, down, top, False, falling, logs)
        for i in range(len(flow)):
            left = np.int64(pairs.shared[i]) - top
            if left <= 0:
                break
            terms = _terms(pairs.start[i], pairs.end[i], left, rising, falling, mask, logs)
            each, a, b = part(ready[i], found[i], terms, logs), pairs.start[i], pairs.end[i]
            store(rising_flow, a * LANES, load(rising_flow, a * LANES) + each)
            store(falling_flow, b * LANES, load(falling_flow, b * LANES) + each)
        _way_flows(tree, pairs.starts, up, top, True, rising, rising_flow, begin, up_flow, logs)
        _way_flows(
            tree, pairs.ends, down, top, False, falling, falling_flow, begin, down_flow, logs
        )


@kernel(inline=True)
def _terms(
    start: int, end: int, left: int, rising: ndarray, falling: ndarray, mask: ndarray, logs: Any
) -> Any:
    both = times(load(rising, start * LANES), load(falling, end * LANES), logs)
    return times(both, load(mask, max(LANES - left, 0)), logs)


@kernel()
def _ways(
    tree: Tree, links: ndarray, weight: ndarray, top: int, looping: bool, out: ndarray, logs: Any
) -> None:
    """The ways between each link and its ancestors at the depths from `top`.

    Loops at the ancestor itself are counted in only one direction, the one that is `looping`.
    """
    first, level, upper = tree.first, tree.level, tree.upper
    for link in links:
        lane = np.int64(tree.depth[link]) - top
        if lane < 0:
            continue
        own, ways = np.int64(first[link + 1]) - 1, nothing(logs)
        for arc in range(own - 1, np.int64(first[link]) - 1, -1):
            if level[np.uint64(arc)] < top:
                break
            onward = load(out, upper[np.uint64(arc)] * LANES)
            ways = plus(ways, times(onward, weight[np.uint64(arc)], logs), logs)
        store(out, link * LANES, ways)
        if lane < LANES:
            out[link, lane] = weight[own] if looping else one(logs)


@kernel()
def _way_flows(
    tree: Tree,
    links: ndarray,
    weight: ndarray,
    top: int,
    looping: bool,
    ways: ndarray,
    flows: ndarray,
    begin: ndarray,
    out: ndarray,
    logs: Any,
) -> None:
    """`_ways` in reverse. It leaves `flows` zero, and moves each link's `begin` to its first arc
    that is as deep as `top`."""
    first, level, upper = tree.first, tree.level, tree.upper
    for link in links[::-1]:
        lane = np.int64(tree.depth[link]) - top
        if lane < 0:
            continue
        own, whole = np.int64(first[link + 1]) - 1, load(ways, link * LANES)
        if looping and lane < LANES:
            out[own] += flows[link, lane]
        ready = per_weight(load(flows, link * LANES), whole, logs)
        store(flows, link * LANES, splat(0.0))
        while level[begin[link]] < top:
            begin[link] += 1
        # In the order of memory, which is quicker than climbing until `top`.
        for arc in range(np.int64(begin[link]), own):
            at = upper[np.uint64(arc)] * LANES
            flow = part(ready, whole, times(load(ways, at), weight[np.uint64(arc)], logs), logs)
            store(flows, at, load(flows, at) + flow)
            out[np.uint64(arc)] += total(flow)


@kernel()
def shared_ancestors(tree: Tree, start: ndarray, end: ndarray) -> ndarray:
    shared = np.zeros(len(start), np.uint32)
    for i in range(len(start)):
        low, high = min(start[i], end[i]), max(start[i], end[i])
        while low != high and tree.depth[low]:
            parent = tree.upper[tree.first[low + 1] - 2]
            low, high = min(parent, high), max(parent, high)
        shared[i] = tree.depth[low] + 1 if low == high else 0
    return shared


@kernel()
def with_ancestors(tree: Tree, links: ndarray) -> ndarray:
    """Latest first."""
    wanted = np.zeros(len(tree.depth), np.bool_)
    wanted[links] = True
    for link in range(len(wanted)):
        if wanted[link] and tree.depth[link]:
            wanted[tree.upper[tree.first[link + 1] - 2]] = True
    return np.flatnonzero(wanted)[::-1].astype(np.uint32)
