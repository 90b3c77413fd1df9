"""Trips that their owner knows to be good or bad."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesirl.data.ids import find_ids
from bayesirl.data.tables import Source, read_table
from bayesirl.data.trips import Trips

type Labels = Source | Mapping[str, str] | pd.Series
MEANINGS = {"good": 0.0, "bad": 1.0, "": np.nan}


def with_labels(trips: Trips, labels: Labels) -> Trips:
    """From a table `trip,label` or a mapping. A label is `good`, `bad` or blank."""
    if isinstance(labels, Mapping | pd.Series):
        labels = pd.DataFrame([*labels.items()], columns=["trip", "label"])
    table = read_table(labels, ("trip", "label"), "the labels").recognise("trip", "label")
    ids, words = table.ids("trip", unique=True), table.text("label").str.lower()
    table.refuse(~words.isin(MEANINGS), "label", "is not good, bad or blank")
    position = find_ids(pd.Index([*trips.ids, *trips.rejected]), ids)
    table.refuse(position < 0, "trip", "is not among the trips")
    bad = np.full(len(trips) + len(trips.rejected), np.nan)
    bad[position] = words.map(MEANINGS)
    return replace(trips, bad=bad[: len(trips)])
