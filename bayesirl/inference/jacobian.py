"""Sparse Jacobians, from products with a few vectors where that is possible."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from bayesirl.kernels.simd import LANES

# A site of up to so many numbers is probed one number at a time.
FEW = 64
# So is one of up to so many, if nothing quicker works for it.
BEARABLE = 1000
# From rows [LANES, parameters] to their products with a Jacobian, [outputs, LANES].
Times = Callable[[np.ndarray], Any]


def by_columns(times: Times, size: int, columns: np.ndarray) -> sparse.csr_array:
    """The Jacobian, with zeros but in these columns."""
    parts = []
    for block in np.split(columns, range(LANES, len(columns), LANES)):
        probes = np.zeros((LANES, size))
        probes[np.arange(len(block)), block] = 1
        found = np.asarray(times(probes))
        filled = np.flatnonzero(found != 0)  # Several times as quick as SciPy's own conversion.
        parts.append((found.flat[filled], filled // LANES, block[filled % LANES]))
    values, *places = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csr_array((values, tuple(places)), (len(found), size))


def by_sites(times: Times, size: int, sites: Iterable[np.ndarray]) -> sparse.csr_array | None:
    """The Jacobian, if no output depends on two numbers of one large site, as with effects.

    Moving each number by its own index, and then each by 1, shows which one an output depends on.
    """
    large = [site for site in sites if len(site) > FEW]
    small = np.setdiff1d(np.arange(size), np.concatenate([np.empty(0, int), *large]))
    found = by_columns(times, size, small)
    for start in range(0, len(large), LANES // 3):
        group, probes = large[start : start + LANES // 3], np.zeros((LANES, size))
        for i, site in enumerate(group):
            probes[3 * i : 3 * i + 3, site] = np.ones(len(site)), site, np.cos(site)
        moved = np.asarray(times(probes)).T
        for i, site in enumerate(group):
            slope, indexed, check = moved[3 * i : 3 * i + 3]
            rows = np.flatnonzero(abs(slope) > 1e-12)
            columns = np.rint(indexed[rows] / slope[rows]).clip(0, size - 1).astype(int)
            part = sparse.csr_array((slope[rows], (rows, columns)), found.shape)
            if not np.allclose(part @ probes[3 * i + 2], check):
                if len(site) > BEARABLE:
                    return None
                part = by_columns(times, size, site)
            found += part
    return found
