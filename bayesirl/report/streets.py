"""Which streets drivers avoid or favour, beyond what their length explains.

Trips show a whole street's cost far better than a link's, so these add up the moves along it.
"""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirl.data.features import turn_kinds
from bayesirl.data.network import RoadNetwork
from bayesirl.planning.roads import best_routes

FLAGGED = 0.5
NEARBY_TURNS = 3
# A street is named only if so many trips use it, or would by their shortest routes.
FEWEST_TRIPS = 5
# Of many streets and groups some differ by chance, so a difference must be so large and so sure.
LEAST_DIFFERENCE, SDS = 0.05, 2.5


def street_names(network: RoadNetwork) -> pd.Series:
    """Each link's `name`, or "" for none."""
    links = network.links
    names = links["name"].fillna("") if "name" in links else pd.Series("", links.index)
    return names.astype("str").str.replace(r"^\['|'\]$", "", regex=True).str.replace("', '", ", ")


def street_labels(network: RoadNetwork) -> pd.Series:
    """What to call each link. One without a name goes by a named road that it soon leads to."""
    names = street_names(network)
    near = names.mask(names == "").reset_index(drop=True)
    for _ in range(NEARBY_TURNS):
        near = near.fillna(near[network.to_link].groupby(network.from_link).first())
    names = names.mask(names == "", ("a road near " + near).fillna("").array)
    return names.mask(names == "", "link " + names.index.to_series())


class Streets:
    """For a run, by its trips that are not flagged."""

    def __init__(self, run: Any) -> None:
        direct = np.flatnonzero(~(run.tables["trips"]["p_anomalous"] > FLAGGED))
        direct = direct if len(direct) else np.arange(len(run.data))
        self.run, network, trips = run, run.network, run.data.take(direct)
        labels = street_labels(network)
        # Roads without a name are not all one street.
        vague = labels.str.startswith("a road near")
        self.street, self.names = pd.factorize(
            labels.mask(vague, labels + " (link " + labels.index + ")")
        )
        link = np.concatenate(trips.paths)
        trip = np.repeat(np.arange(len(trips)), [*map(len, trips)])
        onward = np.flatnonzero(np.diff(trip) == 0) + 1
        route, turn = best_routes(network, -network.graph().data, *trips.ends)
        driven = self._use(trip[onward], link[onward])
        shortest = self._use(route, network.to_link[turn])
        self.use = pd.DataFrame(
            {"trips": driven[0], "shortest": shortest[0], "gain": driven[1] - shortest[1]},
            self.names,
        )

        # Moves that keep to a street or go straight onto it, weighed as if length alone counted.
        kinds = turn_kinds(network)
        before, after = self.street[network.from_link], self.street[network.to_link]
        along = ((before == after) | (kinds["left"] + kinds["right"] == 0)) & (kinds["u_turn"] == 0)
        weight = along.to_numpy() * (np.bincount(turn, minlength=network.n_turns) + 0.5)
        self._moves = sparse.csr_array(
            (weight, (after, np.arange(len(after)))), (len(self.names), len(after))
        )
        self._lengths = self._moves @ network.lengths[network.to_link]

    def _use(self, trip: np.ndarray, link: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many trips use each street, and how far they go on it."""
        size, street = len(self.names), self.street[link]
        trips = np.bincount(pd.unique(trip * size + street) % size, minlength=size)
        return trips, np.bincount(street, self.run.network.lengths[link], size)

    def _felt(self, group: int) -> np.ndarray:
        """[streets, draws], the cost of a metre of each over that of an average one."""
        costs = self._moves @ -self.run.rewards(group).T
        lengths = np.where(self._lengths > 0, self._lengths, np.nan)
        with np.errstate(invalid="ignore"):
            return costs / lengths[:, None] / (costs.sum(0) / self._lengths.sum())

    @cached_property
    def table(self) -> pd.DataFrame:
        """The `mean` of `_felt`, from `lower` to `upper`, for streets that matter to the trips."""
        felt = self._felt(-1)
        lower, upper = np.quantile(felt, [0.05, 0.95], 1)
        table = self.use.assign(mean=felt.mean(1), lower=lower, upper=upper)
        return table[self._is_used].rename_axis("street")

    @property
    def _is_used(self) -> pd.Series:
        return self.use[["trips", "shortest"]].max(axis=1) >= FEWEST_TRIPS

    def avoided(self, most: int) -> pd.DataFrame:
        return self.table.query("lower > 1 and gain < 0 and trips < shortest").nsmallest(
            most, "gain"
        )

    def favoured(self, most: int) -> pd.DataFrame:
        return self.table.query("upper < 1 and gain > 0 and trips > shortest").nlargest(
            most, "gain"
        )

    def by_group(self, most: int) -> dict[str, pd.Series]:
        """For each group, streets whose cost surely differs from the others', and by what share."""
        groups = self.run.groups
        if not groups:
            return {}
        felt, found = np.stack([*map(self._felt, range(len(groups)))]), {}
        for name, own in zip(groups, felt, strict=True):
            change = np.log(own * (len(groups) - 1) / (felt.sum(0) - own))
            mean = pd.Series(change.mean(1), self.names)
            sure = (mean.abs() > np.maximum(LEAST_DIFFERENCE, SDS * change.std(1))) & self._is_used
            order = (mean.abs() * self.use["trips"] ** 0.5)[sure].nlargest(most).index
            found[name] = np.expm1(mean[order]).sort_values(ascending=False)
        return found
