"""Each path's log-probability under each behaviour, summed over where it strayed; and its gradient.

A few trips at a time are laid out as a sheet, with a column for each link that they visit. Its rows
are running sums of the turns' log-weights, entries of log Z, and three constants. Every way of
straying at a visit is then a sum of a few of its cells, which is worked for sixteen visits at once.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from bayesirl.kernels.caching import kernel
from bayesirl.kernels.simd import LANES, exp, greatest, if_less, load, splat, store, total
from bayesirl.kernels.weights import LOG_ZERO

# The sheet's first rows: the log chances that a lapse begins there and that the waypoint is there,
# and the turns that are recorded before the next gap or the end.
ONSET, WAYPOINT, ROOM, RUNNING = range(4)
# Trips to a sheet. Loops over one trip are too short to run well, and a sheet must fit the cache.
TILE = 16
LANE_NUMBERS = np.arange(LANES, dtype=float)


class Paths(NamedTuple):
    """Trips, and the ways in which they may stray.

    Attributes:
        first: [trips + 1], where each one's visits begin.
        turn: [visits], the turn or gap that leads to each, or −1 at the start.
        constants: [3, visits], the sheet's first rows.
        entry: [visits, n], where to find in log Z the sheet's rows after the running sums.
        ends: [trips, rows of costs], where to find log Z between a trip's ends.
        row: [behaviours], the costs that each ends its trip on.
        ways: [ways, 2], the behaviour of each, and the least `ROOM` that it needs.
        cells: [ways, n, 3], the sheet's row, how many visits ahead, and a sign.
    """

    first: ndarray
    turn: ndarray
    constants: ndarray
    entry: ndarray
    ends: ndarray
    row: ndarray
    ways: ndarray
    cells: ndarray


@kernel()
def log_probs(
    start: int, stop: int, paths: Paths, weight: ndarray, z: ndarray, out: ndarray, where: ndarray
) -> None:
    """Fill `out` [behaviours, trips], from the log `weight` [turns, n] and the entries `z`.

    If `where` [ways, visits] has any rows, it gets the chance of each way, given its behaviour.
    """
    sheet = _sheet(paths, weight, start, stop)
    chance = np.zeros((len(paths.ways), sheet.shape[1]))
    for low in range(start, stop, TILE):
        high = min(low + TILE, stop)
        begin, end = paths.first[low], paths.first[high]
        _lay_out(paths, begin, end, weight, z, sheet)
        for trip in range(low, high):
            last = paths.first[trip + 1] - begin - 1
            for behaviour, row in enumerate(paths.row):
                out[behaviour, trip] = sheet[RUNNING + row, last] - z[paths.ends[trip, row]]
            _add_straying(paths, trip, paths.first[trip] - begin, sheet, chance, out)
        for way in range(len(where)):
            _copy(chance[way, : end - begin], where[way, begin:end])


@kernel()
def flows(
    start: int,
    stop: int,
    paths: Paths,
    shape: tuple[int, int],
    entries: int,
    where: ndarray,
    flow: ndarray,
) -> tuple[ndarray, ndarray]:
    """The gradients in `weight` and `z`, from the `flow` [behaviours, trips] into `log_probs`.

    `shape` and `entries` are their sizes, and `where` is as `log_probs` filled it.
    """
    weight_flow, z_flow = np.zeros(shape), np.zeros(entries)
    back = _sheet(paths, weight_flow, start, stop)
    width = back.shape[1]
    chance, by_visit = np.zeros(width), np.zeros(width)
    for low in range(start, stop, TILE):
        high = min(low + TILE, stop)
        begin, end = paths.first[low], paths.first[high]
        for row in range(len(back)):
            for at in range(0, end - begin, LANES):
                store(back, row * width + at, splat(0.0))
        for way in range(len(paths.ways)):
            if way == 0 or paths.ways[way, 0] != paths.ways[way - 1, 0]:
                for trip in range(low, high):
                    for at in range(paths.first[trip], paths.first[trip + 1], LANES):
                        store(by_visit, at - begin, splat(flow[paths.ways[way, 0], trip]))
            _copy(where[way, begin:end], chance)
            store(chance, end - begin, splat(0.0))
            for i in range(paths.cells.shape[1]):
                cell = paths.cells[way, i, 0] * width + paths.cells[way, i, 1]
                sign = float(paths.cells[way, i, 2])
                for at in range(0, end - begin, LANES):
                    each = load(chance, at) * load(by_visit, at) * sign
                    store(back, cell + at, load(back, cell + at) + each)
        for trip in range(low, high):
            last = paths.first[trip + 1] - begin - 1
            for behaviour, row in enumerate(paths.row):
                back[RUNNING + row, last] += flow[behaviour, trip]
                z_flow[paths.ends[trip, row]] -= flow[behaviour, trip]
        _pull_back(paths, begin, end, back, weight_flow, z_flow)
    return weight_flow, z_flow


@kernel()
def _sheet(paths: Paths, weight: ndarray, start: int, stop: int) -> ndarray:
    """Blank, and wide enough for any tile of these trips."""
    ahead, widest = paths.ways[:, 1].max() if len(paths.ways) else 0, 0
    for low in range(start, stop, TILE):
        widest = max(widest, paths.first[min(low + TILE, stop)] - paths.first[low])
    return np.zeros((RUNNING + weight.shape[1] + paths.entry.shape[1], widest + ahead + LANES))


@kernel(inline=True, allocates=False)
def _copy(source: ndarray, target: ndarray) -> None:
    """To the start of the target. Assigning to a slice is several times as slow."""
    for at in range(np.uint64(len(source))):
        target[at] = source[at]


@kernel(inline=True, allocates=False)
def _lay_out(paths: Paths, begin: int, end: int, weight: ndarray, z: ndarray, out: ndarray) -> None:
    size, rows = np.uint64(end - begin), np.uint64(weight.shape[1])
    turn, entry, running = paths.turn[begin:end], paths.entry[begin:end], out[RUNNING:]
    for row in range(RUNNING):
        _copy(paths.constants[row, begin:end], out[row])
    for at in range(size):
        step, before = np.uint32(turn[at]), at - np.uint64(1)
        for row in range(rows):
            running[row, at] = 0 if turn[at] < 0 else running[row, before] + weight[step, row]
    for i in range(np.uint64(entry.shape[1])):
        line = running[rows + i]
        for at in range(size):
            line[at] = z[entry[at, i]]


@kernel(inline=True, allocates=False)
def _pull_back(
    paths: Paths, begin: int, end: int, back: ndarray, weight_flow: ndarray, z_flow: ndarray
) -> None:
    """The transpose of `_lay_out`."""
    size, rows = np.uint64(end - begin), np.uint64(weight_flow.shape[1])
    turn, entry, running = paths.turn[begin:end], paths.entry[begin:end], back[RUNNING:]
    for done in range(size):
        last = size - done - np.uint64(1)
        step, before = np.uint32(turn[last]), last - np.uint64(1)
        if turn[last] >= 0:
            for row in range(rows):
                weight_flow[step, row] += running[row, last]
                running[row, before] += running[row, last]
    for at in range(size):
        for i in range(np.uint64(entry.shape[1])):
            z_flow[entry[at, i]] += running[rows + i, at]


@kernel(inline=True, allocates=False)
def _add_straying(
    paths: Paths, trip: int, column: int, sheet: ndarray, chance: ndarray, out: ndarray
) -> None:
    """Add each behaviour's log-sum over its ways, and put each way's share of that in `chance`.

    The trip begins at this `column`. What is written beyond its end, the next trip overwrites.
    """
    width, ways, way = sheet.shape[1], paths.ways, 0
    end = column + paths.first[trip + 1] - paths.first[trip]
    while way < len(ways):
        first, most, whole = way, LOG_ZERO, 0.0
        while way < len(ways) and ways[way, 0] == ways[first, 0]:
            for at in range(column, end, LANES):
                term = splat(0.0)
                for i in range(paths.cells.shape[1]):
                    cell = paths.cells[way, i, 0] * width + paths.cells[way, i, 1] + at
                    term += load(sheet, cell) * paths.cells[way, i, 2]
                room = if_less(load(LANE_NUMBERS, 0), end - at, load(sheet, ROOM * width + at), -1)
                term = if_less(room, ways[way, 1], LOG_ZERO, term)
                store(chance, way * width + at, term)
                most = max(most, greatest(term))
            way += 1
        for own in range(first, way):
            for at in range(own * width + column, own * width + end, LANES):
                term = load(chance, at)
                term = if_less(term, LOG_ZERO / 2, 0.0, exp(term - most))
                store(chance, at, term)
                whole += total(term)
        for own in range(first, way):
            for at in range(own * width + column, own * width + end, LANES):
                store(chance, at, load(chance, at) * (1 / (whole + 1e-300)))
        out[ways[first, 0], trip] += most + np.log(whole + 1e-300)
