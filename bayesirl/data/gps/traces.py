"""Put fixes in order, set aside those that cannot be used, and cut logs into trips."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesirl.data.gps.read_fixes import Fixes
from bayesirl.data.gps.road_map import RoadMap
from bayesirl.data.ordering import SEQUENCE
from bayesirl.data.trip_times import clock_seconds
from bayesirl.kernels import sifting

log = logging.getLogger(__name__)

# What can become of a fix. Only the first is evidence.
USES = (
    "matched",
    "within 25 m of the fix before",
    "during a stop",
    "off the network",
    "a jump, or a stray from the route",
    "repeated",
    "without a position, or at 0,0",
    "without a time",
    "without a trip or driver",
    "in too short a trip",
)
MATCHED, STILL, STOPPED, OFF, STRAY, REPEATED, NO_PLACE, NO_TIME, NO_OWNER, SHORT = range(len(USES))
# A log is cut where it is silent for so many seconds, and for so many of its usual intervals.
SILENCE, SILENT_INTERVALS = 300.0, 3.0


@dataclass(frozen=True, eq=False)
class Sifted:
    """The points that are to be matched, in order.

    Attributes:
        use: [fixes], a position in `USES`, which is `MATCHED` for those points.
        fix: [points], the first of the fixes that each stands for.
        run: [points], numbers the stretches between cuts.
        x, y: [points], in metres.
        arrives, leaves: [points], the first and last time of those fixes, or NaN.
        states: [points], the text of each column that cuts the traces.
        jumps: [points], how many fixes jumped between each and the next.
    """

    use: np.ndarray
    fix: np.ndarray
    run: np.ndarray
    x: np.ndarray
    y: np.ndarray
    arrives: np.ndarray
    leaves: np.ndarray
    states: pd.DataFrame
    jumps: np.ndarray


def sift(fixes: Fixes, trace: np.ndarray, road_map: RoadMap, cut_at: Sequence[str]) -> Sifted:
    """`trace` numbers each fix's trip or log, or is −1. Changes in the `cut_at` columns cut it."""
    time, use = _times(fixes, trace), np.full(len(trace), MATCHED, np.int8)
    timed = np.bincount(trace + 1, np.isfinite(time))[trace + 1] > 0
    use[timed & np.isnan(time)] = NO_TIME
    use[np.isnan(fixes.x + fixes.y) | ((fixes.x == 0) & (fixes.y == 0))] = NO_PLACE
    use[trace < 0] = NO_OWNER
    _check_place(fixes, road_map, use == MATCHED)
    x, y = road_map.project(fixes.x, fixes.y)
    use[(use == MATCHED) & ~np.isfinite(x + y)] = NO_PLACE

    counter = next((c for c in SEQUENCE if c in fixes.table and c in fixes.used), None)
    counted = fixes.table.numbers(counter)[fixes.row] if counter else np.arange(len(time))
    at = _in_order(np.flatnonzero(use == MATCHED), trace, np.where(timed, time, counted), x, y)

    def set_aside(these: np.ndarray, reason: int) -> np.ndarray:
        use[at[these]] = reason
        return at[~these]

    at = set_aside(~_changes(trace[at]) & ~_changes(time[at]), REPEATED)
    jumped, jumps = sifting.jumps(trace[at], x[at], y[at], time[at]), np.zeros(len(use), int)
    jumps[at] = jumped.cumsum()
    at = set_aside(jumped, STRAY)
    begins, states = _changes(trace[at]), pd.DataFrame(index=at)
    for column in cut_at:
        text = fixes.table.text(column).take(fixes.row[at]).set_axis(at)
        # A blank is a value that was not sent again.
        states[column] = text.mask(text == "").groupby(trace[at]).ffill().fillna("")
        begins |= _changes(pd.factorize(states[column])[0])
    if fixes.are_logs and len(at):
        waits = pd.Series(np.diff(time[at], prepend=np.nan)).mask(_changes(trace[at]))
        usual = waits.groupby(trace[at]).transform("median")
        begins |= (waits > np.fmax(SILENCE, SILENT_INTERVALS * usual)).to_numpy()
        stopped = sifting.stops(begins.cumsum(), x[at], y[at], time[at])
        within = stopped & np.append(stopped[1:], False)
        begins, at = (begins | stopped)[~within], set_aside(within, STOPPED)

    run = begins.cumsum()
    first = np.flatnonzero(moved := sifting.moves(run, x[at], y[at]))
    use[at[~moved]], sizes = STILL, np.diff(first, append=len(at))
    x, y = (np.bincount(moved.cumsum() - 1, axis[at]) / sizes for axis in (x, y))
    fix, last = at[first], at[first + sizes - 1]
    return Sifted(
        use,
        fix,
        run[first],
        x,
        y,
        time[fix],
        time[last],
        states.loc[fix],
        np.diff(jumps[fix], append=jumped.sum()),
    )


def _changes(values: np.ndarray) -> np.ndarray:
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _in_order(
    at: np.ndarray, trace: np.ndarray, key: np.ndarray, x: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """Ties go by place, so that the order of a file's rows changes nothing."""
    step, gain = np.diff(trace[at]), np.diff(key[at])
    if ((step > 0) | ((step == 0) & (gain > 0))).all():
        return at
    return at[np.lexsort([y[at], x[at], key[at], trace[at]])]


def _times(fixes: Fixes, trace: np.ndarray) -> np.ndarray:
    """Seconds, or NaN. A time that is the same all along most traces is only their departure."""
    if fixes.clock is None:
        return np.full(len(trace), np.nan)
    time = clock_seconds(fixes.clock, "time", trace, relative=True)
    spans = pd.Series(time).groupby(trace).agg(["min", "max", "count"]).query("count > 2")
    if (spans["min"] == spans["max"]).mean() > 0.5:
        log.warning("%s: times do not change along the traces, and are not used", fixes.table.name)
        return np.full(len(trace), np.nan)
    return time


def _check_place(fixes: Fixes, road_map: RoadMap, placed: np.ndarray) -> None:
    """Refuse fixes of which hardly any are where the network is."""
    x, y, name = fixes.x[placed], fixes.y[placed], fixes.table
    if not len(x):
        raise name.error("no fix has a position")
    within = road_map.holds(x, y).mean()
    if within < 0.5 and road_map.holds(y, x).mean() > max(within, 0.01):
        raise name.error(
            "longitude and latitude are swapped, here or in the network: the fixes lie on it only "
            "the other way round"
        )
    if within == 0:
        here, there = np.median([x, y], 1), road_map.bounds.mean(0)
        in_degrees = [bool((abs(place) <= 180).all()) for place in (here, there)]
        cause = {
            (True, False): "the network is not in longitude and latitude; give it with its CRS",
            (False, True): "the fixes are not in degrees of longitude and latitude",
        }.get((in_degrees[0], in_degrees[1]), "the network is in another place")
        places = "; the fixes are around {:.6g}, {:.6g} and the network is around {:.6g}, {:.6g}"
        raise name.error(cause + places.format(*here, *there))
