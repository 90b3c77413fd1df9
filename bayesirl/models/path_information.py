"""The information that trips hold about a mixture of behaviours, measured by drawing paths."""

from typing import Any

import numpy as np
from scipy import sparse, special

from bayesirl.models.behaviour_paths import KNEE, LEAST_COST
from bayesirl.models.path_likelihood import PathLikelihood, shifted_rows
from bayesirl.models.split_likelihood import SplitLikelihood
from bayesirl.planning.factors import draw_paths

# Pairs of paths that measure the information: so many for each trip, within these limits.
PAIRS, FEWEST_PAIRS = 3, 8000
# A record with gaps tells two paths apart about as often as it has one of this many links.
# That matches the exact Hessian of simulated records, in which 40 to 65% of links are missed.
TELLING_LINKS = 3


def information(
    likelihood: SplitLikelihood,
    groups: int,
    ruled_out: np.ndarray,
    tables: np.ndarray,
    log_share: np.ndarray,
    weight: np.ndarray,
) -> sparse.csr_array:
    """S, where SᵀS is the information about the costs, the `groups`' shifts and the log shares.

    It takes each trip's behaviour as known. That about the costs is the covariance of how often a
    path takes each turn, which is half the mean square of the difference between two paths.

    Args:
        tables: As the `likelihood` takes them.
        weight: [trips], how much each counts.
    """
    records, turns, rng = likelihood.records, tables.shape[2], np.random.default_rng(0)
    prior = np.broadcast_to(log_share[:, None] + ruled_out, (len(log_share), len(weight)))
    missed = np.bincount(records.trip, records.skipped)
    unseen = missed / np.maximum(missed + np.bincount(records.trip) - 2, 1)
    worth = weight * (1 - unseen**TELLING_LINKS)
    each, blocks = min(len(weight) / FEWEST_PAIRS, 1 / PAIRS), []
    shifted = 1.0 * shifted_rows(likelihood.behaviours, likelihood.rows)
    members = records.members.items()
    for (group, own), part, table in zip(members, likelihood.parts, tables, strict=True):
        root = each**0.5 * _differences(part, table, prior[:, own], worth[own] / each, rng)
        if groups:
            to_shift = np.outer(shifted, np.arange(groups) == group)
            on_shift = root @ sparse.kron(to_shift, sparse.eye_array(turns), "csr")
            root = sparse.hstack([root, on_shift], "csr")
        blocks.append(root)
    share = np.exp(log_share)
    on_shares = np.sqrt(weight.sum() * share)[:, None] * (np.eye(len(share)) - share)
    return sparse.block_diag([sparse.vstack(blocks), sparse.csr_array(on_shares)], "csr")


def _differences(
    part: PathLikelihood,
    table: np.ndarray,
    prior: np.ndarray,
    pairs: np.ndarray,
    rng: np.random.Generator,
) -> sparse.csr_array:
    """A row of the root for the costs from each pair of paths, with about `pairs` for each trip."""
    records, log_weight = part.records, table[: part.rows]
    network, (log_probs, waypoint) = records.trips.network, part.with_waypoints(table)
    if not np.isfinite(log_probs).all():
        raise FloatingPointError("the behaviours have no finite likelihood")
    asked, waypoints = [], iter(waypoint)
    for one, share in zip(
        part.behaviours, special.softmax(log_probs + prior, 0) * pairs, strict=True
    ):
        if one.waypoint is None:
            legs = [(one.costs, *records.ends[:, _resampled(share, rng)])]
        else:
            visit = _resampled(share[records.trip] * next(waypoints), rng)
            (start, end), via = records.ends[:, records.trip[visit]], records.link[visit]
            legs = [(one.waypoint, start, via), (one.costs, via, end)]
        asked += [np.column_stack(np.broadcast_arrays(*leg)) for leg in legs]
    if not len(paths := np.concatenate(asked).repeat(2, 0)):
        return sparse.csr_array((0, log_weight.size))
    turns, sizes = draw_paths(network, log_weight, paths, 20 * max(map(len, records.trips)), 0)
    columns = turns + np.repeat(paths[:, 0] * network.n_turns, sizes)
    signs = np.repeat(np.resize([1, -1], len(paths)) * 0.5**0.5, sizes)
    first = np.append(0, sizes.cumsum()[1::2])
    differences = sparse.csr_array((signs, columns, first), (len(first) - 1, log_weight.size))
    root = differences @ _slopes(network, log_weight)
    root.data[abs(root.data) < 1e-9] = 0
    root.eliminate_zeros()
    return root[np.diff(root.indptr) > 0]


def _resampled(expected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Positions, each as often as `expected` but for rounding at random."""
    return np.repeat(np.arange(len(expected)), (expected + rng.random(len(expected))).astype(int))


def _slopes(network: Any, log_weight: np.ndarray) -> sparse.csr_array:
    """∂`log_weights`/∂(−costs), flat. A costlier turn leaves more weight to its link's others."""
    weight, turn = np.exp(log_weight + LEAST_COST).ravel(), np.arange(log_weight.size)
    link = (network.from_link + network.n_links * np.arange(len(log_weight))[:, None]).ravel()
    total = np.bincount(link, weight)[link]
    felt = total**KNEE > 0.1
    shape = link[-1] + 1, len(turn)
    out = sparse.csr_array((np.ones(felt.sum()), (link[felt], turn[felt])), shape)
    return sparse.eye_array(len(turn)) - out.T @ (out * (weight * total ** (KNEE - 1))).tocsr()
