"""Runs fitted to trips, on a road network or in a tabular MDP."""

from functools import cached_property

import jax
import pandas as pd

from bayesirl.data.tables import Source
from bayesirl.data.trips import read_trips
from bayesirl.envs.mdp import Demonstrations
from bayesirl.envs.network import RoadNetwork
from bayesirl.envs.trips import Trips
from bayesirl.errors import InputError
from bayesirl.inference.e_step_check import compare_e_step
from bayesirl.models.likelihood import RobustChoices
from bayesirl.planning.problem import Problem
from bayesirl.results import storage
from bayesirl.results.report import trips_report
from bayesirl.results.run import Run
from bayesirl.results.scoring import Scorer


class TripRun(Run):
    """A fit of RBIRL, GBIRL or BIRL."""

    @cached_property
    def data(self) -> Trips | Demonstrations:
        """The trips that were fitted."""
        return storage.from_tables(self.tables)

    @property
    def trips(self) -> pd.DataFrame:
        """`steps`, `reliability` and `p_anomalous` of each trip that was fitted."""
        return self.tables["trips"].copy()

    @property
    def drivers(self) -> pd.DataFrame:
        """Each driver's number of trips, and their mean `reliability` and `p_anomalous`."""
        if "driver" not in self.tables["visits"]:
            raise InputError("the trips of this run have no drivers")
        groups = self.trips.drop(columns="steps").groupby(
            self.tables["visits"]["driver"], sort=False
        )
        return pd.concat([groups.size().rename("trips"), groups.mean()], axis=1)

    def check_e_step(self, groups: int = 24, draws: int = 4000, seed: int = 0) -> pd.DataFrame:
        """Set the E-step beside NUTS and quadrature, at the posterior mean of the rewards.

        There is a row for E[α] and for E[γ²] of each of some groups. The columns are the exact
        posterior by `quadrature`, by `nuts` and by the `corrected` E-step; the paper's E-step as
        sampled (`mean_field`) and at its exact fixed point (`mean_field_exact`); Monte Carlo
        standard errors (`_se`); `z`, corrected less NUTS in standard errors; and the mean-field
        `bias`.
        """
        mean = {str(name): v.values for name, v in self._scorer.draws.mean("sample").items()}
        with jax.enable_x64():
            choices = self._scorer.choices(
                Problem.of(self.data, self.info["settings"]["per"]), mean
            )
            if not isinstance(choices, RobustChoices):
                raise InputError("BIRL has no reliabilities, and so no E-step")
            return compare_e_step(
                choices, float(mean["beta"]), self._scorer.eta, groups, draws, seed
            )

    def outputs(self) -> dict[str, pd.DataFrame]:
        drivers = {"drivers": self.drivers} if "driver" in self.tables["visits"] else {}
        return {"trips": self.trips, **drivers}

    def report(self) -> str:
        return trips_report(self)

    @cached_property
    def _scorer(self) -> Scorer:
        settings = self.info["settings"]
        return Scorer(self.tree["moves"].to_dataset(), settings["model"], settings["eta"])

    def _score(self, trips: Trips | Demonstrations) -> pd.DataFrame:
        per = self.info["settings"]["per"]
        return self._scorer.score(
            Problem.of(trips, "trip" if per == "driver" and trips.drivers is None else per)
        )


class RouteRun(TripRun):
    """A fit to trips on a road network."""

    @property
    def network(self) -> RoadNetwork:
        return self.data.network  # type: ignore[union-attr]

    @property
    def costs(self) -> pd.DataFrame:
        """Each link's cost: `mean`, `sd`, and the 90% interval from `lower` to `upper`."""
        return self.summary("cost")

    @property
    def rejected(self) -> pd.DataFrame:
        """The `reason` for each trip that could not be used."""
        return self.tables["rejected"].copy()

    def score(self, trips: Trips | Source, fill_gaps: bool = False) -> pd.DataFrame:
        """`steps`, `log_prob`, `reliability`, `p_anomalous` and `problem` for every input trip.

        `log_prob` is that of the whole path given its first and last link, with α and the costs
        integrated out.
        """
        trips = on_network(trips, self.network, fill_gaps)
        columns = ["steps", "log_prob", "reliability", "p_anomalous"]
        table = self._score(trips) if len(trips) else pd.DataFrame(columns=columns, dtype=float)
        order = pd.Index(trips.input_order or [*trips.ids, *trips.rejected], name="trip")
        table = table.reindex(order).astype({"steps": "Int64"})
        return table.assign(problem=[trips.rejected.get(trip, "") for trip in order])

    def outputs(self) -> dict[str, pd.DataFrame]:
        return {"costs": self.costs, "rejected": self.rejected, **super().outputs()}


class MDPRun(TripRun):
    """A fit to demonstrations in a tabular MDP."""

    @property
    def rewards(self) -> pd.DataFrame:
        """Each reward's `mean`, `sd`, and 90% interval from `lower` to `upper`."""
        return self.summary("reward")

    def score(self, demonstrations: Demonstrations) -> pd.DataFrame:
        """As `RouteRun.score`, with `log_prob` that of the actions given the states."""
        if demonstrations.mdp.allowed.shape != self.data.mdp.allowed.shape:  # type: ignore[union-attr]
            raise InputError(f"these demonstrations are from another MDP, {demonstrations.mdp}")
        return self._score(demonstrations)

    def outputs(self) -> dict[str, pd.DataFrame]:
        return {"rewards": self.rewards, **super().outputs()}


def on_network(trips: Trips | Source, network: RoadNetwork, fill_gaps: bool) -> Trips:
    """Trips as positions in this network, whichever network they were first read for."""
    if not isinstance(trips, Trips):
        return read_trips(trips, network, fill_gaps=fill_gaps)
    if trips.network is network:
        return trips
    read = read_trips(trips.to_frame(), network, fill_gaps=fill_gaps)
    rejected = trips.rejected | read.rejected
    return Trips(
        network,
        read.ids,
        read.paths,
        read.drivers,
        rejected,
        trips.input_order or [*trips.ids, *trips.rejected],
    )
