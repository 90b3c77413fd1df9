"""A network of 7,288 links, against travel time alone: python benchmarks/borlange.py FOLDER [MODEL]"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist

import bayesirl as bi
from bayesirl.models import Moves

began, folder = time.perf_counter(), Path(sys.argv[1])
network = bi.read_network(folder / "links.csv", turns=folder / "turns.csv")
trips = bi.read_trips(folder / "trips.csv", network)
order = np.random.default_rng(0).permutation(len(trips))
fitted, held = trips.take(order[366:]), trips.take(order[:366])
model = (sys.argv[2:] or ["mixture"])[0]
run = bi.fit_routes(network, fitted, model=model)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print(f"{time.perf_counter() - began:.0f} s, {peak:.1f} GB. {run.verdict}", flush=True)


def travel_time_only(problem):
    rate = numpyro.sample("rate", dist.LogNormal(0.0, 1.0))
    with numpyro.plate("link", network.n_links):
        return Moves.of(-numpyro.deterministic("cost", rate * network.lengths)[network.to_link])


baseline = bi.fit_routes(network, fitted, model="rbirl", rewards=travel_time_only, draws=50)
default, simple = (fit.score(held)["log_prob"] for fit in (run, baseline))
print(f"held-out log_prob {default.mean():.2f}, against {simple.mean():.2f} for travel time alone")
print(f"difference {(default - simple).mean():.2f} ± {(default - simple).sem():.2f}")
