"""From GPS fixes to trips, with their ids, drivers and times, and an account of every fix."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesirl.cluster import Cluster
from bayesirl.data import trip_times
from bayesirl.data.gps.pieces import Pieces, match_points
from bayesirl.data.gps.read_fixes import Fixes
from bayesirl.data.gps.road_map import RoadMap
from bayesirl.data.gps.traces import MATCHED, OFF, SHORT, USES, Sifted, sift
from bayesirl.data.groups import column_for
from bayesirl.data.network import RoadNetwork
from bayesirl.data.trip_columns import (
    DESTINATION,
    METER_OFF,
    METERS,
    POOR,
    drivers_of,
    other_columns,
)
from bayesirl.data.trips import Trips

log = logging.getLogger(__name__)

# What a meter's column says when there is no fare.
OFF_WORDS = "0", "0.0", "false", "f", "off", "no", "n", "vacant", "empty", "free"
# One with more values is a reading, of the fare or the distance.
MOST_STATES = 10
# A trip that was cut from a log must get so many metres from its start. Parked cars drift.
LEAST_REACH = 200.0


def match_fixes(
    fixes: Fixes,
    network: RoadNetwork,
    cut_at: Sequence[str] = (),
    by: str | None = None,
    timezone: str | None = None,
    cluster: Cluster | None = None,
) -> Trips:
    """See `bayesirl.match`."""
    table, road_map = fixes.table, RoadMap.of(network)
    named = [table.find(column_for(name, list(table.frame)) or name) for name in cut_at]
    meter = _meter(fixes, named)
    cuts = list(dict.fromkeys([*named, *filter(None, [meter])]))
    trace, ids = _traces(fixes)
    points = sift(fixes, trace[fixes.row], road_map, cuts)
    found = match_points(points, road_map, cluster, LEAST_REACH if fixes.are_logs else 0.0)
    use = points.use.copy()
    use[points.fix] = found.use
    counts = np.bincount(use, minlength=len(USES)).tolist()

    row = fixes.row[points.fix[found.first]]
    names = _names(ids, trace[row])
    is_log = fixes.are_logs and "trip" not in table
    rejected = {} if is_log else _rejected(ids, trace[fixes.row], trace[row], use)
    drivers = drivers_of(table.take(row), np.arange(len(row)), pd.Index(names, dtype="str"))[0]

    used = ["trip", "driver", *fixes.used, *trip_times.COLUMNS, *cuts]
    table.log_ignored(
        [*used, DESTINATION, *filter(None, [by and column_for(by, list(table.frame))])]
    )
    matched = found.use == MATCHED
    trip = np.searchsorted(found.first, np.flatnonzero(matched), "right") - 1
    columns = other_columns(table, used, fixes.row[points.fix[matched]], trip)
    columns = columns.join(points.states.iloc[found.first].reset_index(drop=True))
    if meter:
        columns[METER_OFF] = np.where(columns[meter].str.lower().isin(OFF_WORDS), "1", "0")
    trips = Trips(
        network,
        names,
        found.paths,
        None if drivers is None else list(drivers),
        rejected,
        _input_order(ids, names, trace[row], rejected),
        found.filled,
        _times(fixes, points, found, use, network, timezone),
        quality=found.quality,
        fixes={name: count for name, count in zip(USES, counts, strict=True) if count},
        columns=columns,
    )
    _log_counts(table.name, trips)
    return trips


def _meter(fixes: Fixes, named: Sequence[str]) -> str | None:
    """The column that says whether there is a fare, if one has the name and the values of that."""
    for name in (name for name in METERS if name in fixes.table):
        values = pd.Series(fixes.table.text(name).unique()).str.lower()
        if len(values) <= MOST_STATES and values.isin(OFF_WORDS).any():
            if name not in named:
                log.info(
                    "%s: reading %r as the meter, and cutting trips where it changes",
                    fixes.table.name,
                    name,
                )
            return name
    return None


def _traces(fixes: Fixes) -> tuple[np.ndarray, pd.Index]:
    """The trip or log of each row of the table, or −1; and their ids."""
    table = fixes.table
    owners = [table.ids(name, blank=True) for name in ("trip", "driver") if name in table]
    ids = owners[0] if owners else pd.Series("trip", table.frame.index, dtype="str")
    if len(owners) == 2:
        pairs = pd.DataFrame({"trip": ids, "driver": owners[1]}).drop_duplicates()
        if pairs["trip"][(pairs != "").all(axis=1)].duplicated().any():
            log.info("%s: drivers share trip ids, so each id is led by its driver's", table.name)
            ids = (owners[1] + "_" + ids).mask(ids == "", "")
    trace, names = pd.factorize(ids.mask(ids == ""))
    return trace, pd.Index(names)


def _names(ids: pd.Index, trace: np.ndarray) -> list[str]:
    """A trace's only trip has its id. Several are numbered, clear of any id that is taken."""
    own, mark = pd.Series(ids[trace]), "_"
    number, several = (own.groupby(trace).cumcount() + 1).astype("str"), own.duplicated(keep=False)
    while (ids.get_indexer((own + mark + number)[several]) >= 0).any():
        mark += "_"
    return own.mask(several, own + mark + number).tolist()


