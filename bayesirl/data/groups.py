"""Groups of trips whose costs may differ: by a column, or by the period in which they began."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesirl.data.cells import column_name, stem
from bayesirl.data.ids import find_ids
from bayesirl.data.network import RoadNetwork
from bayesirl.data.tables import Table
from bayesirl.data.times import DAY, NO_DATE
from bayesirl.data.trip_times import clock_seconds, local_clock
from bayesirl.data.trips import Trips
from bayesirl.errors import InputError

log = logging.getLogger(__name__)

PERIOD = "period"
# The hour at which each begins, on a weekday. A weekend has one period between its nights.
PERIODS = {
    "weekday morning": 7,
    "weekday midday": 10,
    "weekday evening": 16,
    "night": 19,
    "weekend day": None,
}
# Each group costs a fit as much time as the first does.
MOST_GROUPS = 24


def periods(departure: np.ndarray) -> pd.Categorical:
    """Of departures by the local clock, as `Trips.times` has them. NaN is in none."""
    names, (day, second) = list(PERIODS), np.divmod(np.nan_to_num(departure), DAY)
    hours = [hour for hour in PERIODS.values() if hour is not None]
    code = (np.searchsorted(hours, second / 3600, "right") - 1) % len(hours)
    # Times without a date fall on the first day or two, and count as a weekday's.
    weekend = ((day + NO_DATE.weekday()) % 7 >= 5) & (day > 1)
    code[weekend & (code != names.index("night"))] = names.index("weekend day")
    return pd.Categorical.from_codes(np.where(np.isnan(departure), -1, code), names)


def column_for(by: str, columns: Sequence[str]) -> str | None:
    """The one that a user means by this name."""
    name = column_name(by)
    return name if name in columns else next((c for c in columns if stem(c) == stem(name)), None)


def labels_of(trips: Trips, by: str) -> pd.Categorical | None:
    """Each trip's group, or None if the trips do not say. A column comes before the clock."""
    columns = pd.DataFrame() if trips.columns is None else trips.columns
    if trips.drivers is not None:
        columns = columns.assign(driver=list(trips.drivers))
    if (column := column_for(by, list(columns))) is None:
        dated = trips.times is not None and np.isfinite(trips.times[:, 0]).any()
        return periods(trips.times[:, 0]) if dated and column_name(by) == PERIOD else None  # type: ignore[index]
    if (mixed := columns[column].isna().to_numpy()).any():
        raise InputError(
            f"{column} changes within trip {trips.ids[mixed.argmax()]!r}, which can have one group"
        )
    return pd.Categorical(columns[column].mask(columns[column] == ""))


def grouped(trips: Trips, by: str) -> Trips:
    """For a fit."""
    if (labels := labels_of(trips, by)) is None:
        if column_name(by) == PERIOD:
            raise InputError("periods need each trip's `departure`, and these trips have none")
        others = ", ".join(map(repr, () if trips.columns is None else trips.columns)) or "none"
        raise InputError(f"the trips have no column {by!r} to group by; their others are {others}")
    labels = labels.remove_unused_categories()
    if not 2 <= (count := len(labels.categories)) <= MOST_GROUPS:
        raise InputError(
            f"{by!r} puts the trips in {count} group(s), and there must be 2 to {MOST_GROUPS}"
        )
    if blank := labels.isna().sum():
        log.warning("%d trip(s) have no %s, and take the shared costs", blank, by)
    return replace(trips, groups=labels)


def in_known_groups(trips: Trips, by: str, names: Sequence[str]) -> Trips:
    """For a run that was fitted `by` these groups. Other trips take the shared costs."""
    labels = labels_of(trips, by)
    labels = trips.groups if labels is None else labels
    code = np.full(len(trips), -1)
    if labels is not None:
        code = np.append(find_ids(names, labels.categories), -1)[labels.codes]
    if unknown := (code < 0).sum():
        log.warning(
            "%d trip(s) are in no %s that was fitted, and take the shared costs", unknown, by
        )
    return replace(trips, groups=pd.Categorical.from_codes(code, names))


def group_code(
    network: RoadNetwork, by: str | None, names: list[str], group: str | None, at: Any
) -> int | None:
    """The position of a `group`, or of the period `at` a time, if either is given."""
    if group is None and at is None:
        return None
    if not by:
        raise InputError("this run has one set of costs; fit it with --by for a group or a time")
    if at is not None:
        if group is not None or by != PERIOD:
            raise InputError(
                f"this run's groups are by {by}; give one group, or a time for periods"
            )
        table = Table("the time", pd.DataFrame({"time": [str(at)]}), np.array([1]))
        clock = local_clock(clock_seconds(table, "time"), table, "time", network, None)
        if pd.isna(group := periods(clock)[0]):
            raise InputError(f"{at!r} is no time; write it like 2024-01-31 08:15")
    if (code := find_ids(names, [str(group).strip()])[0]) < 0:
        raise InputError(f"this run has no group {group!r}; they are {', '.join(map(repr, names))}")
    return int(code)
