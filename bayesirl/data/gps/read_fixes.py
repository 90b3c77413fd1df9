"""Read GPS fixes: a row for each, a row for each trip with its points, or GPX."""

import json
import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import shapely

from bayesirl.data.geometry import GEOMETRY
from bayesirl.data.ordering import SEQUENCE, TIME
from bayesirl.data.tables import MISSING, Source, Table, read_table
from bayesirl.errors import InputError

log = logging.getLogger(__name__)

NAMES = {
    "lon": ("longitude", "lng", "long", "x"),
    "lat": ("latitude", "y"),
    "trip": ("trace", "track", "trajectory", "traj"),
    "driver": ("taxi", "cab", "vehicle", "car", "device", "user"),
}
POINTS = "polyline", "points", "coordinates", "coords", "path", "line", *GEOMETRY
LISTED_TIMES = "times", "timestamps", *TIME
OTHER_TIMES = "ts", "t", "date_time", "gps_time", "utc", "epoch", "unix_time", "recorded_at"
EXPECTED = "lon", "lat", "longitude", "latitude", "time", "timestamp", "trip", "driver", *POINTS
# A column of paths holds points, and not ids, if its cells begin so.
OF_POINTS = r"(?i)\s*(\[\s*[\[(]|(SRID=\d+;)?(MULTI)?(LINESTRING|POINT))"


@dataclass(frozen=True, eq=False)
class Fixes:
    """Points, each with the row of a table that says the rest about it.

    Attributes:
        table: It has a `trip` or a `driver`, or is the log of one vehicle.
        row, x, y: [fixes]. The coordinates may be NaN.
        clock: A table with a `time` for each fix, if they have times.
        are_logs: Whether its traces are to be cut into trips.
        used: The table's columns that these came from.
    """

    table: Table
    row: np.ndarray
    x: np.ndarray
    y: np.ndarray
    clock: Table | None
    are_logs: bool
    used: tuple[str, ...]


def is_gpx(source: Source) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".gpx"


def holds_fixes(table: Table) -> bool:
    """Whether a table that stands where trips are expected has GPS fixes instead."""
    has = [any(name in table for name in (axis, *NAMES[axis])) for axis in ("lon", "lat")]
    return bool(_points_column(table)) or (all(has) and "path" not in table)


def read_fixes(source: Source | Table) -> Fixes:
    if not isinstance(source, Table) and is_gpx(source):
        return replace(read_fixes(_gpx_table(source)), are_logs=True)
    table = source if isinstance(source, Table) else read_table(source, EXPECTED, "the GPS table")
    table = table.recognise(**NAMES)
    column = None if "lon" in table and "lat" in table else _points_column(table)
    if column is None:
        row, used = np.arange(len(table)), ["lon", "lat"]
        x, y = (table.numbers(axis, missing=True) for axis in used)
    else:
        (row, x, y, stamps), used = _points(table, column), [column]
    by_trip = column is not None and len(row) and np.bincount(row).max() > 1
    if "trip" not in table and (by_trip or "driver" not in table):
        table = table.recognise(**{"trip" if by_trip else "driver": ["id"]})
    if not by_trip:
        table = _with_one_clock(table)
        clock = _rows(table, row, table.frame["time"]) if "time" in table else None
        return Fixes(table, row, x, y, clock, "trip" not in table, (*used, "time", *SEQUENCE))

    if "trip" not in table:
        table = replace(table, frame=table.frame.assign(trip=table.rows.astype(str)))
    clock = None
    if listed := next((name for name in LISTED_TIMES if _is_listed(table, name)), None):
        clock, used = _listed_times(table, listed, row), [*used, listed]
    elif stamps is not None:
        clock = replace(table, frame=pd.DataFrame({"time": stamps}), rows=table.rows[row])
    return Fixes(table, row, x, y, clock, False, tuple(used))


def _rows(table: Table, row: np.ndarray, times: pd.Series) -> Table:
    frame = times.take(row).reset_index(drop=True).to_frame("time")
    return replace(table, frame=frame, rows=table.rows[row])


def _with_one_clock(table: Table) -> Table:
    """With its times, if any, in the column `time`."""
    clocks = [name for name in (*TIME, *OTHER_TIMES) if name in table]
    if clocks[:2] == ["date", "time"] and table.text("time").str.len().max() <= len(
        "12:00:00.000 PM"
    ):
        clocks, time = clocks[:2], (table.text("date") + " " + table.text("time")).str.strip()
    elif clocks:
        clocks = ["time"] if clocks[:2] == ["date", "time"] else clocks[:1]
        time = table.frame[clocks[0]]
    else:
        return table
    return replace(table, frame=table.frame.drop(columns=clocks).assign(time=time))


