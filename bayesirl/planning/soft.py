"""Soft values: log Z[a, b], where Z = (I − M)⁻¹ adds up the weights of all paths from a to b.

M holds the weight of each turn. Each of several behaviours has its own, and its own pairs of links.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np

from bayesirl.data.network import RoadNetwork
from bayesirl.errors import InputError
from bayesirl.kernels import entries, threads
from bayesirl.kernels.elimination import BEHAVIOURS
from bayesirl.planning.dissection import Dissection
from bayesirl.planning.factors import LEAST, Factor


class SoftValues:
    """Chosen entries of Z. They are NaN if cycles are so cheap that the sum diverges.

    Args:
        pairs: For each behaviour, [2, n]: links, and those that can be reached from them.
    """

    def __init__(self, network: RoadNetwork, pairs: Sequence[np.ndarray]) -> None:
        if len(pairs) > BEHAVIOURS:
            raise InputError(f"there may be {BEHAVIOURS} rows of costs at most, not {len(pairs)}")
        self.network, self.pairs = network, pairs
        self._spare: list[Factor] = []
        self._lock = Lock()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return SoftValues, (self.network, self.pairs)

    @cached_property
    def places(self) -> list[np.ndarray]:
        """Where each behaviour's pairs are among the `distinct` entries."""
        return [place + self._starts[i] for i, (_, place) in enumerate(self._wanted)]

    @property
    def size(self) -> int:
        """Of the `distinct` entries."""
        return self._starts[-1]

    def __call__(self, log_weight: np.ndarray) -> list[np.ndarray]:
        """log Z at each behaviour's pairs, from the log-weights [behaviours, turns]."""
        found = self.distinct(log_weight)
        return [found[place] for place in self.places]

    def pair_gradient(self, log_weight: np.ndarray, flow: np.ndarray) -> np.ndarray:
        """As `gradient`, for a `flow` [behaviours, pairs] into what a call gives."""
        return self.gradient(log_weight, np.bincount(np.concatenate(self.places), flow.ravel()))

    def distinct(self, log_weight: np.ndarray) -> np.ndarray:
        """Each entry once."""
        with self._solved(log_weight) as factor:
            return factor.log_found

    def gradient(self, log_weight: np.ndarray, flow: np.ndarray) -> np.ndarray:
        """[behaviours, turns], of the `distinct` entries times their `flow`."""
        with self._solved(log_weight) as factor:
            up, down = factor.flows

            def one(i: int, _: int) -> None:
                own = slice(*self._starts[i : i + 2])
                rest = factor.found[own], flow[own], up[i], down[i], factor.logs
                entries.entry_flows(factor.tree, self._wanted[i][0], *factor.arcs_of(i), *rest)

            threads.in_parts(one, range(len(self.pairs) + 1))
            return factor.turn_flows()

    @cached_property
    def _wanted(self) -> list[tuple[entries.Pairs, np.ndarray]]:
        dissection, distinct = Dissection.of(self.network), {id(p): p for p in self.pairs}
        laid_out = {key: dissection.pairs(*pairs) for key, pairs in distinct.items()}
        return [laid_out[id(pairs)] for pairs in self.pairs]

    @cached_property
    def _starts(self) -> list[int]:
        return np.cumsum([0, *(len(pairs.start) for pairs, _ in self._wanted)]).tolist()

    @contextmanager
    def _solved(self, log_weight: np.ndarray) -> Iterator[Factor]:
        """A factor with the entries `found`. The last ones are kept, for their gradients' sake."""
        with self._lock:  # Chains run in threads.
            same = [kept for kept in self._spare if np.array_equal(kept.log_weight, log_weight)]
            if usable := same or self._spare[:1]:
                self._spare.remove(usable[0])
        factor = usable[0] if usable else Factor(Dissection.of(self.network))

        def one(i: int, _: int) -> None:
            out = factor.found[self._starts[i] : self._starts[i + 1]]
            entries.entries(factor.tree, self._wanted[i][0], *factor.arcs_of(i), out, factor.logs)

        for logs in () if same else (None, True):
            factor.of(log_weight, logs).found = found = np.empty(self._starts[-1])
            threads.in_parts(one, range(len(self.pairs) + 1))
            if logs or not (found < LEAST).any():
                with np.errstate(invalid="ignore"):
                    factor.log_found = found if logs else np.log(found)
                break
        yield factor
        self._spare.append(factor)


def log_sums(
    network: RoadNetwork, log_weight: np.ndarray, start: np.ndarray, end: np.ndarray
) -> np.ndarray:
    """log Z between these links for one row of log-weights."""
    return SoftValues(network, [np.stack([start, end])])(log_weight[None])[0]
