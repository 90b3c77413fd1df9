"""Read trips, setting aside those that cannot have been driven on the network."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from bayesirl.cluster import connected
from bayesirl.data import trip_times
from bayesirl.data.cells import stem
from bayesirl.data.gps.read_fixes import EXPECTED, holds_fixes, is_gpx, read_fixes
from bayesirl.data.groups import column_for
from bayesirl.data.ids import find_ids
from bayesirl.data.network import RoadNetwork
from bayesirl.data.ordering import SEQUENCE, TIME, sort_key, sort_rows
from bayesirl.data.tables import Source, Table, read_table
from bayesirl.data.trip_columns import DESTINATION, METER_OFF, drivers_of, other_columns
from bayesirl.data.trips import QUALITY, Trips
from bayesirl.data.visits import (
    Visits,
    check_turns,
    hops_of,
    node_ids,
    nodes_to_links,
    orient_streets,
)
from bayesirl.data.zones import named_zone
from bayesirl.errors import InputError

log = logging.getLogger(__name__)

PATH_COLUMNS = ("link", "cpath", "path", "node", "nodes")
# With any of these, a table that also has coordinates is matched already.
MATCHED = "link", "edge", "cpath", "node", "nodes"
SEPARATORS = ",;|>[]()'\" \t\n"
FILLED = "gap_filled"


def read_trips(
    source: Source,
    network: RoadNetwork,
    *,
    fill_gaps: bool = False,
    by: str | None = None,
    timezone: str | None = None,
    cut_at: str | Sequence[str] = (),
    scheduler: str | None = None,
) -> Trips:
    """Read trips on a network. Those that cannot be used are listed in `Trips.rejected`.

    Args:
        source: A table `trip,link` or `trip,node`, in driving order unless it has a column of
            sequence numbers or times; or one row per trip with a delimited `path`, `cpath` or
            `nodes`. Either may have a `driver`, a `departure` and its `seconds`. Or GPS fixes.
        network: The network that they were driven on.
        fill_gaps: Join links that do not meet by the shortest path, instead of rejecting the trip.
            Such links are marked in `Trips.filled`, and are never evidence.
        by: A column that a fit will group the trips by, and which is thus not named as ignored.
        timezone: As for `match`.
        cut_at: As for `match`.
        scheduler: As for `match`.

    Raises:
        InputError: If the table itself cannot be read, naming the file, the row and the cause.
    """
    if timezone is not None:
        named_zone(timezone)
    if not is_gpx(source):
        table = read_table(source, ("trip", "id", *PATH_COLUMNS, *EXPECTED), "the trips table")
        of_links = any(stem(name) in MATCHED for name in table.frame)
        if of_links or not holds_fixes(table):
            if cut_at:
                raise table.error("these are matched trips, and only GPS fixes can be cut")
            return _of_links(table, network, fill_gaps, by, timezone)
    fixes = source if is_gpx(source) else table
    return match(network, fixes, cut_at=cut_at, by=by, timezone=timezone, scheduler=scheduler)


def match(
    network: RoadNetwork,
    gps: Source | Table,
    *,
    cut_at: str | Sequence[str] = (),
    by: str | None = None,
    timezone: str | None = None,
    scheduler: str | None = None,
) -> Trips:
    """Match GPS fixes to a network. `Trips.fixes` counts what became of them.

    Args:
        network: From `read_network`, with coordinates.
        gps: A table `time,lon,lat` with a `trip`, or with a `driver` whose log is to be cut into
            trips; a row for each trip with its points as a list or a WKT line; or a GPX file.
        cut_at: Columns whose changes end a trip. A taxi's meter is known by its name.
        by: As for `read_trips`.
        timezone: Of local time, for times in UTC. By default it is that where the network lies.
        scheduler: The address of a Dask scheduler. By default this machine's cores are used.
    """
    from bayesirl.data.gps.match import match_fixes  # Numba is slow to import.

    if not isinstance(network, RoadNetwork):
        raise InputError(
            f"`match` takes a network from `read_network`, not {type(network).__name__}"
        )
    if timezone is not None:
        named_zone(timezone)
    fixes, cuts = read_fixes(gps), [cut_at] if isinstance(cut_at, str) else cut_at
    with connected(scheduler) as cluster:
        return match_fixes(fixes, network, cuts, by, timezone, cluster)


def _of_links(
    table: Table, network: RoadNetwork, fill_gaps: bool, by: str | None, timezone: str | None
) -> Trips:
    table, column, used = _columns(table, by)
    kind = "node" if column.startswith("node") else "link"
    if kind == "node" and "u" not in network.links:
        raise table.error("trips are given as nodes, but the network's links have no u and v")
    known = network.links.index if kind == "link" else node_ids(network)

    if column == kind:
        trip, ids = pd.factorize(table.ids("trip"))
        owner, typed = trip, table.ids(column, blank=True)
    else:
        row, typed = _split_paths(table, column, known)
        trip, ids = pd.factorize(_row_ids(table, has_path=np.isin(np.arange(len(table)), row)))
        owner = trip[row]
    codes, spellings = pd.factorize(typed)
    at, words = find_ids(known, spellings)[codes], spellings.to_numpy()
    order, tied = np.arange(len(at)), np.zeros(len(at), bool)
    if column == kind:
        order, tied = _driving_order(table, trip, at, _joins(network, kind))
    position = pd.Series(owner[order]).groupby(owner[order]).cumcount().to_numpy() + 1
    rows = {"trip": owner[order], "position": position, "at": at[order], "word": codes[order]}
    marked = column == "link" and FILLED in table
    filled = table.numbers(FILLED)[order] > 0 if marked else False
    visits = Visits(pd.DataFrame(rows | {"tied": tied, "filled": filled}))

    drivers, excluded = drivers_of(table, trip, ids)
    if column != kind:
        excluded |= dict.fromkeys(trip[pd.Index(trip).duplicated()], "several rows have this id")
    empty = np.bincount(owner, (words != "")[codes], len(ids)) == 0
    visits.reasons = excluded | dict.fromkeys(np.flatnonzero(empty).tolist(), f"no {kind}s")
    visits.rows = visits.rows[~np.isin(visits["trip"], list(visits.reasons))]
    visits.reject(visits["tied"], lambda i: f"two {kind}s have the same sequence number")
    word = visits["word"]
    visits.reject(
        visits["at"] < 0,
        lambda i: f"unknown {kind} {words[word[i]]!r}" if words[word[i]] else f"blank {kind}",
    )
    if kind == "node":
        nodes_to_links(visits, network, fill_gaps)
    else:
        orient_streets(visits, network, fill_gaps)
    check_turns(visits, network, fill_gaps)

    usable, starts = np.unique(visits["trip"], return_index=True)
    names, by_trip = ids.tolist(), order if column == kind else np.argsort(trip, kind="stable")
    timing = replace(table, frame=table.frame.filter(trip_times.COLUMNS)).take(by_trip)
    times = trip_times.trip_times(timing, trip[by_trip], network, timezone)
    quality = None
    if QUALITY in table:
        quality = table.numbers(QUALITY, missing=True)[
            np.unique(trip, return_index=True)[1][usable]
        ]
    _log_filled(table, visits)
    return Trips(
        network,
        [names[i] for i in usable],
        _by_trip(visits["at"].astype(np.int64), starts),
        None if drivers is None else [drivers[i] for i in usable],
        {names[i]: reason for i, reason in sorted(visits.reasons.items())},
        names,
        _by_trip(visits["filled"], starts) if fill_gaps or marked else None,
        None if times is None else times[usable],
        quality=quality,
        columns=other_columns(table, used, np.arange(len(trip)), trip)
        .take(usable)
        .reset_index(drop=True),
    )


def _by_trip(values: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
    """Several times as fast as `np.split`."""
    return [values[start:end] for start, end in pairwise([*starts.tolist(), len(values)])]


def _columns(table: Table, by: str | None) -> tuple[Table, str, list[str]]:
    """The table under its columns' usual names, the one that holds the paths, and all it reads."""
    if not any(name in table for name in PATH_COLUMNS):
        table = table.recognise(link=["edge"], node=[])
    column = table.find(*PATH_COLUMNS)
    by_step = column in ("link", "node")
    table = table.recognise("driver", trip=[] if by_step else ["id"])
    used = [table.find("trip"), column, "driver", QUALITY, *trip_times.COLUMNS]
    used += [*SEQUENCE, FILLED] * by_step
    grouping = by and column_for(by, list(table.frame))
    table.log_ignored([*used, METER_OFF, DESTINATION, *filter(None, [grouping])])
    return table, column, used


