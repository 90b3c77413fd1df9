"""Paths driven on a road network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayesirl.data.network import RoadNetwork
from bayesirl.data.terms import labelled, term_table
from bayesirl.data.times import UNIX_EPOCH
from bayesirl.errors import InputError

QUALITY = "match_quality"


@dataclass(frozen=True, eq=False, repr=False)
class Trips:
    """Usable trips, each of at least two links joined by allowed turns.

    Attributes:
        network: The network that they were driven on.
        ids: A text id for each trip.
        paths: Each trip's links in driving order, as positions in the network.
        drivers: A text id for each trip's driver, if known.
        rejected: Why each other trip of the input could not be used, by id.
        input_order: Every id of the input, rejected or not, if that differs from `ids`.
        filled: Which links of each path were not recorded but put into a gap, if any could be.
        times: [trips, 2], each one's departure by the local clock, in seconds from the start of
            1904, and its duration. Either may be NaN.
        bad: 1 for each trip that is known to be bad, 0 for one known to be good, and else NaN.
        groups: Each one's group, if costs are to differ by group.
        quality: From 0 to 1, how well each was matched to its GPS fixes.
        fixes: How many of those fixes were used, and how many were not, by the reason.
        columns: The input's other columns, as text for each trip: NaN where it changed on the way.
    """

    network: RoadNetwork
    ids: Sequence[str]
    paths: Sequence[np.ndarray]
    drivers: Sequence[str] | None = None
    rejected: dict[str, str] = field(default_factory=dict)
    input_order: Sequence[str] | None = None
    filled: Sequence[np.ndarray] | None = None
    times: np.ndarray | None = None
    bad: np.ndarray | None = None
    groups: pd.Categorical | None = None
    quality: np.ndarray | None = None
    fixes: dict[str, int] | None = None
    columns: pd.DataFrame | None = None

    def __repr__(self) -> str:
        return f"Trips({len(self)} usable, {len(self.rejected)} rejected)"

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.paths)

    @property
    def observed(self) -> np.ndarray:
        """For the links of all paths end to end, whether what the driver did next is known.

        A turn onto or off a filled link is only a guess.
        """
        sizes = np.array([len(path) for path in self.paths], int)
        if self.filled is None:
            return np.ones(sizes.sum(), bool)
        filled = np.concatenate([np.empty(0, bool), *self.filled])
        observed = ~(filled | np.roll(filled, -1))
        observed[sizes.cumsum() - 1] = True
        return observed

    @property
    def ends(self) -> np.ndarray:
        """[2, trips], the first and last link of each."""
        return np.array([(path[0], path[-1]) for path in self.paths], int).reshape(-1, 2).T

    @property
    def all_ids(self) -> Sequence[str]:
        """Rejected or not, in the input's order."""
        return self.input_order or [*self.ids, *self.rejected]

    @property
    def members(self) -> dict[int, np.ndarray]:
        """The positions of each group's trips, by its code. Those in no group are under −1."""
        code = np.full(len(self), -1) if self.groups is None else self.groups.codes
        return {int(one): np.flatnonzero(code == one) for one in np.unique(code)}

    @property
    def terms(self) -> pd.DataFrame:
        """See `term_table`."""
        trip = np.repeat(np.arange(len(self)), [len(path) for path in self.paths])
        parts = {
            "trip": labelled(trip, self.ids),
            "position": np.arange(len(trip)) - np.searchsorted(trip, trip),
            "link": labelled(np.concatenate(self.paths), self.network.links.index),
        }
        return term_table(self.ids, trip, parts, {"trip": self.ids, "driver": self.drivers})

    def check_usable(self, source: str = "") -> None:
        """Refuse trips of which most were rejected: the rest would be a biased few."""
        if len(self.rejected) > len(self):
            examples = "; ".join(f"trip {t!r}, {why}" for t, why in [*self.rejected.items()][:3])
            mend = "; --fill-gaps mends gaps" if "gap:" in examples else ""
            raise InputError(
                f"{source}{len(self.rejected)} of {len(self.rejected) + len(self)} trips cannot be "
                f"used ({examples}). Check that they are on this network{mend}"
            )

    def take(self, positions: Sequence[int] | np.ndarray) -> Trips:
        """The usable trips at these positions."""
        return Trips(
            self.network,
            [self.ids[i] for i in positions],
            [self.paths[i] for i in positions],
            None if self.drivers is None else [self.drivers[i] for i in positions],
            filled=None if self.filled is None else [self.filled[i] for i in positions],
            times=None if self.times is None else self.times[positions],
            bad=None if self.bad is None else self.bad[positions],
            groups=None if self.groups is None else self.groups.take(positions),
            quality=None if self.quality is None else self.quality[positions],
            columns=None
            if self.columns is None
            else self.columns.take(positions).reset_index(drop=True),
        )

    def to_frame(self) -> pd.DataFrame:
        """The table `trip,link`, one row per link, with whatever else is known of the trips."""
        sizes = [len(path) for path in self.paths]
        links = self.network.links.index[np.concatenate([np.empty(0, int), *self.paths])]
        table = pd.DataFrame({"trip": np.repeat(self.ids, sizes), "link": links})
        if self.drivers is not None:
            table["driver"] = np.repeat(self.drivers, sizes)
        if self.filled is not None:
            table["gap_filled"] = np.concatenate([np.empty(0, int), *self.filled])
        if self.times is not None:
            departure, table["seconds"] = self.times.repeat(sizes, 0).T
            table.insert(
                len(table.columns) - 1,
                "departure",
                pd.to_datetime(departure - UNIX_EPOCH, unit="s"),
            )
        if self.quality is not None:
            table[QUALITY] = self.quality.repeat(sizes)
        for name, values in () if self.columns is None else self.columns.items():
            if name not in table:
                table[name] = values.array.repeat(sizes)
        return table
