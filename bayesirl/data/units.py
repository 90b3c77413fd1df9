"""Lengths in metres."""

import numpy as np
import pyproj

from bayesirl.data.network import RoadNetwork

# Metres, feet, kilometres and miles.
UNITS = np.array([1, 0.3048, 1000, 1609.344])
# No network's typical link is so few metres long.
LEAST_TYPICAL = 10


def link_metres(network: RoadNetwork) -> np.ndarray:
    """[links], or NaN if that cannot be known.

    Longitudes and latitudes show the unit of `length`. Without them it is taken to be metres.
    """
    if network.measure != "length":
        return np.full(network.n_links, np.nan)
    given = network.links["length"].to_numpy(float)
    given = np.nan_to_num(given, nan=(typical := np.median(given[given > 0])))
    if network.in_degrees and (ends := network.segments) is not None:
        direct = pyproj.Geod(ellps="WGS84").inv(*ends.reshape(-1, 4).T)[2]
        if (known := (direct > 0) & (given > 0)).any():
            misses = abs(np.log(np.median(direct[known] / given[known]) / UNITS))
            return given * (UNITS[misses.argmin()] if misses.min() < 0.2 else np.nan)
    return given * (1 if typical >= LEAST_TYPICAL else np.nan)
