"""The default beside NUTS and another seed: python benchmarks/mixture_nuts.py FOLDER"""

import sys
import time
from pathlib import Path

import arviz_stats as azs
import jax

import bayesirl as bi
from bayesirl.fitting.results import run_of
from bayesirl.inference.laplace import approximate
from bayesirl.inference.nuts import Sampler
from bayesirl.inference.posterior import Posterior, judge
from bayesirl.inference.strategy import nuts_frame
from bayesirl.inference.target import Call, Target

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
# A fixed number of draws, since types of driver change places too slowly for every R̂ to pass.
began, problem = time.perf_counter(), bi.Problem.of(trips)
with jax.enable_x64():
    found = approximate(
        Target.of(Call(bi.models.mixture, (problem, problem.actions), traced=True)), 0
    )
    sampler = Sampler(found.target, 0.8)
    sampler.start(nuts_frame(found, 0), 4, 0)
    z, statistics = vars(sampler.run(200)).values()
    posterior = Posterior(found.target, "nuts", z, *judge(z, statistics), statistics)
    exact = run_of(
        posterior, problem, problem.coords, {"model": "mixture()", "inference": "nuts"}, 0
    )
cost = exact.tree["posterior"]["cost"]
print(
    f"{time.perf_counter() - began:.0f} s. {exact.info['convergence']}; costs' largest R̂ {azs.rhat(cost).max().item():.3f}, least ESS {azs.ess(cost).min().item():.0f}; {statistics['n_steps'].mean():.0f} steps a draw"
)
beside("NUTS", exact)
print(default.shares.round(3), exact.shares.round(3), sep="\n")
