"""A run fitted to trips on a road network."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from bayesirl.cluster import connected
from bayesirl.data.demand import Demand, read_demand
from bayesirl.data.groups import group_code, in_known_groups
from bayesirl.data.network import RoadNetwork, ends_of
from bayesirl.data.read_trips import on_network
from bayesirl.data.tables import Source
from bayesirl.data.trips import QUALITY, Trips
from bayesirl.decisions.best_route import Route, plan_route
from bayesirl.errors import InputError, check_risk, check_sampling
from bayesirl.report import export
from bayesirl.report.layout import lines
from bayesirl.runs import effects
from bayesirl.runs.trip_runs import TripRun

if TYPE_CHECKING:
    import networkx as nx

    from bayesirl.report.streets import Streets
    from bayesirl.runs.traffic import Traffic

# Real logs have a few percent of stray fixes.
MOST_STRAYS = 0.12


class RouteRun(TripRun):
    """A fit to trips on a road network."""

    @property
    def network(self) -> RoadNetwork:
        return self.data.network  # type: ignore[union-attr]

    @property
    def costs(self) -> pd.DataFrame:
        """Each link's cost: `mean`, `sd`, and the 90% interval from `lower` to `upper`."""
        return self._costs.copy()

    @cached_property
    def _costs(self) -> pd.DataFrame:
        return self.summary("cost")

    @property
    def trips(self) -> pd.DataFrame:
        """As for any run and, where known, the links `filled` in, `match_quality` and `group`."""
        return _described(super().trips, self.data)  # type: ignore[arg-type]

    @cached_property
    def lines(self) -> pd.DataFrame:
        """`x` and `y` of the points through which maps draw each link, by its position."""
        return lines(self.network)

    @property
    def layout(self) -> np.ndarray:
        """[links, 2, 2], where maps draw each link's start and end."""
        return ends_of(self.lines)

    @property
    def rejected(self) -> pd.DataFrame:
        """The `reason` for each trip that could not be used."""
        return self.tables["rejected"].copy()

    @property
    def groups(self) -> list[str]:
        """Those that have costs of their own, if the run was fitted `by` something."""
        return list(self.tables["groups"]["group"]) if "groups" in self.tables else []

    @property
    def by(self) -> str | None:
        return self.info["settings"].get("by", "group") if self.groups else None

    @property
    def mostly_unexplained(self) -> bool:
        """Whether the trips look like noise, or most are flagged. No finding then stands."""
        from bayesirl.runs.trip_checks import NOISE

        is_noise = any(text.startswith(NOISE) for text in self._adequacy["misfits"])
        return (
            is_noise
            or self._strays > MOST_STRAYS
            or bool(self.tables["trips"]["p_anomalous"].mean() > 0.5)
        )

    @property
    def _strays(self) -> float:
        """Among the fixes that were to be matched, the share that could not be believed."""
        from bayesirl.data.gps.traces import MATCHED, STRAY, USES

        fixes = self.data.fixes or {}  # type: ignore[union-attr]
        matched, strays = (fixes.get(USES[use], 0) for use in (MATCHED, STRAY))
        return strays / max(matched + strays, 1)

    def misfits(self) -> list[str] | None:
        # Noise can pass the other checks, since matching drops whatever does not fit a route.
        failed = super().misfits()
        if self._strays <= MOST_STRAYS:
            return failed
        return [
            *(failed or ()),
            f"{self._strays:.0%} of the GPS fixes jump about or stray from any route, so the trips "
            "are mostly the matcher's guesses. Check the times, and that each id is one vehicle.",
        ]

    @property
    def streets(self) -> pd.DataFrame:
        """For each street that matters, the cost of a metre of it over that of an average street.

        That is the `mean`, from `lower` to `upper`. `trips` of the direct ones use it, and
        `shortest` would if all took their shortest routes.
        """
        return self.by_street.table[["mean", "lower", "upper", "trips", "shortest"]]

    @cached_property
    def by_street(self) -> Streets:
        from bayesirl.report.streets import Streets

        return Streets(self)

    def rewards(self, group: int = -1) -> np.ndarray:
        """[draws, turns], what routes are planned on, for a position in `groups` or for all."""
        return self._rewards

    @cached_property
    def _rewards(self) -> np.ndarray:
        return np.array(self.tree["moves"]["reward"], float)

    def expected_path(self, trip: str) -> np.ndarray:
        """The positions of the links on the route expected between a fitted trip's ends."""
        own = self._fitted(trip)
        reward = self._mean_reward(next(iter(own.members)))
        return self.network.cheapest_path(-reward, own.paths[0][0], own.paths[0][-1])

    def _mean_reward(self, group: int) -> np.ndarray:
        return self._rewards.mean(0)

    def _fitted(self, *trips: str) -> Trips:
        positions = self.tables["trips"].index.get_indexer([*map(str, trips)])
        if not trips or (positions < 0).any():
            raise InputError(f"{trips} are not the ids of trips that were fitted")
        return cast(Trips, self.data.take(positions))

    def _group(self, group: str | None, at: Any) -> int | None:
        return group_code(self.network, self.by, self.groups, group, at)

    def _read(
        self,
        trips: Trips | Source,
        fill_gaps: bool,
        group: int | None,
        scheduler: str | None = None,
    ) -> Trips:
        """New trips, in this run's groups or all in one."""
        found = on_network(trips, self.network, fill_gaps, by=self.by, scheduler=scheduler)
        if self.by and group is None:
            return replace(in_known_groups(found, self.by, self.groups), bad=None)
        if group is None:
            return replace(found, bad=None, groups=None)
        groups = pd.Categorical.from_codes([group] * len(found), self.groups)
        return replace(found, bad=None, groups=groups)

    def score(
        self,
        trips: Trips | Source,
        fill_gaps: bool = False,
        *,
        group: str | None = None,
        at: Any = None,
        scheduler: str | None = None,
    ) -> pd.DataFrame:
        """`steps`, `log_prob`, `reliability`, `p_anomalous` and `problem` for every input trip.

        `log_prob` is that of the whole path given its first and last link, with the costs
        integrated out. `filled` counts the links that were put into gaps, which are no evidence.

        Args:
            trips: Or GPS fixes.
            group: As for `plan`. By default each trip is in its own group.
            at: As for `plan`.
            scheduler: As for `fit_routes`.
        """
        trips = self._read(trips, fill_gaps, self._group(group, at), scheduler)
        columns = ["steps", "log_prob", "reliability", "p_anomalous"]
        table = pd.DataFrame(columns=columns, dtype=float)
        if len(trips):
            with connected(scheduler) as cluster:
                table = self._score(trips, cluster)
        order = pd.Index(trips.all_ids, name="trip")
        table = table.reindex(order).astype({"steps": "Int64"})
        problems = [trips.rejected.get(trip, "") for trip in order]
        table.insert(len(columns), "problem", problems)
        return _described(table, trips)

    def plan(
        self,
        origin: str,
        destination: str,
        risk: float = 0.0,
        *,
        group: str | None = None,
        at: Any = None,
    ) -> Route:
        """The route from one link to another with the least expected cost.

        With a `risk` such as 0.9, it has the least mean cost over the costliest tenth of posterior
        draws (the CVaR), so it keeps off roads of which little is known.

        Args:
            group: One of `groups`, whose costs to use in place of the shared ones.
            at: Or a local time, for a run that was fitted by period.
        """
        check_risk(risk)
        start, end = map(self.network.position, (origin, destination))
        self._check_finite()
        code = self._group(group, at)
        return plan_route(
            self.network, -self.rewards(-1 if code is None else code), start, end, risk
        )

    def _check_finite(self) -> None:
        if not np.isfinite(self._rewards).all():
            raise InputError("this run's costs are not finite, so no route can be found")

    def flows(
        self,
        demand: Trips | Source | None = None,
        close: str | Sequence[str] = (),
        *,
        group: str | None = None,
        at: Any = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The expected trips over each link: `mean`, and the 90% interval from `lower` to `upper`.

        Demand that has no route is left out with a warning, and `cut_off` lists it.

        Args:
            demand: A table `origin,destination,trips` of links; or trips, for their ends. By
                default it is the fitted trips.
            close: Links to shut. There is then also the mean `before` that, and the `change` with
                its interval.
            group: As for `plan`. By default each row is in its own group, if it names one.
            at: As for `plan`.
        """
        check_sampling(None, seed)
        return self._traffic(close).table(self._demand(demand, group, at), seed)

    def cut_off(
        self, demand: Trips | Source | None = None, close: str | Sequence[str] = ()
    ) -> pd.DataFrame:
        """The `origin`, `destination` and `trips` of the demand that would have no route."""
        return (
            self._traffic(close).split(self._demand(demand, None, None))[1].to_frame(self.network)
        )

    def simulate_trips(
        self,
        demand: Trips | Source | None = None,
        close: str | Sequence[str] = (),
        *,
        group: str | None = None,
        at: Any = None,
        seed: int = 0,
    ) -> Trips:
        """Whole trips from the posterior predictive, in the demand's order. See `flows`."""
        check_sampling(None, seed)
        roads = self._traffic(close)
        served, lost = roads.split(self._demand(demand, group, at, whole=True))
        lost.log_cut_off(self.network)
        trips = roads.trips(served, seed)
        if not self.by or (served.group < 0).all():
            return trips
        labels = np.append(self.groups, "")[served.group].repeat(served.trips.astype(int))
        return replace(trips, columns=pd.DataFrame({self.by: labels}))

    def _demand(
        self, demand: Trips | Source | None, group: str | None, at: Any, whole: bool = False
    ) -> Demand:
        code = self._group(group, at)
        if demand is None:
            found = Demand.of(cast(Trips, self.data))
        elif isinstance(demand, Trips):
            found = Demand.of(self._read(demand, False, code))
        else:
            found = read_demand(demand, self.network, self.by, self.groups, whole)
        return found if code is None else replace(found, group=np.full(len(found.trips), code))

    def _traffic(self, close: str | Sequence[str]) -> Traffic:
        from bayesirl.runs.traffic import Traffic

        self._check_finite()
        links = [close] if isinstance(close, str) else close
        return Traffic.of(
            self._scorer, self.network, np.array([*map(self.network.position, links)], int)
        )

    def explain(self, *trips: str) -> pd.DataFrame:
        """Each choice of some fitted trips: the `link` that it was on and the one that it `took`.

        `probability` is that of a fully reliable driver doing the same, at the posterior mean, and
        `expected` is what that driver would most likely do. A choice within a filled gap was not
        observed, and has no `probability`.
        """
        from bayesirl.runs import turns

        chosen = self._fitted(*trips)
        table = turns.explain(replace(chosen, filled=None), self._scorer)
        return table.assign(probability=table["probability"].where(chosen.observed))

    def to_geojson(self) -> dict[str, Any]:
        """Each link as a line, with its attributes and its `cost`, in a dict for JSON."""
        return export.to_geojson(self.network, self.costs)

    def to_networkx(self, graph: nx.Graph | None = None) -> nx.Graph:
        """A graph whose edges have `cost`, `cost_sd`, `cost_lower` and `cost_upper`.

        It is a directed copy of the `graph` that was fitted, or else a new one keyed by link.
        """
        if graph is None:
            return export.new_graph(self.network, self.costs)
        return export.onto_graph(graph, self.costs)

    def feature_scales(self) -> pd.DataFrame:
        return effects.route_scales(self.network)

    def outputs(self) -> dict[str, pd.DataFrame]:
        streets = {"streets": self.streets} if np.isfinite(self._rewards).all() else {}
        fixes = {"fixes": self.tables["fixes"]} if "fixes" in self.tables else {}
        return {
            "costs": self.costs,
            "rejected": self.rejected,
            **fixes,
            **streets,
            **super().outputs(),
        }

    def documents(self) -> dict[str, str]:
        points, found = self.network.points, super().documents()
        # GeoJSON is in degrees, and a GIS would put anything else in the wrong place.
        if points is not None and not (points.abs() > [180, 90]).any(axis=None):
            found["costs.geojson"] = json.dumps(self.to_geojson(), ensure_ascii=False)
        return found


def _described(table: pd.DataFrame, trips: Trips) -> pd.DataFrame:
    filled = (
        None if trips.filled is None else pd.array([marks.sum() for marks in trips.filled], "Int64")
    )
    known = {"filled": filled, QUALITY: trips.quality, "group": trips.groups}
    columns = {
        name: pd.Series(values, trips.ids) for name, values in known.items() if values is not None
    }
    return table.assign(**columns)
