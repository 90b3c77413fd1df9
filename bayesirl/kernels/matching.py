"""A hidden Markov map matcher, after Newson and Krumm (2009).

The cost of going from one state to the next is linear in the route's length, so a single search
from all earlier states at once does a whole step of Viterbi's algorithm.
A fix may be skipped as a stray, and a trace may break in two.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from bayesirl.kernels.caching import kernel
from bayesirl.kernels.road_search import (
    BEFORE,
    COST,
    METRES,
    SOURCE,
    Roads,
    Search,
    begin,
    go_on,
    leave,
    new_search,
    settle,
)
from bayesirl.kernels.trellis import STATES, Traces, Trellis, emission, find_states

# A trace's noise is an sd in metres. It is raised if the fixes lie farther from their match.
NOISE, MOST_NOISE = 10.0, 33.0
# The rest are in nats. States that are so far behind the best are dropped.
BEAM = 12.0
# A link is evidence if its state leads those on other roads by so much.
CLEAR = 1.0
# Skipping a fix, of which so many in a row may be skipped.
SKIP, MOST_SKIPPED = 9.0, 2
# Breaking a trace, and breaking it where it has been off the network. Both cost more between
# distant fixes, by this share of the straight line.
BREAK, BREAK_OFF_ROADS, WINDING = 20.0, 8.0, 0.5
# The share of the straight line between two fixes that is not charged for. Were it all of it, a
# stray fix that fell near another road would be visited at no cost.
FORGIVEN = 0.75
# After so many fixes and metres off the network, nothing is known of the route.
LOST_FIXES, LOST_METRES = 3, 300.0
# In metres a second, and the metres that noise may add.
FASTEST, SLACK = 55.0, 100.0
ON_ONE_LINK, BY_TURNS = 1, 2


@kernel()
def match(roads: Roads, traces: Traces) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Match every trace, in one piece or in several.

    Returns:
        miss: [fixes], the metres to each one's match: ∞ if it was skipped, NaN if off the network.
        pieces: [pieces, 3], the first and last fix of each, and its number of links.
        links: Those of all pieces, end to end.
        seen: Whether a fix lies clearly on each of those links.
    """
    search, size = new_search(roads, STATES * (MOST_SKIPPED + 1)), np.diff(traces.first).max()
    whole = [np.empty(size * STATES, np.int64) for _ in range(5)]
    real = [np.empty(size * STATES) for _ in range(3)]
    states = Trellis(whole[0], whole[1], whole[2], real[0], real[1], real[2], whole[3], whole[4])
    miss, slot = np.full(len(traces.x), np.nan), np.full(len(roads.length), -1)
    pieces, links, seen = [0][:0], [0][:0], [False][:0]
    for trace in range(len(traces.first) - 1):
        noise, chosen = NOISE, np.empty(0, np.int64)
        for attempt in range(3):
            used = find_states(roads, traces, trace, noise, states)
            for i in range(used):
                _step(roads, traces, states, i, noise, search, slot)
            chosen = _best_states(traces, states, used)
            shown = _noise_shown(states, chosen, used, noise)
            if shown < 1.25 * noise or attempt == 2:
                miss[states.fix[:used]] = np.inf
                break
            noise = shown
        for i, state in enumerate(chosen):
            fix, link = states.fix[state // STATES], states.link[state]
            if not states.joined[state]:
                pieces.extend((fix, fix, len(links)))
                links.append(link)
                seen.append(False)
            elif states.joined[state] == BY_TURNS:
                _add_route(
                    roads, states, chosen[i - 1], state, traces.per_metre[fix], search, links, seen
                )
            miss[fix], pieces[-2] = states.miss[state], fix
            seen[-1] |= _is_clear(roads, states, state, noise)
    table = np.array(pieces).reshape(-1, 3)
    table[:, 2] = np.diff(np.append(table[:, 2], len(links)))
    return miss, table, np.array(links), np.array(seen)


@kernel(inline=True, allocates=False)
def _apart(traces: Traces, one: int, other: int) -> float:
    return np.sqrt((traces.x[one] - traces.x[other]) ** 2 + (traces.y[one] - traces.y[other]) ** 2)


@kernel(inline=True, allocates=False)
def _cost_of_skipping(traces: Traces, states: Trellis, one: int, other: int) -> float:
    """The cost of skipping fixes at an end. It is no cheaper for the metres that they would add."""
    metres = _apart(traces, states.fix[one], states.fix[other])
    return SKIP * (other - one) + (1 - FORGIVEN) * traces.per_metre[states.fix[one]] * metres


@kernel(inline=True, allocates=False)
def _is_lost(traces: Traces, one: int, other: int) -> bool:
    """Whether the trace is off the network for long between these two fixes."""
    metres = 0.0
    if other - one > LOST_FIXES:
        for fix in range(one, other):
            metres += _apart(traces, fix, fix + 1)
    return metres > LOST_METRES


@kernel(allocates=False)
def _step(
    roads: Roads,
    traces: Traces,
    states: Trellis,
    i: int,
    noise: float,
    search: Search,
    slot: ndarray,
) -> None:
    """Score the states of one fix. `slot` [links] is −1, and is left so."""
    fix, top, score, back = states.fix[i], i * STATES, states.score, states.back
    own, earliest = range(top, top + states.size[i]), max(i - 1 - MOST_SKIPPED, 0)
    per_metre = traces.per_metre[fix]
    # Each state can at least begin a piece.
    best, before = _cost_of_skipping(traces, states, 0, i) if i <= MOST_SKIPPED else np.inf, -1
    if i:
        last, off_roads = _best_of(states, i - 1), fix - states.fix[i - 1] > 1
        winding = (WINDING + 1 - FORGIVEN) * per_metre * _apart(traces, states.fix[i - 1], fix)
        broken = score[last] + (BREAK_OFF_ROADS if off_roads else BREAK) + winding
        if broken < best or _is_lost(traces, states.fix[i - 1], fix):
            best, before = broken, last
    for state in own:
        score[state], back[state], states.joined[state] = best, before, 0
        slot[states.link[state]] = state
    # From here on, the most that a way may cost before the fix's own distance is added.
    nearest, bound = emission(states.miss[top], noise), best

    begin(search, traces.x[fix], traces.y[fix], states.miss[top + states.size[i] - 1], per_metre)
    for j in range(i - 1, earliest - 1, -1):
        if _is_lost(traces, states.fix[j], states.fix[j + 1]):
            break
        extra = SKIP * (i - 1 - j) - FORGIVEN * per_metre * _apart(traces, states.fix[j], fix)
        for source in range(j * STATES, j * STATES + states.size[j]):
            if score[source] == np.inf:
                continue
            link, along, cost = states.link[source], states.along[source], score[source] + extra
            state = slot[link]
            if state >= 0:
                # Noise can seem to move a car back along its link, and that is no U-turn.
                ahead = states.along[state] - along
                total = cost + per_metre * abs(ahead) + emission(min(ahead, 0.0), noise)
                if total < score[state] and _in_time(traces, states.fix[j], fix, abs(ahead)):
                    score[state], back[state], states.joined[state] = total, source, ON_ONE_LINK
                    bound = min(bound, total + emission(states.miss[state], noise) - nearest + BEAM)
            rest = roads.length[link] - along
            leave(roads, search, link, cost + per_metre * rest, rest, -1, source, bound)

    unreached = states.size[i]
    while unreached:
        link = settle(search, bound)
        if link < 0:
            break
        state = slot[link]
        if state >= 0:
            unreached -= 1
            source, along = search.trail[link, SOURCE], states.along[state]
            total = search.label[link, COST] + per_metre * along
            metres = search.label[link, METRES] + along
            if total < score[state] and _in_time(traces, states.fix[source // STATES], fix, metres):
                score[state], back[state], states.joined[state] = total, source, BY_TURNS
                bound = min(bound, total + emission(states.miss[state], noise) - nearest + BEAM)
        go_on(roads, search, link, bound)

    least = np.inf
    for state in own:
        slot[states.link[state]] = -1
        score[state] += emission(states.miss[state], noise)
        least = min(least, score[state])
    for state in own:
        if score[state] > least + BEAM:
            score[state] = np.inf


@kernel(inline=True, allocates=False)
def _in_time(traces: Traces, one: int, other: int, metres: float) -> bool:
    return not metres > FASTEST * (traces.time[other] - traces.time[one]) + SLACK


@kernel(inline=True, allocates=False)
def _best_of(states: Trellis, i: int) -> int:
    best = i * STATES
    for state in range(best + 1, best + states.size[i]):
        best = state if states.score[state] < states.score[best] else best
    return best


@kernel()
def _best_states(traces: Traces, states: Trellis, used: int) -> ndarray:
    """Those of the best match, in order."""
    state, least = -1, np.inf
    for i in range(max(used - 1 - MOST_SKIPPED, 0), used):
        last = _best_of(states, i)
        cost = states.score[last] + _cost_of_skipping(traces, states, i, used - 1)
        if cost < least:
            state, least = last, cost
    found, at = np.empty(used, np.int64), used
    while state >= 0:
        at -= 1
        found[at], state = state, states.back[state]
    return found[at:]


@kernel()
def _noise_shown(states: Trellis, chosen: ndarray, used: int, noise: float) -> float:
    """The sd that a match shows. Skipped fixes count as far off, and three more as usual."""
    squares = (used - len(chosen)) * (2.5 * noise) ** 2 + 3 * NOISE**2
    for state in chosen:
        squares += states.miss[state] ** 2
    return min(np.sqrt(squares / (used + 3)), MOST_NOISE)


@kernel(allocates=False)
def _is_clear(roads: Roads, states: Trellis, state: int, noise: float) -> bool:
    """Whether the fix shows which road it is on, as one at a junction or between two does not.

    Which way it was going is shown by the fixes that follow.
    """
    top, rest = state // STATES * STATES, roads.length[states.link[state]] - states.along[state]
    clear = states.miss[state] < 3 * noise
    for other in range(top, top + states.size[state // STATES]):
        opposite = (
            abs(states.along[other] - rest) < 1 < rest
            and abs(states.miss[other] - states.miss[state]) < 0.1
        )
        clear &= other == state or opposite or states.score[other] > states.score[state] + CLEAR
    return clear


@kernel()
def _add_route(
    roads: Roads,
    states: Trellis,
    one: int,
    other: int,
    per_metre: float,
    search: Search,
    links: Any,
    seen: Any,
) -> None:
    """The links after one state, as far as that of the other."""
    goal, size = states.link[other], len(links)
    begin(search, roads.start[goal, 0], roads.start[goal, 1], 0.0, per_metre)
    leave(roads, search, states.link[one], 0.0, 0.0, -1, one, np.inf)
    link = settle(search, np.inf)
    while link != goal:
        go_on(roads, search, link, np.inf)
        link = settle(search, np.inf)
    while link >= 0:
        links.insert(size, link)
        seen.append(False)
        link = search.trail[link, BEFORE]
