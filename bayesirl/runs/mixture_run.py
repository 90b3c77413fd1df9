"""A run of the mixture of behaviours."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesirl.data.units import link_metres
from bayesirl.models.choices import Moves
from bayesirl.models.pace import Pace, delays
from bayesirl.models.path_likelihood import DIRECT, Behaviour
from bayesirl.planning.problem import Problem
from bayesirl.runs import mixture_checks, summaries, trip_checks
from bayesirl.runs.mixture_scoring import MixtureScorer, trip_table
from bayesirl.runs.trip_runs import RouteRun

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
        reward = np.array(self.tree["moves"]["reward"], float)
        return Moves(reward, *np.zeros((2, *reward.shape)))  # type: ignore[arg-type]

    @property
    def shares(self) -> pd.DataFrame:
        """The share of trips that follow each behaviour, with its 90% interval."""
        names = pd.Index([one.name for one in self._scorer.behaviours], name="behaviour")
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

    def misfits(self) -> list[str] | None:
        failed = super().misfits()
        if failed is not None and (direct := self.shares["mean"].get(DIRECT, 0)) < 0.5:
            failed.append(
                f"Only {direct:.0%} of trips look direct, which is too few to tell which costs are "
                "honest. Split trips at their stops, or leave out those known to be vacant."
            )
        return failed

    def outputs(self) -> dict[str, pd.DataFrame]:
        metres = {"metres": table} if len(table := self.metres) else {}
        return super().outputs() | {"behaviours": self.shares} | metres

    @cached_property
    def _scorer(self) -> Any:
        behaviours = tuple(Behaviour(**one) for one in self.info["behaviours"])
        return MixtureScorer(self.tree["moves"].to_dataset(), behaviours)

    def _checked(self, problem: Problem, draws: int, seed: int) -> trip_checks.Check:
        return mixture_checks.check(problem, self._scorer, draws, seed)

    def _score(self, trips: Any) -> pd.DataFrame:
        problem, fitted = Problem.of(trips), self.data
        log_prob, chances = self._scorer.score(problem)
        pace, delay = Pace(**self.info["pace"]), delays(trips, fitted)  # type: ignore[arg-type]
        table = trip_table(problem, chances, self._scorer, pace, delay)
        table.insert(1, "log_prob", log_prob)
        return table
