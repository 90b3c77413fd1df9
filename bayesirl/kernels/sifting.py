"""One pass over GPS fixes, which finds jumps, standing still and stops."""

import numpy as np
from numpy import ndarray

from bayesirl.kernels.caching import kernel
from bayesirl.kernels.matching import FASTEST, SLACK

# Fixes within so many metres of one are averaged with it, since their order is mostly noise.
STILL = 25.0
# A log is cut where it stays within so many metres for so many seconds: longer than a red light.
STOP_METRES, STOP_SECONDS = 60.0, 180.0


@kernel()
def jumps(trace: ndarray, x: ndarray, y: ndarray, time: ndarray) -> ndarray:
    """Which fixes are too far from the last good one, when one of the next two is not."""
    found, last = np.zeros(len(x), np.bool_), 0
    for fix in range(1, len(x)):
        if trace[fix] == trace[last] and _too_fast(x, y, time, last, fix):
            for later in range(fix + 1, min(fix + 3, len(x))):
                found[fix] |= trace[later] == trace[fix] and not _too_fast(x, y, time, last, later)
        last = last if found[fix] else fix
    return found


@kernel(inline=True)
def _too_fast(x: ndarray, y: ndarray, time: ndarray, one: int, other: int) -> bool:
    return (
        np.hypot(x[one] - x[other], y[one] - y[other]) > FASTEST * (time[other] - time[one]) + SLACK
    )


@kernel()
def stops(trace: ndarray, x: ndarray, y: ndarray, time: ndarray) -> ndarray:
    """Which fixes come after the first of a stop. The next trip begins at the last of them."""
    found, first = np.zeros(len(x), np.bool_), 0
    while first < len(x):
        end = _end_of_stay(trace, x, y, first, STOP_METRES)
        stopped = time[end - 1] - time[first] >= STOP_SECONDS
        found[first + 1 : end] = stopped
        first = end if stopped or np.isnan(time[first]) else first + 1 + (end - first) // 4
    return found


@kernel()
def moves(trace: ndarray, x: ndarray, y: ndarray) -> ndarray:
    """Which fixes are not within `STILL` of the last such one."""
    found, first = np.zeros(len(x), np.bool_), 0
    while first < len(x):
        found[first], first = True, _end_of_stay(trace, x, y, first, STILL)
    return found


@kernel(inline=True)
def _end_of_stay(trace: ndarray, x: ndarray, y: ndarray, first: int, metres: float) -> int:
    end = first + 1
    while end < len(x) and trace[end] == trace[first]:
        if (x[end] - x[first]) ** 2 + (y[end] - y[first]) ** 2 > metres**2:
            break
        end += 1
    return end
