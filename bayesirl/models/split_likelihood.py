"""The likelihood of paths, split by trips: by their groups, and among a cluster's workers."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesirl.kernels import bridge, threads
from bayesirl.models.path_likelihood import Behaviour, PathLikelihood
from bayesirl.planning.records import Records


class SplitLikelihood:
    """Its argument has a table for `PathLikelihood` for each of `records.members`."""

    def __init__(self, records: Records, behaviours: tuple[Behaviour, ...], rows: int) -> None:
        self.records, self.behaviours, self.rows = records, behaviours, rows
        self.members = list(records.members.values())

    @classmethod
    def of(
        cls, records: Records, behaviours: tuple[Behaviour, ...], rows: int
    ) -> "SplitLikelihood":
        if (behaviours, rows) not in records.kept:
            records.kept[behaviours, rows] = cls(records, behaviours, rows)
        return records.kept[behaviours, rows]

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return SplitLikelihood, (
            self.records.like(self.records.trips),
            self.behaviours,
            self.rows,
        )

    def __call__(self, tables: Array) -> Array:
        """[behaviours, trips]."""
        if not self.records.compiled:
            found = [part.plain(table) for part, table in zip(self.parts, tables, strict=True)]
            return jnp.hstack(found)[:, np.argsort(np.concatenate(self.members))]
        out = jax.ShapeDtypeStruct((len(self.behaviours), len(self.records.trips)), tables.dtype)
        return bridge.differentiable(self._fill, self._fill_gradient, [out], tables)[0]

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

    def _fill(self, out: np.ndarray, tables: np.ndarray) -> None:
        for _, own, found in self._each(PathLikelihood.log_probs, tables):
            out[:, own] = found

    def _fill_gradient(self, out: np.ndarray, tables: np.ndarray, flow: np.ndarray) -> None:
        out[:] = 0
        for group, _, found in self._each(PathLikelihood.gradient, tables, flow):
            out[group] += found
