"""Read a column of dates and times, however they are written."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dateutil import parser
from pyarrow import compute

from bayesirl.data.tables import NUMBER, Table

DAY = 86_400.0
# Stands in for a date or a year that is not given. It is a leap year, so 29 February exists.
NO_DATE = datetime(1904, 1, 1)
UNIX_EPOCH = (datetime(1970, 1, 1) - NO_DATE).total_seconds()
# The parser is slow, but a column has few distinct values once minutes and seconds are taken off.
CLOCK = (
    r"^(?P<hour>(?:[^:]*[^\d:])?\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?(?P<rest>[^\d:].*|)$"
)
DAY_OR_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)[-./ ]\d\d?[-./ ]\d")


def readings(table: Table, column: str, trip: np.ndarray) -> list[np.ndarray]:
    """Seconds from `NO_DATE`. There are two readings if the day or the month may be first."""
    cells = table.frame[column]
    if cells.dtype.kind in "mM":
        table.refuse(cells.isna(), column, "is missing")
        zero = (
            pd.Timestamp(NO_DATE, tz=cells.dt.tz and "UTC")
            if cells.dtype.kind == "M"
            else 0 * cells
        )
        return [(cells - zero).dt.total_seconds().to_numpy()]
    text = table.text(column)
    table.refuse(text == "", column, "is missing")
    parts = compute.extract_regex(pa.array(text), CLOCK)
    hour, minute, second, rest = (
        pd.Series(compute.struct_field(parts, i), dtype="str") for i in range(4)
    )
    past_the_hour = 60 * _number(minute) + _number(second)
    code, hours = pd.factorize((hour + ":00" + rest).fillna(text))

    parsed = [pd.DataFrame([_parse(t, first) for t in hours]) for first in (False, True)]
    unread = min((found[0].isna().to_numpy() for found in parsed), key=np.sum)[code]
    table.refuse(unread, column, "cannot be read; write every time like 2024-01-31 08:15:00")
    parsed = [found for found in parsed if found[0].notna().all()]
    zone = pd.Series(pd.factorize(parsed[0][1])[0][code])
    cause = "is in another time zone than its trip began in; write zones as offsets, like +01:00"
    table.refuse(zone != zone.groupby(trip).transform("first"), column, cause)
    times = [found[0].to_numpy()[code] + past_the_hour for found in parsed]
    if (undated := np.abs(times[0]) < DAY).all():
        # A trip that seems to last over half a day ran through midnight.
        latest = pd.Series(times[0]).groupby(trip).transform("max").to_numpy()
        return [times[0] + DAY * (latest - times[0] > DAY / 2)]
    table.refuse(undated, column, "has no date, though other rows have")
    return times


def written_zone(text: str) -> tzinfo | None:
    """That of a time which states its offset from UTC."""
    offsets = []
    parser.parse(text, tzinfos=lambda _, seconds: offsets.append(seconds))
    return timezone(timedelta(seconds=offsets[0])) if offsets and offsets[0] is not None else None


def _number(text: pd.Series) -> np.ndarray:
    return text.fillna("").replace("", "0").str.replace(",", ".").astype(float).to_numpy()


def _parse(text: str, day_first: bool) -> tuple[float, str]:
    """Seconds from `NO_DATE`, or NaN; and the name of a time zone whose offset is not known."""
    zones = [""]

    def offset(name: str | None, seconds: int | None) -> Any:
        zones.append(name or "" if seconds is None else "")
        return seconds or 0

    leading = DAY_OR_MONTH.search(text)
    try:
        time = parser.parse(
            text, default=NO_DATE, dayfirst=day_first and bool(leading), tzinfos=offset
        )
    except ValueError, OverflowError:
        return np.nan, ""
    # The parser swaps day and month when it must, but one column has one order.
    swapped = leading and int(leading[1]) != (time.day if day_first else time.month)
    if swapped or re.fullmatch(NUMBER, text):
        return np.nan, ""
    local = time.replace(tzinfo=None) - NO_DATE
    return (local - (time.utcoffset() or 0 * local)).total_seconds(), zones[-1]
