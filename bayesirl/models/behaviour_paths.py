"""Paths drawn from a mixture of behaviours: as new trips, and to measure its information."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse, special

from bayesirl.models.path_likelihood import LAPSES, ONSET, Behaviour, PathLikelihood
from bayesirl.planning.factors import draw_paths
from bayesirl.planning.problem import Problem
from bayesirl.planning.walks import cut_at

# The weights out of a link, whose sum is r, are divided by (1 + r^KNEE)^(1/KNEE) and by a hair
# more, so that no cycle is free and Z is always finite. It changes little while r is under 0.7.
KNEE, HAIR = 8, 1e-3
# Pairs of paths that measure the information: so many for each trip, within these limits.
PAIRS, FEWEST_PAIRS = 3, 8000


def log_weights(network: Any, costs: Array) -> Array:
    """log M [rows, turns]."""
    link, size = network.from_link, network.n_links
    total = jax.ops.segment_sum(jnp.exp(-costs.T.clip(-30)), link, size, indices_are_sorted=True)
    return -costs.clip(-30) - (jnp.log1p(total**KNEE) / KNEE + HAIR)[link].T


def each_exit(network: Any, log_weight: Array) -> Array:
    """[turns], the log of each one's share of the weight out of its link."""
    total = jax.ops.segment_sum(jnp.exp(log_weight), network.from_link, network.n_links, True)
    return log_weight - jnp.log(total[network.from_link])


def new_trips(
    problem: Problem,
    behaviours: tuple[Behaviour, ...],
    log_weight: np.ndarray,
    log_share: np.ndarray,
    seed: int,
) -> tuple[np.ndarray, ...]:
    """A trip between the ends of each of a problem's, as the fields of `Walks`; and its behaviour.

    A behaviour can fail, as when its waypoint cannot be reached. The trip is then drawn afresh.
    """
    rng, size, room = np.random.default_rng(seed), problem.n_trips, cut_at(problem)
    network, paths = problem.legs.trips.network, problem.legs.trips.paths
    ends, left = np.array([(path[0], path[-1]) for path in paths]), np.arange(size)
    moves, which = np.full((size, room), -1, np.int32), np.zeros(size, np.int32)
    usable = np.isfinite(log_weight).all() and np.isfinite(log_share).all()
    while usable and len(left):
        which[left] = (log_share + rng.gumbel(size=(len(left), len(log_share)))).argmax(1)
        chosen = [behaviours[i] for i in which[left]]
        drawn = _attempts(network, chosen, log_weight, ends[left, 0], ends[left, 1], room, rng)
        for trip, turns in zip(left, drawn, strict=True):
            if turns is not None:
                moves[trip, : len(turns) + 1] = np.append(turns, network.n_turns)[:room]
        left = left[[turns is None for turns in drawn]]
    steps = (moves >= 0).sum(1) if usable else np.full(size, -1)
    ended = moves.max(1) == network.n_turns
    place = np.where(ended, ends[:, 1], network.to_link.take(moves[:, -1], mode="clip"))
    return moves, steps.astype(np.int32), place.astype(np.int32), ended, which


def _attempts(
    network: Any,
    behaviours: list[Behaviour],
    log_weight: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    most: int,
    rng: np.random.Generator,
) -> list[np.ndarray | None]:
    """The turns of a path for each behaviour, or None where it failed."""

    def routes(rows: np.ndarray, start: np.ndarray, end: np.ndarray) -> list[np.ndarray | None]:
        asked = np.column_stack([rows, start, end])
        turns, sizes = draw_paths(network, log_weight, asked, most, int(rng.integers(2**31)))
        found = np.split(turns, sizes.cumsum()[:-1])
        return [t if len(t) or a == b else None for t, a, b in zip(found, start, end, strict=True)]

    rows = np.array([(one.setting_out, one.costs) for one in behaviours])
    waypoint = [one.waypoint is not None for one in behaviours]
    goal = np.where(waypoint, rng.integers(network.n_links, size=len(end)), end)
    found = routes(rows[:, 0], start, goal)
    for i, one in enumerate(behaviours):
        if one.lapse is not None and found[i] is not None:
            found[i] = turns = _with_lapse(network, log_weight[one.lapse], start[i], found[i], rng)
            goal[i] = end[i] if turns is None else network.to_link[turns[-1]]
    if len(onward := np.flatnonzero([one.strays for one in behaviours])):
        rests = routes(rows[onward, 1], goal[onward], end[onward])
        for i, rest in zip(onward.tolist(), rests, strict=True):
            first = found[i]
            found[i] = None if rest is None or first is None else np.append(first, rest)
    return found


