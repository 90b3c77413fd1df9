"""What a run keeps of a mixture of behaviours, and the scores of trips under it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array
from scipy import special

from bayesirl.compiling import brief_jit
from bayesirl.data.network import RoadNetwork
from bayesirl.data.trips import Trips
from bayesirl.decisions.excess import excess
from bayesirl.models.behaviour_paths import log_weights, tables_of
from bayesirl.models.behaviours import Behaviours, chance_name
from bayesirl.models.pace import Pace
from bayesirl.models.path_likelihood import DIRECT, Behaviour
from bayesirl.planning.problem import Problem
from bayesirl.planning.soft import log_sums
from bayesirl.progress import progress


def kept(paths: Behaviours) -> dict[str, Array]:
    """One draw. `reward` is what routes are planned on: the likeliest path has the most."""
    reward = log_weights(paths.problem.env, paths.costs[:1])[0]
    shift = {"shift": paths.shift} if len(paths.shift) else {}
    return {"reward": reward, "cost": paths.costs, "log_share": paths.log_share} | shift


def kept_group(draws: Mapping[str, np.ndarray]) -> xr.Dataset:
    """The costs are most of a run, so each draw is a byte of steps from their mean."""
    variables = {
        "reward": (["sample", "move"], draws["reward"]),
        "log_share": (["sample", "behaviour"], draws["log_share"]),
    }
    for name, dim in ("cost", "row"), ("shift", "group"):
        if (values := draws.get(name)) is not None:
            mean = values.mean(0)
            step = np.maximum(values.max(0) - mean, mean - values.min(0)) / 127 + 1e-12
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
        compiled = brief_jit(partial(tables_of, network, self.behaviours, groups=groups))
        for costs, log_share, shift in draws:
            with jax.enable_x64():
                tables = np.asarray(compiled(costs, shift))
            yield tables, special.log_softmax(log_share.astype(float))

    def mean_rewards(self, network: RoadNetwork, groups: Sequence[int]) -> np.ndarray:
        """[groups, turns], the log-weights of the ordinary driver at the posterior mean."""
        if "shift_mean" not in self.draws:
            return np.stack([self.draws["reward"].values.mean(0, float)] * len(groups))
        return next(self.tables(network, groups, [self.mean]))[0][:, 0]

    def score(self, problem: Problem) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """[trips]: the log-probability of each path, and the chances that `pointwise` gives."""

        @jax.jit
        def one(costs: Array, log_share: Array, shift: Array) -> Any:
            paths = Behaviours(problem, costs, log_share, self.behaviours, shift)
            return paths.pointwise(problem.actions)

        size, log_total = self.draws.sizes["sample"], np.full(problem.n_trips, -np.inf)
        totals: dict[str, np.ndarray] = {}
        with jax.enable_x64(), progress("scoring", size, "draw") as bar:
            for draw in self.each():
                log_prob, chances = jax.device_get(one(*draw))
                log_total = np.logaddexp(log_total, log_prob)
                totals = {name: totals.get(name, 0) + p / size for name, p in chances.items()}
                bar.update()
        return np.minimum(log_total - np.log(size), 0), totals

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
    problem: Problem,
    chances: Mapping[str, np.ndarray],
    scorer: MixtureScorer,
    pace: Pace,
    delay: np.ndarray,
) -> pd.DataFrame:
    """See `MixtureRun.trips`, from the `chances` that the routes alone give."""
    trips: Trips = problem.records.trips
    odds = log_odds(chances) + pace.log_ratio(delay)
    columns = {"steps": [len(path) - 1 for path in trips], "reliability": special.expit(-odds)}
    columns["p_anomalous"] = special.expit(odds)
    kinds = sorted(chances.keys() - {chance_name(DIRECT)})
    bad = sum(chances[name] for name in kinds) + 1e-300
    columns |= {name: chances[name] / bad * columns["p_anomalous"] for name in kinds}
    table = pd.DataFrame(columns, pd.Index(trips.ids, name="trip", dtype="str"))
    rewards = scorer.mean_rewards(trips.network, list(members := trips.members))
    if np.isfinite(rewards).all():
        each = map(excess, map(trips.take, members.values()), rewards)
        table = table.join(pd.concat(each))
    timed = trips.times is not None and np.isfinite(trips.times[:, 1]).any()
    return table.assign(time_ratio=np.exp(delay)) if timed else table
