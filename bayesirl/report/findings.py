"""What a run of trips on roads means for a fleet, in street names, metres and minutes."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesirl.data.groups import PERIOD, periods
from bayesirl.data.times import DAY, UNIX_EPOCH
from bayesirl.data.units import link_metres
from bayesirl.decisions.excess import excess
from bayesirl.report.streets import FLAGGED, street_labels

# So many trips are drawn, besides the worst of each driver who is listed; or, if none is flagged.
DRAWN, DRAWN_ANYWAY, DRIVERS = 12, 3, 9
# A trip is a round trip if more than this share of it is excess.
ROUND = 0.8
KINDS = "p_detour", "p_wander", "p_other"


class Findings:
    """The templates read its attributes."""

    def __init__(self, run: Any) -> None:
        self.run, self.data, self.labels = run, run.data, street_labels(run.network)
        self.metres = link_metres(run.network)

    @cached_property
    def trips(self) -> pd.DataFrame:
        """The run's table, with `flagged`, `metres`, `minutes`, `excess_minutes`, `departure`."""
        table, data = self.run.trips, self.data
        if "excess_metres" not in table:
            table = table.join(excess(data, self.run.moves.reward.mean(0)))
        times = np.full((len(data), 2), np.nan) if data.times is None else data.times
        ends = self.metres[data.ends].sum(0)
        # A trip covers about half of its first link and of its last.
        metres = np.array([self.metres[path].sum() for path in data]) - ends / 2
        table = table.assign(
            flagged=table["p_anomalous"] > FLAGGED,
            metres=metres,
            minutes=times[:, 1] / 60,
            departure=pd.to_datetime(
                np.where(times[:, 0] > 2 * DAY, times[:, 0], np.nan) - UNIX_EPOCH, unit="s"
            ),
            driver=data.drivers,
        )
        table["excess_minutes"] = table["minutes"] * (
            table["excess_metres"] / table["metres"]
        ).clip(0, 1)
        table["round"] = table["flagged"] & (table["excess_metres"] > ROUND * table["metres"])
        return table

    @cached_property
    def flagged(self) -> pd.DataFrame:
        """The likeliest to have wasted the most come first, and round trips last."""
        table = self.trips[self.trips["flagged"]].sort_values("reliability", kind="stable")
        at_stake = table["p_anomalous"] * table["excess_metres"].fillna(0).clip(0)
        at_stake = at_stake.mask(table["round"], -1 / (1 + at_stake))
        # A round trip has no direct route, so none of it counts as wasted.
        table.loc[table["round"], ["excess_metres", "excess_minutes"]] = np.nan
        return table.iloc[np.argsort(-at_stake.to_numpy(), kind="stable")]

    @cached_property
    def drivers(self) -> pd.DataFrame | None:
        """Those whose share of bad trips is surely above the fleet's; None if none are known."""
        if self.data.drivers is None or self.trips["p_anomalous"].isna().all():
            return None
        table, own = self.run.drivers, self.flagged.reset_index().groupby("driver", sort=False)
        table = table.join(own[["excess_metres", "excess_minutes"]].sum(min_count=1))
        table = table.assign(flagged=own.size(), worst=own["trip"].first()).dropna(subset="worst")
        if "lower" not in table:  # Reliability was fitted for each driver, or for each turn.
            return table[table["p_anomalous"] > FLAGGED].sort_values("reliability")
        return table[table["lower"] > self.trips["p_anomalous"].mean()].sort_values(
            "lower", ascending=False
        )

    @cached_property
    def cards(self) -> list[dict[str, Any]]:
        """The trips to draw."""
        ids = list(self.flagged.index[:DRAWN]) or list(
            self.trips.nsmallest(DRAWN_ANYWAY, "reliability").index
        )
        if self.drivers is not None:
            ids += [trip for trip in self.drivers["worst"][:DRIVERS] if trip not in ids]
        return [*map(self._card, ids)]

    def _card(self, trip: str) -> dict[str, Any]:
        row, position = self.trips.loc[trip], self.trips.index.get_loc(trip)
        path, expected = self.data.paths[position], self.run.expected_path(trip)
        filled = (
            np.zeros(len(path), bool) if self.data.filled is None else self.data.filled[position]
        )
        took = self._main_streets(np.setdiff1d(path, expected), path)
        left = self._main_streets(np.setdiff1d(expected, path), expected)
        chances = row.reindex(KINDS).astype(float).fillna(0)
        return {
            "id": trip,
            "row": row,
            "kind": chances.idxmax() if chances.any() else None,
            "origin": self.labels.iloc[path[0]],
            "destination": self.labels.iloc[path[-1]],
            "took": took,
            "instead_of": {street: link for street, link in left.items() if street not in took},
            "driven": path,
            "expected": expected,
            "filled": filled,
        }

    def _main_streets(self, links: np.ndarray, path: np.ndarray) -> dict[str, int]:
        """The two streets with the most of these links, in the path's order, and a link of each."""
        own = pd.DataFrame({"link": path, "street": self.labels.array[path]})[np.isin(path, links)]
        lengths = pd.Series(self.run.network.lengths[own["link"]], own.index)
        main = lengths.groupby(own["street"]).sum().nlargest(2).index
        each = own[own["street"].isin(main)].groupby("street", sort=False)["link"]
        return {street: int(link.iloc[len(link) // 2]) for street, link in each}

    @cached_property
    def groups(self) -> pd.DataFrame | None:
        """For the run's groups, or else for periods: `trips`, the share `flagged`, and `speed`."""
        labels, times = self.data.groups, self.data.times
        if labels is None and times is not None:
            labels = periods(times[:, 0])
        if labels is None or len(pd.unique(labels.dropna())) < 2:
            return None
        table = self.trips.assign(speed=0.06 * self.trips["metres"] / self.trips["minutes"])
        each = table.groupby(labels, observed=True)
        return each.agg(
            trips=("flagged", "size"), flagged=("flagged", "mean"), speed=("speed", "median")
        )

    @property
    def grouped_by(self) -> str:
        return self.run.by or PERIOD

    @cached_property
    def left_out(self) -> pd.Series:
        """How many trips were rejected for each kind of reason."""
        reasons = self.run.rejected["reason"].str.replace(r"^position \d+: ", "", regex=True)
        kinds = reasons.str.replace(
            r"^'.*is unreachable.*", "a gap that no road crosses", regex=True
        )
        return kinds.str.replace(r"[:;].*| ['\"].*", "", regex=True).value_counts()

    @cached_property
    def guessed(self) -> float:
        """The share of the trips' links that were filled in."""
        return 0.0 if self.data.filled is None else float(np.concatenate(self.data.filled).mean())
