"""The ArviZ tree of a posterior: a model evaluated at every draw, and its params."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import xarray as xr

from bayesirl.inference.draws import over_numbers
from bayesirl.inference.posterior import Posterior
from bayesirl.inference.target import Target
from bayesirl.runs.tree import Coords, group, rounded, untied


def posterior_tree(
    posterior: Posterior,
    coords: Coords,
    seed: int,
    shown: Mapping[str, str] | None = None,
    pointwise: bool = True,
    exact: bool = True,
) -> xr.DataTree:
    """The draws, with plates as dimensions, and each observed site's `pointwise` log-likelihood.

    `shown` gives other names to some sites. A variable's attribute `site` is its site's own. Unless
    the tree is to be `exact`, its large arrays are `rounded`.
    """
    target, sites = posterior.target, posterior.target.sites
    compiled = target.jit(_at_draw if pointwise else _without_terms)
    shape, z = posterior.z.shape[:-1], posterior.z.reshape(-1, target.size)
    values, terms, variables = over_numbers(
        lambda i: compiled(z[i], np.array([seed, i], "u4")), shape, "log-likelihood"
    )
    if not exact:
        values = jax.tree.map(rounded, values)
        terms = {site: rounded(array, tail=True) for site, array in terms.items()}
    dims = dict(sites.dims)
    for site, own in variables.items():
        for name, value in own.items():
            name = f"{site}_{name}" if name in values else name
            values[name], dims[name] = value, [sites.source_dims[site]]
    groups = {"posterior": group(values, dims, coords, shown)}
    if terms:
        dims = {site: dims[site][: array.ndim - 2] for site, array in terms.items()}
        dims |= {site: [dim] for site, dim in sites.term_dims.items()}
        groups["log_likelihood"] = untied(group(terms, dims, coords))
        groups["observed_data"] = observed_group(target, coords)
    if posterior.statistics:
        groups["sample_stats"] = group(posterior.statistics, {}, {})
    if jax.tree.leaves(target.params):
        groups["params"] = params_group(target.params)
    return xr.DataTree.from_dict(groups)


def _at_draw(target: Target, z: jax.Array, seeds: jax.Array) -> tuple[dict[str, Any], ...]:
    """The sites' values; and each observed site's terms, and variables for the posterior."""
    key = jax.random.fold_in(jax.random.key(seeds[0]), seeds[1])
    values, observed = target.evaluate(z)
    found = {site: one.pointwise(key) for site, one in observed.items()}
    return values, *({site: pair[i] for site, pair in found.items()} for i in (0, 1))


def _without_terms(target: Target, z: jax.Array, seeds: jax.Array) -> tuple[dict[str, Any], ...]:
    values, _, variables = _at_draw(target, z, seeds)
    return values, {}, variables


def _statistics(target: Target, z: jax.Array) -> dict[str, jax.Array]:
    return {site: one.statistic()[None, None] for site, one in target.observations(z).items()}


def observed_group(target: Target, coords: Coords) -> xr.Dataset:
    """Each observed site's values, or its distribution's `statistic` of each term."""
    sites = target.sites
    own = {s: [dim] for s, dim in sites.term_dims.items() if hasattr(sites.kinds[s], "statistic")}
    arrays = jax.device_get(target.jit(_statistics, brief=True)(target.start))
    found = group(arrays, sites.dims | own, {**coords, "chain": [0], "draw": [0]})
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
