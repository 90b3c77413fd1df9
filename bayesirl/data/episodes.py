"""Episodes of any environment, as the steps that a reward is a function of."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np


class Recording(NamedTuple):
    """One episode as it was played: T + 1 observations, and T actions and rewards."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool


class Origin(NamedTuple):
    """Where in a table each step was: `prefix` is like "episodes.csv, row"."""

    prefix: str
    rows: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Episodes:
    """The steps of all episodes, end to end.

    Attributes:
        ids: A text id for each episode.
        first_step: The steps of episode `i` are `first_step[i]:first_step[i + 1]`; at least one.
        features: [steps, len(names)], finite floats.
        names: The features' names, by which later episodes are matched to these.
        categorical: The names of features that are codes, such as a discrete action, not amounts.
        frames: [steps, height, width, channels] or [steps, channels, height, width], if any.
        terminated: [episodes], whether each ended in a terminal state, if known. A timeout did not.
        rewards: [steps], the true reward, if known. It is for evaluation, and no fit reads it.
        origin: The row that each step came from, if they came from a table.
        aside: [steps] for each numeric column that was taken for a reward, flag or bookkeeping.
        actions: The names of the features that are actions, and not observations.
    """

    ids: Sequence[str]
    first_step: np.ndarray
    features: np.ndarray
    names: Sequence[str]
    categorical: Sequence[str] = ()
    frames: np.ndarray | None = None
    terminated: np.ndarray | None = None
    rewards: np.ndarray | None = None
    origin: Origin | None = None
    aside: Mapping[str, np.ndarray] = field(default_factory=dict)
    actions: Sequence[str] = ()

    @classmethod
    def featureless(cls, ids: Sequence[str]) -> Episodes:
        """Of one step each."""
        return cls(ids, np.arange(len(ids) + 1), np.empty((len(ids), 0)), [])

    def __repr__(self) -> str:
        return f"Episodes({len(self)} episodes, {self.first_step[-1]} steps)"

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.first_step)

    @property
    def spans(self) -> np.ndarray:
        """[episodes, 2], where each starts and stops among the steps."""
        return np.column_stack([self.first_step[:-1], self.first_step[1:]])

    @property
    def returns(self) -> np.ndarray | None:
        """Each episode's true return, if known."""
        return None if self.rewards is None else np.add.reduceat(self.rewards, self.first_step[:-1])

    def place(self, step: int) -> str:
        """Where a user finds this step, which is counted from the start of the first episode."""
        if self.origin:
            return f"{self.origin.prefix} {self.origin.rows[step]}"
        episode = int(np.searchsorted(self.first_step, step, side="right")) - 1
        return f"episode {self.ids[episode]!r}, step {step - self.first_step[episode]}"

    def including(self, names: Iterable[str]) -> Episodes:
        """These episodes, with any of these columns that were set aside as features after all."""
        names = [names] if isinstance(names, str) else names
        if not (back := [name for name in dict.fromkeys(names) if name in self.aside]):
            return self
        return replace(
            self,
            features=np.column_stack([self.features, *(self.aside[name] for name in back)]),
            names=[*self.names, *back],
            aside={name: values for name, values in self.aside.items() if name not in back},
        )

    def take(self, positions: Sequence[int] | np.ndarray) -> Episodes:
        """The episodes at these positions."""
        positions = np.asarray(positions, int)
        steps = ranges(self.first_step[positions], self.lengths[positions])
        return Episodes(
            [self.ids[i] for i in positions],
            np.append(0, np.cumsum(self.lengths[positions])),
            self.features[steps],
            self.names,
            self.categorical,
            None if self.frames is None else self.frames[steps],
            None if self.terminated is None else self.terminated[positions],
            None if self.rewards is None else self.rewards[steps],
            self.origin and self.origin._replace(rows=self.origin.rows[steps]),
            {name: values[steps] for name, values in self.aside.items()},
            self.actions,
        )


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
