"""Simulation-based calibration of RBIRL's default fit, on 1,000 of the experiment's problems."""

import numpy as np

from bayesirl.experiments.calibration import small_city
from bayesirl.inference.calibration import Calibration, calibrate
from bayesirl.inference.strategy import Method
from bayesirl.workers import LocalWorkers


def ranks(seed):
    return calibrate(
        *small_city(), inference=Method(familiar=True), simulations=500, seed=seed
    ).ranks


if __name__ == "__main__":
    with LocalWorkers() as workers:
        halves = [*workers.map(ranks, (2, 3))]
    found = Calibration({name: np.vstack([half[name] for half in halves]) for name in halves[0]})
    print(found.summary().round(3).to_string())
