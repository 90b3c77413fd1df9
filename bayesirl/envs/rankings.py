"""Rankings of episodes, or of snippets of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from bayesirl.envs.episodes import Episodes, ranges
from bayesirl.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Rankings:
    """The items of all rankings, end to end. A pair is a ranking of two items.

    Attributes:
        episodes: The episodes that are ranked.
        ids: A text id for each ranking.
        first_item: The items of ranking `i` are `first_item[i]:first_item[i + 1]`; at least two.
        episode: [items], positions in `episodes`.
        rank: [items], whole numbers. Lower is better, and equal ranks are tied.
        raters: A text id for each ranking's rater, if known.
        window: [items, 2], the first step of a snippet within its episode and the step after its
            last. By default items are whole episodes.
        weight: How much of an independent ranking each one is, for the posterior. It is under 1
            when many snippets have their ranks from few episodes.
    """

    episodes: Episodes
    ids: Sequence[str]
    first_item: np.ndarray
    episode: np.ndarray
    rank: np.ndarray
    raters: Sequence[str] | None = None
    window: np.ndarray | None = None
    weight: float = 1.0

    @classmethod
    def from_pairs(
        cls, episodes: Episodes, pairs: ArrayLike, raters: Sequence[str] | None = None
    ) -> "Rankings":
        """From positions [pairs, 2], the better episode first."""
        size = len(pairs := np.asarray(pairs, int))
        ids, first_item = [str(i) for i in range(size)], 2 * np.arange(size + 1)
        return cls(episodes, ids, first_item, pairs.ravel(), np.tile([1, 2], size), raters)

    @classmethod
    def from_scores(
        cls, episodes: Episodes, scores: ArrayLike, pairs: int = 5000, seed: int = 0
    ) -> "Rankings":
        """Pairs of episodes whose scores differ, the higher one winning: all, or `pairs` at random.

        A score might be a return, or the number of the checkpoint that made the episode.
        """
        scores = np.asarray(scores, float)
        if scores.shape != (len(episodes),) or not np.isfinite(scores).all():
            raise InputError(f"there must be a finite score for each of {len(episodes)} episodes")
        order = np.argsort(scores, kind="stable")
        worse = np.searchsorted(scores[order], scores[order])
        if not (total := worse.sum()):
            raise InputError("all the scores are equal, so they rank nothing")
        chosen = np.random.default_rng(seed).choice(total, min(pairs, total), replace=False)
        winner = np.searchsorted(np.cumsum(worse), chosen, side="right")
        loser = chosen - (np.cumsum(worse) - worse)[winner]
        return cls.from_pairs(episodes, order[np.column_stack([winner, loser])])

    def __repr__(self) -> str:
        return f"Rankings({len(self)} rankings of {len(self.episodes)} episodes)"

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.first_item)

    @property
    def ranking(self) -> np.ndarray:
        """[items], the position of each item's ranking."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def spans(self) -> np.ndarray:
        """[items, 2], where each item starts and stops among all the episodes' steps."""
        whole = self.episodes.spans[self.episode]
        return whole if self.window is None else whole[:, :1] + self.window

    @property
    def has_ties(self) -> bool:
        return len(np.unique(self.ranking * (np.ptp(self.rank) + 1) + self.rank)) < len(self.rank)

    def take(self, positions: Sequence[int] | np.ndarray) -> "Rankings":
        """The rankings at these positions."""
        positions = np.asarray(positions, int)
        sizes = self.sizes[positions]
        return self._select(positions, sizes, ranges(self.first_item[positions], sizes))

    def among(self, episodes: np.ndarray) -> "Rankings":
        """What these rankings say about the episodes under a mask, leaving all others out."""
        kept = episodes[self.episode]
        sizes = np.bincount(self.ranking[kept], minlength=len(self))
        items = np.flatnonzero(kept & (sizes > 1)[self.ranking])
        return self._select(np.flatnonzero(sizes > 1), sizes[sizes > 1], items)

    def snippets(self, count: int, length: int = 50, seed: int = 0) -> "Rankings":
        """`count` rankings of random snippets, each ranked as its episodes are.

        An episode that terminated goes on in an absorbing state with no reward, for as long as the
        longest of its ranking. Its snippet may then be short or empty, which tells a model what
        staying alive is worth; snippets of equal length could not.

        Together they count as no more rankings than there are episodes.
        """
        if count < 1 or length < 1:
            raise InputError("snippets need a positive count and length")
        rng = np.random.default_rng(seed)
        cut = self.take(np.resize(rng.permutation(len(self)), count))
        real, ended = self.episodes.lengths[cut.episode], self.episodes.terminated
        longest = np.maximum.reduceat(real, cut.first_item[:-1])[cut.ranking]
        padded = real if ended is None else np.where(ended[cut.episode], longest, real)
        size = np.minimum(length, np.minimum.reduceat(padded, cut.first_item[:-1]))[cut.ranking]
        start = rng.integers(padded - size + 1)
        window = np.minimum(np.column_stack([start, start + size]), real[:, None])
        ids = [f"{name}/{i}" for i, name in enumerate(cut.ids)]
        independent = min(count, len(self), len(np.unique(cut.episode)))
        return replace(cut, ids=ids, window=window, weight=independent / count)

    def _select(self, positions: np.ndarray, sizes: np.ndarray, items: np.ndarray) -> "Rankings":
        return Rankings(
            self.episodes,
            [self.ids[i] for i in positions],
            np.append(0, np.cumsum(sizes)),
            self.episode[items],
            self.rank[items],
            None if self.raters is None else [self.raters[i] for i in positions],
            None if self.window is None else self.window[items],
            self.weight,
        )
