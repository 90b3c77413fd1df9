"""The weights of turns under a mixture of behaviours, and new trips drawn by them.

The weights are worked by NumPy or by JAX, whichever the costs are an array of.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesirl.models.path_likelihood import LAPSES, ONSET, Behaviour, shifted_rows
from bayesirl.planning.factors import draw_paths

# The weights out of a link, whose sum is r, are divided by (1 + r^KNEE)^(1/KNEE)·exp(LEAST_COST),
# so that no cycle is free and Z is always finite. It changes little while r is under 0.7.
KNEE, LEAST_COST = 8, 1e-3


def log_weights(network: Any, costs: Any) -> Any:
    """log M [..., turns]."""
    xp, costs = costs.__array_namespace__(), costs.clip(-30)
    total = _link_totals(network, xp.exp(-costs))
    return -costs - (xp.log1p(total**KNEE) / KNEE + LEAST_COST)[..., network.from_link]


def each_exit(network: Any, log_weight: Any) -> Any:
    """[..., turns], the log of each one's share of the weight out of its link."""
    xp = log_weight.__array_namespace__()
    return log_weight - xp.log(_link_totals(network, xp.exp(log_weight))[..., network.from_link])


def _link_totals(network: Any, by_turn: Any) -> Any:
    link, size = network.from_link, network.n_links
    if isinstance(by_turn, np.ndarray):
        return np.apply_along_axis(lambda row: np.bincount(link, row, size), -1, by_turn)
    totals = by_turn.__array_namespace__().zeros((size, *by_turn.T.shape[1:]), by_turn.dtype)
    return totals.at[link].add(by_turn.T, indices_are_sorted=True).T


def tables_of(
    network: Any, behaviours: tuple[Behaviour, ...], costs: Any, shift: Any, groups: Sequence[int]
) -> Any:
    """[groups, rows + lapses, turns], a table for `PathLikelihood` for each of these codes."""
    xp, costs = costs.__array_namespace__(), costs[None]
    if len(shift):
        shift = xp.pad(shift, ((0, 1), (0, 0)))[np.array(groups), None]
        costs = costs + shifted_rows(behaviours, costs.shape[1])[:, None] * shift
    weights = log_weights(network, costs)
    lapsing = (weights[:, one.lapse, None] for one in behaviours if one.lapse is not None)
    tables = xp.concatenate([weights, *(each_exit(network, row) for row in lapsing)], 1)
    return tables if len(shift) else xp.concatenate([tables] * len(groups))


def draw_trips(
    network: Any,
    behaviours: tuple[Behaviour, ...],
    log_weight: np.ndarray,
    log_share: np.ndarray,
    ends: np.ndarray,
    most: int,
    rng: np.random.Generator,
) -> tuple[list[Any], np.ndarray]:
    """The turns of a trip between each of the `ends` [2, trips], and its behaviour.

    A behaviour can fail, as when its waypoint cannot be reached. The trip is then drawn afresh.
    """
    left = np.arange(ends.shape[1])
    found, which = [None] * len(left), np.zeros(len(left), np.int32)
    while len(left):
        which[left] = (log_share + rng.gumbel(size=(len(left), len(log_share)))).argmax(1)
        chosen = [behaviours[i] for i in which[left]]
        drawn: list[Any] = attempts(
            network, chosen, log_weight, ends[0, left], ends[1, left], most, rng
        )
        for trip, turns in zip(left.tolist(), drawn, strict=True):
            found[trip] = turns
        left = left[[turns is None for turns in drawn]]
    return found, which


def attempts(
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
