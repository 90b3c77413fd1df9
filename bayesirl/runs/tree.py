"""The groups of an ArviZ tree, from arrays of draws."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

log = logging.getLogger(__name__)

Coords = Mapping[str, Sequence[Any]]
# The relative size of what `untied` adds. It spans about a hundred steps of a float32.
JITTER = 1e-5
# An array of so many numbers is rounded, each to a step of at most this share of its posterior sd.
LARGE, STEP = 100_000, 1 / 12


def rounded(draws: np.ndarray, axes: int = 2, tail: bool = False) -> np.ndarray:
    """Draws along the first `axes`, without the digits that are only noise, so that they compress.

    Each step is a power of two. A draw moves by about 0.02 sd, and a mean far less. The lower
    `tail`, whose shape LOO fits, can be given finer steps.
    """
    if draws.size < LARGE or len(rows := draws.reshape(-1, *draws.shape[axes:])) < 20:
        return draws
    sample = np.sort(rows[:: -(-len(rows) // 64)].T).T
    with np.errstate(all="ignore"):
        sd = (sample[-1 - len(sample) // 4] - sample[len(sample) // 4]) / 1.35
        step = np.exp2(np.floor(np.log2(STEP * sd)))
        step = np.where((step > 1e-20) & (step < np.inf), step, 2.0**-70).astype(rows.dtype)
        if tail:
            step = np.where(rows <= sample[len(sample) // 5], step / 16, step)
        ends = rows.min(0), rows.max(0)
        # Within the draws' own range, so that a positive cost stays positive.
        found = np.clip(np.rint(rows / step) * step + 0, *ends)
    return np.where(np.isfinite(found), found, rows).reshape(draws.shape)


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
        axes[site] = ["chain", "draw", *map(dimension, named, array.shape[2:], strict=False)]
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
