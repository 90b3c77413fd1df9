"""When each trip began and how long it took, from whichever columns say so."""

import logging
from dataclasses import replace
from datetime import UTC

import numpy as np
import pandas as pd

from bayesirl.data.network import RoadNetwork
from bayesirl.data.ordering import TIME
from bayesirl.data.tables import Table
from bayesirl.data.times import DAY, UNIX_EPOCH, readings, written_zone
from bayesirl.data.zones import local_zone, on_the_clock
from bayesirl.errors import InputError

log = logging.getLogger(__name__)

DURATION = "seconds", "duration"
COLUMNS = *DURATION, "departure", "arrival", *TIME
# A number in this range is a Unix time in seconds. Larger ones are in ms, µs or ns.
LEAST_UNIX, MOST_UNIX = 1e8, 5e9
# About today, in the days that a spreadsheet counts.
SERIAL_DATE = 45_000


def trip_times(
    table: Table, trip: np.ndarray, network: RoadNetwork, timezone: str | None
) -> np.ndarray | None:
    """[trips, 2], each one's departure and duration in seconds, or NaN; None without either.

    Args:
        table: With its rows in driving order.
        trip: Of each row.
    """
    if not any(column in table for column in COLUMNS):
        return None
    first = np.flatnonzero(np.diff(trip, prepend=-1))
    last, clocks = np.append(first[1:], len(trip)) - 1, [c for c in TIME if c in table]
    if clocks == ["date", "time"]:
        joined = (table.text("date") + " " + table.text("time")).str.strip()
        table, clocks = replace(table, frame=table.frame.assign(time=joined)), ["time"]
    found = np.full((len(first), 2), np.nan)
    try:
        begins, ends = (
            next((c for c in (name, *clocks) if c in table), "")
            for name in ("departure", "arrival")
        )
        if begins:
            found[:, 0] = clock_seconds(table.take(first), begins)
        if durations := [column for column in DURATION if column in table]:
            found[:, 1] = _total(_seconds(table, durations[0]), first, last)
        elif begins == ends != "" and np.isnan(found[:, 0]).all():
            found[:, 1] = _total(table.try_numbers(ends)[0], first, last, constant=False)
        elif begins and ends:
            found[:, 1] = clock_seconds(table.take(last), ends) - found[:, 0]
        if begins:
            found[:, 0] = local_clock(found[:, 0], table, begins, network, timezone)
    except InputError as error:
        log.warning("%s. The trips' times are not used", error)
        return None
    found[~(found[:, 1] > 0), 1] = np.nan
    return found if np.isfinite(found).any() else None


def clock_seconds(
    table: Table, column: str, trip: np.ndarray | None = None, relative: bool = False
) -> np.ndarray:
    """As `readings`, with NaN for a blank. A number that is no Unix time is NaN too, unless it may
    be `relative` to some start."""
    if table.frame[column].dtype.kind in "mM":
        numbers, is_text = np.full(len(table), np.nan), table.frame[column].notna().to_numpy()
    else:
        numbers, is_text = table.try_numbers(column)
    thousands = (np.log10(np.fmax(numbers, LEAST_UNIX) / LEAST_UNIX) // 3).clip(0, 3)
    unix = numbers / 1000**thousands
    table.refuse(unix > MOST_UNIX, column, "is no Unix time; write times like 2024-01-31 08:15:00")
    found = np.where(unix > LEAST_UNIX, unix + UNIX_EPOCH, np.nan)
    if relative and not (unix > LEAST_UNIX).any():
        steps = np.diff(np.unique(numbers[np.isfinite(numbers)]))
        in_days = (abs(numbers - SERIAL_DATE) < SERIAL_DATE / 2) & (
            len(steps) and np.median(steps) < 0.01
        )
        table.refuse(
            in_days, column, "looks like a spreadsheet's count of days; format it as a date"
        )
        found = numbers - np.nanmax(numbers, initial=0) - 2 * DAY
    elif column not in TIME and (numbers <= LEAST_UNIX).any():
        log.warning("%s: numbers in %r that are no Unix times are not used", table.name, column)
    if is_text.any():
        owner = np.arange(len(table)) if trip is None else trip
        both = readings(table.take(is_text), column, owner[is_text])
        # If the day or the month may come first, the dates lie closer together read rightly.
        found[is_text] = chosen = min(both, key=np.ptp)
        if not np.array_equal(both[0], both[-1]):
            first = "month" if chosen is both[0] else "day"
            message = "%s: reading %r with the %s first; write dates like 2024-01-31 to be sure"
            log.warning(message, table.name, column, first)
    return found


def local_clock(
    seconds: np.ndarray, table: Table, column: str, network: RoadNetwork, timezone: str | None
) -> np.ndarray:
    """Some of a column's `clock_seconds` by the local clock, or NaN where they are relative."""
    seconds = np.where(seconds < -DAY, np.nan, seconds)
    if np.isnan(seconds).all():
        return seconds
    cells = table.frame[column]
    first = table.take(np.flatnonzero(cells.notna() & (cells != ""))[:1])
    if cells.dtype.kind in "mM":
        written = cells.dt.tz if cells.dtype.kind == "M" else None
    else:
        written = written_zone(first.text(column)[0]) if first.try_numbers(column)[1][0] else UTC
    if written is None:
        return seconds
    return on_the_clock(seconds, local_zone(network, timezone, written))


def _seconds(table: Table, column: str) -> np.ndarray:
    found, is_text = table.try_numbers(column)
    if is_text.any():
        text = table.text(column)[is_text]
        # pandas would read 1,245 as so many nanoseconds.
        spans = pd.to_timedelta(text.where(text.str.contains("[:a-zA-Z]")), errors="coerce")
        cause = "is neither a number of seconds nor a span like 0:08:15"
        table.take(is_text).refuse(spans.isna(), column, cause)
        found[is_text] = spans.dt.total_seconds()
    return found


def _total(
    values: np.ndarray, first: np.ndarray, last: np.ndarray, constant: bool = True
) -> np.ndarray:
    """From each trip's total on all its rows, or a running clock, or the time on each link."""
    changes = np.delete(np.diff(values), last[:-1])
    if not (abs(changes) > 0).any():
        return values[first] if constant else np.full(len(first), np.nan)
    if (changes < 0).sum() < (changes > 0).sum() / 10:
        return values[last] - values[first]
    return np.add.reduceat(values, first)
