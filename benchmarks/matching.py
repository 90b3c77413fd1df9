"""Matching simulated fixes along real trips: python benchmarks/matching.py DATA

DATA holds the folders shanghai and sanfrancisco. `fastmm` is timed too, if it is installed.
"""

import logging
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import bayesirl as bi
from bayesirl.data.gps import pieces
from bayesirl.data.gps.road_map import RoadMap
from bayesirl.envs import simulate_gps
from bayesirl.kernels.threads import cores

# fastmm's candidates, radius, GPS error and reverse tolerance, of which the best is reported.
SETTINGS = [(8, 50, 50, 0), (8, 50, 10, 30), (16, 50, 20, 40), (16, 50, 50, 40)]


def accuracy(trips, found, same=None):
    """Recall and precision of links, the ends aside; and the share of trips with a false U-turn."""
    links = trips.network.links
    u, v = pd.factorize(pd.concat([links["u"], links["v"]]))[0].reshape(2, -1)
    same = np.arange(len(links)) if same is None else same

    def u_turns(path):
        back = (u[path[:-1]] == v[path[1:]]) & (u != v)[path[1:]]
        return {frozenset((u[link], v[link])) for link in path[1:][back]}

    counts = np.zeros(5)
    for trip, true in zip(trips.ids, trips, strict=True):
        parts = found.get(trip, [])
        path = np.concatenate([np.empty(0, int), *parts])
        wanted, claimed = set(same[true[1:-1]]), set(same[path[1:-1]])
        invented = set().union(*map(u_turns, parts)) - u_turns(true)
        counts += (
            len(wanted & set(same[path])),
            len(wanted),
            len(claimed & set(same[true])),
            len(claimed),
            bool(invented),
        )
    return counts[0] / counts[1], counts[2] / counts[3], counts[4] / len(trips)


def ours(network, fixes):
    """The paths; and the seconds of matching alone, and of the whole job with its index."""
    inner, alone = pieces._matched, []

    def timed(*args):
        start, result = time.perf_counter(), inner(*args)
        alone.append(time.perf_counter() - start)
        return result

    start = time.perf_counter()
    with mock.patch.object(pieces, "_matched", timed):
        matched = bi.match(replace(network), fixes)
    seconds, found = (alone[0], time.perf_counter() - start), {}
    for trip, path in zip(matched.ids, matched, strict=True):
        found.setdefault(trip.split("_")[0], []).append(path)
    return found, seconds


def fastmm_share(edges, traces, reach, folder, settings):
    import fastmm

    network = fastmm.Network()
    for link, (u, v, line) in enumerate(edges):
        network.add_edge(link, source=u, target=v, geom=line)
    network.finalize()
    matcher = fastmm.FastMapMatch(
        network,
        fastmm.TransitionMode.SHORTEST,
        max_distance_between_candidates=reach,
        cache_dir=Path(folder),
    )
    (count, radius, error, tolerance), found, seconds = settings, {}, 0.0
    for trip, points in traces:
        start = time.perf_counter()
        result = matcher.match(
            fastmm.Trajectory.from_xy_tuples(points),
            max_candidates=count,
            candidate_search_radius=radius,
            gps_error=error,
            reverse_tolerance=tolerance,
        )
        seconds += time.perf_counter() - start
        for part in result.subtrajectories:
            path = np.array([edge.edge_id for segment in part.segments for edge in segment.edges])
            if len(path):
                found.setdefault(trip, []).append(path[np.diff(path, prepend=-1) != 0])
    return found, seconds


def theirs(network, fixes, every, pool):
    """In a process for each core. The whole job includes its table of shortest paths."""
    start = time.perf_counter()
    project, points = RoadMap.of(network).project, network.points
    xy = pd.DataFrame(np.column_stack(project(*points.to_numpy().T)), points.index)
    u, v = (
        pd.factorize(pd.concat([network.links["u"], network.links["v"]]))[0].reshape(2, -1).tolist()
    )
    edges = [
        *zip(
            u,
            v,
            ([*map(tuple, line.values.tolist())] for _, line in xy.groupby(level=0)),
            strict=True,
        )
    ]
    places = pd.DataFrame(np.column_stack(project(fixes["lon"], fixes["lat"])))
    traces = [
        (trip, [*map(tuple, own.values.tolist())]) for trip, own in places.groupby(fixes["trip"])
    ]
    with tempfile.TemporaryDirectory() as folder:
        reach = max(1000.0, 30.0 * every)
        pool.submit(fastmm_share, edges, [], reach, folder, SETTINGS[0]).result()
        setup = time.perf_counter() - start
        for settings in SETTINGS:
            start = time.perf_counter()
            jobs = [
                pool.submit(fastmm_share, edges, traces[i :: cores()], reach, folder, settings)
                for i in range(cores())
            ]
            results = [job.result() for job in jobs]
            seconds = max(s for _, s in results), setup + time.perf_counter() - start
            yield (
                {k: p for found, _ in results for k, p in found.items()},
                seconds,
            )


if __name__ == "__main__":
    logging.getLogger("bayesirl").setLevel(logging.ERROR)
    with ProcessPoolExecutor(cores(), get_context("spawn")) as pool:
        for city in "shanghai", "sanfrancisco":
            folder = Path(sys.argv[1], city)
            network = bi.read_network(folder / "links.csv", nodes=folder / "nodes.csv")
            trips = bi.read_trips(folder / "test.csv", network)
            [*pool.map(time.sleep, [0.5] * cores())]
            shapes = network.points.groupby(level=0).apply(lambda line: line.to_numpy().tobytes())
            ours(network, simulate_gps(trips.take(range(10))))
            for every in 10, 30, 60:
                fixes = simulate_gps(trips, every, noise=10, seed=100)
                runs = {"bayesirl": ours(network, fixes)}
                if find_spec("fastmm"):
                    tried = [*theirs(network, fixes, every, pool)]
                    best = max(tried, key=lambda run: sum(accuracy(trips, run[0])[:2]))
                    runs |= {
                        "fastmm, best": best,
                        "fastmm, fastest": min(tried, key=lambda run: run[1]),
                    }
                for name, (found, seconds) in runs.items():
                    scores = "recall {:.4f}  precision {:.4f}  false U-turns {:.2%}".format(
                        *accuracy(trips, found)
                    )
                    merged = "{:.4f} {:.4f}".format(
                        *accuracy(trips, found, pd.factorize(shapes)[0])
                    )
                    print(
                        f"{city} {every} s, {len(fixes)} fixes  {name:16} {scores}  {seconds[0]:.3f} s alone, {seconds[1]:.2f} s in all  (identical links as one: {merged})",
                        flush=True,
                    )
