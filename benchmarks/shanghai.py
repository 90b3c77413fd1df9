"""Held-out log-probability on the Shanghai trips: python benchmarks/shanghai.py FOLDER [MODEL...]"""

import sys
import time
from pathlib import Path

import bayesirl as bi

folder = Path(sys.argv[1])
network = bi.read_network(folder / "links.csv", nodes=folder / "nodes.csv")
test = bi.read_trips(folder / "test.csv", network)
for size in 100, 1000, 10000:
    for model in sys.argv[2:] or ("mixture", "rbirl", "birl"):
        start = time.perf_counter()
        run = bi.fit_routes(network, folder / f"train_{size}.csv", model=model)
        seconds, log_prob = time.perf_counter() - start, run.score(test)["log_prob"]
        print(
            f"{size:>6} trips  {model:<7}  log_prob {log_prob.mean():.3f} ± {log_prob.sem():.3f}  "
            f"{seconds:.0f} s  converged: {run.converged}",
            flush=True,
        )
