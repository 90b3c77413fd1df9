"""What a run keeps of a mixture of behaviours, and the scores of trips under it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayesirl.data.network import RoadNetwork
from bayesirl.data.trips import Trips
from bayesirl.decisions.excess import excess
from bayesirl.kernels import threads
from bayesirl.models.behaviour_paths import tables_of
from bayesirl.models.pace import Pace
from bayesirl.models.path_likelihood import DIRECT, Behaviour, chance_name, chances_by_name
from bayesirl.models.split_likelihood import SplitLikelihood
from bayesirl.planning.records import Records
from bayesirl.planning.soft import log_sums
from bayesirl.progress import progress
from bayesirl.runs.tree import LARGE, rounded

if TYPE_CHECKING:
    from bayesirl.planning.problem import Problem


def kept_group(draws: Mapping[str, np.ndarray]) -> xr.Dataset:
    """The costs are most of a run, so each draw is a byte of steps from their mean."""
    variables = {
        "reward": (["sample", "move"], rounded(draws["reward"], 1)),
        "log_share": (["sample", "behaviour"], draws["log_share"]),
    }
    for name, dim in ("cost", "row"), ("shift", "group"):
        if (values := draws.get(name)) is not None:
            # With 40 either side, a step is about the twelfth of an sd that `rounded` allows.
            mean, levels = values.mean(0), 127 if values.size < LARGE else 40
            step = np.maximum(values.max(0) - mean, mean - values.min(0)) / levels + 1e-12
            steps = [np.nan_to_num((one - mean) / step).round().astype("i1") for one in values]
            variables |= {
                f"{name}_mean": ([dim, "move"], mean),
                f"{name}_step": ([dim, "move"], step),
                f"{name}_steps": (["sample", dim, "move"], np.stack(steps)),
            }
    return xr.Dataset(variables)


class Draw(NamedTuple):
    """The arguments of `Behaviours`."""

    costs: Any
    log_share: Any
    shift: Any


@dataclass(frozen=True, eq=False)
class MixtureScorer:
    """Draws of a `kept_group`, which can be put to other trips."""

    draws: xr.Dataset
    behaviours: tuple[Behaviour, ...]

    def each(self, most: int | None = None) -> Iterator[Draw]:
        """Every draw, or this many, evenly spaced."""
        size = self.draws.sizes["sample"]
        return map(self.draw, np.linspace(0, size - 1, most or size).round().astype(int))

    def draw(self, row: int) -> Draw:
        log_share = self.draws["log_share"].values[row]
        return Draw(self._unpacked("cost", row), log_share, self._unpacked("shift", row))

    @property
    def mean(self) -> Draw:
        log_share = self.draws["log_share"].values.mean(0)
        return Draw(self._unpacked("cost"), log_share, self._unpacked("shift"))

    def _unpacked(self, name: str, row: int | None = None) -> np.ndarray:
        if f"{name}_mean" not in self.draws:
            return np.empty((0, self.draws.sizes["move"]))
        mean, step, steps = (self.draws[f"{name}_{n}"].values for n in ("mean", "step", "steps"))
        return (mean if row is None else mean + step * steps[row]).astype(float)

    def tables(
        self, network: RoadNetwork, groups: Sequence[int], draws: Iterable[Draw]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each draw, its `tables_of` for these groups and its log shares."""
        for costs, log_share, shift in draws:
            tables = tables_of(network, self.behaviours, costs, shift, groups)
            yield tables, special.log_softmax(log_share.astype(float))

    def mean_rewards(self, network: RoadNetwork, groups: Sequence[int]) -> np.ndarray:
        """[groups, turns], the log-weights of the ordinary driver at the posterior mean."""
        if "shift_mean" not in self.draws:
            return np.stack([self.draws["reward"].values.mean(0, float)] * len(groups))
        return next(self.tables(network, groups, [self.mean]))[0][:, 0]

    def score(self, records: Records) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """[trips]: the log-probability of each path, and its chance of each name of behaviour."""
        likelihood = SplitLikelihood.of(records, self.behaviours, self.draws.sizes["row"])

        def one(draw: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            joint = likelihood.log_probs(draw[0]) + draw[1][:, None]
            odds = np.exp(joint - (most := joint.max(0)))
            return most + np.log(total := odds.sum(0)), odds / total

        size, log_total = self.draws.sizes["sample"], np.full(len(records.trips), -np.inf)
        draws = self.tables(records.trips.network, list(records.members), self.each())
        chances = np.zeros((len(self.behaviours), len(records.trips)))
        with progress("scoring", size, "draw") as bar:
            for log_prob, chance in threads.overlapped(one, draws):
                log_total = np.logaddexp(log_total, log_prob)
                chances += chance / size
                bar.update()
        return np.minimum(log_total - np.log(size), 0), chances_by_name(self.behaviours, chances)

    def option_log_probs(self, problem: Problem) -> np.ndarray:
        """[steps, width], for the ordinary driver at the posterior mean."""
        records, planner = problem.records, problem.planner
        network, options = records.trips.network, planner.options[planner.decision]
        logits = np.where(options < 0, -np.inf, 0)
        tables, _ = next(self.tables(network, list(records.members), [self.mean]))
        for own, table in zip(records.members.values(), tables, strict=True):
            turning = (
                (options >= 0) & (options < network.n_turns) & np.isin(problem.trip, own)[:, None]
            )
            turn, end = options[turning], records.ends[1, problem.trip[np.nonzero(turning)[0]]]
            logits[turning] = table[0, turn] + log_sums(
                network, table[0], network.to_link[turn], end
            )
        return special.log_softmax(logits, 1)


def log_odds(chances: Mapping[str, np.ndarray]) -> np.ndarray:
    """That each trip is anomalous. It is infinite for a trip with a label."""
    bad = sum(p for name, p in chances.items() if name != chance_name(DIRECT))
    with np.errstate(divide="ignore"):
        return np.log(bad) - np.log(chances.get(chance_name(DIRECT), 0.0))


def trip_table(
    trips: Trips,
    chances: Mapping[str, np.ndarray],
    scorer: MixtureScorer,
    pace: Pace,
    delay: np.ndarray,
) -> pd.DataFrame:
    """See `MixtureRun.trips`, from the `chances` that the routes alone give."""
    odds = log_odds(chances) + pace.log_ratio(delay)
    columns = {"steps": [len(path) - 1 for path in trips], "reliability": special.expit(-odds)}
    columns["p_anomalous"] = special.expit(odds)
    kinds = sorted(chances.keys() - {chance_name(DIRECT)})
    bad = sum(chances[name] for name in kinds) + 1e-300
    columns |= {name: chances[name] / bad * columns["p_anomalous"] for name in kinds}
    table = pd.DataFrame(columns, pd.Index(trips.ids, name="trip", dtype="str"))
    rewards = scorer.mean_rewards(trips.network, list(members := trips.members))
    if np.isfinite(rewards).all():
        each = map(excess, map(trips.take, members.values()), rewards, strict=True)
        table = table.join(pd.concat(each))
    timed = trips.times is not None and np.isfinite(trips.times[:, 1]).any()
    return table.assign(time_ratio=np.exp(delay)) if timed else table
