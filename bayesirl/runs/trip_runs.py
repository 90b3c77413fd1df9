"""What runs fitted to trips share, and those in a tabular MDP."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesirl.cluster import Cluster
from bayesirl.data.mdp import Demonstrations
from bayesirl.data.trips import Trips
from bayesirl.decisions.robust import RobustPolicy, robust_policy
from bayesirl.errors import InputError
from bayesirl.forking import exclusive
from bayesirl.models.drivers import pooled_shares
from bayesirl.runs import storage
from bayesirl.runs.run import Run
from bayesirl.runs.tree import by_site

if TYPE_CHECKING:
    from bayesirl.inference.target import Call
    from bayesirl.models.choices import RobustChoices
    from bayesirl.planning.problem import Problem
    from bayesirl.runs.scoring import Scorer
    from bayesirl.runs.trip_checks import Check

# The check that a fit makes is on so many trips, with so many replications.
CHECKED_TRIPS, CHECKED_DRAWS = 1000, 30


class TripRun(Run):
    """A fit to trips, of a built-in model or one of your own that is like them."""

    def with_model(
        self, model: Callable[..., Any] | None = None, /, *args: Any, **kwargs: Any
    ) -> Self:
        """This run, given back its own `model`; or else its own `rewards=` or `beta=`.

        The arguments are by default the problem and its actions.
        """
        from bayesirl.inference.target import Call
        from bayesirl.runs import trip_model

        if model is None:
            model, kwargs = trip_model.rebuilt(self.info, **kwargs), {}
        if model is None:
            raise InputError("this run had a model or a prior of your own, which was not given")
        if args:
            return super().with_model(model, *args, **kwargs)
        problem = self._problem(self.data)
        return replace(self, call=Call(model, (problem, problem.actions), kwargs, traced=True))

    @property
    def needs_code(self) -> bool:
        from bayesirl.runs import trip_model

        return trip_model.rebuilt(self.info) is None

    def model_call(self, purpose: str) -> Call:
        if self.call is None and not self.needs_code:
            return self.with_model().model_call(purpose)
        return super().model_call(purpose)

    def terms(self) -> dict[str, pd.DataFrame]:
        return dict.fromkeys(by_site(self.tree["log_likelihood"]), self.data.terms)

    @cached_property
    def data(self) -> Trips | Demonstrations:
        """The trips that were fitted."""
        return storage.from_tables(self.tables)

    @property
    def trips(self) -> pd.DataFrame:
        """`steps`, `reliability` and `p_anomalous` of each trip that was fitted."""
        return self.tables["trips"].copy()

    @cached_property
    def moves(self) -> Any:
        """`Moves` with about 200 posterior draws [sample, move] for each turn or action."""
        from bayesirl.models.choices import Moves

        return Moves._make(np.array(self.tree["moves"][name], float) for name in Moves._fields)

    @property
    def drivers(self) -> pd.DataFrame:
        """Each driver's number of trips, and their mean `reliability` and `p_anomalous`.

        Where each trip is judged alone there is also the driver's `bad_share` of trips, pooled
        across drivers, with a 90% interval from `lower` to `upper`.
        """
        if "driver" not in self.tables["visits"]:
            raise InputError("the trips of this run have no drivers")
        trips, driver = self.trips[["reliability", "p_anomalous"]], self.tables["visits"]["driver"]
        groups = trips.groupby(driver, sort=False)
        table = pd.concat([groups.size().rename("trips"), groups.mean()], axis=1)
        if self.info["settings"]["per"] != "trip" or trips.isna().any(axis=None):
            return table
        return table.join(pooled_shares(trips["p_anomalous"], driver))

    def predictive_check(
        self, trips: int = CHECKED_TRIPS, draws: int = CHECKED_DRAWS, seed: int = 0
    ) -> pd.DataFrame:
        """Do a sample of trips make as many odd choices as the model would in their place?

        Counts the choices to which a reliable agent gives under some probabilities: as `observed`,
        and the `mean` and 99% interval over replications at the same decisions, each with a
        posterior draw of the rewards and of every reliability. It counts again after a choice
        under 5% in the same trip, and early and late in trips. With the defaults it is the check
        that the fit made, and any count that is `outside` its interval fails the verdict.
        """
        if (trips, draws, seed) != (CHECKED_TRIPS, CHECKED_DRAWS, 0):
            return self._check(trips, draws, seed).counts
        if "predictive_check" not in self.tables:
            self.tables["predictive_check"] = self._check(trips, draws, seed).counts
        return self.tables["predictive_check"].copy()

    def misfits(self) -> list[str] | None:
        from bayesirl.runs import trip_checks

        if not all(np.isfinite(draws).all() for draws in self._scorer.draws.values()):
            return None
        found = self._check(CHECKED_TRIPS, CHECKED_DRAWS, 0)
        self.tables["predictive_check"] = found.counts
        return trip_checks.misfits(found, self.info)

    def _check(self, trips: int, draws: int, seed: int) -> Check:
        from bayesirl.runs import trip_checks

        sample = trip_checks.sample(self.tables["trips"]["steps"].to_numpy(), trips, seed)
        problem = self._problem(self.data.take(sample))
        return self._checked(problem, draws, seed)

    def _checked(self, problem: Problem, draws: int, seed: int) -> Check:
        from bayesirl.runs import trip_checks

        return trip_checks.check(problem, self._scorer, draws, seed)

    def check_e_step(self, groups: int = 24, draws: int = 4000, seed: int = 0) -> pd.DataFrame:
        """Set the E-step beside NUTS and quadrature, at the posterior mean of the rewards.

        There is a row for E[α] and for E[γ²] of each of some groups. The columns are the exact
        posterior by `quadrature`, by `nuts` and by the `corrected` E-step; the paper's E-step as
        sampled (`mean_field`) and at its exact fixed point (`mean_field_exact`); Monte Carlo
        standard errors (`_se`); `z`, corrected less NUTS in standard errors; and the mean-field
        `bias`.
        """
        from bayesirl.compiling import tracing
        from bayesirl.inference.paper.e_step_check import compare_e_step

        with tracing(own=False):
            return compare_e_step(*self._e_step_inputs(), groups, draws, seed)

    def samples_needed(self, error: float = 0.1, seed: int = 0) -> np.ndarray:
        """How many importance samples the published E-step needs for each group, up to 2,000.

        That is when its estimate of E[γ²] comes within a relative `error` of quadrature for good.
        """
        from bayesirl.compiling import tracing
        from bayesirl.inference.paper.e_step_check import samples_needed

        if self.info["settings"]["model"] == "gbirl":
            raise InputError("the published E-step is RBIRL's")
        with tracing(own=False):
            return samples_needed(*self._e_step_inputs(), error, seed)

    def _e_step_inputs(self) -> tuple[RobustChoices, float, float]:
        from bayesirl.models.choices import RobustChoices

        if self.info["settings"]["model"] not in ("rbirl", "gbirl", "birl"):
            raise InputError('the E-step is that of RBIRL or GBIRL; fit with model="rbirl"')
        mean = self._scorer.mean
        choices = self._scorer.choices(self._problem(self.data), mean)
        if not isinstance(choices, RobustChoices):
            raise InputError("BIRL has no reliabilities, and so no E-step")
        return choices, float(mean["beta"]), self._scorer.eta

    def outputs(self) -> dict[str, pd.DataFrame]:
        drivers = {"drivers": self.drivers} if "driver" in self.tables["visits"] else {}
        return {"trips": self.trips, **drivers}

    def report(self) -> str:
        from bayesirl.report.page import trips_report  # Matplotlib is slow to import.

        return trips_report(self)

    @cached_property
    def _scorer(self) -> Scorer:
        from bayesirl.runs.scoring import Scorer

        settings = self.info["settings"]
        kind = self._own_choices() if settings.get("policy") else None
        return Scorer(self.tree["moves"].to_dataset(), settings["model"], settings["eta"], kind)

    @exclusive
    def _own_choices(self) -> type:
        from bayesirl.compiling import tracing
        from bayesirl.inference.target import Target

        call = self.model_call(f"the policy of {self.info['settings']['policy']}")
        with tracing(own=True):
            (kind,) = Target.of(call).sites.kinds.values()
        return kind

    def _score(self, trips: Any, cluster: Cluster | None = None) -> pd.DataFrame:
        if cluster:
            raise InputError("a scheduler is for runs of the mixture")
        return self._scorer.score(self._problem(trips))

    def _problem(self, trips: Any, cluster: Cluster | None = None) -> Problem:
        from bayesirl.planning.problem import Problem

        per: Any = self.info["settings"]["per"]
        per = "trip" if per == "driver" and trips.drivers is None else per
        return Problem.of(trips, per, cluster=cluster)


class MDPRun(TripRun):
    """A fit to demonstrations in a tabular MDP."""

    @property
    def rewards(self) -> pd.DataFrame:
        """Each reward's `mean`, `sd`, and 90% interval from `lower` to `upper`."""
        return self.summary("reward")

    def score(self, demonstrations: Demonstrations) -> pd.DataFrame:
        """As `RouteRun.score`, with `log_prob` that of the actions given the states."""
        if not isinstance(demonstrations, Demonstrations):
            raise InputError(
                f"an MDP run scores Demonstrations, not {type(demonstrations).__name__}"
            )
        if demonstrations.mdp.allowed.shape != self.data.mdp.allowed.shape:  # type: ignore[union-attr]
            raise InputError(f"these demonstrations are from another MDP, {demonstrations.mdp}")
        return self._score(demonstrations)

    def policy(
        self, risk: float = 0.95, caution: float = 0.5, start: ArrayLike | None = None
    ) -> RobustPolicy:
        """The policy with the best (1 − `caution`)·mean + `caution`·CVaR of its expected return.

        The CVaR is the mean over the worst 1 − `risk` of posterior draws. `start` [S] is the chance
        of starting in each state, by default as the demonstrations did.
        """
        mdp, states = self.data.mdp, self.data.states  # type: ignore[union-attr]
        if start is None:
            first = np.concatenate([np.asarray(trip)[:1] for trip in states])
            start = np.bincount(first.astype(int), minlength=mdp.n_states)
        rewards = np.reshape(self.moves.reward, (-1, *mdp.allowed.shape))
        return robust_policy(mdp, rewards, start, risk, caution)

    def outputs(self) -> dict[str, pd.DataFrame]:
        return {"rewards": self.rewards, **super().outputs()}
