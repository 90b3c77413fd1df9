"""New trips under RBIRL or a baseline, which are walked one choice at a time."""

from collections.abc import Iterator

import jax
import numpy as np

from bayesirl.data.network import RoadNetwork
from bayesirl.data.trips import Trips
from bayesirl.models.choices import Moves
from bayesirl.planning.problem import Problem
from bayesirl.planning.roads import best_paths
from bayesirl.runs.scoring import Scorer


def walked_paths(
    scorer: Scorer, network: RoadNetwork, left: np.ndarray, ends: np.ndarray, size: int, seed: int
) -> Iterator[list[np.ndarray]]:
    """At each of so many draws, a trip between each of the ends.

    A driver of no reliability may never arrive, and is in the end led there by the best route.
    `left` is which of the fitted network's turns this `network` has.
    """
    reward = scorer.mean["reward"][left]
    problem = Problem.of(
        Trips(network, [*map(str, range(ends.shape[1]))], best_paths(network, reward, *ends))
    )
    simulate = jax.jit(lambda draw, key: scorer.choices(problem, draw).simulate(key))
    for i, draw in enumerate(scorer.each(size)):
        draw |= {name: draw[name][left] for name in Moves._fields}
        with jax.enable_x64():
            walks = simulate(draw, jax.random.fold_in(jax.random.key(seed), i))
        paths = walks.trips().paths
        if len(cut := np.flatnonzero(~np.asarray(walks.ended))):
            rests = best_paths(network, reward, np.asarray(walks.place)[cut], ends[1, cut])
            for trip, rest in zip(cut, rests, strict=True):
                paths[trip] = np.append(paths[trip], rest[1:])
        yield paths
