"""AUC for bad trips planted among real ones: python benchmarks/detection.py FOLDER [SEED...]"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesirl as bi
from bayesirl.envs import TripSimulator
from bayesirl.experiments.metrics import auc, length_ratio

folder = Path(sys.argv[1])
network = bi.read_network(folder / "links.csv", nodes=folder / "nodes.csv")
real = bi.read_trips(folder / "train_10000.csv", network)
rows = []
for seed in map(int, sys.argv[2:] or (11, 12, 13)):
    sample = real.take(np.random.default_rng(seed).choice(len(real), 3000, replace=False))
    simulator = TripSimulator(network, min_links=15, seed=seed)
    trips, kinds = simulator.plant(sample, 0.1)
    # Kinds that played no part in choosing the model, scored beside the trips that were fitted.
    others = {
        "erratic": [simulator.honest(alpha=0.15) for _ in range(100)],
        "circling": [simulator.circle(path) for path in sample.paths[:100]],
    }
    paths = [*trips.paths, *(path for paths in others.values() for path in paths)]
    everything = bi.envs.Trips(network, [str(i) for i in range(len(paths))], paths)
    kinds = np.append(kinds, np.repeat(list(others), 100))
    scores = {
        model: bi.fit_routes(network, trips, model=model, draws=200)
        .score(everything)["reliability"]
        .to_numpy()
        for model in ("rbirl", "birl")
    }
    groups = {"planted": ["detour", "vacant"]} | {
        kind: [kind] for kind in ("detour", "vacant", *others)
    }
    for method, score in (scores | {"length ratio": -length_ratio(everything)}).items():
        masks = {name: np.isin(kinds, ["honest", *bad]) for name, bad in groups.items()}
        found = {name: auc(score[mask], kinds[mask] == "honest") for name, mask in masks.items()}
        rows.append({"method": method, "seed": seed, **found})
table = pd.DataFrame(rows).set_index(["method", "seed"]).sort_index()
print(table.round(3), table.groupby("method").mean().round(3), sep="\n\n")
