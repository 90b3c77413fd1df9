"""Match GPS fixes to a network, and make trips of the matches."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from bayesirl.cluster import Cluster
from bayesirl.data import trip_times
from bayesirl.data.gps.read_fixes import Fixes
from bayesirl.data.gps.road_map import RoadMap
from bayesirl.data.gps.traces import MATCHED, OFF, SHORT, STRAY, USES, Sifted, sift
from bayesirl.data.groups import column_for
from bayesirl.data.network import RoadNetwork
from bayesirl.data.trip_columns import METER_OFF, METERS, POOR, drivers_of, other_columns
from bayesirl.data.trips import Trips
from bayesirl.kernels import matching
from bayesirl.kernels.threads import cores, on_all_cores
from bayesirl.progress import progress

log = logging.getLogger(__name__)

# What a meter's column says when there is no fare.
OFF_WORDS = "0", "false", "off", "no", "vacant", "empty", "free"
# A trip that was cut from a log must get so many metres from its start. Parked cars drift.
LEAST_REACH = 200.0
# A fix so many metres from its match counts 0.61 toward the trip's quality.
FAIR_MISS = 25.0
# A route between two fixes is e times less likely for each so many metres more: a few, and a share
# of the usual distance between the trace's fixes.
EXCESS, EXCESS_SHARE = 12.0, 0.06
POINTS_PER_PART = 20_000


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
    miss, (first, last, size), links, seen = _matched(points, road_map, cluster)

    piece = np.searchsorted(first, np.arange(len(miss)), "right") - 1
    inside = np.arange(len(miss)) <= np.append(last, -1)[piece]
    usable = size > 1
    if fixes.are_logs and len(first):
        start = first[piece]
        far = np.hypot(points.x - points.x[start], points.y - points.y[start]) > LEAST_REACH
        usable &= np.bincount(piece[inside], (far & np.isfinite(miss))[inside], len(first)) > 0
    found = np.where(np.append(usable, False)[piece], MATCHED, SHORT)
    points.use[points.fix] = np.select([np.isnan(miss), np.isinf(miss)], [OFF, STRAY], found)
    counts = np.bincount(points.use, minlength=len(USES))

    quality, ends = _quality(points, miss, first, last)[usable], np.cumsum(size)
    spans = [slice(a, b) for a, b in zip((ends - size)[usable], ends[usable], strict=True)]
    seen[ends - size] = seen[ends - 1] = True
    seen[np.repeat(usable, size)] &= np.repeat(quality >= POOR, size[usable])
    first, last = first[usable], last[usable]
    row = fixes.row[points.fix[first]]
    names = _names(ids, trace[row])
    rejected = (
        {}
        if fixes.are_logs and "trip" not in table
        else _rejected(ids, trace[fixes.row], trace[row], points.use)
    )

    used = ["trip", "driver", *fixes.used, *trip_times.COLUMNS]
    table.log_ignored([*used, *cuts, *filter(None, [by and column_for(by, list(table.frame))])])
    of_trip = np.where(
        np.append(usable, False)[piece] & inside, np.append(usable.cumsum(), 0)[piece] - 1, -1
    )
    columns = other_columns(table, used, fixes.row[points.fix][of_trip >= 0], of_trip[of_trip >= 0])
    for column in cuts:
        columns[column] = (
            table.text(column).mask(lambda text: text == "").ffill().array[row]
            if columns[column].isna().any()
            else columns[column]
        )
    if meter:
        columns[METER_OFF] = np.where(columns[meter].str.lower().isin(OFF_WORDS), "1", "0")
    drivers = drivers_of(table.take(row), np.arange(len(row)), pd.Index(names, dtype="str"))[0]
    trips = Trips(
        network,
        names,
        [links[span] for span in spans],
        None if drivers is None else list(drivers),
        rejected,
        _input_order(ids, names, trace[row], rejected),
        [~seen[span] for span in spans],
        _times(fixes, points, first, last, network, timezone),
        quality=quality.round(3),
        fixes={use: int(count) for use, count in zip(USES, counts, strict=True) if count},
        columns=columns,
    )
    _log_counts(table.name, trips)
    return trips


def _meter(fixes: Fixes, named: Sequence[str]) -> str | None:
    """The column that says whether there is a fare, if one has the name and the values of that."""
    for name in (name for name in METERS if name in fixes.table):
        if fixes.table.text(name).str.lower().isin(OFF_WORDS).any():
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


def _matched(
    points: Sifted, road_map: RoadMap, cluster: Cluster | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """What `matching.match` gives, with `pieces` transposed."""
    size = len(points.x)
    first = np.append(np.flatnonzero(np.diff(points.run, prepend=-1)), size)
    count = max(size // POINTS_PER_PART, min(cores(), size // 500), 1)
    cuts = np.unique(np.searchsorted(first, np.linspace(0, size, count + 1)))
    cell, first_nearby, nearby = road_map.nearby(points.x, points.y)
    steps = pd.Series(np.hypot(np.diff(points.x, prepend=0), np.diff(points.y, prepend=0)))
    spacing = steps.mask(steps.index.isin(first)).groupby(points.run).transform("median").fillna(0)
    per_metre = 1 / (EXCESS + EXCESS_SHARE * spacing.to_numpy())
    arrays = points.x, points.y, points.arrives, per_metre, cell
    parts = [
        (first[a : b + 1] - first[a], *(array[first[a] : first[b]] for array in arrays))
        for a, b in pairwise(cuts)
    ]
    shared = road_map.roads, first_nearby, nearby
    if cluster:
        held = cluster.hold(tuple, list(shared))
        results: Iterator = cluster.each(_match_part, ((held, part) for part in parts))
    else:
        results = on_all_cores(_match_part, ((shared, part) for part in parts))
    found = []
    with progress("matching", size, "fix") as bar:
        for start, (miss, pieces, *rest) in zip(first[cuts[:-1]], results, strict=True):
            found.append((miss, pieces + start * np.array([1, 1, 0]), *rest))
            bar.update(len(miss))
    miss, pieces, links, seen = map(np.concatenate, zip(*found, strict=True))
    return miss, pieces.T, links, seen


def _match_part(shared: tuple, part: tuple) -> tuple[np.ndarray, ...]:
    roads, *index = shared
    return matching.match(roads, matching.Traces(*part, *index))


def _quality(points: Sifted, miss: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The mean closeness of each piece's fixes, or that of its whole run if that is lower.

    A run of noise breaks into short pieces, of which some fit well by chance.
    """
    close = np.nan_to_num(np.exp(-((miss / FAIR_MISS) ** 2) / 2))
    total, on_roads = np.append(0, close.cumsum()), ~np.isnan(miss)
    own = (total[last + 1] - total[first]) / (last + 1 - first)
    # A break that no stretch off the network explains counts as two fixes that missed.
    breaks = first[(np.diff(points.run, prepend=-1)[first] == 0) & on_roads[first - 1]]
    size = points.run[-1] + 1
    counted = np.bincount(points.run, on_roads) + 2 * np.bincount(
        points.run[breaks], minlength=size
    )
    return np.minimum(own, (np.bincount(points.run, close) / counted.clip(1))[points.run[first]])


