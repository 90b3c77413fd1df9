"""What a table says of each trip besides its path, and which trips that keeps out of a fit."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesirl.data.tables import Table
from bayesirl.data.trips import Trips
from bayesirl.data.visits import listed

# Columns that say whether a taxi has a fare, and the one that matching adds.
METERS = "occupied", "occupancy", "meter", "meter_on", "hired", "passenger", "on_trip"
METER_OFF, VACANT = "meter_off", "the meter was off"
# The link that a trip under way is bound for.
DESTINATION = "destination"
# Under this quality a match is poor, and its links are only guesses.
POOR = 0.6


def drivers_of(table: Table, trip: np.ndarray, ids: pd.Index) -> tuple[Any, dict[int, str]]:
    """Each trip's driver if any is named, and the reason against each trip with several."""
    if "driver" not in table:
        return None, {}
    named = pd.DataFrame({"trip": trip, "driver": table.ids("driver", blank=True)})
    named = named[named["driver"] != ""].drop_duplicates()
    # Unnamed drivers are not all one person.
    drivers = ("(unknown, trip " + ids + ")").to_numpy(copy=True)
    drivers[named["trip"]] = named["driver"].to_numpy()
    shared = named[named.duplicated("trip", keep=False)].groupby("trip")["driver"]
    reasons = {code: f"more than one driver: {listed(names)}" for code, names in shared}
    return drivers if len(named) else None, reasons


def other_columns(
    table: Table, used: Collection[str], row: np.ndarray, trip: np.ndarray
) -> pd.DataFrame:
    """See `Trips.columns`. `trip` is that of each of some rows, and blank cells say nothing."""
    size, found = trip.max(initial=-1) + 1, {}
    for name in (name for name in table.frame if name not in used):
        code, values = pd.factorize(table.text(name))
        code = code[row]
        said = (values != "")[code]
        low, high = np.full(size, len(values)), np.full(size, -1)
        np.minimum.at(low, trip[said], code[said])
        np.maximum.at(high, trip[said], code[said])
        found[name] = pd.Series([*values, ""], dtype="str").take(low).mask(high > low).array
    return pd.DataFrame(found, range(size))


def fit_for_learning(trips: Trips, keep_vacant: bool) -> Trips:
    """With poor matches rejected, and trips without a fare, which have nowhere to go."""
    reason = np.full(len(trips), "", object)
    if trips.quality is not None:
        reason[trips.quality < POOR] = "matched too poorly to judge"
    if not keep_vacant and trips.columns is not None and METER_OFF in trips.columns:
        reason[(trips.columns[METER_OFF] == "1").to_numpy()] = VACANT
    if (kept := reason == "").all():
        return trips
    rejected = trips.rejected | {trips.ids[i]: reason[i] for i in np.flatnonzero(~kept).tolist()}
    return replace(trips.take(np.flatnonzero(kept)), rejected=rejected, fixes=trips.fixes)
