"""GPS fixes simulated along trips."""

import numpy as np
import pandas as pd

from bayesirl.data.gps.road_map import RoadMap
from bayesirl.data.times import UNIX_EPOCH
from bayesirl.data.trips import Trips

# In metres a second: the typical speed, and the sds of its log between trips and between links.
SPEED, TRIP_SD, LINK_SD = 8.0, 0.2, 0.3


def simulate_gps(
    trips: Trips, every: float = 10.0, noise: float = 10.0, seed: int = 0
) -> pd.DataFrame:
    """A table `trip,[driver],time,lon,lat`, from partway along each first link to the last.

    Times are by the local clock, from each trip's departure if it has one.

    Args:
        every: Seconds between fixes. There is one more on arrival.
        noise: The sd of their error along each axis, in metres.
    """
    road_map, rng = RoadMap.of(trips.network), np.random.default_rng(seed)
    roads, owners, seconds, places = road_map.roads, [], [], []
    # The links end to end on one line, so that a place on the roads is one number.
    begins = np.append(0, (roads.length + 1).cumsum())
    for i, path in enumerate(trips):
        lengths = roads.length[path] + 1e-6
        speeds = SPEED * np.exp(rng.normal(0, TRIP_SD) + rng.normal(0, LINK_SD, len(path)))
        entered = np.append(0, (lengths / speeds).cumsum())
        start, end = np.interp(
            rng.uniform(0.1, 0.9, 2) + np.array([0, len(path) - 1]),
            np.arange(len(entered)),
            entered,
        )
        times = np.append(np.arange(start, end, every), end)
        visit = np.searchsorted(entered, times, "right") - 1
        places.append(begins[path[visit]] + (times - entered[visit]) * speeds[visit])
        owners.append(np.full(len(times), i))
        seconds.append(times - start)
    trip, place = np.concatenate(owners), np.concatenate(places)
    segments = roads.segments
    marks = (begins[roads.segment_link, None] + segments[:, 4:]).ravel()
    corners = np.hstack([segments[:, :2], segments[:, :2] + segments[:, 2:4]]).reshape(-1, 2)
    x, y = (np.interp(place, marks, axis) + rng.normal(0, noise, len(place)) for axis in corners.T)
    if trips.network.in_degrees:
        x, y = road_map.project(x, y, inverse=True)

    departure = (
        np.full(len(trips), np.nan) if trips.times is None else trips.times[:, 0] - UNIX_EPOCH
    )
    departure = np.where(
        np.isnan(departure),
        pd.Timestamp("2024-01-01").timestamp() + 3600 * np.arange(len(trips)),
        departure,
    )
    table = pd.DataFrame({"trip": pd.array(trips.ids, "str")[trip]})
    if trips.drivers is not None:
        table["driver"] = pd.array(trips.drivers, "str")[trip]
    time = pd.to_datetime(departure[trip] + np.concatenate(seconds), unit="s").round("ms")
    return table.assign(time=time, lon=x, lat=y)
