"""The predictive check of a mixture of behaviours, which makes whole trips anew."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesirl.data.trips import Trips
from bayesirl.models.behaviour_paths import each_exit
from bayesirl.models.behaviours import new_trips
from bayesirl.planning.problem import Problem
from bayesirl.planning.records import Records
from bayesirl.planning.soft import log_sums
from bayesirl.planning.walks import Walks
from bayesirl.runs.mixture_scoring import MixtureScorer
from bayesirl.runs.trip_checks import EDGES, FORCED, SETS, Check, choice_sets, intervals

# A draw of whole trips takes about as long as this many of choices.
RELATIVE_COST = 3


def check(problem: Problem, scorer: MixtureScorer, draws: int, seed: int) -> Check:
    """Count the odd choices of these trips, and those of new trips between the same ends."""
    trips = problem.records.trips
    rng = np.random.default_rng(seed)
    members = problem.records.members
    rows = scorer.draws.sizes["row"]
    real = [problem.records.like(trips.take(own)) for own in members.values()]
    counts, by_trip = [], np.zeros((2, problem.n_trips))
    each = scorer.each(max(draws // RELATIVE_COST, 3))
    for tables, log_share in scorer.tables(trips.network, list(members), each):
        drawn = new_trips(
            problem, scorer.behaviours, tables[:, :rows], log_share, int(rng.integers(2**31))
        )
        new = _with_gaps(Walks(problem, *drawn[:-1]).trips(), trips)
        counts.append(found := np.zeros((2, problem.n_trips, len(SETS) * len(EDGES))))
        for own, old, table in zip(members.values(), real, tables, strict=True):
            made = old.like(new.take(own))
            seen, simulated = (_step_log_probs(table[0], one) for one in (old, made))
            found[:, own] = _odd_counts(old, seen), _odd_counts(made, simulated)
            habits = table[rows] if len(table) > rows else each_exit(trips.network, table[0])
            steps = seen, _step_log_weights(habits, old)
            by_trip[:, own] += [np.bincount(old.trip[old.onto], p, len(own)) for p in steps]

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


def _step_log_weights(log_weight: np.ndarray, records: Records) -> np.ndarray:
    gaps = records.gap_weights(1)(log_weight[None])[0]
    return np.append(log_weight, gaps)[records.step] + records.refund[records.onto]


def _step_log_probs(log_weight: np.ndarray, records: Records) -> np.ndarray:
    """Of each turn or gap, for a driver who is bound for the trip's last link."""
    ahead = log_sums(records.trips.network, log_weight, records.link, records.ends[1, records.trip])
    return _step_log_weights(log_weight, records) + np.diff(ahead)[records.onto - 1]


def _odd_counts(records: Records, log_probs: np.ndarray) -> np.ndarray:
    """[trips, counts]."""
    trip = records.trip[records.onto]
    hits = choice_sets(trip, log_probs)[:, None] * (log_probs < np.log(EDGES)[:, None])
    rows = hits.reshape(hits.shape[0] * len(EDGES), -1)
    return np.column_stack([np.bincount(trip, row, len(records.trips)) for row in rows])
