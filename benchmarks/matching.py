"""Matching simulated fixes along real trips: python benchmarks/matching.py DATA [OTHER_PYTHON]

DATA holds the folders shanghai and sanfrancisco. OTHER_PYTHON has `fastmm`, which is then timed too.
That has no build for a Python after 3.12.
"""

import json
import logging
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import bayesirl as bi
from bayesirl.data.gps import pieces
from bayesirl.data.gps.road_map import RoadMap
from bayesirl.envs import simulate_gps
from bayesirl.kernels.threads import cores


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


def theirs(network, fixes, every, python):
    """As `ours`, for each of fastmm's settings. The whole job includes projecting the fixes."""
    start = time.perf_counter()
    project, points = RoadMap.of(network).project, network.points
    xy = pd.DataFrame(np.column_stack(project(*points.to_numpy().T)), points.index)
    ends = pd.factorize(pd.concat([network.links["u"], network.links["v"]]))[0].reshape(2, -1)
    lines = (line.values.tolist() for _, line in xy.groupby(level=0))
    places = pd.DataFrame(np.column_stack(project(fixes["lon"], fixes["lat"])))
    job = {
        "edges": [*zip(*ends.tolist(), lines, strict=True)],
        "traces": [(trip, own.values.tolist()) for trip, own in places.groupby(fixes["trip"])],
        "reach": max(1000.0, 30.0 * every),
        "cores": cores(),
    }
    setup, script = time.perf_counter() - start, Path(__file__).with_name("matching_fastmm.py")
    answer = subprocess.check_output([python, script], input=json.dumps(job), text=True)
    for found, (alone, whole) in json.loads(answer.splitlines()[-1]):
        paths = {trip: [*map(np.array, parts)] for trip, parts in found.items()}
        yield paths, (alone, setup + whole)


logging.getLogger("bayesirl").setLevel(logging.ERROR)
for city in "shanghai", "sanfrancisco":
    folder = Path(sys.argv[1], city)
    network = bi.read_network(folder / "links.csv", nodes=folder / "nodes.csv")
    trips = bi.read_trips(folder / "test.csv", network)
    shapes = network.points.groupby(level=0).apply(lambda line: line.to_numpy().tobytes())
    ours(network, simulate_gps(trips.take(range(10))))
    for every in 10, 30, 60:
        fixes = simulate_gps(trips, every, noise=10, seed=100)
        runs = {"bayesirl": ours(network, fixes)}
        if sys.argv[2:]:
            tried = [*theirs(network, fixes, every, sys.argv[2])]
            runs["fastmm, best"] = max(tried, key=lambda run: sum(accuracy(trips, run[0])[:2]))
            runs["fastmm, fastest"] = min(tried, key=lambda run: run[1])
        for name, (found, seconds) in runs.items():
            scores = "recall {:.4f}  precision {:.4f}  false U-turns {:.2%}".format(
                *accuracy(trips, found)
            )
            merged = "{:.4f} {:.4f}".format(*accuracy(trips, found, pd.factorize(shapes)[0]))
            print(
                f"{city} {every} s, {len(fixes)} fixes  {name:16} {scores}  {seconds[0]:.3f} s alone, {seconds[1]:.2f} s in all  (identical links as one: {merged})",
                flush=True,
            )
