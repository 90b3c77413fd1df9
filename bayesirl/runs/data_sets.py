"""The values of observed sites as the containers that a user knows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from bayesirl.data.rankings import Rankings
from bayesirl.errors import InputError
from bayesirl.inference.target import Target
from bayesirl.models.batches import Arranger, Layout
from bayesirl.models.behaviours import Behaviours
from bayesirl.models.choices import Choices
from bayesirl.models.ranked import Ranked
from bayesirl.planning.walks import Walks


class DataSets:
    """`Trips`, `Demonstrations`, `Rankings` or an array, for each observed site.

    Args:
        rankings: Any that the model may observe.
    """

    def __init__(self, target: Target, rankings: Sequence[Rankings]) -> None:
        trips: dict[str, Any] = {}

        def values(target: Target, z: Array) -> dict[str, Array]:
            found = target.observations(z)
            for site, (distribution, *_) in found.items():
                if isinstance(distribution, Choices | Behaviours):
                    trips[site] = distribution.problem.data
            return {site: one.value for site, one in found.items()}

        compiled = target.jit(values, brief=True)
        self.observed, moved = jax.device_get([compiled(target.start + i) for i in (0, 1)])
        for site, value in moved.items():
            if not np.array_equal(value, self.observed[site], equal_nan=True):
                raise InputError(
                    f"what {site!r} observes depends on latent sites, so it is no data"
                )
        self._readers: dict[str, Callable[[Any], Any]] = dict.fromkeys(trips, Walks.trips)
        ranked = [site for site, kind in target.sites.kinds.items() if issubclass(kind, Ranked)]
        for one in rankings:
            layout = Arranger(one).layout()
            for site in ranked:
                if site not in self._readers and np.array_equal(self.observed[site], layout.ranks):
                    self._readers[site] = partial(_with_ranks, one, layout)
                    self.observed[site] = one
                    break
        self.observed |= trips

    def read(self, values: dict[str, Any]) -> dict[str, Any]:
        """From a simulation."""
        return {site: self._readers.get(site, lambda x: x)(one) for site, one in values.items()}


def _with_ranks(rankings: Rankings, layout: Layout, ranks: np.ndarray) -> Rankings:
    rank = np.empty_like(rankings.rank)
    rank[layout.item] = ranks[layout.ranks > 0]
    return replace(rankings, rank=rank)
