"""The ArviZ tree of a posterior: a model evaluated at every draw, and its params."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import jax
import numpy as np
import xarray as xr

from bayesirl.inference.draws import over_draws
from bayesirl.inference.posterior import Posterior
from bayesirl.inference.target import Target
from bayesirl.runs.tree import Coords, group, untied


def posterior_tree(
    posterior: Posterior,
    coords: Coords,
    seed: int,
    shown: Mapping[str, str] | None = None,
    pointwise: bool = True,
) -> xr.DataTree:
    """The draws, with plates as dimensions, and each observed site's `pointwise` log-likelihood.

    `shown` gives other names to some sites. A variable's attribute `site` is its site's own.
    """
    target, draws = posterior.target, count()
    dims, term_dims = dict(target.sites.dims), {}

    def evaluate(target: Target, z: jax.Array, draw: int) -> tuple[dict[str, jax.Array], ...]:
        key, values, terms = jax.random.fold_in(jax.random.key(seed), draw), target.values(z), {}
        for site, one in target.observations_at(values).items():
            terms[site], variables = one.pointwise(key)
            own = getattr(one.distribution, "term_dim", None)
            term_dims[site] = [own] if own else dims[site][: terms[site].ndim]
            for name, value in variables.items():
                name = f"{site}_{name}" if name in values else name
                values[name], dims[name] = value, [one.distribution.source_dim]
        return values, terms if pointwise else {}

    compiled = target.jit(evaluate, target.small)
    values, terms = over_draws(lambda z: compiled(z, next(draws)), posterior.z, "log-likelihood")
    groups = {"posterior": group(values, dims, coords, shown)}
    if terms:
        groups["log_likelihood"] = untied(group(terms, term_dims, coords))
        groups["observed_data"] = observed_group(target, coords)
    if posterior.statistics:
        groups["sample_stats"] = group(posterior.statistics, {}, {})
    if jax.tree.leaves(target.params):
        groups["params"] = params_group(target.params)
    return xr.DataTree.from_dict(groups)


def observed_group(target: Target, coords: Coords) -> xr.Dataset:
    """Each observed site's values, or its distribution's `statistic` of each term."""
    dims = dict(target.sites.dims)

    def statistics(target: Target, z: jax.Array) -> dict[str, jax.Array]:
        found = target.observations(z)
        for site, (distribution, *_) in found.items():
            if hasattr(distribution, "statistic") and hasattr(distribution, "term_dim"):
                dims[site] = [distribution.term_dim]
        return {site: one.statistic()[None, None] for site, one in found.items()}

    arrays = jax.device_get(target.jit(statistics, brief=True)(target.start))
    found = group(arrays, dims, {**coords, "chain": [0], "draw": [0]})
    return found.isel(chain=0, draw=0, drop=True).drop_attrs(deep=False)


def params_group(params: Any) -> xr.Dataset:
    """Each array within some nested dicts. Its attribute `path` says where it was."""
    leaves = enumerate(jax.tree.leaves_with_path(params))
    return xr.Dataset(
        {
            f"array_{i}": (
                [f"axis_{i}_{k}" for k in range(np.ndim(array))],
                np.asarray(array),
                {"path": _path_text(path)},
            )
            for i, (path, array) in leaves
        }
    )


def restored(params: Any, stored: Mapping[Any, xr.DataArray]) -> Any:
    """These params, with the values that a `params_group` has for them."""
    arrays = {array.attrs["path"]: array.values for array in stored.values()}
    return jax.tree.map_with_path(lambda path, value: arrays.get(_path_text(path), value), params)


def _path_text(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
