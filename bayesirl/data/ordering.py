"""Put the rows of each trip in order, from columns of sequence numbers or times."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from bayesirl.data.tables import Table

SEQUENCE = ("seq", "sequence", "step")
TIME = ("timestamp", "datetime", "date", "time")

DATES = ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y")
CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
DAY = 86_400.0


def varies(table: Table, column: str, trip: np.ndarray) -> np.ndarray:
    """Which rows belong to a trip within which this column changes."""
    codes = pd.Series(pd.factorize(table.frame[column])[0])
    changed = codes != codes.groupby(trip).transform("first")
    return np.bincount(trip, changed)[trip] > 0


def sort_key(table: Table, column: str, trip: np.ndarray) -> np.ndarray:
    """Numbers that order each trip's rows. Where the column is constant it is not even parsed."""
    key = np.zeros(len(table))
    if (used := varies(table, column, trip)).any():
        table, trip = table.take(used), trip[used]
        is_number = column in SEQUENCE or not table.take(np.arange(1)).try_numbers(column)[1][0]
        key[used] = table.numbers(column) if is_number else _seconds(table, column, trip)
    return key


def sort_rows(trip: np.ndarray, keys: Sequence[np.ndarray]) -> np.ndarray:
    """The order by trip, then by each key in turn, then by place in the file."""
    return np.lexsort([*reversed(keys), trip])


def _seconds(table: Table, column: str, trip: np.ndarray) -> np.ndarray:
    def seconds(times: pd.Series, layout: str) -> np.ndarray:
        parsed = pd.to_datetime(times, format=layout, utc=True, errors="coerce")
        return (parsed - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()

    cells = table.frame[column]
    if cells.dtype.kind in "mM":
        table.refuse(cells.isna(), column, "is missing")
        return (cells - cells.min()).dt.total_seconds().to_numpy()
    text = table.text(column)
    table.refuse(text == "", column, "is missing")
    clock_only = text.str.match(r"\d{1,2}:\d\d").all()
    text = "1970-01-01 " + text if clock_only else text

    readings = [seconds(text, "ISO8601")]
    if np.isnan(readings[0]).any():
        text = text.str.replace(r"^(\d+)[-./](\d+)[-./](\d+),?", r"\1/\2/\3", regex=True)
        layouts = [date + clock for date, clock in product(DATES, CLOCKS)]
        readings += [seconds(text, f) for f in layouts if np.isfinite(seconds(text[:1], f)[0])]
    unread = min(map(np.isnan, readings), key=np.sum)
    table.refuse(unread, column, "cannot be read; write every time like 2024-01-31 08:15:00")
    times, *others = (reading for reading in readings if not np.isnan(reading).any())
    order = sort_rows(trip, [times])
    for other in others:
        differs = np.isin(np.arange(len(trip)), order[order != sort_rows(trip, [other])])
        table.refuse(differs, column, "may be day or month first; write dates like 2024-01-31")
    if clock_only:  # A trip that seems to last over half a day ran through midnight.
        latest = pd.Series(times).groupby(trip).transform("max").to_numpy()
        return times + DAY * (latest - times > DAY / 2)
    return times
