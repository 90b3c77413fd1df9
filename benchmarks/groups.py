"""Are differences between groups recovered? python benchmarks/groups.py [FIRST_SEED]

With `periods FOLDER`, it predicts San Francisco's held-out trips with and without periods.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import bayesirl as bi
from bayesirl.envs import Trips, TripSimulator, make_graph

CITIES, TRIPS = 4, 1000


def differences(network, rng):
    links = network.links
    yield "none", np.zeros(len(links))
    yield "main roads", 1.0 * network.lengths * (links["highway"] == "primary").to_numpy()
    yield "every link", rng.normal(0, 0.4, len(links))
    yield "one street", 1.5 * (links["name"] == "Avenue 5").to_numpy()
    yield "six links", 2.0 * (rng.permutation(len(links)) < 6)


def planted(seeds):
    rows = []
    for seed in seeds:
        graph, costs = make_graph(6, seed)
        network, rng = bi.read_network(graph), np.random.default_rng(seed)
        costs = costs[network.links.index].to_numpy()
        for kind, truth in differences(network, rng):
            both = [
                TripSimulator(network, (costs + extra).clip(0.1), 5, seed + i)
                for i, extra in enumerate((0, truth))
            ]
            paths = [one.honest() for one in both for _ in range(TRIPS)]
            trips = Trips(network, [*map(str, range(len(paths)))], paths)
            trips = replace(trips, columns=pd.DataFrame({"side": np.repeat(["a", "b"], TRIPS)}))
            run = bi.fit_routes(network, trips, by="side", draws=300)
            found = run.difference("b", "a").assign(truth=both[1].costs - both[0].costs)
            rows.append(
                found.assign(kind=kind, planted=found["truth"].abs() > 0.3, converged=run.converged)
            )
    table = (
        pd.concat(rows).eval("covered = lower < truth < upper").eval("shown = lower * upper > 0")
    )
    table[["mean", "truth"]] = table[["mean", "truth"]].mul(
        np.where(table["truth"] < 0, -1, 1), axis=0
    )
    print(
        table.groupby(["kind", "planted"], sort=False)[
            ["truth", "mean", "sd", "covered", "shown", "converged"]
        ]
        .mean()
        .round(2)
    )


def by_period(folder):
    network = bi.read_network(folder / "links.csv", nodes=folder / "nodes.csv")
    runs = [bi.fit_routes(network, folder / "train_5000.csv", by=by) for by in (None, "period")]
    shared, own = (run.score(folder / "test.csv")["log_prob"] for run in runs)
    print(
        f"shared {shared.mean():.3f}, by period {own.mean():.3f}, gain {(own - shared).mean():.3f} ± {(own - shared).sem():.3f}, converged {[run.converged for run in runs]}"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["periods"]:
        by_period(Path(sys.argv[2]))
    else:
        first = int(sys.argv[1]) if sys.argv[1:] else 100
        planted(range(first, first + CITIES))
