"""The predictive check of a mixture of behaviours, which makes whole trips anew."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesirl.compiling import brief_jit
from bayesirl.data.trips import Trips
from bayesirl.models.behaviour_paths import each_exit, log_weights, new_trips
from bayesirl.planning.legs import Legs
from bayesirl.planning.problem import Problem
from bayesirl.planning.soft import SoftValues
from bayesirl.planning.walks import Walks
from bayesirl.runs.mixture_scoring import MixtureScorer
from bayesirl.runs.trip_checks import EDGES, FORCED, Check, choice_sets, intervals

# A draw of whole trips takes about as long as this many of choices.
DEARER = 3


def check(problem: Problem, scorer: MixtureScorer, draws: int, seed: int) -> Check:
    """Count the odd choices of these trips, and those of new trips between the same ends."""
    network, rng = problem.legs.trips.network, np.random.default_rng(seed)

    @brief_jit
    def weights(costs: Array) -> tuple[Array, Array]:
        found = log_weights(network, jnp.asarray(costs, float))
        return found, each_exit(network, found[habits])

    habits = next((one.lapse for one in scorer.behaviours if one.lapse is not None), 0)
    real, counts, by_trip = problem.legs, [], np.zeros((2, problem.n_trips))
    for costs, log_share in scorer.each(max(draws // DEARER, 3)):
        with jax.enable_x64():
            log_weight, idle = jax.device_get(weights(costs))
        drawn = new_trips(
            problem, scorer.behaviours, log_weight, log_share, int(rng.integers(2**31))
        )
        new = Legs.of(_with_gaps(Walks(problem, *drawn[:-1]).trips(), real.trips), True)
        seen, made = _turn_log_probs(log_weight[0], real, new)
        counts.append([_odd_counts(real, seen), _odd_counts(new, made)])
        by_trip += [
            np.bincount(real.turn_trip, p, problem.n_trips) for p in (seen, idle[real.turn])
        ]

    observed, expected = np.stack(counts, axis=1)
    # A few draws can miss a rare choice altogether, so no count varies less than a Poisson one.
    variance = np.maximum(expected.var(0, ddof=1).sum(0), (observed + expected).sum(1) / 2)
    ordinary, blind = by_trip[:, by_trip[1] / len(counts) < FORCED]
    return Check(intervals(observed.sum(1), expected.sum(1), variance), 1 - ordinary / blind)


def _with_gaps(new: Any, real: Trips) -> Trips:
    """New trips with gaps where the real ones have them, so that both show as many choices."""
    if real.filled is None:
        return new
    filled = [
        np.append(np.pad(marks, (0, len(path)))[: len(path) - 1], False)
        for marks, path in zip(real.filled, new, strict=True)
    ]
    return replace(new, filled=filled)


def _turn_log_probs(log_weight: np.ndarray, *both: Legs) -> list[np.ndarray]:
    """Of each recorded turn of some legs, for a driver who is bound for the end of its leg."""
    pairs = np.hstack([[legs.link, legs.ends[1, legs.leg]] for legs in both])
    soft = SoftValues(both[0].trips.network, [pairs], compiled=True)
    values = soft.distinct(log_weight[None])[soft.places[0]]
    return [
        log_weight[legs.turn] + np.diff(own)[legs.onto - 1]
        for legs, own in zip(both, np.split(values, [len(both[0].link)]), strict=True)
    ]


def _odd_counts(legs: Legs, log_probs: np.ndarray) -> np.ndarray:
    """[trips, counts]."""
    hits = choice_sets(legs.turn_trip, log_probs)[:, None] * (log_probs < np.log(EDGES)[:, None])
    rows = hits.reshape(hits.shape[0] * len(EDGES), -1)
    return np.column_stack([np.bincount(legs.turn_trip, row, len(legs.trips)) for row in rows])
