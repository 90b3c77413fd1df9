"""The likelihood of paths in plain JAX, for devices that cannot call the kernels."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp

from bayesirl.models.path_likelihood import LAPSES, NEVER, PathLikelihood
from bayesirl.planning.bellman import soft_values
from bayesirl.planning.gap_weights import LEAST_LOOP, GapWeights
from bayesirl.planning.soft import SoftValues


def entries(values: SoftValues, log_weight: Array) -> list[Array]:
    """As `values(log_weight)`."""
    network, turns, found = values.network, values.network.turn_table, []
    for row, (start, end) in zip(jnp.asarray(log_weight, float), values.pairs, strict=True):
        ends, column = np.unique(end, return_inverse=True)
        weights = jnp.where(turns >= 0, row[turns], -np.inf)
        found.append(soft_values(weights, network.to_link[turns], ends)[start, column])
    return found


def gap_weights(gaps: GapWeights, log_weight: Array) -> Array:
    """As `gaps(log_weight)`."""
    if not gaps.size:
        return log_weight[:, :0]
    z = jnp.stack(entries(gaps.values, log_weight + gaps.missed))
    loops = jnp.log(jnp.expm1(z[:, gaps.loops].clip(LEAST_LOOP)))
    return z.at[:, gaps.loops].set(loops) - gaps.last


def log_probs(part: PathLikelihood, table: Array) -> Array:
    """As `part.log_probs(table)`."""
    records, values = part.records, entries(part.values, table[: part.rows])
    size, trip = len(records.trips), records.trip
    gaps = jnp.pad(gap_weights(part.gaps, table[: part.rows]), ((0, len(part.lapsing)), (0, 0)))
    steps = jnp.hstack([table, gaps])[:, records.step]
    steps = jnp.zeros((len(table), len(trip))).at[:, records.onto].set(steps)
    running, found = _within_trips(steps, trip), []
    for i, (_, row, waypoint, lapse) in enumerate(part.behaviours):
        ends = values[row][:size]
        direct = running[row, np.diff(trip, append=-1) != 0] - ends
        if waypoint is not None:
            # The less that a direct trip uses a link, the better that link explains a detour.
            there = running[waypoint] - values[waypoint][size : size + len(trip)]
            onward = ends[trip] - running[row] - values[row][-len(trip) :]
            direct += _log_sums(there + onward + part.waypoint, trip, size)
        elif lapse is not None:
            idle = running[part.rows + part.lapsing.index(i)]
            gain = idle - running[row] - values[row][-len(trip) :]
            each = [jnp.where(part.room >= n, jnp.roll(gain, -n) - gain, NEVER) for n in LAPSES]
            direct += _log_sums(logsumexp(jnp.stack(each), 0) + part.onset, trip, size)
        found.append(direct)
    return jnp.stack(found) + part.refund


def _within_trips(steps: Array, trip: np.ndarray) -> Array:
    """Running sums [rows, visits] that begin again with each trip, whose first step is zero."""
    totals = jax.ops.segment_sum(steps.T, trip, trip[-1] + 1).T
    return steps.at[:, np.flatnonzero(np.diff(trip)) + 1].set(-totals[:, :-1]).cumsum(1)


def _log_sums(terms: Array, owner: np.ndarray, size: int) -> Array:
    most = jax.ops.segment_max(jax.lax.stop_gradient(terms), owner, size)
    return most + jnp.log(jax.ops.segment_sum(jnp.exp(terms - most[owner]), owner, size))
