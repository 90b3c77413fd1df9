"""The log-probability of each path under each behaviour: in plain JAX, and by the kernels."""

from functools import cached_property, reduce
from operator import iadd
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp

from bayesirl.kernels import bridge, straying
from bayesirl.kernels.straying import RUNNING
from bayesirl.planning.legs import Legs

# How many turns a lapse may last, each as likely. Honest drivers often make shorter ones.
LAPSES = 6, 9, 13
# Half of all lapses begin within this many turns, and the rest have a long tail.
ONSET = 10
# The log of an impossibility. It is finite, so that gradients are.
NEVER = -1e9
# Fewer visits than this are not worth handing to another thread.
VISITS_PER_PART = 20_000


class Behaviour(NamedTuple):
    """One way of making a trip.

    Attributes:
        name: `direct`, or a kind of anomaly. Several may share one.
        costs: Which row of the costs it acts on.
        waypoint: The row on which it first goes to a link picked at random, if it does.
        lapse: Or else the row by which it wanders for some turns on the way, if it does.
    """

    name: str
    costs: int
    waypoint: int | None = None
    lapse: int | None = None

    @property
    def strays(self) -> bool:
        return self.waypoint is not None or self.lapse is not None

    @property
    def setting_out(self) -> int:
        return self.costs if self.waypoint is None else self.waypoint


