"""RBIRL by NUTS on 1,000 trips, and the Gaussians beside it: python benchmarks/shanghai_nuts.py FOLDER"""

import sys
import time
from pathlib import Path

import arviz_stats as azs

import bayesirl as bi

folder, began = Path(sys.argv[1]), time.perf_counter()
network = bi.read_network(folder / "links.csv", nodes=folder / "nodes.csv")
exact = bi.fit_routes(network, folder / "train_1000.csv", model="rbirl", inference="nuts")
draws, steps = exact.tree["posterior"]["cost"], exact.tree["sample_stats"]["n_steps"].mean().item()
print(
    f"{time.perf_counter() - began:.0f} s, {draws.sizes['draw']} draws a chain, {steps:.0f} steps a "
    f"draw. Link costs: largest R̂ {azs.rhat(draws).max().item():.3f}, smallest bulk ESS "
    f"{azs.ess(draws).min().item():.0f}. {exact.verdict} {exact.info['convergence']}",
    flush=True,
)
for inference in "laplace", "mode":
    costs = bi.fit_routes(
        network, folder / "train_1000.csv", model="rbirl", inference=inference
    ).costs
    inside = ((costs["lower"].values < draws) & (draws < costs["upper"].values)).mean().item()
    ratio = (costs["sd"] / exact.costs["sd"]).quantile([0.05, 0.95]).round(2).tolist()
    print(f"{inference}: {inside:.1%} of NUTS draws in its 90% intervals; sd ratios {ratio}")