def _log_filled(table: Table, visits: Visits) -> None:
    if (filled := visits["filled"]).any():
        gaps = filled & ~(np.roll(filled, 1) & visits.continues)
        log.warning(
            "%s: %d gap(s) in %d trip(s) were filled with %d link(s), which count as no evidence",
            *(table.name, gaps.sum(), len(np.unique(visits["trip"][filled])), filled.sum()),
        )


def _joins(network: RoadNetwork, kind: str) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """A test of whether one link (or node) can be followed directly by another."""
    if kind == "link":
        if network.reverse is None:
            return lambda a, b: network.find_turns(a, b) >= 0
        own = np.arange(network.n_links)
        ways = own, np.where(network.reverse < 0, own, network.reverse)
        return lambda a, b: np.any(
            [network.find_turns(first[a], second[b]) >= 0 for first in ways for second in ways], 0
        )
    hops = hops_of(network).index
    return lambda a, b: hops.get_indexer(pd.MultiIndex.from_arrays([a, b])) >= 0


def _row_ids(table: Table, has_path: np.ndarray) -> pd.Series:
    """The trip id of each row. FMM writes 0 for every trip it fails to match: tell those apart."""
    ids = table.ids("trip")
    placeholder = ids.duplicated(keep=False) & ~has_path
    return ids.mask(placeholder, ids + " (row " + pd.Series(table.rows).astype("str") + ")")


