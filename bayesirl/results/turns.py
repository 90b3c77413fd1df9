"""Trips turn by turn: which choices were surprising, and whether the model would make as many."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from bayesirl.compiling import brief_jit
from bayesirl.envs.trips import Trips
from bayesirl.models.likelihood import Choices, Moves, RobustChoices
from bayesirl.planning.problem import Problem

if TYPE_CHECKING:
    from bayesirl.results.scoring import Scorer

STOP = "(stop)"
EDGES, ODD = (0.001, 0.01, 0.05, 0.2), 0.05


def explain(trips: Trips, moves: Moves) -> pd.DataFrame:
    """See `RouteRun.explain`."""
    problem, links = Problem.of(trips), np.concatenate(trips.paths)
    with jax.enable_x64():
        log_probs = brief_jit(lambda mean: Choices(problem, mean).option_log_probs(1.0))
        chances = np.exp(log_probs(Moves(*(draws.mean(0) for draws in moves))))
    entered = np.append(trips.network.links.index.to_numpy()[trips.network.to_link], STOP)
    ahead, steps = entered[problem.planner.options[problem.planner.decision]], np.arange(len(links))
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


def predictive_check(problem: Problem, scorer: "Scorer", draws: int, seed: int) -> pd.DataFrame:
    """See `TripRun.predictive_check`."""

    @brief_jit
    def counts(draw: dict[str, Array], seed: Array) -> Array:
        choices, observed = scorer.choices(problem, draw), jnp.asarray(problem.actions)
        keys = jax.random.split(jax.random.key(seed))
        # Judged by this draw, since the posterior mean favours the choices that it was fitted to.
        chances = jnp.exp(choices.option_log_probs(1.0))
        if isinstance(choices, RobustChoices):
            # Bad trips face more decisions, so an α from the prior would not suit these ones.
            alpha = choices.integrate(choices.curves(observed), problem.group_steps, keys[0])
            choices = Choices(problem, choices.moves, alpha.draw)
        taken = chances[np.arange(len(observed)), jnp.stack([observed, choices.sample(keys[1])])]
        under, odd = taken[..., None] < jnp.array(EDGES), taken[0] < ODD
        before = jnp.cumsum(odd) - odd
        later = before > before[np.searchsorted(problem.trip, problem.trip)]
        return jnp.hstack([under.sum(1), (under & later[:, None]).sum(1)])

    arrays = {name: values.values for name, values in scorer.draws.items()}
    samples = np.linspace(0, scorer.draws.sizes["sample"] - 1, draws).astype(int)
    seeds = np.random.default_rng(seed).integers(2**31, size=draws)
    with jax.enable_x64():
        found = [
            counts({name: array[row] for name, array in arrays.items()}, own)
            for row, own in zip(samples, seeds, strict=True)
        ]
    observed, replicated = np.stack(found, axis=1)
    # Both counts move with the draw, so it is the spread of their difference that matters.
    lower, upper = observed.mean(0) + np.quantile(replicated - observed, [0.05, 0.95], axis=0)
    columns = {"observed": observed.mean(0), "mean": replicated.mean(0)}
    columns |= {"lower": lower.clip(0), "upper": upper.clip(0)}
    rows = pd.MultiIndex.from_product([["all", "after an odd one"], EDGES])
    return pd.DataFrame(columns, rows.set_names(["choices", "probability_under"]))
