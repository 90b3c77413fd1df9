"""Trips turn by turn: which choices were surprising, and whether the model would make as many."""

from functools import partial
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd
from jax import Array

from bayesirl.envs.mdp import Demonstrations
from bayesirl.envs.network import RoadNetwork
from bayesirl.envs.trips import Trips
from bayesirl.models.likelihood import Choices, Moves, RobustChoices
from bayesirl.planning.problem import Per, Problem

if TYPE_CHECKING:
    from bayesirl.results.scoring import Scorer

STOP = "(stop)"
EDGES = 0.0001, 0.001, 0.01, 0.05, 0.2, 0.5
# These run so briefly that optimising them would only cost time.
_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def reliable_chances(problem: Problem, moves: Moves) -> np.ndarray:
    """[steps, width], each option's probability at α = 1 under the mean of some draws."""
    with jax.enable_x64():
        log_probs = _jit(lambda mean: Choices(problem, mean).option_log_probs(1.0))
        return np.exp(log_probs(Moves(*(draws.mean(0) for draws in moves))))


def explain(trips: Trips, moves: Moves) -> pd.DataFrame:
    """See `RouteRun.explain`."""
    problem, links = Problem.of(trips), np.concatenate(trips.paths)
    chances, steps = reliable_chances(problem, moves), np.arange(len(links))
    turns = problem.planner.options[problem.planner.decision]
    ahead = _entered(trips.network)[turns]
    table = pd.DataFrame(
        {
            "trip": np.take(trips.ids, problem.trip),
            "position": steps - np.searchsorted(problem.trip, problem.trip) + 1,
            "link": trips.network.links.index[links],
            "took": ahead[steps, problem.actions],
            "probability": chances[steps, problem.actions],
            "expected": ahead[steps, chances.argmax(1)],
        }
    )
    return table.set_index(["trip", "position"])


def _entered(network: RoadNetwork) -> np.ndarray:
    return np.append(network.links.index.to_numpy()[network.to_link], STOP)


def predictive_check(
    trips: Trips | Demonstrations, scorer: "Scorer", moves: Moves, per: Per, draws: int, seed: int
) -> pd.DataFrame:
    """See `TripRun.predictive_check`."""
    problem = Problem.of(trips, per)
    kinds = np.digitize(reliable_chances(problem, moves), EDGES)

    @_jit
    def replicate(draw: dict[str, Array], i: int) -> Array:
        choices, keys = scorer.choices(problem, draw), jax.random.split(jax.random.key(i))
        if isinstance(choices, RobustChoices):
            # Bad trips face more decisions, so an α from the prior would not suit these ones.
            alpha = choices.integrate(choices.curves(problem.actions), problem.group_steps, keys[0])
            choices = Choices(problem, choices.moves, alpha.draw)
        return choices.sample(keys[1])

    arrays = {name: values.values for name, values in scorer.draws.items()}
    rows = np.linspace(0, scorer.draws.sizes["sample"] - 1, draws).astype(int)
    seeds = np.random.default_rng(seed).integers(2**31, size=draws)
    with jax.enable_x64():
        actions = [problem.actions] + [
            np.asarray(replicate({name: array[row] for name, array in arrays.items()}, i))
            for row, i in zip(rows, seeds, strict=True)
        ]
    taken = kinds[np.arange(len(kinds)), np.array(actions)]
    counts = (taken[..., None] <= np.arange(len(EDGES))).sum(1)
    lower, upper = np.quantile(counts[1:], [0.05, 0.95], axis=0)
    columns = {"observed": counts[0], "mean": counts[1:].mean(0), "lower": lower, "upper": upper}
    return pd.DataFrame(columns, pd.Index(EDGES, name="probability_under"))