def _split_paths(table: Table, column: str, known: pd.Index) -> tuple[np.ndarray, pd.Series]:
    """The row that each id of a column of paths came from, and the id."""
    cells = table.frame[column]
    if any(map(pd.api.types.is_list_like, cells)):
        flat = cells.explode()
        rows = flat.index.to_numpy()
        spread = replace(table, frame=flat.to_frame(), rows=table.rows[rows])
        return rows, spread.ids(column, blank=True)
    in_ids = set("".join(known))
    separators = "".join(re.escape(mark) for mark in SEPARATORS if mark not in in_ids)
    lists = compute.split_pattern_regex(pa.array(table.text(column)), f"[{separators}]+")
    ids = pd.Series(compute.list_flatten(lists), dtype="str").str.strip()
    rows = compute.list_parent_indices(lists).to_numpy()
    return rows[ids != ""], ids[ids != ""]


def _driving_order(
    table: Table, trip: np.ndarray, at: np.ndarray, joins: Callable[..., np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The order of the rows, and which of them (in that order) contest a sequence number."""

    def breaks(order: np.ndarray) -> int:
        a, b = at[order[:-1]], at[order[1:]]
        moves = (np.diff(trip[order]) == 0) & (a != b)
        return int((~joins(a[moves], b[moves])).sum())

    keys = [sort_key(table, column, trip) for column in SEQUENCE if column in table]
    order = sort_rows(trip, keys)
    same = np.diff(trip[order], prepend=-1) == 0
    for key in keys:
        same &= np.diff(key[order], prepend=np.nan) == 0
    # Times matter only where sequence numbers leave the order open.
    if (clocks := [column for column in TIME if column in table]) and same.any():
        times = [sort_key(table, column, trip) for column in clocks]
        by_time = sort_rows(trip, keys + times)
        if np.array_equal(by_time, order) or breaks(by_time) <= breaks(order):
            order = by_time
            for key in times:
                same &= np.diff(key[order], prepend=np.nan) == 0
        else:  # The time spent on each link, say.
            message = "%s: not sorting by %r, since the trips are better connected as they stand"
            log.warning(message, table.name, clocks[-1])
    numbered = np.zeros(len(trip), bool)
    for key in keys:
        numbered |= np.bincount(trip, key != 0)[trip[order]] > 0
    return order, same & numbered & (np.diff(at[order], prepend=0) != 0)


def on_network(
    trips: Trips | Source, network: RoadNetwork, fill_gaps: bool, **options: Any
) -> Trips:
    """Trips as positions in this network. The `options` of `read_trips` apply to a file."""
    if not isinstance(trips, Trips):
        return read_trips(trips, network, fill_gaps=fill_gaps, **options)
    return trips if trips.network is network else _moved(trips, network, fill_gaps)


def _moved(trips: Trips, network: RoadNetwork, fill_gaps: bool) -> Trips:
    """The reader is needed again only to mend or reject what the other network does not allow."""
    position = network.links.index.get_indexer(trips.network.links.index)
    links = position[np.concatenate([np.empty(0, int), *trips])]
    ends = np.cumsum([*map(len, trips)])
    allowed = (links >= 0).all() and len(trips) > 0
    if allowed and (np.delete(network.find_turns(links, np.roll(links, -1)), ends - 1) >= 0).all():
        return replace(trips, network=network, paths=np.split(links, ends[:-1]))
    read = read_trips(trips.to_frame(), network, fill_gaps=fill_gaps)
    order = trips.all_ids
    return replace(
        read, rejected=trips.rejected | read.rejected, input_order=order, fixes=trips.fixes
    )
