"""Real vacant cabs: python benchmarks/sanfrancisco.py FOLDER [MODEL...]

With `figure OUT` in place of the models, it repeats the RBIRL paper's Figure 4 downtown.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesirl as bi
from bayesirl.data.labels import with_labels
from bayesirl.experiments import routes
from bayesirl.experiments.metrics import auc
from bayesirl.planning.roads import length_ratio

# The paper's region has about 500 links and 3,000 trips. Here so many trips need more links.
REGION = 1500


def whole_city(network, occupied, models):
    trips = bi.read_trips(folder / "train_5000.csv", network)
    good = occupied[list(trips.ids)]
    print(f"length ratio  AUC {auc(-length_ratio(trips), good):.3f}")
    for model in models:
        run = bi.fit_routes(network, trips, model=model)
        log_prob, flagged = (
            run.score(folder / "test.csv")["log_prob"],
            run.trips["p_anomalous"] > 0.5,
        )
        print(
            f"{model}  AUC {auc(run.trips['reliability'], good):.3f}  log_prob {log_prob.mean():.3f} ± {log_prob.sem():.3f}  "
            f"flags {flagged.sum()}, of which {(flagged & ~good).sum()} are vacant  converged: {run.converged}",
            flush=True,
        )


def downtown(network, occupied, out):
    trips = bi.read_trips(folder / "train_all.parquet", network)
    middles = network.segments.mean(1) * [np.cos(np.radians(37.8)), 1]
    centre = np.median(middles[np.concatenate(trips.paths)], 0)
    inside = np.isin(
        np.arange(network.n_links), np.argsort(np.hypot(*(middles - centre).T))[:REGION]
    )
    table = trips.take([i for i, path in enumerate(trips) if inside[path].all()]).to_frame()
    links = pd.read_csv(folder / "links.csv", dtype=str)[inside]
    trips = bi.read_trips(table, bi.read_network(links, nodes=folder / "nodes.csv"))
    trips = with_labels(trips, occupied[list(trips.ids)].map({True: "good", False: "bad"}))
    print(trips, trips.network, f"{trips.bad.mean():.0%} vacant", flush=True)
    methods = "mixture", "rbirl-paper", "gbirl-paper", "birl-paper"
    print(routes.run(out, trips, methods, shares=[0.1]))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    network = bi.read_network(folder / "links.csv", nodes=folder / "nodes.csv")
    occupied = pd.read_csv(folder / "labels.csv", dtype=str).set_index("trip")["occupied"] == "1"
    if sys.argv[2:3] == ["figure"]:
        downtown(network, occupied, Path(sys.argv[3]))
    else:
        whole_city(network, occupied, sys.argv[2:] or ("mixture", "rbirl"))