class PathLikelihood:
    """For some trips and behaviours.

    Its argument is a table [rows + lapses, turns]: log M for each row of the costs, and then for
    each behaviour that lapses the log-probability of each turn while it does.
    """

    def __init__(self, legs: Legs, behaviours: tuple[Behaviour, ...], rows: int) -> None:
        self.legs, self.behaviours, self.rows = legs, behaviours, rows
        used = ((one.setting_out, one.costs) for one in behaviours if one.strays)
        self._straying = sorted({row for pair in used for row in pair})
        self._values = legs.values([row in self._straying for row in range(rows)])
        self._lapsing = [i for i, one in enumerate(behaviours) if one.lapse is not None]
        before = np.arange(len(legs.leg)) - np.searchsorted(legs.leg, legs.leg)
        self._room = np.bincount(legs.leg)[legs.leg] - 1 - before
        self._onset = np.log(ONSET / (before + ONSET) / (before + ONSET + 1) / len(LAPSES))

    @classmethod
    def of(cls, legs: Legs, behaviours: tuple[Behaviour, ...], rows: int) -> "PathLikelihood":
        if (behaviours, rows) not in legs.kept:
            legs.kept[behaviours, rows] = cls(legs, behaviours, rows)
        return legs.kept[behaviours, rows]

    def __call__(self, table: Array) -> Array:
        """[behaviours, trips]."""
        if self.legs.compiled:
            shape = len(self.behaviours), len(self.legs.trips)
            outputs = [jax.ShapeDtypeStruct(shape, table.dtype)]
            (found,) = bridge.differentiable(self._fill, self._fill_gradient, outputs, table)
        else:
            found = self._plain(table)
        return found + self._waypoint_prior

    def on_host(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Also [behaviours with a waypoint, visits], the chance that it is at each."""
        ways = self._paths.ways
        out = np.empty((len(self.behaviours), len(self.legs.trips)))
        self._fill(out, table, where := np.empty((len(ways), len(self.legs.link))))
        return out + self._waypoint_prior, where[ways[:, 1] == 0]

    @property
    def _waypoint_prior(self) -> np.ndarray:
        has = np.array([[one.waypoint is not None] for one in self.behaviours])
        return -np.log(self.legs.trips.network.n_links) * has

    def _plain(self, table: Array) -> Array:
        legs, values = self.legs, self._values(table[: self.rows])
        size, count, trip = len(legs.trips), len(legs.trip), legs.trip[legs.leg]
        steps = jnp.zeros((len(table), len(trip))).at[:, legs.onto].set(table[:, legs.turn])
        running, found = _within_legs(steps, legs.leg), []
        for i, (_, row, waypoint, lapse) in enumerate(self.behaviours):
            ends = values[row][:count]
            direct = jax.ops.segment_sum(running[row, self._room == 0] - ends, legs.trip, size)
            if waypoint is not None:
                # The less that a direct trip uses a link, the better that link explains a detour.
                there = running[waypoint] - values[waypoint][count : count + len(trip)]
                onward = ends[legs.leg] - running[row] - values[row][-len(trip) :]
                direct += _log_sums(there + onward, trip, size)
            elif lapse is not None:
                idle = running[self.rows + self._lapsing.index(i)]
                gain = idle - running[row] - values[row][-len(trip) :]
                each = [
                    jnp.where(self._room >= n, jnp.roll(gain, -n) - gain, NEVER) for n in LAPSES
                ]
                direct += _log_sums(logsumexp(jnp.stack(each), 0) + self._onset, trip, size)
            found.append(direct)
        return jnp.stack(found)

    @cached_property
    def _paths(self) -> straying.Paths:
        """`_plain`, as sums of the cells of a sheet."""
        legs, places, count = self.legs, self._values.places, len(self.legs.trip)
        entry, visits = [np.empty((0, len(legs.leg)), int)], len(legs.leg)
        for row in self._straying:
            entry += places[row][legs.leg], places[row][count:].reshape(2, -1)
        first_entry = RUNNING + self.rows + len(self._lapsing)
        ends, there, onward = (
            {row: first_entry + 3 * i + k for i, row in enumerate(self._straying)} for k in range(3)
        )
        ways, cells = [], []
        for i, (_, row, waypoint, lapse) in enumerate(self.behaviours):
            if waypoint is not None:
                added = [(RUNNING + waypoint, 0, 1), (ends[row], 0, 1)]
                taken = [(cell, 0, -1) for cell in (there[waypoint], RUNNING + row, onward[row])]
                ways.append((i, 0))
                cells.append(added + taken + [(0, 0, 0)] * 2)
            elif lapse is not None:
                idle = RUNNING + self.rows + self._lapsing.index(i)
                gain = (idle, 1), (RUNNING + row, -1), (onward[row], -1)
                for n in LAPSES:
                    change = [c for cell, s in gain for c in ((cell, n, s), (cell, 0, -s))]
                    ways.append((i, n))
                    cells.append([(straying.ONSET, 0, 1), *change])
        turn, edges = np.full(visits, -1, np.int32), np.arange(len(legs.trips) + 1)
        turn[legs.onto] = legs.turn
        return straying.Paths(
            np.searchsorted(legs.trip[legs.leg], edges),
            turn,
            self._room.astype(np.int32),
            self._onset,
            np.ascontiguousarray(np.vstack(entry).T, np.uint32),
            np.column_stack([place[:count] for place in places]).astype(np.uint32),
            np.searchsorted(legs.trip, edges),
            np.array([one.costs for one in self.behaviours]),
            np.array(ways, int).reshape(-1, 2),
            np.array(cells, int).reshape(-1, 7, 3),
        )

    @property
    def _cuts(self) -> list[int]:
        parts = min(1 + len(self.legs.leg) // VISITS_PER_PART, 4)
        return np.linspace(0, len(self.legs.trips), parts + 1, dtype=int).tolist()

    def _fill(self, out: np.ndarray, table: np.ndarray, where: np.ndarray | None = None) -> None:
        z, where = (
            self._values.distinct(table[: self.rows]),
            np.empty((0, 0)) if where is None else where,
        )
        arguments = self._paths, np.ascontiguousarray(table.T), z, out, where
        bridge.in_parts(straying.log_probs, self._cuts, *arguments)

    def _fill_gradient(self, out: np.ndarray, table: np.ndarray, flow: np.ndarray) -> None:
        z = self._values.distinct(table[: self.rows])
        arguments = self._paths, np.ascontiguousarray(table.T), z, flow
        parts = bridge.in_parts(straying.flows, self._cuts, *arguments)
        by_turn, by_entry = (reduce(iadd, each) for each in zip(*parts, strict=True))
        out[:] = by_turn.T
        out[: self.rows] += self._values.gradient(table[: self.rows], by_entry)


def _within_legs(steps: Array, leg: np.ndarray) -> Array:
    """Running sums [rows, visits] that begin again with each leg, whose first step is zero."""
    totals = jax.ops.segment_sum(steps.T, leg, leg[-1] + 1).T
    return steps.at[:, np.flatnonzero(np.diff(leg)) + 1].set(-totals[:, :-1]).cumsum(1)


def _log_sums(terms: Array, owner: np.ndarray, size: int) -> Array:
    most = jax.ops.segment_max(jax.lax.stop_gradient(terms), owner, size)
    return most + jnp.log(jax.ops.segment_sum(jnp.exp(terms - most[owner]), owner, size))