def _points_column(table: Table) -> str | None:
    for name in (name for name in POINTS if name in table):
        for cell in table.frame[name].head(100).dropna():
            if isinstance(cell, str):
                found = pd.Series([cell]).str.match(OF_POINTS)[0] or (
                    name in GEOMETRY and cell[:2] == "01"
                )
            elif pd.api.types.is_list_like(cell):
                found = len(cell) and pd.api.types.is_list_like(cell[0])
            else:
                found = isinstance(cell, bytes | shapely.Geometry)
            if found:
                return name
    return None


def _points(table: Table, column: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, Any]:
    """Each point's row, x and y; and its Unix time, if that is its third number."""
    found = []
    for position, cell in enumerate(table.frame[column].to_numpy(object, na_value=None)):
        try:
            points = _parsed(cell)
            found.append(np.pad(points, ((0, 0), (0, 1)), constant_values=np.nan)[:, [0, 1, 2]])
        except ValueError, TypeError, IndexError, shapely.errors.ShapelyError:
            cause = "is no list of [lon, lat] and no WKT line; a spreadsheet may have cut it short"
            table.refuse(np.arange(len(table)) == position, column, cause)
    x, y, third = np.concatenate(found).T
    row = np.repeat(np.arange(len(table)), [*map(len, found)])
    return row, x, y, third if (third > 1e8).all() else None


def _parsed(cell: Any) -> np.ndarray:
    if cell is None or (isinstance(cell, str) and cell.strip().lower() in MISSING):
        cell = []
    elif isinstance(cell, str) and cell.lstrip().startswith("["):
        cell = json.loads(cell.replace("(", "[").replace(")", "]"))
    elif isinstance(cell, bytes) or (isinstance(cell, str) and cell[:2] == "01"):
        cell = shapely.from_wkb(cell)
    elif isinstance(cell, str):
        # A line of one point is no valid line, but trackers write them.
        text = cell.upper().rpartition(";")[2]
        cell = shapely.from_wkt(text if "," in text else text.replace("LINESTRING", "POINT"))
    if isinstance(cell, shapely.Geometry):
        return shapely.get_coordinates(cell, include_z=not cell.has_m, include_m=cell.has_m)
    return np.array([*cell], float) if len(cell) else np.empty((0, 2))


def _is_listed(table: Table, column: str) -> bool:
    if column not in table:
        return False
    cells = table.frame[column].head(100)
    return (
        any(map(pd.api.types.is_list_like, cells)) or cells.astype("str").str.count(",").max() > 1
    )


def _listed_times(table: Table, column: str, row: np.ndarray) -> Table:
    cells = table.frame[column]
    if not any(map(pd.api.types.is_list_like, cells.head(100))):
        cells = table.text(column).str.replace(r"""[][()"']""", "", regex=True).str.split(",")
    flat = cells.explode().dropna().infer_objects()
    flat = flat[flat != ""]
    counts = (np.bincount(rows, minlength=len(table)) for rows in (row, flat.index))
    table.refuse(np.not_equal(*counts), column, "does not have one time for each point")
    return Table(table.name, flat.reset_index(drop=True).to_frame("time"), table.rows[row])


def _gpx_table(path: Any) -> Table:
    """Each track is a trace, which has the track's name if no other has it."""
    try:
        tracks = ElementTree.parse(Path(path).expanduser()).findall("{*}trk")
    except (OSError, ElementTree.ParseError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read as GPX: {cause}") from None
    names = pd.Series([track.findtext("{*}name", "").strip() for track in tracks], dtype="str")
    numbered = (names + " " + (names.index + 1).astype("str")).str.strip()
    names = names.mask((names == "") | names.duplicated(keep=False), numbered)
    rows = [
        (name, point.findtext("{*}time"), point.get("lon"), point.get("lat"))
        for name, track in zip(names, tracks, strict=True)
        for point in track.findall("{*}trkseg/{*}trkpt") or [ElementTree.Element("")]
    ]
    if not rows:
        raise InputError(f"{path}: it has no tracks, and routes and waypoints were not driven")
    frame = pd.DataFrame(rows, columns=["trip", "time", "lon", "lat"], dtype="str")
    return Table(str(path), frame, np.arange(len(rows)) + 1, unit="point")
