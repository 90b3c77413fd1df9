"""The log-probability of each path under each behaviour, and its gradient."""

from functools import cached_property, reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from bayesirl.kernels import straying, threads
from bayesirl.kernels.straying import RUNNING
from bayesirl.planning.records import Records

DIRECT, WANDER = "direct", "wander"
# How many turns a lapse may last, each as likely. Honest drivers often make shorter ones.
LAPSES = 6, 9, 13
# Half of all lapses begin within this many turns, and the rest have a long tail.
ONSET = 10
# A visit stands for the waypoints of so many links in a gap beside it, at most.
STANDS_FOR = 4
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


def chance_name(behaviour: str) -> str:
    return f"p_{behaviour}"


def chances_by_name(behaviours: tuple[Behaviour, ...], chance: Any) -> dict[str, Any]:
    """From each trip's chance of each behaviour [behaviours, trips], to that of each name."""
    names = np.array([one.name for one in behaviours])
    return {chance_name(name): chance[names == name].sum(0) for name in names.tolist()}


def shifted_rows(behaviours: tuple[Behaviour, ...], rows: int) -> np.ndarray:
    """[rows], which of them differ by group. Wandering is by habit, whatever the roads cost."""
    wandering = [one.costs if one.name == WANDER else one.lapse for one in behaviours]
    return np.array([row not in wandering for row in range(rows)])


class PathLikelihood:
    """For some trips that share their costs, and some behaviours.

    Its methods take a table [rows + lapses, turns]: log M for each row of the costs, and then for
    each behaviour that lapses the log-probability of each turn while it does.

    A gap is summed over, and counts as one more kind of turn. A waypoint within a gap is taken to
    be at one of its two sides, and a lapse is seen only where its turns were recorded.

    Attributes:
        room: [visits], the turns that are recorded before the next gap or the end.
        onset, waypoint: [visits], the log chances that a lapse begins and that a waypoint is there.
    """

    def __init__(self, records: Records, behaviours: tuple[Behaviour, ...], rows: int) -> None:
        self.records, self.behaviours, self.rows = records, behaviours, rows
        used = ((one.setting_out, one.costs) for one in behaviours if one.strays)
        self._straying = sorted({row for pair in used for row in pair})
        self.values = records.values([row in self._straying for row in range(rows)])
        self.gaps = records.gap_weights(rows)
        self.lapsing = [i for i, one in enumerate(behaviours) if one.lapse is not None]

        network, trip, skipped = records.trips.network, records.trip, records.skipped
        self._turn = np.full(len(trip), -1, np.int32)
        self._turn[records.onto] = records.step
        run = np.cumsum((self._turn < 0) | (self._turn >= network.n_turns))
        self.room = np.searchsorted(run, run, "right") - 1 - np.arange(len(run))
        before = records.before
        self.onset = np.log(ONSET / (before + ONSET) / (before + ONSET + 1) / len(LAPSES))
        half = np.minimum(skipped, STANDS_FOR) / 2
        self.waypoint = np.log((1 + half + np.roll(half, -1)) / network.n_links)
        self.refund = np.bincount(trip, records.refund)
        self._kept: list[tuple[np.ndarray, np.ndarray]] = []

    def log_probs(self, table: np.ndarray, keep: bool = False) -> np.ndarray:
        """[behaviours, trips]. `keep` saves work for a `gradient` at the same table."""
        found, where = self._forward(table, keep)
        if keep:
            self._kept = [(table.copy(), where)]
        return found

    def gradient(self, table: np.ndarray, flow: np.ndarray) -> np.ndarray:
        """Of `log_probs` times their `flow`."""
        kept = [where for known, where in self._kept if np.array_equal(known, table)]
        weights, turns = table[: self.rows], table.shape[1]
        shape = turns + self.gaps.size, len(table)
        where = kept[0] if kept else self._forward(table, True)[1]
        arguments = self._paths, shape, self.values.size, where, np.ascontiguousarray(flow)
        parts = threads.in_parts(straying.flows, self._cuts, *arguments)
        by_step, by_entry = (reduce(iadd, each) for each in zip(*parts, strict=True))
        out = by_step[:turns].T
        out[: self.rows] += self.values.gradient(weights, by_entry)
        out[: self.rows] += self.gaps.gradient(weights, by_step[turns:, : self.rows].T)
        return out

    def with_waypoints(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`log_probs`, and [behaviours with a waypoint, visits], the chance that it is at each."""
        found, where = self._forward(table, True)
        return found, where[self._paths.ways[:, 1] == 0]

    def _forward(self, table: np.ndarray, by_way: bool) -> tuple[np.ndarray, np.ndarray]:
        out = np.empty((len(self.behaviours), len(self.records.trips)))
        where = np.empty((len(self._paths.ways) * by_way, len(self.records.link)))
        arguments = self._paths, self.steps(table), self.values.distinct(table[: self.rows])
        threads.in_parts(straying.log_probs, self._cuts, *arguments, out, where)
        return out + self.refund, where

    def steps(self, table: np.ndarray) -> np.ndarray:
        """[turns + gaps, rows of the table], the log-weight of each kind of step."""
        turns = table.shape[1]
        found = np.zeros((turns + self.records.gaps.shape[1], len(table)))
        found[:turns], found[turns:, : self.rows] = (
            table.T,
            self.gaps(table[: self.rows]).T,
        )
        return found

    @cached_property
    def _paths(self) -> straying.Paths:
        """`plain_paths.log_probs`, as sums of the cells of a sheet."""
        records, places, size = self.records, self.values.places, len(self.records.trips)
        entry = [np.empty((0, len(records.trip)), int)]
        for row in self._straying:
            entry += places[row][records.trip], places[row][size:].reshape(2, -1)
        first_entry = RUNNING + self.rows + len(self.lapsing)
        ends, there, onward = (
            {row: first_entry + 3 * i + k for i, row in enumerate(self._straying)} for k in range(3)
        )
        ways, cells = [], []
        for i, (_, row, waypoint, lapse) in enumerate(self.behaviours):
            if waypoint is not None:
                added = [(RUNNING + waypoint, 0, 1), (ends[row], 0, 1)]
                taken = [(cell, 0, -1) for cell in (there[waypoint], RUNNING + row, onward[row])]
                ways.append((i, 0))
                cells.append([(straying.WAYPOINT, 0, 1), *added, *taken, (0, 0, 0)])
            elif lapse is not None:
                idle = RUNNING + self.rows + self.lapsing.index(i)
                gain = (idle, 1), (RUNNING + row, -1), (onward[row], -1)
                for n in LAPSES:
                    change = [c for cell, s in gain for c in ((cell, n, s), (cell, 0, -s))]
                    ways.append((i, n))
                    cells.append([(straying.ONSET, 0, 1), *change])
        return straying.Paths(
            np.searchsorted(records.trip, np.arange(size + 1)),
            self._turn,
            np.stack([self.onset, self.waypoint, self.room]),
            np.ascontiguousarray(np.vstack(entry).T, np.uint32),
            np.column_stack([place[:size] for place in places]).astype(np.uint32),
            np.array([one.costs for one in self.behaviours]),
            np.array(ways, int).reshape(-1, 2),
            np.array(cells, int).reshape(-1, 7, 3),
        )

    @property
    def _cuts(self) -> list[int]:
        parts = min(1 + len(self.records.trip) // VISITS_PER_PART, 4)
        return np.linspace(0, len(self.records.trips), parts + 1, dtype=int).tolist()
