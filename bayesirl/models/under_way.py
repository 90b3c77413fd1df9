"""The probability of the beginning of a path under each behaviour, given where it is bound."""

from dataclasses import replace

import numpy as np
from scipy import special

from bayesirl.kernels.simd import LANES
from bayesirl.kernels.weights import LOG_ZERO
from bayesirl.models.path_likelihood import LAPSES, NEVER, ONSET, Behaviour, PathLikelihood
from bayesirl.planning.dissection import Dissection
from bayesirl.planning.gap_weights import LEAST_LOOP
from bayesirl.planning.records import Records
from bayesirl.planning.soft import SoftValues

# A waypoint that lies ahead is summed over so many links, which are spread evenly over the network.
WAYPOINTS = 16 * LANES
# Pairs are summed so many at a time, and in logs if their sum is smaller than this.
BLOCK, UNDERFLOW = 256, 1e-280


class UnderWay:
    """For each visit of some trips that share their costs.

    Args:
        destination: [trips], which each can still reach.
    """

    def __init__(
        self,
        records: Records,
        behaviours: tuple[Behaviour, ...],
        rows: int,
        destination: np.ndarray,
    ) -> None:
        self.records, self.behaviours, self.rows = records, behaviours, rows
        bound = replace(records, ends=np.stack([records.ends[0], destination]))
        self._whole = PathLikelihood(bound, behaviours, rows)
        self._values = bound.values([True] * rows)
        self._first = np.searchsorted(records.trip, records.trip)
        self._arrived = (np.diff(records.trip, append=-1) != 0) & (
            records.link == destination[records.trip]
        )

        network = records.trips.network
        spaced = (
            np.linspace(0, network.n_links - 1, min(WAYPOINTS, network.n_links)).round().astype(int)
        )
        self._waypoints = np.argsort(Dissection.of(network).position)[spaced]
        self._setting_out = sorted({one.waypoint for one in behaviours if one.waypoint is not None})
        self._links, row = np.unique(records.link, return_inverse=True)
        # Each distinct pair of a visit's link and its trip's first.
        self._pairs, self._pair = np.unique([row, row[self._first]], axis=1, return_inverse=True)
        pairs = np.stack(
            [self._links.repeat(len(spaced)), np.tile(self._waypoints, len(self._links))]
        )
        self._toward = SoftValues(network, [pairs] * len(self._setting_out))

    def log_probs(self, table: np.ndarray) -> np.ndarray:
        """[behaviours, visits]. A trip that is on its destination at its last visit has ended."""
        records = self.records
        whole = self._whole
        first = self._first
        size = len(self.records.trips)
        z = self._values(table[: self.rows])
        there, onward = np.stack([row[size:].reshape(2, -1) for row in z], 1)
        steps = np.zeros((len(table), len(first)))
        steps[:, records.onto] = whole.steps(table)[records.step].T
        running = (total := steps.cumsum(1)) - total[:, first]
        # The weight of the path so far and of all the ways on from it.
        ahead = running[: self.rows] + np.where(self._arrived, 0, onward)
        toward = self._toward_waypoints(table, running)
        found, idle = [], iter(running[self.rows :])
        for _, row, waypoint, lapse in self.behaviours:
            if waypoint is not None:
                turning = running[waypoint] - there[waypoint] - running[row] - onward[row]
                passed = self._so_far(turning + whole.waypoint) + ahead[row]
                found.append(np.logaddexp(passed, toward[waypoint]))
            else:
                direct = ahead[row] - onward[row, first]
                gain = 0 if lapse is None else self._lapses(next(idle) - running[row] - onward[row])
                found.append(direct + gain)
        return np.stack(found)

    def _toward_waypoints(self, table: np.ndarray, running: np.ndarray) -> dict[int, np.ndarray]:
        """For each row that trips set out on, the probability that the waypoint is yet to come."""
        if not self._setting_out:
            return {}
        z, found = self._toward(table[self._setting_out]), {}
        for row, own in zip(self._setting_out, z, strict=True):
            to_go = own.reshape(len(self._links), -1)
            later = np.where(to_go < LOG_ZERO / 2, -np.inf, to_go)
            here = self._links[:, None] == self._waypoints
            # A link is yet to come only by a loop.
            later[here] = np.log(np.expm1(later[here].clip(LEAST_LOOP)))
            to_go[to_go < LOG_ZERO / 2] = 0
            sums = _log_dots(later, -to_go, *self._pairs)[self._pair]
            total = running[row] + sums - np.log(len(self._waypoints))
            found[row] = np.where(self._arrived, NEVER, total)
        return found

    def _lapses(self, gain: np.ndarray) -> np.ndarray:
        """Over a direct trip's probability: that of a lapse that is over, going on, or to come."""
        whole, over, going = self._whole, np.full(len(gain), NEVER), np.full(len(gain), NEVER)
        for turns in range(1, max(LAPSES) + 1):
            since = np.roll(np.where(whole.room >= turns, whole.onset - gain, NEVER), turns) + gain
            over = np.logaddexp(over, since) if turns in LAPSES else over
            if longer := sum(turns < n for n in LAPSES):
                going = np.logaddexp(going, since + np.log(longer))
        to_come = np.log(ONSET / (self.records.before + ONSET))
        return np.logaddexp(
            self._so_far(over), np.where(self._arrived, NEVER, np.logaddexp(going, to_come))
        )

    def _so_far(self, terms: np.ndarray) -> np.ndarray:
        """The log-sum of each trip's terms as far as each visit, by doubling."""
        total, position, span = terms.copy(), np.arange(len(terms)) - self._first, 1
        while len(at := np.flatnonzero(position >= span)):
            total[at], span = np.logaddexp(total[at], total[at - span]), 2 * span
        return total


def _log_dots(a: np.ndarray, b: np.ndarray, in_a: np.ndarray, in_b: np.ndarray) -> np.ndarray:
    """`logsumexp(a[in_a] + b[in_b], 1)`, with an exponential for each row and not for each pair."""
    top_a, top_b = (x.max(1, initial=LOG_ZERO) for x in (a, b))
    exp_a, exp_b, found = np.exp(a - top_a[:, None]), np.exp(b - top_b[:, None]), []
    for start in range(0, len(in_a), BLOCK):
        i, j = in_a[start : start + BLOCK], in_b[start : start + BLOCK]
        dots = np.vecdot(exp_a[i], exp_b[j])
        logs = np.log(dots.clip(UNDERFLOW)) + top_a[i] + top_b[j]
        if (lost := dots < UNDERFLOW).any():
            logs[lost] = special.logsumexp(a[i[lost]] + b[j[lost]], 1)
        found.append(logs)
    return np.concatenate(found)
