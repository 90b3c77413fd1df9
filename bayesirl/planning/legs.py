"""Trips laid out for soft values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesirl.data.features import move_features
from bayesirl.data.trips import Trips
from bayesirl.planning.roads import length_ratio
from bayesirl.planning.soft import SoftValues

# A link is busy if trips leave it `BUSY` times, in a network whose links average `DENSE`. Sparser
# trips cannot tell types of driver apart.
BUSY, DENSE = 20, 25


@dataclass(frozen=True, eq=False)
class Legs:
    """Runs of recorded links. A trip is one leg, unless a filled gap divides it.

    Attributes:
        link, leg: [visits], each recorded link in order, and the leg that it is in.
        trip: [legs].
        ends: [2, legs], the first and last link of each.
        turn, turn_trip, onto: [turns], each recorded turn, its trip and the visit that it begins.
        kept: What models have laid out for it, and need each time that they are traced.
    """

    trips: Trips
    compiled: bool
    link: np.ndarray
    leg: np.ndarray
    trip: np.ndarray
    ends: np.ndarray
    turn: np.ndarray
    turn_trip: np.ndarray
    onto: np.ndarray
    kept: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, trips: Trips, compiled: bool) -> "Legs":
        link = np.concatenate(trips.paths)
        trip = np.repeat(np.arange(len(trips)), [*map(len, trips)])
        recorded = np.ones(len(link), bool)
        if trips.filled is not None:
            recorded = ~np.concatenate(trips.filled)
        begins = (np.diff(trip, prepend=-1) != 0) | ~np.roll(recorded, 1)
        link, trip, begins = link[recorded], trip[recorded], begins[recorded]
        ends, onto = np.stack([link[begins], link[np.roll(begins, -1)]]), np.flatnonzero(~begins)
        turn = trips.network.find_turns(link[onto - 1], link[onto])
        leg = begins.cumsum() - 1
        return cls(trips, compiled, link, leg, trip[begins], ends, turn, trip[onto], onto)

    @cached_property
    def busy_turns(self) -> np.ndarray:
        """The turns out of busy links."""
        network = self.trips.network
        left = np.bincount(network.from_link[self.turn], minlength=network.n_links)
        return np.flatnonzero((left[network.from_link] >= BUSY) & (left.mean() >= DENSE))

    @cached_property
    def features(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The network's `move_features`, per length and not. A model is traced many times."""
        network = self.trips.network
        return move_features(network), move_features(network, per_length=False)

    @cached_property
    def length_ratio(self) -> np.ndarray:
        return length_ratio(self.trips)

    def values(self, straying: Sequence[bool]) -> SoftValues:
        """Between the ends of every leg, for each row of costs.

        A `straying` row then has the way to each visit from its leg's start, and on to its end.
        """
        start, end = self.ends[:, self.leg]
        via = np.hstack([self.ends, [start, self.link], [self.link, end]])
        pairs = [via if strays else self.ends for strays in straying]
        return SoftValues(self.trips.network, pairs, self.compiled)
