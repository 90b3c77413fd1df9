"""Paths drawn from a mixture of behaviours: as new trips, and to measure its information."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from bayesirl.planning.factors import draw_paths
from bayesirl.planning.problem import Problem

# The weights out of a link, whose sum is r, are divided by (1 + r^KNEE)^(1/KNEE) and by a hair more,
# so that no cycle is free and Z is always finite. It changes little while r is under 0.7.
KNEE, HAIR = 8, 1e-3
# Pairs of paths that measure the information: so many for each trip, within these limits.
PAIRS, FEWEST_PAIRS = 4, 8000


class Behaviour(NamedTuple):
    """One way of making a trip.

    Attributes:
        name: `direct`, or a kind of anomaly. Several may share one.
        costs: Which row of the costs it acts on.
        waypoint: Whether it first goes to a link that is picked at random.
    """

    name: str
    costs: int
    waypoint: bool = False


def log_weights(network: Any, costs: Array) -> Array:
    """log M [rows, turns]."""
    link, size = network.from_link, network.n_links
    total = jax.ops.segment_sum(jnp.exp(-costs.T.clip(-30)), link, size, indices_are_sorted=True)
    return -costs.clip(-30) - (jnp.log1p(total**KNEE) / KNEE + HAIR)[link].T


def information(
    problem: Problem,
    behaviours: tuple[Behaviour, ...],
    log_weight: np.ndarray,
    log_share: np.ndarray,
    chance: np.ndarray,
    waypoint: np.ndarray,
    weight: np.ndarray,
) -> sparse.csr_array:
    """S, where SᵀS is the information about the costs and then the log shares.

    That about the costs takes each trip's behaviour as known. It is the covariance of how often a
    path takes each turn, which is half the mean square of the difference between two paths.

    Args:
        chance: [behaviours, trips], of each trip's being of each.
        waypoint: As in `Evidence`.
        weight: [trips], how much each counts.
    """
    legs, network = problem.legs, problem.legs.trips.network
    if not np.isfinite(chance).all():
        raise FloatingPointError("the behaviours have no finite likelihood")
    each = min(problem.n_trips / FEWEST_PAIRS, 1 / PAIRS)
    asked, waypoints, rng = [], iter(waypoint), np.random.default_rng(0)
    for one, share in zip(behaviours, chance * weight / each, strict=True):
        if one.waypoint:
            visit = _resampled(share[legs.trip[legs.leg]] * next(waypoints), rng)
            (start, end), via = legs.ends[:, legs.leg[visit]], legs.link[visit]
            ends = np.hstack([[start, via], [via, end]])
        else:
            ends = legs.ends[:, _resampled(share[legs.trip], rng)]
        asked.append(np.column_stack([np.full(ends.shape[1], one.costs), *ends]))
    paths = np.concatenate(asked).repeat(2, 0)
    most = 20 * int(problem.trip_steps.max() + 1)
    turns, sizes = draw_paths(network, log_weight, paths, most, 0)
    columns = turns + np.repeat(paths[:, 0] * network.n_turns, sizes)
    signs = np.repeat(np.resize([1, -1], len(paths)) * (each / 2) ** 0.5, sizes)
    first = np.append(0, sizes.cumsum()[1::2])
    differences = sparse.csr_array((signs, columns, first), (len(first) - 1, log_weight.size))
    on_costs = differences @ _slopes(network, log_weight)
    on_costs.data[abs(on_costs.data) < 1e-9] = 0
    on_costs.eliminate_zeros()
    scores = (chance.T - np.exp(log_share)) * np.sqrt(weight)[:, None]
    on_shares = sparse.csr_array(np.linalg.qr(scores, "r"))
    used = np.diff(on_costs.indptr) > 0
    return sparse.block_diag([on_costs[used], on_shares], "csr")


def _resampled(expected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Positions, each as often as `expected` but for rounding at random."""
    return np.repeat(np.arange(len(expected)), (expected + rng.random(len(expected))).astype(int))


def _slopes(network: Any, log_weight: np.ndarray) -> sparse.csr_array:
    """∂`log_weights`/∂(−costs), flat. A dearer turn leaves more weight to the others of its link."""
    weight, turn = np.exp(log_weight + HAIR).ravel(), np.arange(log_weight.size)
    link = (network.from_link + network.n_links * np.arange(len(log_weight))[:, None]).ravel()
    total = np.bincount(link, weight)[link]
    felt = total**KNEE > 0.1
    shape = link[-1] + 1, len(turn)
    out = sparse.csr_array((np.ones(felt.sum()), (link[felt], turn[felt])), shape)
    return sparse.eye_array(len(turn)) - out.T @ (out * (weight * total ** (KNEE - 1))).tocsr()
