"""Tell sensor spikes and codes for "missing" from the long tail of a real attribute."""

import numpy as np

NINES = 10.0 ** np.arange(2, 13) - 1
# The largest numbers of 16 and 32 bits, and the million that routers write for "never".
CEILINGS = [2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1, 1e6]
# A tail thins out by degrees. A value this many times farther out than the next one is not in it.
GAP = 10.0
LENGTH_GAP = 30.0  # Wider, since a wild length is refused and not just set apart.
MANY = 5  # A measurement is not the same on so many rows by chance.


def wild_values(values: np.ndarray) -> np.ndarray:
    """Which values are codes, or lie far beyond all the others. Two values are an indicator."""
    known = np.isfinite(values)
    if len(np.unique(values[known])) < 3:
        return np.zeros(len(values), bool)
    coded = _codes(values)
    distance = np.abs(values - np.median(values[known & ~coded]))
    return coded | _beyond_a_gap(np.where(coded, np.nan, distance), GAP)


def wild_lengths(lengths: np.ndarray) -> np.ndarray:
    """Which lengths are codes, or dwarf all the others."""
    coded = _codes(lengths) & (lengths > 99)
    # A handful of links has no tail to compare with.
    gap = LENGTH_GAP if len(lengths) >= 20 else LENGTH_GAP**2
    return coded | _beyond_a_gap(np.where(coded, np.nan, lengths), gap, by_rows=True)


def _codes(values: np.ndarray) -> np.ndarray:
    """Such as 9999 well above the rest or on many rows, and −999 well below them."""
    suspect = np.isin(np.abs(values), [*NINES, *CEILINGS]) | (values == -1)
    rest = values[np.isfinite(values) & ~suspect]
    if not len(rest):
        return np.zeros(len(values), bool)
    codes, commonest = [], np.unique(rest, return_counts=True)[1].max()
    for code, count in zip(*np.unique(values[suspect], return_counts=True), strict=True):
        if code == -1:  # Also a tunnel's `layer`, among zeros.
            is_code = rest.min() > 0
        else:
            is_code = abs(code) > 2 * np.abs(rest).max() or code < min(2 * rest.min(), 0)
            is_code |= count >= MANY and abs(code) >= 9999 and code != 1e6
            is_code |= count >= MANY * commonest and abs(code) == 999
        codes += [code] if is_code else []
    return np.isin(values, codes)


def _beyond_a_gap(distance: np.ndarray, gap: float, by_rows: bool = False) -> np.ndarray:
    """Which distances lie past the first wide gap in the outer half of them."""
    levels, counts = np.unique(distance[distance > 0], return_counts=True)
    outer = 2 * counts.cumsum()[:-1] >= counts.sum()
    if not by_rows:  # One value may fill most rows.
        outer |= 2 * np.arange(1, len(levels)) >= len(levels)
    wide = np.flatnonzero(outer & (levels[1:] > gap * levels[:-1]))
    return distance > (levels[wide[0]] if len(wide) else np.inf)
