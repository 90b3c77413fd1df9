"""Demand: how many trips are to go from one link to another."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.sparse import csgraph

from bayesirl.data.groups import PERIOD, column_for, periods
from bayesirl.data.ids import find_ids
from bayesirl.data.network import RoadNetwork
from bayesirl.data.tables import Source, read_table
from bayesirl.data.trip_times import clock_seconds, local_clock
from bayesirl.data.trips import Trips

log = logging.getLogger(__name__)

ENDS = "origin", "destination"
NAMED = 10  # of the pairs that are cut off


@dataclass(frozen=True, eq=False)
class Demand:
    """Pairs of links.

    Attributes:
        ends: [2, pairs], positions in the network.
        trips: [pairs], which need not be whole.
        group: [pairs], a position among a run's groups, or −1 for the shared costs.
    """

    ends: np.ndarray
    trips: np.ndarray
    group: np.ndarray

    @classmethod
    def of(cls, trips: Trips) -> Demand:
        group = np.full(len(trips), -1) if trips.groups is None else trips.groups.codes
        return cls(trips.ends, np.ones(len(trips)), group.astype(int))

    def take(self, which: np.ndarray) -> Demand:
        return Demand(self.ends[:, which], self.trips[which], self.group[which])

    def merged(self) -> Demand:
        """With each pair once in each group."""
        keys, row = np.unique(np.vstack([self.group, self.ends]), axis=1, return_inverse=True)
        return Demand(keys[1:], np.bincount(row.ravel(), self.trips, keys.shape[1]), keys[0])

    def is_served(self, network: RoadNetwork, closed: np.ndarray) -> np.ndarray:
        """[pairs], which have a route. The `network` has no turns at the `closed` links."""
        graph, (start, end) = network.graph(), self.ends
        part = csgraph.connected_components(graph, connection="strong")[1]
        served = part[start] == part[end]
        for one in np.unique(part[start[~served]]):
            own = part[start] == one
            reached = csgraph.breadth_first_order(graph, start[own][0], return_predecessors=False)
            served[own] = np.isin(end[own], reached)
        return served & ~np.isin(self.ends, closed).any(0)

    def to_frame(self, network: RoadNetwork) -> pd.DataFrame:
        ends = {name: network.links.index[at] for name, at in zip(ENDS, self.ends, strict=True)}
        return pd.DataFrame(ends | {"trips": self.trips})

    def log_cut_off(self, network: RoadNetwork) -> None:
        if len(table := replace(self, group=0 * self.group).merged().to_frame(network)):
            rows = table.nlargest(NAMED, "trips").itertuples(index=False)
            named = "; ".join(f"{trips:g} from {a!r} to {b!r}" for a, b, trips in rows)
            more = f"; and {len(table) - NAMED:,} more pairs" * (len(table) > NAMED)
            total = table["trips"].sum()
            log.warning(
                "%g trip(s) are cut off, with no route, and left out: %s%s", total, named, more
            )


def read_demand(
    source: Source, network: RoadNetwork, by: str | None, groups: list[str], whole: bool = False
) -> Demand:
    """From a table `origin,destination,trips`, for a run that may have `groups`.

    A row's group is in the column that the run was fitted `by`, or is the period of a `departure`.
    """
    table = read_table(source, (*ENDS, "trips"), "the demand table")
    table = table.recognise(origin=["from"], destination=["to"], trips=["count", "demand", "flow"])
    ends = np.stack([find_ids(network.links.index, table.ids(end)) for end in ENDS])
    for end, found in zip(ENDS, ends, strict=True):
        example = network.links.index[0]
        table.refuse(
            found < 0, end, f"is not a link of the network, whose ids are like {example!r}"
        )
    trips = table.numbers("trips")
    table.refuse(trips < 0, "trips", "is negative")
    table.refuse(whole & (trips % 1 != 0), "trips", "is not a whole number")

    column = by and (column_for(by, list(table.frame)) or column_for("group", list(table.frame)))
    group = np.full(len(table), -1)
    if column:
        labels = table.ids(column, blank=True)
        group = find_ids(groups, labels)
        known = ", ".join(map(repr, groups))
        table.refuse(
            (group < 0) & (labels != ""), column, f"is not among the run's groups: {known}"
        )
    elif by == PERIOD and (column := column_for("departure", list(table.frame))):
        clock = local_clock(clock_seconds(table, column), table, column, network, None)
        group = pd.Categorical(periods(clock).set_categories(groups)).codes.astype(int)
    table.log_ignored([*ENDS, "trips", column or ""])
    return Demand(ends, trips, group).take(trips > 0)
