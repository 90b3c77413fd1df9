"""The default beside NUTS and another seed: python benchmarks/mixture_nuts.py FOLDER"""

import sys
import time
from pathlib import Path

import arviz_stats as azs

import bayesirl as bi

folder = Path(sys.argv[1])
network = bi.read_network(folder / "links.csv", nodes=folder / "nodes.csv")
trips = bi.read_trips(folder / "train_1000.csv", network)
default = bi.fit_routes(network, trips)
costs, p = default.costs, default.trips["p_anomalous"]


def beside(name, run):
    draws, other = run.tree["posterior"]["cost"], run.trips["p_anomalous"]
    inside = ((costs["lower"].values < draws) & (draws < costs["upper"].values)).mean().item()
    ratio = (costs["sd"] / run.costs["sd"]).quantile([0.05, 0.95]).round(2).tolist()
    apart = (((costs["mean"] - run.costs["mean"]) / run.costs["sd"]) ** 2).mean() ** 0.5
    print(
        f"{name}: {inside:.1%} of its cost draws are in the default's 90% intervals; means {apart:.2f} sd apart; "
        f"sd ratios {ratio}. It flags {(other > 0.5).sum()} and the default {(p > 0.5).sum()}, {((other > 0.5) & (p > 0.5)).sum()} "
        f"in common; p_anomalous differs by {(other - p).abs().mean():.3f} on average and {(other - p).abs().max():.2f} at most",
        flush=True,
    )


for seed in 1, 2:
    beside(f"seed {seed}", bi.fit_routes(network, trips, seed=seed))
began = time.perf_counter()
exact = bi.fit_routes(network, trips, inference="nuts", draws=200)
cost = exact.tree["posterior"]["cost"]
print(
    f"{time.perf_counter() - began:.0f} s. {exact.info['convergence']}; costs' largest R̂ {azs.rhat(cost).max().item():.3f}"
)
beside("NUTS", exact)
print(default.shares.round(3), exact.shares.round(3), sep="\n")
