"""Whole trips, simulated one choice at a time from where some real ones began."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from bayesirl.data.mdp import Demonstrations, TabularMDP
from bayesirl.data.network import RoadNetwork
from bayesirl.data.trips import Trips
from bayesirl.errors import InputError
from bayesirl.planning.problem import Problem
from bayesirl.planning.tabular import TabularPlanner

# A trip that has not ended is cut at this many times the longest real one, or this many steps.
CUT_FACTOR, LEAST_CUT = 3, 100
# So many trips are under way at once. Each that ends gives its place to the next, so that the few
# that wander hold up no others.
WALKERS = 128
# Values are held for so many pairs of a link and a destination at once.
MOST_VALUES = 2**22


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Walks:
    """New trips, one for each of a problem's.

    Attributes:
        moves: [trips, room], as in `planner.options`, and −1 after the end.
        steps: [trips], how many moves each made, or −1 if its policy was not finite.
        place: [trips], the link or state in which each ended.
        ended: [trips], whether it did so by itself, and not for lack of room.
    """

    problem: Problem = field(metadata={"static": True})
    moves: Any
    steps: Any
    place: Any
    ended: Any

    @property
    def cut(self) -> int:
        """How many were given up on, since they might never have ended."""
        return int(np.sum(~self.ended & (self.steps == cut_at(self.problem))))

    def trips(self) -> Trips | Demonstrations:
        data = self.problem.data
        moves, steps, place, ended = map(np.asarray, jax.tree.leaves(self))
        if (steps < 0).any():
            raise InputError("a draw gives the trips no finite policy, so they cannot be simulated")
        moves, ends = moves[moves >= 0], np.cumsum(steps)[:-1]
        if isinstance(data, Trips):
            links = np.insert(
                np.append(data.network.to_link, -1)[moves],
                np.append(0, ends),
                [p[0] for p in data.paths],
            )
            paths = np.split(links[links >= 0], np.cumsum(steps + 1 - ended)[:-1])
            return Trips(data.network, data.ids, paths, data.drivers, groups=data.groups)
        states, actions = (np.split(part, ends) for part in np.divmod(moves, data.mdp.n_actions))
        for i, (old, taken) in enumerate(zip(data.states, data.actions, strict=True)):
            if np.size(old) > np.size(taken):
                states[i] = np.append(states[i], place[i])
        return replace(data, states=states, actions=actions)


def extent(problem: Problem, trips: Walks | Array) -> Array:
    """[trips]: how many links each has, or how many distinct states it acts in.

    `trips` are new ones, or the problem's own actions.
    """
    if isinstance(problem.data, Trips):
        if not isinstance(trips, Walks):
            return jnp.asarray(np.array([len(path) for path in problem.data.paths]))
        count = trips.steps + 1 - trips.ended
    elif isinstance(trips, Walks):
        states = jnp.sort(trips.moves // problem.data.mdp.n_actions)
        count = (jnp.diff(states, prepend=-1) != 0).sum(1)
    else:
        decisions = len(problem.planner.options)
        visits = pd.unique(problem.trip * decisions + problem.planner.decision)
        return jnp.asarray(np.bincount(visits // decisions, minlength=problem.n_trips))
    return jnp.where(trips.steps < 0, jnp.nan, count)


def walk(
    problem: Problem,
    reward: Array,
    policy: Callable[[Array, Array, Array, Array], Array],
    key: Array,
) -> Walks:
    """Simulate every trip. `policy(key, q, options, trip)` gives log-probabilities, as `q` is."""
    env = problem.env
    world = _Roads(problem, env) if isinstance(env, RoadNetwork) else _States(problem, env)
    size, limit = problem.n_trips, jnp.asarray(world.limit)
    order = np.argsort(world.block, kind="stable")
    order = order[world.limit[order] > 0]
    cuts = jnp.asarray(np.searchsorted(world.block[order], np.arange(world.block.max() + 2)))

    def one_block(block: Array, walks: Walks) -> Walks:
        values, stop = world.values(reward, block), cuts[block + 1]

        def step(state: tuple[Array, Array, Walks]) -> tuple[Array, Array, Walks]:
            key, queued, walks = state
            key, *keys = jax.random.split(key, 3)
            trip = jnp.take(order, queued, mode="clip")
            levels, steps = jax.random.uniform(keys[0], (2, len(trip))), walks.steps[trip]
            q, options = world.options(reward, values, trip, walks.place[trip])
            chances = jnp.cumsum(jnp.exp(policy(keys[1], q, options, trip)), 1)
            column = (chances <= levels[0, :, None] * chances[:, -1:]).sum(1, keepdims=True)
            move = jnp.take_along_axis(options, column, 1, mode="clip")[:, 0]
            place, ended = world.after(move, walks.place[trip], levels[1])
            broken = ~(chances[:, -1] > 0) | (move < 0)
            done = (ended | broken | (steps + 1 == limit[trip])) & (queued < stop)
            trip = jnp.where(queued < stop, trip, size)  # Which is out of bounds, and not written.
            walks = Walks(
                problem,
                walks.moves.at[trip, steps].set(move.astype(np.int32)),
                walks.steps.at[trip].set(jnp.where(broken, -1, steps + 1)),
                walks.place.at[trip].set(place),
                walks.ended.at[trip].set(ended),
            )
            return key, jnp.where(done, queued.max() + jnp.cumsum(done), queued), walks

        first = jax.random.fold_in(key, block), cuts[block] + np.arange(min(WALKERS, size)), walks
        return jax.lax.while_loop(lambda state: state[1].min() < stop, step, first)[2]

    moves = jnp.full((size, world.limit.max()), -1, np.int32)
    walks = Walks(problem, moves, 0 * limit, jnp.asarray(world.start, int), limit == 0)
    return jax.lax.fori_loop(0, len(cuts) - 1, one_block, walks)


def cut_at(problem: Problem) -> int:
    data = problem.data
    longest = max(map(len, data.paths)) if isinstance(data, Trips) else problem.trip_steps.max()
    return max(CUT_FACTOR * int(longest), LEAST_CUT)


class _Roads:
    """Each trip goes from its first link until it stops on its last."""

    def __init__(self, problem: Problem, network: RoadNetwork) -> None:
        self.network, self.planner, paths = network, problem.planner, problem.data.paths  # type: ignore[union-attr]
        self.start, self.end = np.array([(path[0], path[-1]) for path in paths]).T
        self.limit = np.full(problem.n_trips, cut_at(problem))
        # The planner has them in an order that is quick to solve.
        ends = self.planner.destinations  # type: ignore[union-attr]
        blocks = -(-len(ends) * network.n_links // MOST_VALUES)
        self.ends = np.resize(ends, (blocks, -(-len(ends) // blocks)))
        position = np.zeros(network.n_links, int)
        position[ends] = np.arange(len(ends))
        self.block, self.row = np.divmod(position[self.end], self.ends.shape[1])

    def values(self, reward: Array, block: Array) -> Array:
        return self.planner.values(reward, jnp.asarray(self.ends)[block])  # type: ignore[union-attr]

    def options(self, reward: Array, values: Array, trip: Array, link: Array) -> tuple[Array, ...]:
        """In the planner's columns: the turns in order, and then stopping."""
        network, rank = self.network, np.arange(np.diff(self.network.first_turn).max() + 1)
        first, last = (jnp.take(network.first_turn, link + i)[:, None] for i in (0, 1))
        turn = jnp.minimum(first + rank, network.n_turns - 1)
        ahead = values[jnp.take(self.row, trip)[:, None], jnp.take(network.to_link, turn)]
        usable = (first + rank < last) & (ahead != -np.inf)
        stopping = (first + rank == last) & (link == jnp.take(self.end, trip))[:, None]
        options = jnp.where(usable, turn, jnp.where(stopping, network.n_turns, -1))
        return jnp.where(usable, reward[turn] + ahead, 0), options

    def after(self, move: Array, link: Array, level: Array) -> tuple[Array, Array]:
        stopped = move == self.network.n_turns
        return jnp.where(stopped, link, jnp.take(self.network.to_link, move, mode="clip")), stopped


