"""`fastmm`'s side of matching.py, for a Python that has it. JSON goes in and comes out."""

import json
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path

import fastmm

# Candidates, radius, GPS error and reverse tolerance.
SETTINGS = [(8, 50, 50, 0), (8, 50, 10, 30), (16, 50, 20, 40), (16, 50, 50, 40)]


def match(edges, reach, folder, settings, traces):
    network = fastmm.Network()
    for link, (u, v, line) in enumerate(edges):
        network.add_edge(link, source=u, target=v, geom=[*map(tuple, line)])
    network.finalize()
    matcher = fastmm.FastMapMatch(
        network,
        fastmm.TransitionMode.SHORTEST,
        max_distance_between_candidates=reach,
        cache_dir=Path(folder),
    )
    (count, radius, error, tolerance), found, seconds = settings, {}, 0.0
    for trip, points in traces:
        points, start = [*map(tuple, points)], time.perf_counter()
        result = matcher.match(
            fastmm.Trajectory.from_xy_tuples(points),
            max_candidates=count,
            candidate_search_radius=radius,
            gps_error=error,
            reverse_tolerance=tolerance,
        )
        seconds += time.perf_counter() - start
        for part in result.subtrajectories:
            if path := [edge.edge_id for segment in part.segments for edge in segment.edges]:
                found.setdefault(trip, []).append([link for link, _ in groupby(path)])
    return found, seconds


def each_setting(edges, traces, reach, cores):
    """The paths; and the seconds of matching alone, and with the table of shortest paths."""
    with ProcessPoolExecutor(cores) as pool, tempfile.TemporaryDirectory() as folder:
        [*pool.map(time.sleep, [0.5] * cores)]
        start, job = time.perf_counter(), partial(match, edges, reach, folder)
        pool.submit(job, SETTINGS[0], []).result()
        setup = time.perf_counter() - start
        for settings in SETTINGS:
            start, shares = time.perf_counter(), [traces[i::cores] for i in range(cores)]
            results = [*pool.map(partial(job, settings), shares)]
            seconds = max(s for _, s in results), setup + time.perf_counter() - start
            yield {trip: paths for found, _ in results for trip, paths in found.items()}, seconds


if __name__ == "__main__":
    print(json.dumps([*each_setting(**json.load(sys.stdin))]))
