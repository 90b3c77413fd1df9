"""ArviZ trees from posterior draws."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

import jax
import numpy as np
import xarray as xr

from bayesirl.inference.posterior import Posterior
from bayesirl.inference.target import Target
from bayesirl.progress import progress


def over_draws(function: Callable[[np.ndarray], Any], z: np.ndarray, description: str) -> Any:
    """`function` at each row of `z` [..., parameters], stacked in float32."""
    rows, stacked = z.reshape(-1, z.shape[-1]), None
    with progress(description, len(rows), "draw") as bar:
        for i, row in enumerate(rows):
            values, structure = jax.tree.flatten(function(row))
            stacked = stacked or [np.empty((len(rows), *v.shape), np.float32) for v in values]
            for array, value in zip(stacked, values, strict=True):
                array[i] = value
            bar.update()
    return jax.tree.unflatten(
        structure, [a.reshape(*z.shape[:-1], *a.shape[1:]) for a in stacked or ()]
    )


def posterior_tree(
    target: Target,
    posterior: Posterior,
    coords: Mapping[str, Sequence[Any]],
    pointwise: Callable[[Any, jax.Array], tuple[jax.Array, dict[str, jax.Array]]],
    unit: str,
    seed: int,
) -> xr.DataTree:
    """The posterior, with plates as dimensions, and the log-likelihood of each `unit`.

    `pointwise(distribution, key)` gives that log-likelihood from the observed site's distribution,
    and any further variables for the posterior.
    """

    @target.compile
    def evaluate(z: jax.Array, draw: int) -> tuple[dict[str, jax.Array], jax.Array]:
        key = jax.random.fold_in(jax.random.key(seed), draw)
        log_likelihood, more = pointwise(target.likelihood(z), key)
        return target.sites(z) | more, log_likelihood

    draws = count()
    sites, log_likelihood = over_draws(
        lambda z: evaluate(z, next(draws)), posterior.z, "log-likelihood"
    )

    def group(arrays: Mapping[str, np.ndarray], dims: Mapping[str, list[str]]) -> xr.Dataset:
        variables = {}
        for name, array in arrays.items():
            named = ["chain", "draw", *dims.get(name, ())]
            variables[name] = (
                [*named, *(f"{name}_dim_{i}" for i in range(array.ndim - len(named)))],
                array,
            )
        data = xr.Dataset(variables, attrs={"sample_dims": ["chain", "draw"]})
        return data.assign_coords(
            {d: coords.get(str(d), np.arange(n)) for d, n in data.sizes.items()}
        )

    groups = {
        "posterior": group(sites, target.dims),
        "log_likelihood": group({target.observed: log_likelihood}, {target.observed: [unit]}),
    }
    if posterior.statistics:
        groups["sample_stats"] = group(posterior.statistics, {})
    return xr.DataTree.from_dict(groups)
