"""What was recorded of some trips, laid out for soft values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesirl.cluster import Cluster
from bayesirl.data.features import move_features
from bayesirl.data.trips import Trips
from bayesirl.errors import InputError
from bayesirl.planning.gap_weights import GapWeights, gap_chance
from bayesirl.planning.roads import length_ratio
from bayesirl.planning.soft import SoftValues

# A link is busy if trips leave it `BUSY` times, in a network whose links average `DENSE`. Sparser
# trips cannot tell types of driver apart.
BUSY, DENSE = 20, 25


def check_turns(trips: Trips, trip: np.ndarray, allowed: np.ndarray) -> None:
    """For trips that were put together without a reader. Both arrays are [steps]."""
    if not allowed.all():
        name = trips.ids[trip[allowed.argmin()]]
        raise InputError(f"trip {name!r} takes a turn that is not allowed")


@dataclass(frozen=True, eq=False)
class Records:
    """A *visit* is a recorded link, and a *step* leads from one to the next: a turn, or a gap.

    Attributes:
        cluster: Where the likelihood is worked, if not on this machine.
        gap_chance: [links], that a gap goes on through each. By default these trips show it.
        link, trip: [visits], in order.
        skipped: [visits], how many links were filled in before each.
        refund: [visits], −log of those links' `gap_chance`. Added to the log-weight of a gap, it
            gives the path that filled it its whole weight, so that a gap costs a trip nothing.
        ends: [2, trips], the first and last link of each.
        onto: [steps], the visit that each leads to.
        step: [steps], the turn; or for a gap, the number of turns plus its column of `gaps`.
        gaps: [2, n], the distinct pairs of links that have a gap between them.
        kept: What models have laid out for it, and need each time that they are traced.
    """

    trips: Trips
    cluster: Cluster | None
    gap_chance: np.ndarray
    link: np.ndarray
    trip: np.ndarray
    skipped: np.ndarray
    refund: np.ndarray
    ends: np.ndarray
    onto: np.ndarray
    step: np.ndarray
    gaps: np.ndarray
    kept: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, trips: Trips, cluster: Cluster | None = None, chance: np.ndarray | None = None
    ) -> Records:
        network, link, sizes = trips.network, np.concatenate(trips.paths), [*map(len, trips)]
        trip, last = np.repeat(np.arange(len(trips)), sizes), np.cumsum(sizes) - 1
        first = last + 1 - sizes
        filled = np.zeros(len(link), bool) if trips.filled is None else np.concatenate(trips.filled)
        # The likelihood is given the two ends, even where they are guesses.
        recorded = ~filled
        recorded[first] = recorded[last] = True
        at = np.flatnonzero(recorded)
        onto = np.flatnonzero(np.diff(trip[at]) == 0) + 1
        before, after = link[at[onto - 1]], link[at[onto]]
        step, gap = network.find_turns(before, after), ~trips.observed[at[onto - 1]]
        check_turns(trips, trip[at[onto]], (step >= 0) | gap)
        keys, column = np.unique(before[gap] * network.n_links + after[gap], return_inverse=True)
        step[gap] = network.n_turns + column
        visits = link[at], trip[at], np.diff(at, prepend=-1) - 1
        chance = gap_chance(trips) if chance is None else chance
        missed = -np.log(chance[link])
        missed[at] = 0
        refund = np.diff(missed.cumsum()[at], prepend=0)
        gaps = np.stack(np.divmod(keys, network.n_links))
        return cls(
            trips,
            cluster,
            chance,
            *visits,
            refund,
            link[np.stack([first, last])],
            onto,
            step,
            gaps,
        )

    def like(self, trips: Trips) -> Records:
        """Those of other trips, whose gaps are like these ones'."""
        return Records.of(trips, None, self.gap_chance)

    @cached_property
    def before(self) -> np.ndarray:
        """[visits], how many links of its trip come before each, filled ones too."""
        passed = np.cumsum(self.skipped + 1)
        return passed - passed[np.searchsorted(self.trip, self.trip)]

    @cached_property
    def busy_turns(self) -> np.ndarray:
        """The turns out of busy links."""
        network = self.trips.network
        left = np.bincount(np.concatenate(self.trips.paths), minlength=network.n_links)
        left -= np.bincount(self.ends[1], minlength=network.n_links)
        return np.flatnonzero((left[network.from_link] >= BUSY) & (left.mean() >= DENSE))

    @cached_property
    def features(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The network's `move_features`, per length and not. A model is traced many times."""
        network = self.trips.network
        return move_features(network), move_features(network, per_length=False)

    @cached_property
    def length_ratio(self) -> np.ndarray:
        return length_ratio(self.trips)

    @cached_property
    def members(self) -> dict[int, np.ndarray]:
        """The trips of each group that has any, by its code. Those in none are under −1."""
        return self.trips.members

    def values(self, straying: Sequence[bool]) -> SoftValues:
        """Between the ends of every trip, for each row of costs.

        A `straying` row then has the way to each visit from its trip's start, and on to its end.
        """
        start, end = self.ends[:, self.trip]
        via = np.hstack([self.ends, [start, self.link], [self.link, end]])
        pairs = [via if strays else self.ends for strays in straying]
        return SoftValues(self.trips.network, pairs)

    def gap_weights(self, rows: int) -> GapWeights:
        return GapWeights(self.trips.network, self.gaps, self.gap_chance, rows)
