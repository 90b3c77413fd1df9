"""Planned routes against Shanghai's test trips: python benchmarks/planning.py FOLDER RUN"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

import bayesirl as bi
from bayesirl.experiments.metrics import route_similarity

run = bi.load(sys.argv[2])
network, costs = run.network, -run.moves.reward.mean(0)
test = bi.read_trips(Path(sys.argv[1]) / "test.csv", network)
driven = defaultdict(set)
for path in test:
    driven[path[0], path[-1]].add(tuple(path))
for name, turn_costs in {"posterior mean": costs, "shortest": None}.items():
    scores = {
        ends: route_similarity(network.cheapest_path(turn_costs, *ends), paths)
        for ends, paths in driven.items()
    }
    table = pd.DataFrame([scores[p[0], p[-1]] for p in test], columns=["edit distance", "BLEU"])
    print(name, table.agg(["mean", "sem"]).round(3), sep="\n")

# What risk aversion does, between links at random.
fitted = np.bincount(np.concatenate(run.data.paths), minlength=network.n_links)
fitted = pd.Series(fitted, network.links.index)
ends = np.random.default_rng(0).choice(fitted.index[fitted > 0], (100, 2))
rows = [
    {
        "risk": risk,
        "mean": route.costs.mean(),
        "sd": route.costs.std(),
        "share of links never driven": (fitted[route.links] == 0).mean(),
        "share driven under 3 times": (fitted[route.links] < 3).mean(),
    }
    for risk in (0, 0.5, 0.9, 0.99)
    for route in (run.plan(*pair, risk) for pair in ends)
]
print(pd.DataFrame(rows).groupby("risk").mean().round(3).to_string())
