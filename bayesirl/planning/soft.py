"""Soft values: log Z[a, b], where Z = (I − M)⁻¹ adds up the weights of all paths from a to b.

M holds the weight of each turn. Each of several behaviours has its own, and its own pairs of links.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from threading import Lock
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesirl.data.network import RoadNetwork
from bayesirl.kernels import bridge, entries
from bayesirl.kernels.elimination import BEHAVIOURS
from bayesirl.planning.bellman import soft_values
from bayesirl.planning.dissection import Dissection
from bayesirl.planning.factors import LEAST, Factor


class SoftValues:
    """Chosen entries of Z, for behaviours whose turns weigh under 1 in all out of each link.

    Args:
        pairs: For each behaviour, [2, n]: links, and those that can be reached from them.
        compiled: Whether to use the kernels, or plain JAX.
    """

    def __init__(self, network: RoadNetwork, pairs: Sequence[np.ndarray], compiled: bool) -> None:
        self.network, self.pairs, self.compiled = network, pairs, compiled
        self._spare: list[Factor] = []
        self._lock = Lock()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return SoftValues, (self.network, self.pairs, self.compiled)

    def __call__(self, log_weight: Array) -> list[Array]:
        """log Z at each behaviour's pairs, from the log-weights [behaviours, turns]."""
        log_weight = jnp.asarray(log_weight, float)
        if not self.compiled:
            return [*map(self._plain, log_weight, self.pairs)]
        if len(self.pairs) > BEHAVIOURS:
            weights = jnp.split(log_weight, [BEHAVIOURS])
            return [z for half, w in zip(self._halves, weights, strict=True) for z in half(w)]
        found = self._distinct(log_weight)
        return [z[place] for z, (_, place) in zip(found, self._wanted, strict=True)]

    def on_host(self, log_weight: np.ndarray) -> list[np.ndarray]:
        """The same for up to eight behaviours, by the kernels and with nothing to compile."""
        found = [np.empty(len(pairs.start)) for pairs, _ in self._wanted]
        self._fill(*found, log_weight)
        return [z[place] for z, (_, place) in zip(found, self._wanted, strict=True)]

    def _plain(self, log_weight: Array, pairs: np.ndarray) -> Array:
        ends, column = np.unique(pairs[1], return_inverse=True)
        network = self.network
        turns = network.first_turn[:-1, None] + np.arange(np.diff(network.first_turn).max())
        allowed = turns < network.first_turn[1:, None]
        turns = np.where(allowed, turns, 0)
        weights = jnp.where(allowed, log_weight[turns], -np.inf)
        return soft_values(weights, network.to_link[turns], ends)[pairs[0], column]

    @cached_property
    def _halves(self) -> list["SoftValues"]:
        parts = self.pairs[:BEHAVIOURS], self.pairs[BEHAVIOURS:]
        return [SoftValues(self.network, part, True) for part in parts]

    @cached_property
    def _wanted(self) -> list[tuple[entries.Pairs, np.ndarray]]:
        dissection, distinct = Dissection.of(self.network), {id(p): p for p in self.pairs}
        laid_out = {key: dissection.pairs(*pairs) for key, pairs in distinct.items()}
        return [laid_out[id(pairs)] for pairs in self.pairs]

    def _distinct(self, log_weight: Array) -> list[Array]:
        shapes = [jax.ShapeDtypeStruct(p.start.shape, log_weight.dtype) for p, _ in self._wanted]

        @jax.custom_vjp
        def solve(log_weight: Array) -> list[Array]:
            return bridge.call(self._fill, shapes, log_weight)

        def forward(log_weight: Array) -> tuple[list[Array], Array]:
            found = solve(log_weight)
            # The gradient must not be begun until this is done, or it would factor again.
            return found, jax.lax.optimization_barrier((log_weight, found))[0]

        def backward(log_weight: Array, flows: list[Array]) -> list[Array]:
            return (
                *bridge.call(self._fill_gradient, [jax.typeof(log_weight)], log_weight, *flows),
            )

        solve.defvjp(forward, backward)
        return solve(log_weight)

    def _fill(self, *arrays: np.ndarray) -> None:
        with self._solved(arrays[-1]) as factor:
            for out, found in zip(arrays[:-1], factor.found, strict=True):
                out[:] = found if factor.logs else np.log(found)

    def _fill_gradient(self, out: np.ndarray, log_weight: np.ndarray, *flows: np.ndarray) -> None:
        with self._solved(log_weight) as factor:
            up, down = factor.flows

            def one(i: int, _: int) -> None:
                rest = factor.found[i], flows[i], up[i], down[i], factor.logs
                entries.entry_flows(factor.tree, self._wanted[i][0], *factor.arcs_of(i), *rest)

            bridge.in_parts(one, range(len(flows) + 1))
            out[:] = factor.turn_flows()

    @contextmanager
    def _solved(self, log_weight: np.ndarray) -> Iterator[Factor]:
        """A factor with the entries `found`. The last ones are kept, for their gradients' sake."""
        with self._lock:  # Chains run in threads.
            same = [kept for kept in self._spare if np.array_equal(kept.log_weight, log_weight)]
            if usable := same or self._spare[:1]:
                self._spare.remove(usable[0])
        factor = usable[0] if usable else Factor(Dissection.of(self.network))
        if not same:
            for logs in None, True:
                self._solve(factor.of(log_weight, logs))
                if not any((found < LEAST).any() for found in factor.found):
                    break
        yield factor
        self._spare.append(factor)

    def _solve(self, factor: Factor) -> None:
        def one(i: int, _: int) -> np.ndarray:
            pairs = self._wanted[i][0]
            out = np.empty(len(pairs.start))
            entries.entries(factor.tree, pairs, *factor.arcs_of(i), out, factor.logs)
            return out

        factor.found = bridge.in_parts(one, range(len(self.pairs) + 1))