def _names(ids: pd.Index, trace: np.ndarray) -> list[str]:
    """A trace's only trip has its id. Several are numbered, clear of any id that is taken."""
    own, mark = pd.Series(ids[trace]), "_"
    number, several = (own.groupby(trace).cumcount() + 1).astype("str"), own.duplicated(keep=False)
    while (own + mark + number)[several].isin(ids).any():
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
    first: np.ndarray,
    last: np.ndarray,
    network: RoadNetwork,
    timezone: str | None,
) -> np.ndarray | None:
    if not len(first):
        return None
    if fixes.clock is not None:
        departure = trip_times.local_clock(
            points.leaves[first], fixes.clock, "time", network, timezone
        )
        seconds = points.arrives[last] - points.leaves[first]
        found = np.column_stack([departure, np.where(seconds > 0, seconds, np.nan)])
        return found if np.isfinite(found).any() else None
    row = fixes.row[points.fix[first]]
    timing = replace(fixes.table, frame=fixes.table.frame.filter(trip_times.COLUMNS)).take(row)
    found = trip_times.trip_times(timing, np.arange(len(row)), network, timezone)
    if found is not None:
        # The trace's duration is not that of a part of it.
        share = np.bincount(fixes.row, np.isin(points.use, (OFF, SHORT)))[row]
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
