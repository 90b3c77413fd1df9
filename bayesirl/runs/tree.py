"""ArviZ trees from posterior draws."""

import logging
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import jax
import numpy as np
import xarray as xr

from bayesirl.inference.draws import over_draws
from bayesirl.inference.posterior import Posterior
from bayesirl.inference.target import Target

log = logging.getLogger(__name__)

Coords = Mapping[str, Sequence[Any]]
# The relative size of what `untied` adds. It spans about a hundred steps of a float32.
JITTER = 1e-5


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


def untied(terms: xr.Dataset) -> xr.Dataset:
    """Log densities, with a trace of noise on each term whose lowest draws are all but equal.

    A trip with no real choice is such a term, and ArviZ raises an error when it fits that tail.
    """
    for array in terms.data_vars.values():
        values, draws = array.values, array.shape[0] * array.shape[1]
        least = values.min((0, 1))
        size = JITTER * np.maximum(np.abs(np.nan_to_num(least)), 1)
        # A quarter of the tail that ArviZ fits.
        tied = (values <= least + size / 10).sum((0, 1)) > max(
            min(draws / 20, draws**0.5 * 0.75), 1
        )
        if tied.any():
            noise = np.random.default_rng(0).permutation(draws).reshape(*array.shape[:2], 1) / draws
            values[:, :, tied] -= noise * np.asarray(size)[tied]
    return terms


def thinned(tree: xr.DataTree, draws: int | None) -> xr.DataTree:
    """With evenly spaced draws, at least this many in all if it has them."""
    sizes = tree["posterior"].sizes
    step = max(sizes["chain"] * sizes["draw"] // draws, 1) if draws else 1
    return tree.isel(draw=slice(None, None, step))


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


def group(
    arrays: Mapping[str, np.ndarray],
    dims: Mapping[str, list[str]],
    coords: Coords,
    shown: Mapping[str, str] | None = None,
) -> xr.Dataset:
    """netCDF takes no `/` in a name, so that becomes `.`, and a name that is taken gains a `_`."""
    sizes = {"chain": -1, "draw": -1} | {dim: len(labels) for dim, labels in coords.items()}
    shown = shown or {}

    def dimension(dim: str, size: int) -> str:
        dim = dim.replace("/", ".")
        while sizes.setdefault(dim, size) != size:
            dim += "_"
        return dim

    axes = {}
    for site, array in arrays.items():
        named = dims.get(site, [])
        named = [*named, *(f"{site}_dim_{i}" for i in range(array.ndim - 2 - len(named)))]
        axes[site] = ["chain", "draw", *map(dimension, named, array.shape[2:])]
    used = {dim for named in axes.values() for dim in named}
    variables: dict[str, Any] = {}
    for site, array in arrays.items():
        name = plain = shown.get(site, site).replace("/", ".")
        while name in used or name in variables or (name != site and name in arrays.keys() - shown):
            name += "_"
        if name != plain:
            log.warning("the site %r is named %r in the run", shown.get(site, site), name)
        variables[name] = axes[site], array, {"site": site}
    data = xr.Dataset(variables, attrs={"sample_dims": ["chain", "draw"]})
    return data.assign_coords({d: coords.get(str(d), np.arange(n)) for d, n in data.sizes.items()})


def by_site(node: Any) -> dict[str, xr.DataArray]:
    """The variables of a `group`, by their sites."""
    return {array.attrs.get("site", name): array for name, array in node.data_vars.items()}
