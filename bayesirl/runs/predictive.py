"""Draws from a fitted model's prior and predictive distributions."""

import logging
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import xarray as xr
from jax import Array
from numpyro import handlers

from bayesirl.errors import InputError
from bayesirl.inference.draws import over_numbers
from bayesirl.inference.simulate import forward, log_prior, obstacles
from bayesirl.inference.strategy import NUTS_DRAWS, Method, infer
from bayesirl.inference.target import Target
from bayesirl.planning.walks import Walks
from bayesirl.progress import progress
from bayesirl.runs.posterior_tree import observed_group
from bayesirl.runs.tree import by_site, group, untied

log = logging.getLogger(__name__)

Latent = list[dict[str, np.ndarray]]


class Predictive:
    """A model, and the values of its latent sites at each posterior draw. Use it under `tracing`.

    Args:
        unknown_prior: Why the model's prior may not be the one that was fitted, if so.
    """

    def __init__(self, target: Target, latent: Latent, seed: int, unknown_prior: str = "") -> None:
        self.target, self.latent, self.seed = target, latent, seed
        self.unknown_prior, (prior, self.stuck, self.weighted) = unknown_prior, obstacles(target)
        self._not_forwards = "; ".join(prior.values())
        self.sites = [site for site in target.sites.observed if site not in self.stuck]

    @cached_property
    def _prior(self) -> tuple[Latent, str]:
        """The latent values to fix for each draw of the prior, or why there can be none.

        A draw forwards fixes none. A prior with factors is sampled as a posterior is.
        """
        target, size = self.target, len(self.latent)
        if self.unknown_prior or not (self._not_forwards and target.sites.factors):
            return [{}] * size, self.unknown_prior or self._not_forwards
        model = handlers.substitute(target.call.model, target.params)
        hidden = handlers.block(model, hide=[*target.sites.observed, *target.params])
        fixed = Target.of(target.call._replace(model=hidden))
        found = infer(fixed, Method("nuts", max(size, NUTS_DRAWS), self.seed))
        if found.problems:
            return [], f"{self._not_forwards}, and NUTS does not converge on the prior"
        draws = jax.device_get([*map(fixed.jit(Target.values), found.thinned(size)[:size])])
        return [{site: draw[site] for site in target.sites.positions} for draw in draws], ""

    def replications(self, draws: int, prior: bool) -> Iterator[dict[str, Any]]:
        """New data for each observed site, from posterior draws in a random order or the prior."""
        if why := (prior and self._prior[1]) or "; ".join(self.stuck.values()):
            raise InputError(f"this model cannot be simulated: {why}")
        if not self.sites:
            raise InputError("this model has no observed site to simulate")
        order = np.resize(np.random.default_rng(self.seed).permutation(len(self.latent)), draws)

        def data(target: Target, latent: Mapping[str, Array], draw: int) -> dict[str, Any]:
            new = forward(target, latent, self.sites, self._key(draw, prior))[1]
            return {site: one.value for site, one in new.items()}

        cut = total = 0
        with progress("simulating", draws, "draw") as bar:
            for draw, row in enumerate(order):
                found = self.target.jit(data)((self._prior[0] if prior else self.latent)[row], draw)
                for walks in (found := jax.device_get(found)).values():
                    if isinstance(walks, Walks):
                        cut, total = cut + walks.cut, total + len(walks.steps)
                yield found
                bar.update()
        if cut:
            log.warning("%d of %d simulated trips never ended, and were cut short", cut, total)

    def groups(self, tree: xr.DataTree) -> dict[str, xr.Dataset]:
        """What `Run.full_tree` adds to a tree of the same draws, named and labelled as that is."""
        target, posterior = self.target, tree["posterior"]
        shape = posterior.sizes["chain"], posterior.sizes["draw"]
        fitted = [tree[name] for name in ("posterior", "log_likelihood") if name in tree]
        coords = {str(d): index for node in fitted for d, index in node.dataset.indexes.items()}
        arrays = by_site(posterior)
        dims = target.sites.dims | {site: [*map(str, a.dims[2:])] for site, a in arrays.items()}
        names = {site: str(array.name) for site, array in arrays.items()}

        def over(function: Any, description: str, prior: bool = False) -> Any:
            compiled, given = target.jit(function), self._prior[0] if prior else self.latent
            return over_numbers(lambda i: compiled(given[i], i), shape, description)

        def simulated(prior: bool, target: Target, latent: Any, draw: int) -> tuple[Any, Any]:
            values, new = forward(target, latent, self.sites, self._key(draw, prior))
            return values if prior else {}, {site: one.statistic() for site, one in new.items()}

        found = {}
        if not self.unknown_prior:
            densities = over(lambda target, latent, _: log_prior(target, latent), "log prior")
            batch = {site: dims.get(site, [])[: a.ndim - 2] for site, a in densities.items()}
            found["log_prior"] = group(densities, batch, coords, names)
            if all((array == array[:1, :1]).all() for array in densities.values()):
                untied(found["log_prior"])  # A flat prior has no tail for ArviZ to fit.
        new = {}
        if why := self._prior[1]:
            log.warning("the prior's groups are left out, since %s", why)
        else:
            values, new["prior_predictive"] = over(partial(simulated, True), "prior", True)
            found["prior"] = group(values, dims, coords, names)
        for why in self.stuck.values():
            log.warning("the predictive groups leave out a site, since %s", why)
        if self.sites:
            new["posterior_predictive"] = over(partial(simulated, False), "predicting")[1]
            # Earlier formats hold the raw values.
            found["observed_data"] = observed = observed_group(target, coords)
            found |= {name: _like(observed, draws, coords) for name, draws in new.items()}
        return found

    def _key(self, draw: int, prior: bool) -> Array:
        return jax.random.fold_in(jax.random.key(self.seed), 2 * draw + prior)


def _like(observed: xr.Dataset, draws: dict[str, np.ndarray], coords: Any) -> xr.Dataset:
    """Draws of some observed sites. ArviZ tells counts from measurements by their type."""
    real = by_site(observed)
    for site, array in draws.items():
        if real[site].dtype.kind in "biu" and (abs(array) < 2**31).all() and not (array % 1).any():
            draws[site] = array.astype(np.int32)
    return group(draws, {site: [*map(str, real[site].dims)] for site in draws}, coords)
