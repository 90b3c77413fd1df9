"""Trips turn by turn: which choices were surprising."""

import numpy as np
import pandas as pd

from bayesirl.data.trips import Trips
from bayesirl.planning.problem import Problem
from bayesirl.runs.scoring import Scorer

STOP = "(stop)"


def explain(trips: Trips, scorer: Scorer) -> pd.DataFrame:
    """See `RouteRun.explain`."""
    problem, links = Problem.of(trips), np.concatenate(trips.paths)
    chances = np.exp(scorer.option_log_probs(problem))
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
