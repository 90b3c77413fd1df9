"""Each path's log-probability under each behaviour, summed over where it strayed; and its gradient.

A trip is first laid out as a sheet with a column for each link that it visits. Its rows are running
sums of the turns' log-weights, entries of log Z, and three constants. Every way of straying at a
visit is then a sum of a few of its cells, which is worked for sixteen visits at a time.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from bayesirl.kernels.caching import kernel
from bayesirl.kernels.simd import LANES, exp, greatest, if_less, load, splat, store, total
from bayesirl.kernels.weights import LOG_ZERO

# The sheet's first rows: the log chances that a lapse begins there and that the waypoint is there,
# and the turns that are recorded before the next gap or the end.
ONSET, WAYPOINT, ROOM, RUNNING = range(4)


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
    sheet, chance, sums = _scratch(paths, weight)
    for trip in range(start, stop):
        begin, end = paths.first[trip], paths.first[trip + 1]
        _lay_out(paths, begin, end, weight, z, sheet)
        _chances(paths, end - begin, sheet, chance, sums)
        for way in range(len(where)):
            _copy(chance[way, : end - begin], where[way, begin:end])
        for behaviour, row in enumerate(paths.row):
            sums[behaviour] += sheet[RUNNING + row, end - begin - 1] - z[paths.ends[trip, row]]
        out[:, trip] = sums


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
    back, chance, _ = _scratch(paths, weight_flow)
    rows, width = shape[1], back.shape[1]
    for trip in range(start, stop):
        begin, end = paths.first[trip], paths.first[trip + 1]
        for way in range(len(paths.ways)):
            _copy(where[way, begin:end], chance[way])
            store(chance, way * width + end - begin, splat(0.0))
            for at in range(0, end - begin, LANES):
                each = load(chance, way * width + at) * flow[paths.ways[way, 0], trip]
                for i in range(paths.cells.shape[1]):
                    cell = paths.cells[way, i, 0] * width + paths.cells[way, i, 1] + at
                    store(back, cell, load(back, cell) + each * paths.cells[way, i, 2])

        for behaviour, row in enumerate(paths.row):
            back[RUNNING + row, end - begin - 1] += flow[behaviour, trip]
            z_flow[paths.ends[trip, row]] -= flow[behaviour, trip]
        for at in range(end - begin - 1, -1, -1):
            turn = paths.turn[begin + at]
            if turn >= 0:
                for row in range(rows):
                    weight_flow[turn, row] += back[RUNNING + row, at]
                    back[RUNNING + row, at - 1] += back[RUNNING + row, at]
            for i in range(paths.entry.shape[1]):
                z_flow[paths.entry[begin + at, i]] += back[RUNNING + rows + i, at]
        for row in range(len(back)):
            for at in range(0, end - begin, LANES):
                store(back, row * width + at, splat(0.0))
    return weight_flow, z_flow


@kernel()
def _scratch(paths: Paths, weight: ndarray) -> Any:
    ahead = paths.ways[:, 1].max() if len(paths.ways) else 0
    width = np.diff(paths.first).max() + ahead + LANES
    sheet = np.zeros((RUNNING + weight.shape[1] + paths.entry.shape[1], width))
    return sheet, np.zeros((len(paths.ways), width)), np.zeros(len(paths.row))


@kernel(inline=True, allocates=False)
def _copy(source: ndarray, target: ndarray) -> None:
    """To the start of the target. Assigning to a slice is several times as slow."""
    for at in range(np.uint64(len(source))):
        target[at] = source[at]


@kernel(inline=True)
def _lay_out(paths: Paths, begin: int, end: int, weight: ndarray, z: ndarray, out: ndarray) -> None:
    size, rows = np.uint64(end - begin), weight.shape[1]
    turn, entry = paths.turn[begin:end], paths.entry[begin:end]
    for row in range(RUNNING):
        _copy(paths.constants[row, begin:end], out[row])
    for row in range(rows):
        running, line = 0.0, out[RUNNING + row]
        for at in range(size):
            running = 0 if turn[at] < 0 else running + weight[np.uint32(turn[at]), row]
            line[at] = running
    for i in range(entry.shape[1]):
        line = out[RUNNING + rows + i]
        for at in range(size):
            line[at] = z[entry[at, i]]
    store(out, ROOM * out.shape[1] + end - begin, splat(-1.0))


@kernel(inline=True)
def _chances(paths: Paths, size: int, sheet: ndarray, out: ndarray, sums: ndarray) -> None:
    """Each behaviour's log-sum over its ways, or 0 if it has none; and each way's share of it."""
    width, ways = sheet.shape[1], paths.ways
    sums[:], way = 0, 0
    while way < len(ways):
        first, most, whole = way, LOG_ZERO, 0.0
        while way < len(ways) and ways[way, 0] == ways[first, 0]:
            for at in range(0, size, LANES):
                term = splat(0.0)
                for i in range(paths.cells.shape[1]):
                    cell = paths.cells[way, i, 0] * width + paths.cells[way, i, 1] + at
                    term += load(sheet, cell) * paths.cells[way, i, 2]
                term = if_less(load(sheet, ROOM * width + at), ways[way, 1], LOG_ZERO, term)
                store(out, way * width + at, term)
                most = max(most, greatest(term))
            way += 1
        for own in range(first, way):
            for at in range(own * width, own * width + size, LANES):
                term = load(out, at)
                term = if_less(term, LOG_ZERO / 2, 0.0, exp(term - most))
                store(out, at, term)
                whole += total(term)
        for own in range(first, way):
            for at in range(own * width, own * width + size, LANES):
                store(out, at, load(out, at) * (1 / (whole + 1e-300)))
        sums[ways[first, 0]] = most + np.log(whole + 1e-300)