class _States:
    """Each trip goes from its first state until a terminal one, or for as long as it was watched.

    The length of one that ended is an outcome, and no limit. It is given that of the longest trip,
    if that one seems to have been stopped by the clock.
    """

    def __init__(self, problem: Problem, mdp: TabularMDP) -> None:
        self.mdp, self.planner = mdp, TabularPlanner(mdp, np.arange(mdp.n_states))
        steps, planner = problem.trip_steps, problem.planner
        moves = np.append(planner.options[planner.decision, problem.actions], 0)
        self.start = moves[np.cumsum(steps) - steps] // mdp.n_actions
        may_end = (mdp.transitions @ (1.0 * mdp.terminal) > 0)[moves[np.cumsum(steps) - 1]]
        for i, states in enumerate(map(np.asarray, problem.data.states)):  # type: ignore[union-attr]
            if len(states) > steps[i]:
                may_end[i] = mdp.terminal[int(states[-1])]
            if len(states) and not steps[i]:
                self.start[i] = states[0]
        clock = steps.max() if (steps[~may_end] == steps.max()).any() else cut_at(problem)
        self.limit, self.block = np.where(may_end & (steps > 0), clock, steps), 0 * steps

    def values(self, reward: Array, block: Array) -> Array:
        return self.planner.q_values(reward)

    def options(self, reward: Array, q: Array, trip: Array, state: Array) -> tuple[Array, ...]:
        return q[state], jnp.asarray(self.planner.options)[state]

    def after(self, move: Array, state: Array, level: Array) -> tuple[Array, Array]:
        table = self.mdp.transitions
        first, last = (jnp.take(table.indptr, move + i, mode="clip") for i in (0, 1))
        total = jnp.asarray(np.append(0, np.cumsum(table.data)))
        entry = jnp.searchsorted(total, total[first] + level, side="right") - 1
        state = jnp.take(table.indices, jnp.minimum(entry, last - 1)).astype(int)
        return state, jnp.take(self.mdp.terminal, state)
