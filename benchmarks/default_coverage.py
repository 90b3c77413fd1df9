"""Simulation-based calibration of RBIRL's default fit, on five times the experiment's problems."""

from bayesirl.experiments.calibration import small_city
from bayesirl.inference import calibrate
from bayesirl.inference.strategy import Method

found = calibrate(*small_city(), inference=Method(familiar=True), simulations=1000, seed=1)
print(found.summary().round(3).to_string())
