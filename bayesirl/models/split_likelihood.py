"""The likelihood of paths, split by trips: by their groups, and among a cluster's workers."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesirl.kernels import threads
from bayesirl.models.path_likelihood import Behaviour, PathLikelihood
from bayesirl.planning.records import Records


class SplitLikelihood:
    """Its argument has a table for `PathLikelihood` for each of `records.members`."""

    def __init__(self, records: Records, behaviours: tuple[Behaviour, ...], rows: int) -> None:
        self.records, self.behaviours, self.rows = records, behaviours, rows
        self.members = list(records.members.values())

    @classmethod
    def of(cls, records: Records, behaviours: tuple[Behaviour, ...], rows: int) -> SplitLikelihood:
        if (behaviours, rows) not in records.kept:
            records.kept[behaviours, rows] = cls(records, behaviours, rows)
        return records.kept[behaviours, rows]

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return SplitLikelihood, (
            self.records.like(self.records.trips),
            self.behaviours,
            self.rows,
        )

    def log_probs(self, tables: np.ndarray, keep: bool = False) -> np.ndarray:
        """[behaviours, trips]. `keep` is as for `PathLikelihood`."""
        out = np.empty((len(self.behaviours), len(self.records.trips)))
        for _, own, found in self._each(partial(PathLikelihood.log_probs, keep=keep), tables):
            out[:, own] = found
        return out

    def gradient(self, tables: np.ndarray, flow: np.ndarray) -> np.ndarray:
        """Of `log_probs` times their `flow`."""
        out = np.zeros(tables.shape)
        for group, _, found in self._each(PathLikelihood.gradient, tables, flow):
            out[group] += found
        return out

    @cached_property
    def parts(self) -> list[PathLikelihood]:
        """One for each group, on this machine."""
        records, model = self.records, (self.behaviours, self.rows)
        if len(self.members) == 1:
            return [PathLikelihood(records, *model)]
        return [
            PathLikelihood(records.like(records.trips.take(own)), *model) for own in self.members
        ]

    @cached_property
    def _held(self) -> list[tuple[Any, int, np.ndarray]]:
        """Parts on the cluster, each with its group and trips. Every part factors M for itself."""
        cluster, trips, held = self.records.cluster, self.records.trips, []
        assert cluster is not None
        for group, own in enumerate(self.members):
            count = min(-(-cluster.workers // len(self.members)), len(own))
            for some in np.array_split(own, count):
                part = cluster.hold(
                    PathLikelihood, self.records.like(trips.take(some)), self.behaviours, self.rows
                )
                held.append((part, group, some))
        return held

    def _each(
        self, method: Callable[..., np.ndarray], tables: np.ndarray, *by_trip: np.ndarray
    ) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """Each part's group, its trips, and what the method gives for it."""
        cluster = self.records.cluster
        cluster = cluster if cluster and cluster.is_open else None
        parts = (
            self._held
            if cluster
            else [*zip(self.parts, range(len(tables)), self.members, strict=True)]
        )
        calls = [(part, tables[g], *(x[:, own] for x in by_trip)) for part, g, own in parts]
        if cluster:
            # JAX will reuse these buffers, and Dask may have to send them again.
            found = [*cluster.each(method, [(part, *map(np.array, rest)) for part, *rest in calls])]
        else:
            found = threads.in_parts(lambda i, _: method(*calls[i]), range(len(calls) + 1))
        return [(g, own, one) for (_, g, own), one in zip(parts, found, strict=True)]
