"""From the mode of a reward's last layer to its draws, and the tree that a run keeps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bayesirl.fitting.preferences.dependence import sandwich
from bayesirl.fitting.preferences.last_layer import LastLayer, Mode
from bayesirl.inference import strategy
from bayesirl.inference.curvature import DenseCurvature
from bayesirl.inference.laplace import Approximation
from bayesirl.inference.posterior import LEAST_ESS, Posterior
from bayesirl.models.preferences import Items
from bayesirl.models.step_noise import Noise
from bayesirl.runs.posterior_tree import posterior_tree


@dataclass(frozen=True)
class Estimate:
    """The posterior for some items, with the mean and covariance of its weights."""

    items: Items
    posterior: Posterior
    mean: np.ndarray
    covariance: np.ndarray


def point(layer: LastLayer, items: Items, weights: np.ndarray, sites: dict[str, Any]) -> Estimate:
    """The weights that training found, with these values of the positive sites."""
    items = items._replace(prior_sd=np.ones(len(weights)))
    target = layer.target(items)
    z = target.start.copy()
    for name in sites.keys() & target.sites.positions.keys():
        z[target.sites.positions[name]] = np.log(sites[name])
    z[target.sites.positions["weight"]] = weights
    unknown = np.full((len(weights),) * 2, np.nan)
    return Estimate(items, Posterior(target, "point", z[None, None], [], {}), weights, unknown)


def infer(layer: LastLayer, mode: Mode, inference: str | None, draws: int, seed: int) -> Estimate:
    hessian, weights = layer.hessian(mode.items), mode.weights
    gaussian, probes = hessian.gaussian(mode.z, DenseCurvature(mode.precision))
    problems = [] if mode.converged else ["the search for the mode was still climbing"]
    found = Approximation(
        hessian.target, gaussian, problems, {"log_density": mode.log_density}, probes
    )
    method = strategy.Method(inference, draws, seed, search=lambda *_: found, familiar=True)
    posterior = strategy.infer(hessian.target, method)
    if posterior.gaussian is None:
        sampled = posterior.z[..., weights].reshape(-1, weights.sum())
        mean, covariance = sampled.mean(0), np.atleast_2d(np.cov(sampled.T))
        # Where the draws cannot tell their mean from the mode, the mode has no Monte Carlo error.
        error = np.sqrt(np.diag(covariance) / LEAST_ESS)
        mean = mode.z[weights] if (abs(mean - mode.z[weights]) < 3 * error).all() else mean
    else:
        root = posterior.gaussian.curvature.unwhiten(np.eye(len(weights)))[:, weights]
        mean, covariance = posterior.gaussian.centre[weights], root.T @ root
    estimate = Estimate(mode.items, posterior, mean, covariance)
    if layer.rankings.label is None or (layer.rankings.weights == 1).all():
        return estimate
    widening = sandwich(layer, mode, covariance)
    posterior.z[..., weights] = mean + (posterior.z[..., weights] - mean) @ widening.T
    return replace(estimate, covariance=widening @ covariance @ widening.T)


def head_tree(layer: LastLayer, estimate: Estimate, features: xr.Dataset, seed: int) -> xr.DataTree:
    # The result is kept in float32, which is twice as quick. Long sums stay in float64.
    items = estimate.items._replace(basis=estimate.items.basis.astype(np.float32))
    if isinstance(noise := items.variance, Noise):
        items = items._replace(variance=noise.narrowed())
    coords = layer.comparisons.coords | {"feature": list(features["feature"].values)}
    posterior = replace(estimate.posterior, target=layer.target(items))
    tree = posterior_tree(posterior, coords, seed, exact=False)
    covariance = ("feature", "other_feature"), estimate.covariance
    tree["head"] = features.assign(mean=("feature", estimate.mean), covariance=covariance)
    return tree
