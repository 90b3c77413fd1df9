"""Time and memory of the default fit on generated cities, each in a process of its own.

python benchmarks/city.py LINKS TRIPS DESTINATIONS    one city
python benchmarks/city.py PLOT.png                    a tenfold range of each

MODEL=rbirl in the environment fits that instead.
"""

import json
import os
import resource
import subprocess
import sys
import time

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse import csgraph

import bayesirl as bi
from bayesirl.fitting.memory import estimate

# Trips start within this cost of their destination, which makes them a few dozen links at most.
REACH = 65


def generate(links, trips, destinations):
    """Softmax drivers, a tenth of them with α = 0.3, walked together for each destination."""
    network, costs = bi.envs.make_city(round(0.5 + (links / 4) ** 0.5))
    rng, backward = np.random.default_rng(0), network.graph(costs[network.to_link]).T.tocsr()
    ahead = network.to_link[network.turn_table]
    entering = np.where(network.turn_table >= 0, costs[ahead], np.inf)
    paths, each = [], trips // destinations
    for end in rng.choice(network.n_links, destinations, replace=False):
        to_go = csgraph.dijkstra(backward, indices=end, limit=2 * REACH)
        walk = [rng.choice(np.flatnonzero((to_go > 0) & (to_go < REACH)), each)]
        alpha = np.where(rng.random((each, 1)) < 0.1, 0.3, 1)
        while ((here := walk[-1]) != end).any():
            logits = rng.gumbel(-alpha * (entering[here] + to_go[ahead[here]]).clip(max=1e9))
            walk.append(np.where(here == end, end, ahead[here, logits.argmax(1)]))
        paths += [path[: np.argmax(path == end) + 1].copy() for path in np.array(walk).T]
    return bi.envs.Trips(network, [str(i) for i in range(len(paths))], paths), costs


def one(*sizes):
    trips, costs = generate(*sizes)
    began = time.perf_counter()
    run = bi.fit_routes(trips.network, trips, model=(model := os.environ.get("MODEL", "mixture")))
    found = run.costs
    needed = estimate(trips, run.tree["posterior"].sizes["draw"], kernels=model != "mixture")
    return {
        "links": trips.network.n_links,
        "trips": len(trips),
        "destinations": sizes[2],
        "steps": sum(map(len, trips)),
        "seconds": round(time.perf_counter() - began),
        "GB": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 2),
        "estimated GB": round(sum(needed.values()) / 1e9, 2),
        "correlation": round(np.corrcoef(found["mean"], costs)[0, 1], 3),
        "covered": round(((found["lower"] < costs) & (costs < found["upper"])).mean(), 3),
        "converged": run.converged,
    }


def sweep(plot):
    def measure(sizes):
        line = subprocess.check_output([sys.executable, __file__, *map(str, sizes)], text=True)
        print(line, end="", flush=True)
        return json.loads(line)

    base, figure = np.array([3600, 3000, 300]), Figure((10, 4.5), layout="constrained")
    middle, panels = measure(base), figure.subplots(2, 3, sharex="col", sharey="row")
    for i, name in enumerate(["links", "trips", "destinations"]):
        low, high = (measure(np.where(np.arange(3) == i, base * k // 3, base)) for k in (1, 10))
        for axes, cost in zip(panels[:, i], ["seconds", "GB"], strict=True):
            sizes, costs = ([run[key] for run in (low, middle, high)] for key in (name, cost))
            axes.semilogx(sizes, costs, "o-")
            axes.set(xlabel=name, ylabel=cost)
            axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
            axes.minorticks_off()
            axes.label_outer()
            print(f"{name} × {high[name] / low[name]:.0f}: {cost} × {high[cost] / low[cost]:.1f}")
    for axes in panels[:, 0]:
        axes.set_ylim(0)
    figure.savefig(plot, dpi=80)


if len(sys.argv) == 2:
    sweep(sys.argv[1])
else:
    print(json.dumps(one(*map(int, sys.argv[1:]))))
