"""Are the mixture's intervals and flags honest? python benchmarks/mixture_calibration.py [MODEL]"""

import sys

import numpy as np
import pandas as pd

import bayesirl as bi
from bayesirl.envs import Trips, TripSimulator, make_city
from bayesirl.experiments.calibration import flag_table, mixture_flags

SIZE, TRIPS, SEEDS = 8, 1000, (21, 22, 23)
# Each trip's α, and the share that are then replaced by detours and vacant walks.
CITIES = {
    "all reliable": (lambda rng: np.ones(TRIPS), 0),
    "a tenth with α = 0.3": (lambda rng: np.where(rng.random(TRIPS) < 0.1, 0.3, 1), 0),
    "α from 0.5 to 1": (lambda rng: rng.uniform(0.5, 1, TRIPS), 0),
    "a tenth bad": (lambda rng: np.ones(TRIPS), 0.1),
    "α from 0.5 to 1, a fifth bad": (lambda rng: rng.uniform(0.5, 1, TRIPS), 0.2),
}
model, rows = (sys.argv[1:] or ["mixture"])[0], []
for name, (alpha, bad) in CITIES.items():
    for seed in SEEDS:
        network, truth = make_city(SIZE, seed)
        simulator = TripSimulator(network, truth, min_links=2, seed=seed)
        paths = [simulator.honest(a) for a in alpha(np.random.default_rng(seed))]
        simulator.min_links = SIZE
        trips, kinds = simulator.plant(Trips(network, [*map(str, range(TRIPS))], paths), bad)
        run = bi.fit_routes(network, trips, model=model, draws=400)
        costs, flagged = run.costs, run.trips["p_anomalous"] > 0.5
        rows.append(
            {
                "city": name,
                "covered": ((costs["lower"] < truth) & (truth < costs["upper"])).mean(),
                "scale": costs["mean"].mean() / truth.mean(),
                "honest flagged": flagged[kinds == "honest"].mean(),
                "passed": run.converged and run.describes_data,
            }
        )
print(pd.DataFrame(rows).groupby("city", sort=False).mean().round(3), flush=True)
if model == "mixture":
    print(flag_table(**mixture_flags(5, seed=11)).round(3))
