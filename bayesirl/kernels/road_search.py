"""The cheapest way from any of several places on the roads to the links near one GPS fix.

It is an A* search over links. A link's label is the cost of reaching its start.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from bayesirl.kernels.caching import kernel

COST, METRES = range(2)
SEARCH, BEFORE, SOURCE, DONE = range(4)


class Roads(NamedTuple):
    """A network in metres.

    Attributes:
        first_turn, to_link: As a `RoadNetwork` has them.
        turn_cost: [turns].
        length: [links].
        start: [links, 2], the x and y at which each begins.
        segments: [segments, 6], straight pieces of links: the x and y of each one's start, those
            to its end, and how far along its link it starts and ends.
        segment_link: [segments], in rising order.
    """

    first_turn: ndarray
    to_link: ndarray
    turn_cost: ndarray
    length: ndarray
    start: ndarray
    segments: ndarray
    segment_link: ndarray


class Search(NamedTuple):
    """Room for one search at a time.

    Attributes:
        label: [links, 2], the `COST` and `METRES` of the best way to each.
        trail: [links, 4]: which `SEARCH` set the label, the link `BEFORE` on that way or −1, its
            `SOURCE`, and whether the link is `DONE`.
        keys, links: A binary heap.
        state: The number of this search, and the size of the heap.
        goal: The fix's x and y, how near it the links sought lie, and the cost of a metre.
    """

    label: ndarray
    trail: ndarray
    keys: ndarray
    links: ndarray
    state: ndarray
    goal: ndarray


@kernel()
def new_search(roads: Roads, sources: int) -> Search:
    size = len(roads.length)
    room = len(roads.to_link) + sources * np.diff(roads.first_turn).max() + 1
    trail, heap = np.zeros((size, 4), np.int64), np.empty(room, np.int64)
    state = np.zeros(2, np.int64)
    return Search(np.empty((size, 2)), trail, np.empty(room), heap, state, np.empty(4))


@kernel(inline=True, allocates=False)
def begin(search: Search, x: float, y: float, radius: float, per_metre: float) -> None:
    search.state[0] += 1
    search.state[1] = 0
    search.goal[0], search.goal[1], search.goal[2], search.goal[3] = x, y, radius, per_metre


@kernel(inline=True, allocates=False)
def leave(
    roads: Roads,
    search: Search,
    link: int,
    cost: float,
    metres: float,
    before: int,
    source: int,
    bound: float,
) -> None:
    """Take every turn at the end of a link, unless no way by it could cost less than `bound`."""
    label, trail, goal = search.label, search.trail, search.goal
    for turn in range(roads.first_turn[link], roads.first_turn[link + 1]):
        to, total = roads.to_link[turn], cost + roads.turn_cost[turn]
        if trail[to, SEARCH] == search.state[0] and (trail[to, DONE] or label[to, COST] <= total):
            continue
        dx, dy = roads.start[to, 0] - goal[0], roads.start[to, 1] - goal[1]
        beyond = np.sqrt(dx * dx + dy * dy) - goal[2]  # NaN for a link that has no place.
        least = total + (goal[3] * beyond if beyond > 0 else 0.0)
        if least < bound:
            label[to, COST], label[to, METRES] = total, metres
            trail[to, SEARCH], trail[to, DONE] = search.state[0], 0
            trail[to, BEFORE], trail[to, SOURCE] = before, source
            _push(search, least, to)


@kernel(inline=True, allocates=False)
def go_on(roads: Roads, search: Search, link: int, bound: float) -> None:
    """Along a link that `settle` gave."""
    cost = search.label[link, COST] + search.goal[3] * roads.length[link]
    metres = search.label[link, METRES] + roads.length[link]
    leave(roads, search, link, cost, metres, link, search.trail[link, SOURCE], bound)


@kernel(inline=True, allocates=False)
def settle(search: Search, bound: float) -> int:
    """The next link whose label is final, or −1 if no other could lead to less than `bound`."""
    found = -1
    while found < 0 and search.state[1] and search.keys[0] < bound:
        link = _pop(search)
        if not search.trail[link, DONE]:
            search.trail[link, DONE], found = 1, link
    return found


@kernel(inline=True, allocates=False)
def _push(search: Search, key: float, link: int) -> None:
    keys, links, at = search.keys, search.links, search.state[1]
    search.state[1] += 1
    while at and keys[(at - 1) >> 1] > key:
        parent = (at - 1) >> 1
        keys[at], links[at], at = keys[parent], links[parent], parent
    keys[at], links[at] = key, link


@kernel(inline=True, allocates=False)
def _pop(search: Search) -> int:
    search.state[1] -= 1
    keys, links, size = search.keys, search.links, search.state[1]
    first, key, link, at, child = links[0], keys[size], links[size], 0, 1
    while child < size:
        child += child + 1 < size and keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[at], links[at], at, child = keys[child], links[child], child, 2 * child + 1
    keys[at], links[at] = key, link
    return first
