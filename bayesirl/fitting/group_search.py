"""The search for costs that differ by group, which begins from the fit of shared costs.

A mixture has many modes. From the prior's mean the two fits can end in different ones, and would
then differ more by that than by anything in the groups. The shared fit is also far cheaper.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesirl.data.trips import Trips
from bayesirl.inference.laplace import Approximation, approximate
from bayesirl.inference.mode import Simpler, find_mode
from bayesirl.inference.target import Target

# In a group of fewer, their habits are the group's.
FEWEST_DRIVERS = 5


def from_shared_costs(target: Target, seed: int, at_mode: bool = False) -> Approximation:
    problem, actions = target.call.args
    plain = replace(problem, data=replace(problem.data, groups=None))
    shared = Target.of(target.call._replace(args=(plain, actions)))
    mode = find_mode(shared.with_inputs(weights=target.inputs.weights), rough=True)
    return approximate(target, seed, at_mode, Simpler(mode, _clusters(problem.data)))


def _clusters(trips: Trips) -> np.ndarray:
    """Drivers have habits and work shifts, which would pass for a difference between groups."""
    if trips.drivers is not None:
        driver = pd.factorize(np.asarray(trips.drivers))[0]
        if all(len(set(driver[own])) >= FEWEST_DRIVERS for own in trips.members.values()):
            return driver
    return np.arange(len(trips))