def _with_lapse(
    network: Any, log_weight: np.ndarray, start: int, turns: Any, rng: np.random.Generator
) -> np.ndarray | None:
    """The route as far as a lapse, and the lapse; None if it arrives first or meets a dead end."""
    if (onset := int(ONSET / (1 - rng.random()) - ONSET)) > len(turns):
        return None
    turns = list(turns[:onset])
    for _ in range(rng.choice(LAPSES)):
        link = network.to_link[turns[-1]] if turns else start
        if not len(exits := np.arange(*network.first_turn[link : link + 2])):
            return None
        turns.append(exits[np.argmax(log_weight[exits] + rng.gumbel(size=len(exits)))])
    return np.array(turns)


def information(
    likelihood: PathLikelihood,
    ruled_out: np.ndarray,
    table: np.ndarray,
    log_share: np.ndarray,
    weight: np.ndarray,
) -> sparse.csr_array:
    """S, where SᵀS is the information about the costs and then the log shares.

    It takes each trip's behaviour as known. That about the costs is the covariance of how often a
    path takes each turn, which is half the mean square of the difference between two paths.

    Args:
        table: As the `likelihood` takes it.
        weight: [trips], how much each counts.
    """
    legs, behaviours, log_weight = likelihood.legs, likelihood.behaviours, table[: likelihood.rows]
    network, (log_probs, waypoint) = legs.trips.network, likelihood.on_host(table)
    if not np.isfinite(log_probs).all():
        raise FloatingPointError("the behaviours have no finite likelihood")
    chance = special.softmax(log_probs + log_share[:, None] + ruled_out, 0)
    each = min(len(legs.trips) / FEWEST_PAIRS, 1 / PAIRS)
    asked, waypoints, rng = [], iter(waypoint), np.random.default_rng(0)
    for one, share in zip(behaviours, chance * weight / each, strict=True):
        if one.waypoint is None:
            parts = [(one.costs, *legs.ends[:, _resampled(share[legs.trip], rng)])]
        else:
            visit = _resampled(share[legs.trip[legs.leg]] * next(waypoints), rng)
            (start, end), via = legs.ends[:, legs.leg[visit]], legs.link[visit]
            parts = [(one.waypoint, start, via), (one.costs, via, end)]
        asked += [np.column_stack(np.broadcast_arrays(*part)) for part in parts]
    paths = np.concatenate(asked).repeat(2, 0)
    most = 20 * int(np.bincount(legs.leg).max())
    turns, sizes = draw_paths(network, log_weight, paths, most, 0)
    columns = turns + np.repeat(paths[:, 0] * network.n_turns, sizes)
    signs = np.repeat(np.resize([1, -1], len(paths)) * (each / 2) ** 0.5, sizes)
    first = np.append(0, sizes.cumsum()[1::2])
    differences = sparse.csr_array((signs, columns, first), (len(first) - 1, log_weight.size))
    on_costs = differences @ _slopes(network, log_weight)
    on_costs.data[abs(on_costs.data) < 1e-9] = 0
    on_costs.eliminate_zeros()
    share = np.exp(log_share)
    on_shares = sparse.csr_array(
        np.sqrt(weight.sum() * share)[:, None] * (np.eye(len(share)) - share)
    )
    used = np.diff(on_costs.indptr) > 0
    return sparse.block_diag([on_costs[used], on_shares], "csr")


def _resampled(expected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Positions, each as often as `expected` but for rounding at random."""
    return np.repeat(np.arange(len(expected)), (expected + rng.random(len(expected))).astype(int))


def _slopes(network: Any, log_weight: np.ndarray) -> sparse.csr_array:
    """∂`log_weights`/∂(−costs), flat. A dearer turn leaves more weight to its link's others."""
    weight, turn = np.exp(log_weight + HAIR).ravel(), np.arange(log_weight.size)
    link = (network.from_link + network.n_links * np.arange(len(log_weight))[:, None]).ravel()
    total = np.bincount(link, weight)[link]
    felt = total**KNEE > 0.1
    shape = link[-1] + 1, len(turn)
    out = sparse.csr_array((np.ones(felt.sum()), (link[felt], turn[felt])), shape)
    return sparse.eye_array(len(turn)) - out.T @ (out * (weight * total ** (KNEE - 1))).tocsr()
