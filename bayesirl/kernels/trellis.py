"""The states of a map matcher: for each GPS fix, the nearest points of the links around it."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from bayesirl.kernels.caching import kernel
from bayesirl.kernels.road_search import Roads

# A fix has at most so many states, which lie within so many metres.
STATES, REACH = 16, 100.0
# A fix is off the network if no link is within so many metres, or three sds.
NEAR = 50.0
# In nats. A state that is so far behind the nearest would seldom be chosen over skipping the fix.
TOO_FAR = 9.0


class Traces(NamedTuple):
    """Fixes in order, in metres.

    Attributes:
        first: [traces + 1], where each begins.
        time: [fixes], in seconds or NaN.
        per_metre: [fixes], the cost of a metre of route, which is the same along a trace.
        cell: [fixes], a square of the map.
        first_nearby, nearby: For each cell, the segments within `REACH`, in rising order.
    """

    first: ndarray
    x: ndarray
    y: ndarray
    time: ndarray
    per_metre: ndarray
    cell: ndarray
    first_nearby: ndarray
    nearby: ndarray


class Trellis(NamedTuple):
    """The states of one trace.

    Attributes:
        fix, size: [fixes on the network], each one's place in `Traces`, and its number of states.
        link, along, miss: [those fixes × `STATES`], each state's link, the metres along it, and
            its distance from the fix.
        score, back: The least cost of a match that ends there, and the state before or −1.
        joined: How it is reached from that state: `ON_ONE_LINK`, `BY_TURNS`, or 0 by a break.
    """

    fix: ndarray
    size: ndarray
    link: ndarray
    along: ndarray
    miss: ndarray
    score: ndarray
    back: ndarray
    joined: ndarray


@kernel(allocates=False)
def find_states(roads: Roads, traces: Traces, trace: int, noise: float, out: Trellis) -> int:
    """Returns how many of the trace's fixes are on the network. Their states are nearest first."""
    used, segments = 0, roads.segments
    for fix in range(traces.first[trace], traces.first[trace + 1]):
        cell = traces.cell[fix]
        first, last = traces.first_nearby[cell], traces.first_nearby[cell + 1]
        top, count, least, along = used * STATES, 0, REACH**2, 0.0
        for i in range(first, last):
            s = traces.nearby[i]
            x, y = traces.x[fix] - segments[s, 0], traces.y[fix] - segments[s, 1]
            dx, dy = segments[s, 2], segments[s, 3]
            share = min(max((x * dx + y * dy) / (dx * dx + dy * dy + 1e-12), 0.0), 1.0)
            square = (x - share * dx) ** 2 + (y - share * dy) ** 2
            if square < least:
                least, along = square, segments[s, 4] + share * (segments[s, 5] - segments[s, 4])
            link = roads.segment_link[s]
            if least < REACH**2 and (
                i + 1 == last or roads.segment_link[traces.nearby[i + 1]] != link
            ):
                miss, least, at = np.sqrt(least), REACH**2, top + count
                while at > top and out.miss[at - 1] > miss:
                    if at < top + STATES:
                        out.link[at], out.along[at] = out.link[at - 1], out.along[at - 1]
                        out.miss[at] = out.miss[at - 1]
                    at -= 1
                if at < top + STATES:
                    out.link[at], out.along[at], out.miss[at] = link, along, miss
                count = min(count + 1, STATES)
        if count and out.miss[top] < max(NEAR, 3 * noise):
            worst = emission(out.miss[top], noise) + TOO_FAR
            while emission(out.miss[top + count - 1], noise) > worst:
                count -= 1
            out.fix[used], out.size[used] = fix, count
            used += 1
    return used


@kernel(inline=True, allocates=False)
def emission(miss: float, noise: float) -> float:
    return (miss / noise) ** 2 / 2
