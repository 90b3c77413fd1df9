"""The factor of I − M for up to eight behaviours, and paths drawn by it."""

from functools import cache, cached_property
from typing import Self

import numpy as np

from bayesirl.data.network import RoadNetwork
from bayesirl.kernels import elimination, sampling, threads
from bayesirl.kernels.elimination import BEHAVIOURS
from bayesirl.kernels.simd import LANES, aligned
from bayesirl.kernels.weights import LOG_ZERO
from bayesirl.planning.dissection import Dissection

# A sum of weights under this may have lost terms to underflow, and is worked again in logarithms.
LEAST = 1e-250


class Factor:
    """Its arrays are large, and are used again for each new M.

    Attributes:
        logs: True if weights are held as logarithms, and else None.
        found, log_found: Entries of Z that a caller has worked out from it, and their logarithms.
    """

    def __init__(self, dissection: Dissection) -> None:
        self.dissection, self.tree = dissection, dissection.tree
        self.found = self.log_found = np.empty(0)
        self._arcs = _zeros(len(self.tree.upper))
        self._by_lane = np.empty((LANES, len(self.tree.upper)))

    def of(self, log_weight: np.ndarray, logs: bool | None) -> Self:
        self.log_weight, self.logs = log_weight.copy(), logs
        elimination.factor(self.tree, self._turns(), self._arcs, logs)
        elimination.transpose(self._arcs, self._by_lane)
        return self

    def arcs_of(self, behaviour: int) -> tuple[np.ndarray, np.ndarray]:
        """Going up, and coming down."""
        return self._by_lane[behaviour], self._by_lane[BEHAVIOURS + behaviour]

    @cached_property
    def flows(self) -> np.ndarray:
        """[2, behaviours, arcs], for a caller to fill before it asks for `turn_flows`."""
        return np.zeros((2, BEHAVIOURS, len(self._arcs)))

    @cached_property
    def _flows(self) -> np.ndarray:
        return _zeros(len(self._arcs))

    def turn_flows(self) -> np.ndarray:
        """[behaviours, turns]."""
        elimination.transpose(self.flows.reshape(LANES, -1), self._flows)
        turns, out = self._turns(), np.empty_like(self.log_weight)
        elimination.factor_flows(self.tree, turns, self._arcs, self._flows, self.logs)
        both_ways = turns[:, :BEHAVIOURS] + turns[:, BEHAVIOURS:]
        out[:, self.dissection.turns] = both_ways.T[: len(out)]
        return out

    def _turns(self) -> np.ndarray:
        zero, given = LOG_ZERO if self.logs else 0.0, self.log_weight[:, self.dissection.turns].T
        weights = np.full((len(given), BEHAVIOURS), zero)
        weights[:, : given.shape[1]] = given.clip(LOG_ZERO) if self.logs else np.exp(given)
        return np.where(self.dissection.way[:, :, None], weights[:, None], zero).reshape(-1, LANES)


def _zeros(rows: int) -> np.ndarray:
    """`aligned` is compiled into the kernels. On its own it would be compiled in every process."""
    return aligned.py_func(rows, 0.0)


def draw_paths(
    network: RoadNetwork, log_weight: np.ndarray, asked: np.ndarray, most: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Paths in proportion to their weights: their turns end to end, and how many each has.

    Args:
        log_weight: [behaviours, turns].
        asked: [paths, 3], a behaviour, a first link and a last. Where none leads there, no turn.
        most: A path is cut after so many turns.
    """
    dissection, (behaviour, start, end) = Dissection.of(network), asked.T
    position = dissection.position
    keys, column = np.unique(behaviour * network.n_links + end, return_inverse=True)
    of_key = keys // network.n_links
    lane = (np.arange(len(keys)) - np.searchsorted(of_key, of_key)) % LANES
    order = np.argsort(column, kind="stable")
    blocks = np.append(np.flatnonzero(lane == 0), len(keys))
    cuts = np.searchsorted(column[order], blocks)
    rows = np.column_stack([start, end, lane[column]])[order]

    @cache
    def factor(logs: bool | None) -> Factor:
        return Factor(dissection).of(log_weight, logs)

    def one(block: int, _: int) -> tuple[np.ndarray, np.ndarray]:
        own, paths = of_key[blocks[block]], rows[cuts[block] : cuts[block + 1]]
        ends = position[keys[blocks[block] : blocks[block + 1]] % network.n_links]
        for logs in None, True:
            arcs = factor(logs).arcs_of(own)
            values = sampling.columns(dissection.tree, *arcs, ends, logs)
            if not (values[position[paths[:, 0]], paths[:, 2]] < LEAST).any():
                break
        weight = log_weight[own] if logs else weights[own]
        rng, graph = np.random.default_rng([seed, block]), (network.first_turn, network.to_link)
        return sampling.draw_paths(*graph, position, weight, values, paths, most, rng, logs)

    weights = np.exp(log_weight)
    factor(None)  # Before the threads ask for it.
    turns, sizes = map(np.concatenate, zip(*threads.in_parts(one, range(len(blocks))), strict=True))
    back = np.argsort(order)
    return turns[_spans((sizes.cumsum() - sizes)[back], sizes[back])], sizes[back]


def _spans(first: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges of these sizes from these numbers, end to end."""
    return np.arange(sizes.sum()) + np.repeat(first - sizes.cumsum() + sizes, sizes)
