"""Bad trips planted among real ones: python benchmarks/detection.py FOLDER [SEED...]"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

import bayesirl as bi
from bayesirl.envs import Trips, TripSimulator
from bayesirl.experiments.metrics import auc
from bayesirl.planning.roads import length_ratio

folder = Path(sys.argv[1])
network = bi.read_network(folder / "links.csv", nodes=folder / "nodes.csv")
real, test = (bi.read_trips(folder / name, network) for name in ("train_10000.csv", "test.csv"))
test, MODELS = test.take(range(2000)), ("mixture", "rbirl")


def as_trips(paths):
    return Trips(network, [str(i) for i in range(len(paths))], paths)


def honest_log_prob(run):
    """Under the direct behaviours alone, by Bayes' rule."""
    scores = run.score(test)
    joint = scores["log_prob"] + np.log(scores["reliability"])
    return joint.mean() - np.log(run.shares["mean"]["direct"])


def unforeseen(simulator, paths):
    """Kinds of bad trip that played no part in choosing the model."""
    rng = simulator.rng

    def route(start, end, costs=None):
        return network.cheapest_path(None if costs is None else costs[network.to_link], start, end)

    def tour(path):
        stops = [path[0], *path[len(path) * np.array([2, 1]) // 3], path[-1]]
        return np.concatenate([path[:1], *(route(a, b)[1:] for a, b in pairwise(stops))])

    def loop(path):
        middle = len(path) // 2
        return np.append(simulator.circle(path[:middle]), path[middle:])

    side_streets = network.lengths * np.where(network.links["highway"] == "residential", 1, 4)
    makers = {
        "doubling back": tour,
        "a loop on the way": loop,
        "circling at the end": simulator.circle,
        "keeping to side streets": lambda path: route(path[0], path[-1], side_streets),
        "a wrong map": lambda path: route(
            path[0], path[-1], network.lengths * rng.lognormal(0, 2, network.n_links)
        ),
        "erratic": lambda path: simulator.honest(alpha=0.15),
    }
    usable = [path for path in paths if path[0] != path[-1]][:100]
    return {kind: as_trips([*map(make, usable)]) for kind, make in makers.items()}


planted, new = [], []
for seed in map(int, sys.argv[2:] or (11, 12)):
    sample = real.take(np.random.default_rng(seed).choice(len(real), 3000, replace=False))
    for share in 0.05, 0.1, 0.2, 0.4:
        simulator = TripSimulator(network, min_links=15, seed=seed)
        trips, kinds = simulator.plant(sample, share, ("vacant", "detour", "side"))
        good = kinds == "honest"
        planted.append(
            {"share": share, "method": "length ratio", "auc": auc(-length_ratio(trips), good)}
        )
        for model in MODELS:
            run = bi.fit_routes(network, trips, model=model)
            flagged = run.trips["p_anomalous"].to_numpy() > 0.5
            row = {"share": share, "method": model, "auc": auc(run.trips["reliability"], good)}
            row |= {"precision": pd.Series(~good[flagged]).mean(), "recall": flagged[~good].mean()}
            if (share, model) == (0.4, "mixture"):
                clean = bi.fit_routes(network, trips.take(np.flatnonzero(good)))
                row["honest loss"] = honest_log_prob(clean) - honest_log_prob(run)
            print(seed, row, flush=True)
            planted.append(row)

    kinds = unforeseen(simulator, test.paths) | {
        "3 to 6 times the shortest": as_trips([simulator.detour(3.3, 6) for _ in range(100)])
    }
    everything = as_trips([*test, *(path for trips in kinds.values() for path in trips)])
    kind = np.repeat(["real", *kinds], [len(test), *map(len, kinds.values())])
    scores = {
        model: bi.fit_routes(network, sample, model=model).score(everything) for model in MODELS
    }
    scores["length ratio"] = pd.DataFrame(
        {"reliability": -length_ratio(everything), "p_anomalous": np.nan}
    )
    for method, score in scores.items():
        for name in "real", *kinds:
            both, flagged = (
                np.isin(kind, ["real", name]),
                (score["p_anomalous"][kind == name] > 0.5).mean(),
            )
            area = (
                np.nan if name == "real" else auc(score["reliability"][both], kind[both] == "real")
            )
            new.append({"kind": name, "method": method, "auc": area, "flagged": flagged})

print(pd.DataFrame(planted).groupby(["method", "share"]).mean().round(3))
print("\nNew trips, after an ordinary fit")
print(pd.DataFrame(new).groupby(["kind", "method"]).mean().unstack().round(3).to_string())
