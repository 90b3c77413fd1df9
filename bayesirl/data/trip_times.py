"""When each trip began and how long it took, from whichever columns say so."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesirl.data.ordering import TIME
from bayesirl.data.tables import Table
from bayesirl.data.times import UNIX_EPOCH, readings
from bayesirl.errors import InputError

log = logging.getLogger(__name__)

DURATION = "seconds", "duration"
COLUMNS = *DURATION, "departure", "arrival", *TIME
# A number this large is a Unix time in seconds, and one a thousand times as large in milliseconds.
LEAST_UNIX = 1e8


def trip_times(table: Table, trip: np.ndarray) -> np.ndarray | None:
    """[trips, 2], each one's departure and duration in seconds, or NaN; None without durations.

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
            found[:, 0] = _clock(table.take(first), begins)
        if durations := [column for column in DURATION if column in table]:
            found[:, 1] = _total(_seconds(table, durations[0]), first, last)
        elif begins == ends != "" and np.isnan(found[:, 0]).all():
            found[:, 1] = _total(table.try_numbers(ends)[0], first, last, constant=False)
        elif begins and ends:
            found[:, 1] = _clock(table.take(last), ends) - found[:, 0]
    except InputError as error:
        log.warning("%s. The trips' times are not used", error)
        return None
    found[~(found[:, 1] > 0), 1] = np.nan
    return found if np.isfinite(found[:, 1]).any() else None


def _clock(table: Table, column: str) -> np.ndarray:
    """As `readings`, with NaN for a blank or for a number that is no Unix time."""
    numbers, is_text = table.try_numbers(column)
    unix = np.where(numbers > 1000 * LEAST_UNIX, numbers / 1000, numbers)
    found = np.where(unix > LEAST_UNIX, unix + UNIX_EPOCH, np.nan)
    if column not in TIME and (numbers <= LEAST_UNIX).any():
        log.warning("%s: numbers in %r that are no Unix times are not used", table.name, column)
    if is_text.any():
        found[is_text] = readings(table.take(is_text), column, np.arange(is_text.sum()))[0]
    return found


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