def _rejected(
    ids: pd.Index, trace: np.ndarray, matched: np.ndarray, use: np.ndarray
) -> dict[str, str]:
    """For each trace that gave no trip, what became of its fixes."""
    lost = np.setdiff1d(np.arange(len(ids)), matched)
    own = np.isin(trace, lost)
    counts = np.zeros((len(lost), len(USES)), int)
    np.add.at(counts, (np.searchsorted(lost, trace[own]), use[own]), 1)
    return {
        name: f"no trip was matched; its fixes: {_listed(dict(zip(USES, row, strict=True)))}"
        if row.any()
        else "no fixes"
        for name, row in zip(ids[lost], counts, strict=True)
    }


def _listed(counts: dict[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    return "; ".join(f"{count:,} {use}" for use, count in ranked if count)


def _input_order(
    ids: pd.Index, names: list[str], trace: np.ndarray, rejected: dict[str, str]
) -> list[str]:
    order = np.argsort(np.append(trace, ids.get_indexer(list(rejected))), kind="stable")
    return np.array([*names, *rejected], object)[order].tolist()


def _times(
    fixes: Fixes,
    points: Sifted,
    pieces: Pieces,
    use: np.ndarray,
    network: RoadNetwork,
    timezone: str | None,
) -> np.ndarray | None:
    first, last = pieces.first, pieces.last
    if not len(first):
        return None
    if fixes.clock is not None:
        departure = trip_times.local_clock(
            points.leaves[first], fixes.clock, "time", network, timezone
        )
        seconds = points.arrives[last] - points.leaves[first]
        both = np.column_stack([departure, np.where(seconds > 0, seconds, np.nan)])
        return both if np.isfinite(both).any() else None
    row = fixes.row[points.fix[first]]
    timing = replace(fixes.table, frame=fixes.table.frame.filter(trip_times.COLUMNS)).take(row)
    found = trip_times.trip_times(timing, np.arange(len(row)), network, timezone)
    if found is not None:
        # The trace's duration is not that of a part of it.
        share = np.bincount(fixes.row, np.isin(use, (OFF, SHORT)))[row]
        found[pd.Index(row).duplicated(keep=False) | (share > 0), 1] = np.nan
    return found


def _log_counts(name: str, trips: Trips) -> None:
    assert trips.fixes is not None and trips.quality is not None
    log.info("%s: %s fixes: %s", name, f"{sum(trips.fixes.values()):,}", _listed(trips.fixes))
    poor = (trips.quality < POOR).sum()
    log.info("%s: %s trips, of which %s are matched poorly", name, f"{len(trips):,}", f"{poor:,}")
    for trip, reason in [*trips.rejected.items()][:5]:
        log.warning("%s: trip %r: %s", name, trip, reason)
    if len(trips.rejected) > 5:
        log.warning("%s: %d more traces gave no trip", name, len(trips.rejected) - 5)
