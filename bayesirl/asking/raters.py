"""Raters who are functions."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bayesirl.data.episodes import Recording
from bayesirl.errors import InputError

# Says "first", "second" or "tie" of two snippets, or None to pass.
type Rater = Callable[[Recording, Recording], str | None]


@dataclass(frozen=True)
class SimulatedRater:
    """Makes a logistic choice on the true returns. The same question always gets the same answer.

    Attributes:
        mistakes: The share of questions that it answers at random.
        temperature: The gap in return at which its odds are e to 1.
    """

    mistakes: float = 0.1
    temperature: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not (0 <= self.mistakes <= 1 and self.temperature > 0):
            raise InputError(f"these settings are out of range: {self}")

    def __call__(self, first: Recording, second: Recording) -> str:
        chance = expit((first.rewards.sum() - second.rewards.sum()) / self.temperature)
        chance += self.mistakes * (0.5 - chance)
        shown = [zlib.crc32(np.asarray(x).tobytes()) for x in (*first[:2], *second[:2])]
        return "first" if np.random.default_rng([self.seed, *shown]).random() < chance else "second"
