"""Shortest-path trees to many destinations, and the flows down them.

A tree gives each link the rank, among the turns out of it, of its best turn. The decisions for
destination `d` are `first_decision[d]:first_decision[d + 1]`, and `options[u]` holds a decision's
turns: -1 where there is none, and the number of turns for stopping.
"""

import numpy as np
from numba import njit
from numpy import ndarray

from bayesirl.kernels.simd import LANES, any_less, if_less, load, splat, store

ROOT = 255


@njit(nogil=True, cache=True)
def solve(
    start: int,
    stop: int,
    cost: ndarray,
    first_turn: ndarray,
    to_link: ndarray,
    first_arrival: ndarray,
    arrivals: ndarray,
    destinations: ndarray,
    first_decision: ndarray,
    options: ndarray,
    q: ndarray,
    trees: ndarray,
) -> None:
    """Fill `q` and `trees` by label correction, for one destination in each lane."""
    n_links = len(first_turn) - 1
    distance = np.empty((n_links, LANES))
    rank = np.empty((n_links, LANES))
    queue = np.empty(n_links + 1, np.int32)
    queued = np.zeros(n_links, np.bool_)
    for block in range(start, stop, LANES):
        width = min(LANES, stop - block)
        distance[:] = np.inf
        rank[:] = ROOT
        head, tail = 0, width
        for lane in range(width):
            link = destinations[block + lane]
            distance[link, lane] = 0
            queue[lane], queued[link] = link, True
        while head != tail:
            link = queue[head]
            head = head + 1 if head < n_links else 0
            queued[link] = False
            ahead = load(distance, link * LANES)
            for i in range(first_arrival[link], first_arrival[link + 1]):
                source, turn, turn_rank = arrivals[i, 0], arrivals[i, 1], arrivals[i, 2]
                at = source * LANES
                old, new = load(distance, at), ahead + cost[turn]
                # Strict improvement keeps a cycle of zero cost out of the tree.
                store(distance, at, if_less(new, old, new, old))
                store(rank, at, if_less(new, old, splat(turn_rank), load(rank, at)))
                # Without a branch, which the processor could not predict.
                wake = any_less(new, old) & ~queued[source]
                queue[tail] = source
                queued[source] |= wake
                tail += wake
                tail = tail if tail <= n_links else 0
        for lane in range(width):
            d = block + lane
            for link in range(n_links):
                trees[d, link] = np.uint8(rank[link, lane])
            for u in range(first_decision[d], first_decision[d + 1]):
                for a in range(options.shape[1]):
                    turn = options[u, a]
                    if 0 <= turn < len(cost):
                        q[u, a] = -cost[turn] - distance[to_link[turn], lane]
                    else:
                        q[u, a] = 0


@njit(nogil=True, cache=True)
def flow(
    start: int,
    stop: int,
    q_gradient: ndarray,
    first_turn: ndarray,
    to_link: ndarray,
    first_decision: ndarray,
    options: ndarray,
    trees: ndarray,
) -> ndarray:
    """The gradient in the turn costs: what enters at each option runs down to the destination."""
    n_links = len(first_turn) - 1
    gradient = np.zeros(len(to_link))
    carried = np.zeros(n_links)
    seen_for = np.full(n_links, -1, np.int32)
    # Every link comes after the links below it.
    order = np.empty(n_links, np.int32)
    walk = np.empty(n_links, np.int32)
    for d in range(start, stop):
        tree = trees[d]
        size = 0
        for u in range(first_decision[d], first_decision[d + 1]):
            for a in range(options.shape[1]):
                turn = options[u, a]
                if not 0 <= turn < len(to_link):
                    continue
                link = to_link[turn]
                gradient[turn] -= q_gradient[u, a]
                carried[link] += q_gradient[u, a]
                length = 0
                while seen_for[link] != d and tree[link] != ROOT:
                    seen_for[link] = d
                    walk[length] = link
                    length += 1
                    link = to_link[first_turn[link] + tree[link]]
                for i in range(length):
                    order[size + i] = walk[length - 1 - i]
                size += length
        for i in range(size - 1, -1, -1):
            link = order[i]
            turn = first_turn[link] + tree[link]
            gradient[turn] -= carried[link]
            carried[to_link[turn]] += carried[link]
        carried[:] = 0
    return gradient


@njit(nogil=True, cache=True)
def detours(
    q: ndarray,
    wanted: ndarray,
    first_turn: ndarray,
    to_link: ndarray,
    first_decision: ndarray,
    options: ndarray,
    trees: ndarray,
) -> tuple[ndarray, ndarray, ndarray]:
    """CSR arrays of each wanted option's route minus the best option's, up to where they rejoin."""
    n_turns, width = len(to_link), options.shape[1]
    first = np.zeros(options.size + 1, np.int64)
    turns = np.empty(options.size + 2 * len(first_turn), np.int32)
    signs = np.empty(len(turns), np.int8)
    depth = np.empty(len(first_turn) - 1, np.int32)
    walk = np.empty(len(depth), np.int32)
    size = 0
    for d in range(len(trees)):
        tree = trees[d]
        depth[:] = np.where(tree == ROOT, 0, -1)
        for link in range(len(depth)):
            length = 0
            while depth[link] < 0:
                walk[length] = link
                length += 1
                link = to_link[first_turn[link] + tree[link]]
            for i in range(length):
                depth[walk[i]] = depth[link] + length - i
        for u in range(first_decision[d], first_decision[d + 1]):
            best = np.argmax(np.where(options[u] >= 0, q[u], -np.inf))
            for a in range(width):
                if size + 2 * len(first_turn) > len(turns):
                    turns, signs = np.concatenate((turns, turns)), np.concatenate((signs, signs))
                mine, other, sign = options[u, a], options[u, best], 1
                while wanted[u, a] and mine != other:
                    mine_left = depth[to_link[mine]] if mine < n_turns else -1
                    other_left = depth[to_link[other]] if other < n_turns else -1
                    if mine_left < other_left:
                        mine, other, sign = other, mine, -sign
                    turns[size], signs[size] = mine, sign
                    size += 1
                    link = to_link[mine]
                    mine = n_turns if tree[link] == ROOT else first_turn[link] + tree[link]
                first[u * width + a + 1] = size
    return signs[:size], turns[:size], first
