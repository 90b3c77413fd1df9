"""Synthetic episodes and rankings, from a reward whose mean and noise are known."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesirl.data.episodes import Episodes
from bayesirl.data.rankings import Rankings


@dataclass(frozen=True)
class RewardField:
    """A Gaussian reward over the square ±2, whose noise rises with y unless it is `constant`."""

    constant: bool = False

    def mean(self, points: np.ndarray) -> np.ndarray:
        return np.sin(1.5 * points[:, 0]) + 0.5 * points[:, 0] + 0.5 * np.cos(1.5 * points[:, 1])

    def noise(self, points: np.ndarray) -> np.ndarray:
        return (
            0.2 + 3 * special.expit(2 * points[:, 1] - 1)
            if not self.constant
            else 0 * points[:, 1] + 1
        )

    def episodes(self, count: int, steps: int = 5, seed: int = 0) -> Episodes:
        """Short random walks from random starts."""
        rng = np.random.default_rng(seed)
        walks = rng.uniform(-2, 2, (count, 1, 2)) + rng.normal(0, 0.2, (count, steps, 2)).cumsum(1)
        points = np.clip(walks, -2, 2).reshape(-1, 2)
        ids, first_step = [str(i) for i in range(count)], steps * np.arange(count + 1)
        return Episodes(ids, first_step, points, ["x", "y"], rewards=self.mean(points))

    def pairs(
        self, episodes: Episodes, count: int, raters: int = 0, careless: int = 0, seed: int = 0
    ) -> Rankings:
        """Random pairs, won by a logistic choice on returns that are drawn afresh each time.

        Of the `raters`, named by number, the first few are `careless` and answer at random.
        """
        rng, first = np.random.default_rng([seed, 1]), episodes.first_step[:-1]
        mean = np.add.reduceat(self.mean(episodes.features), first)
        sd = np.sqrt(np.add.reduceat(self.noise(episodes.features) ** 2, first))
        one = rng.integers(len(episodes), size=count)
        pairs = np.column_stack(
            [one, (one + rng.integers(1, len(episodes), count)) % len(episodes)]
        )
        rater = rng.integers(max(raters, 1), size=count)
        value = rng.normal(mean[pairs], sd[pairs]) * (rater >= careless)[:, None]
        pairs = np.take_along_axis(pairs, np.argsort(rng.gumbel(value))[:, ::-1], axis=1)
        return Rankings.from_pairs(episodes, pairs, [*map(str, rater)] if raters else None)
