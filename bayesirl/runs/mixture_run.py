"""A run of the mixture of behaviours."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayesirl.cluster import Cluster
from bayesirl.data.tables import Source
from bayesirl.data.trips import Trips
from bayesirl.data.units import link_metres
from bayesirl.errors import InputError
from bayesirl.runs import summaries
from bayesirl.runs.route_run import RouteRun

if TYPE_CHECKING:
    from bayesirl.planning.problem import Problem
    from bayesirl.runs.trip_checks import Check

TURNS = {"left": "a left turn", "right": "a right turn", "u_turn": "a U-turn"}


class MixtureRun(RouteRun):
    """A fit in which each trip is direct, or follows one of some bad behaviours.

    Besides `steps`, `reliability` (the chance that it is direct) and `p_anomalous`, `trips` and
    `score` give the chance of each bad behaviour; `excess_metres` over the route expected; the
    links where it `left_at` and `rejoined_at` that route for longest; and, where trips have times,
    the `time_ratio` of its duration to the usual one for its roads and hour.
    """

    @cached_property
    def moves(self) -> Any:
        """`Moves` with about 200 draws [sample, turn] of the ordinary driver's rewards."""
        from bayesirl.models.choices import Moves

        return Moves(self._rewards, *np.zeros((2, *self._rewards.shape)))  # type: ignore[arg-type]

    @property
    def shares(self) -> pd.DataFrame:
        """The share of trips that follow each behaviour, with its 90% interval."""
        names = pd.Index([one["name"] for one in self.info["behaviours"]], name="behaviour")
        draws = pd.DataFrame(special.softmax(self.tree["moves"]["log_share"].values, 1).T, names)
        return summaries.of_draws(draws.groupby(level=0, sort=False).sum())

    @property
    def metres(self) -> pd.DataFrame:
        """How many metres of road, as it is driven, cost as much as each feature.

        A link's feature is given for 100 m of it, and a number's for one more of its own unit. It
        has no rows if lengths are not in a known unit, or under a prior other than `AdditiveCosts`.
        """
        posterior, metres = self.tree["posterior"].to_dataset(), link_metres(self.network)
        rows: dict[str, np.ndarray] = {}
        family = self.info["settings"].get("reward_prior", {}).get("family")
        if family == "AdditiveCosts" and np.isfinite(metres).all():
            used = posterior.data_vars.keys() & {"cost", "cost_scale", "turn_weight", "link_weight"}
            draws = posterior[[*used]].stack(sample=("chain", "draw"))
            driven = np.bincount(np.concatenate([*self.data]), minlength=len(metres))  # type: ignore[misc]
            per_metre = driven @ (draws["cost"] / draws["cost_scale"]).values / (driven @ metres)
            for kind in "turn", "link":
                weights = draws.get(f"{kind}_weight")
                for name, weight in () if weights is None else weights.to_pandas().iterrows():
                    unit = self.tables["feature_scales"]["unit"][f"{kind}_feature", name]
                    amount = weight.to_numpy() / unit / per_metre
                    if kind == "turn":
                        rows[TURNS.get(name, f"a turn's {name}")] = amount
                    else:
                        rows[f"{name}, over 100 m"] = amount * 100 / np.median(metres[metres > 0])
        return summaries.of_draws(pd.DataFrame(rows, dtype=float).T.rename_axis("feature"))

    def rewards(self, group: int = -1) -> np.ndarray:
        if group < 0:
            return self._rewards
        each = self._scorer.tables(self.network, [group], self._scorer.each())
        return np.stack([tables[0, 0] for tables, _ in each])

    def _mean_reward(self, group: int) -> np.ndarray:
        return self._mean_rewards[group]

    @cached_property
    def _mean_rewards(self) -> np.ndarray:
        return self._scorer.mean_rewards(self.network, [*range(len(self.groups)), -1])

    @property
    def _has_group_costs(self) -> bool:
        return "group_shift" in self.tree["posterior"]

    @property
    def group_costs(self) -> pd.DataFrame:
        """As `costs` for each group, and its `difference` from their mean, with an interval."""
        shift, cost = self._group_shift(), self.tree["posterior"]["cost"]
        draws = xr.Dataset({"cost": (shift + cost), "difference": shift - shift.mean("group")})
        cost_table, difference = (summaries.of(draws, name) for name in ("cost", "difference"))
        difference = difference.drop(columns="sd").set_axis(
            ["difference", "difference_lower", "difference_upper"], axis=1
        )
        order = pd.MultiIndex.from_product(
            [self.groups, self.network.links.index], names=["group", "link"]
        )
        return cost_table.join(difference).reorder_levels(order.names).reindex(order)

    def difference(self, group: str, other: str) -> pd.DataFrame:
        """As `costs`, for how much more each link costs one group than another."""
        shift = self._group_shift()
        first, second = (self._group(name, None) for name in (group, other))
        found = shift.isel(group=first, drop=True) - shift.isel(group=second, drop=True)
        return summaries.of(found.to_dataset(name="difference"), "difference")

    def _group_shift(self) -> xr.DataArray:
        if not self._has_group_costs:
            raise InputError("this run has one set of costs; fit it `by` a column or by period")
        posterior: Any = self.tree["posterior"]
        return posterior["group_shift"] * posterior.get("cost_scale", 1.0)

    def score_live(
        self,
        trips: Trips | Source,
        destination: str | None = None,
        fill_gaps: bool = False,
        *,
        group: str | None = None,
        at: Any = None,
    ) -> pd.DataFrame:
        """`p_anomalous` after each recorded link of trips that may be under way, by `position`.

        No row depends on where the trip went next. Pace plays no part.

        Args:
            destination: The link that all are bound for. By default each trip's is in its column
                `destination`, or else is its last link.
        """
        from bayesirl.runs.live import live_table

        self._check_finite()
        found = self._read(trips, fill_gaps, self._group(group, at))
        return live_table(found, destination, self._scorer, self._gap_chance)

    def misfits(self) -> list[str] | None:
        from bayesirl.models.path_likelihood import DIRECT

        failed = super().misfits()
        if failed is not None and (direct := self.shares["mean"].get(DIRECT, 0)) < 0.5:
            failed.append(
                f"Only {direct:.0%} of trips look direct, which is too few to tell which costs are "
                "honest. Split trips at their stops, or leave out those known to be vacant."
            )
        return failed

    def outputs(self) -> dict[str, pd.DataFrame]:
        metres = {"metres": table} if len(table := self.metres) else {}
        groups = {"group_costs": self.group_costs} if self._has_group_costs else {}
        return super().outputs() | {"behaviours": self.shares} | metres | groups

    @cached_property
    def _scorer(self) -> Any:
        from bayesirl.models.path_likelihood import Behaviour
        from bayesirl.runs.mixture_scoring import MixtureScorer

        behaviours = tuple(Behaviour(**one) for one in self.info["behaviours"])
        return MixtureScorer(self.tree["moves"].to_dataset(), behaviours)

    @cached_property
    def _gap_chance(self) -> np.ndarray:
        """That of the fitted trips, so that a new one scores as it would alone."""
        from bayesirl.planning.gap_weights import gap_chance

        return gap_chance(cast(Trips, self.data))

    def _checked(self, problem: Problem, draws: int, seed: int) -> Check:
        from bayesirl.runs import mixture_checks

        return mixture_checks.check(
            replace(problem, gap_chance=self._gap_chance), self._scorer, draws, seed
        )

    def _score(self, trips: Any, cluster: Cluster | None = None) -> pd.DataFrame:
        from bayesirl.models.pace import Pace, delays
        from bayesirl.planning.records import Records
        from bayesirl.runs.mixture_scoring import trip_table

        records = Records.of(trips, cluster=cluster, chance=self._gap_chance)
        log_prob, chances = self._scorer.score(records)
        pace, delay = Pace(**self.info["pace"]), delays(trips, self.data)  # type: ignore[arg-type]
        table = trip_table(trips, chances, self._scorer, pace, delay)
        table.insert(1, "log_prob", log_prob)
        return table
