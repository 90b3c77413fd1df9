"""Match points to the roads, on all cores or on a cluster, and judge each piece that is found."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesirl.cluster import Cluster
from bayesirl.data.gps.road_map import RoadMap
from bayesirl.data.gps.traces import MATCHED, OFF, SHORT, STRAY, Sifted
from bayesirl.data.trip_columns import POOR
from bayesirl.kernels import matching
from bayesirl.kernels.threads import cores, on_all_cores
from bayesirl.kernels.trellis import Traces
from bayesirl.progress import progress

# A fix so many metres from its match counts 0.61 toward the trip's quality.
FAIR_MISS = 25.0
# A route between two fixes is e times less likely for each so many metres more: a few, and a share
# of the usual distance between the trace's fixes.
EXCESS, EXCESS_SHARE = 14.0, 0.12
POINTS_PER_PART = 20_000


class Pieces(NamedTuple):
    """The matches that are long enough to be trips.

    Attributes:
        use: [points], what became of each, as in `USES`.
        first, last: [pieces], the points at their ends.
        paths, filled, quality: As in `Trips`. All the links of a poor match count as filled.
    """

    use: np.ndarray
    first: np.ndarray
    last: np.ndarray
    paths: list[np.ndarray]
    filled: list[np.ndarray]
    quality: np.ndarray


def match_points(
    points: Sifted, road_map: RoadMap, cluster: Cluster | None, least_reach: float
) -> Pieces:
    """A piece needs two links, and a point at least so many metres from its first."""
    miss, (first, last, size), links, seen = _matched(points, road_map, cluster)
    at = np.flatnonzero(np.isfinite(miss))
    piece = np.searchsorted(first, at, "right") - 1
    reach = np.hypot(*(axis[at] - axis[first[piece]] for axis in (points.x, points.y)))
    usable = (size > 1) & (np.bincount(piece, reach >= least_reach, len(first)) > 0)
    use = np.where(np.isnan(miss), OFF, STRAY)
    use[at] = np.where(usable[piece], MATCHED, SHORT)

    quality, ends = _quality(points, miss, first, last).round(3), np.cumsum(size)
    seen[ends - size] = seen[ends - 1] = True
    filled = ~seen | np.repeat(quality < POOR, size)
    spans = [*map(slice, (ends - size)[usable].tolist(), ends[usable].tolist(), strict=True)]
    by_piece = [links[span] for span in spans], [filled[span] for span in spans]
    return Pieces(use, first[usable], last[usable], *by_piece, quality[usable])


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
    return matching.match(roads, Traces(*part, *index))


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
    counted = np.bincount(points.run, on_roads + points.jumps) + 2 * np.bincount(
        points.run[breaks], minlength=size
    )
    return np.minimum(own, (np.bincount(points.run, close) / counted.clip(1))[points.run[first]])
