"""What a run keeps of a mixture of behaviours, and the scores of trips under it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array
from scipy import special

from bayesirl.compiling import brief_jit
from bayesirl.data.trips import Trips
from bayesirl.decisions.excess import excess
from bayesirl.models.behaviour_paths import log_weights
from bayesirl.models.behaviours import DIRECT, Behaviours, chance_name
from bayesirl.models.pace import Pace
from bayesirl.models.path_likelihood import Behaviour
from bayesirl.planning.problem import Problem
from bayesirl.planning.soft import SoftValues
from bayesirl.progress import progress


def kept(paths: Behaviours) -> dict[str, Array]:
    """One draw. `reward` is what routes are planned on: the likeliest path has the most."""
    reward = log_weights(paths.problem.env, paths.costs[:1])[0]
    return {"reward": reward, "costs": paths.costs, "log_share": paths.log_share}


def kept_group(draws: Mapping[str, np.ndarray]) -> xr.Dataset:
    """The costs are most of a run, so each draw is a byte of steps from their mean."""
    mean = draws["costs"].mean(0)
    step = np.maximum(draws["costs"].max(0) - mean, mean - draws["costs"].min(0)) / 127 + 1e-12
    steps = [np.nan_to_num((costs - mean) / step).round().astype("i1") for costs in draws["costs"]]
    variables = {
        "reward": (["sample", "move"], draws["reward"]),
        "log_share": (["sample", "behaviour"], draws["log_share"]),
        "cost_mean": (["row", "move"], mean),
        "cost_step": (["row", "move"], step),
        "cost_steps": (["sample", "row", "move"], np.stack(steps)),
    }
    return xr.Dataset(variables)


@dataclass(frozen=True, eq=False)
class MixtureScorer:
    """Draws of a `kept_group`, which can be put to other trips."""

    draws: xr.Dataset
    behaviours: tuple[Behaviour, ...]

    def each(self, most: int | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The costs and log shares of every draw, or of this many, evenly spaced."""
        names, size = (
            ("cost_mean", "cost_step", "cost_steps", "log_share"),
            self.draws.sizes["sample"],
        )
        mean, step, steps, log_share = (self.draws[name].values for name in names)
        for row in np.linspace(0, size - 1, most or size).round().astype(int):
            yield mean + step * steps[row], log_share[row]

    def score(self, problem: Problem) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """[trips]: the log-probability of each path, and the chances that `pointwise` gives."""

        @jax.jit
        def one(costs: Array, log_share: Array) -> Any:
            paths = Behaviours(problem, costs.astype(float), log_share, self.behaviours)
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
        network, planner = problem.legs.trips.network, problem.planner
        options = planner.options[planner.decision]
        turning = (options >= 0) & (options < network.n_turns)
        end = np.array([path[-1] for path in problem.legs.trips])[problem.trip]
        pairs = np.stack([network.to_link[options[turning]], end[np.nonzero(turning)[0]]])
        values = SoftValues(network, [pairs], problem.compiled)

        @brief_jit
        def q(costs: Array) -> Array:
            weights = log_weights(network, jnp.asarray(costs, float))
            return weights[0, options[turning]] + values(weights)[0]

        logits = np.where(options < 0, -np.inf, 0)
        with jax.enable_x64():
            logits[turning] = q(self.draws["cost_mean"].values[:1])
        return special.log_softmax(logits, 1)


def log_odds(chances: Mapping[str, np.ndarray]) -> np.ndarray:
    """That each trip is anomalous. It is infinite for a trip with a label."""
    bad = sum(p for name, p in chances.items() if name != chance_name(DIRECT))
    with np.errstate(divide="ignore"):
        return np.log(bad) - np.log(chances.get(chance_name(DIRECT), 0.0))


def trip_table(
    problem: Problem,
    chances: Mapping[str, np.ndarray],
    reward: np.ndarray,
    pace: Pace,
    delay: np.ndarray,
) -> pd.DataFrame:
    """See `MixtureRun.trips`, from the `chances` that the routes alone give."""
    trips: Trips = problem.legs.trips
    odds = log_odds(chances) + pace.log_ratio(delay)
    columns = {"steps": problem.trip_steps, "reliability": special.expit(-odds)}
    columns["p_anomalous"] = special.expit(odds)
    kinds = sorted(chances.keys() - {chance_name(DIRECT)})
    bad = sum(chances[name] for name in kinds) + 1e-300
    columns |= {name: chances[name] / bad * columns["p_anomalous"] for name in kinds}
    table = pd.DataFrame(columns, pd.Index(trips.ids, name="trip", dtype="str"))
    if np.isfinite(reward).all():
        table = table.join(excess(trips, reward))
    return table if trips.times is None else table.assign(time_ratio=np.exp(delay))
