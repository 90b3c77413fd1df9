"""The search for costs that differ by group, which begins from the fit of shared costs.

A mixture has many modes. From the prior's mean the two fits can end in different ones, and would
then differ more by that than by anything in the groups. The shared fit is also far cheaper.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesirl.data.trips import Trips
from bayesirl.inference.information import curvature_at
from bayesirl.inference.laplace import Approximation, around, recentred
from bayesirl.inference.mode import find_mode
from bayesirl.inference.scales import determined_effects, mackay_change
from bayesirl.inference.target import Target
from bayesirl.kernels.simd import LANES
from bayesirl.progress import progress

# In a group of fewer, their habits are the group's.
FEWEST_DRIVERS = 5
# The groups' sds have settled when no log of one changes by this much, or after so many rounds.
SETTLED, MOST_ROUNDS = 0.04, 8
# MacKay's rule converges slowly, so its steps are lengthened while they keep their direction.
STEP_FACTOR = 2.0
# The fit is there for small differences, so its centre settles this much closer than a shared one.
TIGHTER = 4


def from_shared_costs(target: Target, seed: int, at_mode: bool = False) -> Approximation:
    problem, actions = target.call.args
    plain = replace(problem, data=replace(problem.data, groups=None))
    shared = Target.of(target.call._replace(args=(plain, actions)))
    first = find_mode(shared.with_inputs(weights=target.inputs.weights), rough=True)
    z, target = target.start.copy(), target.with_params(first.target.params)
    for site, at in shared.sites.positions.items():
        z[target.sites.positions[site]] = first.z[at]
    names = [name for name in target.sites.scale_of if name not in shared.params]
    target = _with_scales(target, names, z, _clusters(problem.data))
    found = around(find_mode(target, rough=not at_mode, tune=False, start=z))
    return found if at_mode else recentred(found, seed, shared.size // TIGHTER)


def _with_scales(target: Target, names: list[str], z: np.ndarray, clusters: np.ndarray) -> Target:
    """MacKay's rule, on the effects that one Newton step from the shared fit would give.

    Trips are noisier than the model allows, and the rule would take that for effects. So the noise
    is measured, as the effects that are found when each cluster of trips is given a random sign.
    """
    (observed,), rng, size = target.sites.observed, np.random.default_rng(0), clusters.max() + 1
    weight = target.inputs.weights.get(observed, np.ones(len(clusters)))
    flips = [rng.permutation(np.resize([1.0, -1.0], size)) for _ in range(LANES // 2 - 1)]
    signed = (
        target.with_inputs(weights={observed: weight * signs[clusters]})
        for signs in (np.zeros(size), np.ones(size), *flips)
    )
    prior, *gradients = (np.asarray(one.value_and_grad(z)[1]) for one in signed)
    gradients = [gradients[0], *(one - prior for one in gradients[1:])]

    sites = [target.sites.positions[target.sites.scale_of[name]] for name in names]
    start = np.array([target.params[name] for name in names])
    now, last = np.ones(len(names)), np.zeros(len(names))
    with progress("pooling the groups", unit="round") as bar:
        for _ in range(MOST_ROUNDS):
            curvature, precision = curvature_at(target, z, rough=True), target.prior_precision(z)
            steps = curvature.solve(np.array(gradients)) ** 2 * precision
            found = np.array([steps[:, site].sum(1) for site in sites])
            determined, allowed = determined_effects(sites, precision, curvature)
            signal = np.maximum(found[:, 0] - found[:, 1:].mean(1), 0)
            change = mackay_change(now**2 * (signal + allowed.clip(0)), determined, now)
            now *= np.exp(np.where(change * last < 0, 1, STEP_FACTOR) * change.clip(-0.4, 0.4))
            target = target.with_params(dict(zip(names, map(np.asarray, start * now), strict=True)))
            last = change
            bar.update()
            if abs(change).max() < SETTLED:
                break
    return target


def _clusters(trips: Trips) -> np.ndarray:
    """Drivers have habits and work shifts, which would pass for a difference between groups."""
    if trips.drivers is not None:
        driver = pd.factorize(np.asarray(trips.drivers))[0]
        if all(len(set(driver[own])) >= FEWEST_DRIVERS for own in trips.members.values()):
            return driver
    return np.arange(len(trips))
