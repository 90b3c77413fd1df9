"""Rankings of episodes, or of snippets of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesirl.data.episodes import Episodes, ranges
from bayesirl.data.terms import labelled, term_table
from bayesirl.errors import InputError

# With ten pairs for each score, the choice of pairs adds a seventh to a weight's variance.
LEAST_PAIRS, PAIRS_PER_SCORE = 5000, 10
LONGEST_LIST = 500


def pair_weight(partners: ArrayLike) -> np.ndarray:
    """The worth of a pair whose scores are each in this many pairs, against an independent one.

    For random scores, the gradients of two pairs that share one have a correlation of a sixth.
    """
    return 3 / (np.asarray(partners) + 2)


def _pairs_within(sheet: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """[pairs, 2]: all rows that share a sheet, or else the neighbours around a shuffled ring."""
    order = np.lexsort((rng.random(len(sheet)), sheet))
    _, first, sizes = np.unique(sheet[order], return_index=True, return_counts=True)
    first, size = np.repeat(first, sizes), np.repeat(sizes, sizes)
    place, found, total = np.arange(len(sheet)) - first, [], 0
    for ahead in range(1, sizes.max() // 2 + 1):
        # Halfway around, each pair would be met from both ends.
        rows = np.flatnonzero((2 * ahead < size) | (2 * ahead == size) & (place < ahead))
        rows = rng.permutation(rows)[: limit - total]
        found.append(np.column_stack([rows, first[rows] + (place[rows] + ahead) % size[rows]]))
        if (total := total + len(rows)) == limit:
            break
    return order[np.concatenate(found)]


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
        weight: One number or [rankings]: how much of an independent ranking each one is. It is
            under 1 when many pairs or snippets have their ranks from few labels.
        label: [items], a number for the scored episode or the ranking that each one's rank comes
            from, if rankings share those.
    """

    episodes: Episodes
    ids: Sequence[str]
    first_item: np.ndarray
    episode: np.ndarray
    rank: np.ndarray
    raters: Sequence[str] | None = None
    window: np.ndarray | None = None
    weight: float | np.ndarray = 1.0
    label: np.ndarray | None = None

    @classmethod
    def from_pairs(
        cls, episodes: Episodes, pairs: ArrayLike, raters: Sequence[str] | None = None
    ) -> Rankings:
        """From positions [pairs, 2], the better episode first."""
        size = len(pairs := np.asarray(pairs, int))
        ids, first_item = [str(i) for i in range(size)], 2 * np.arange(size + 1)
        return cls(episodes, ids, first_item, pairs.ravel(), np.tile([1, 2], size), raters)

    @classmethod
    def from_scores(
        cls, episodes: Episodes, scores: ArrayLike, pairs: int | None = None, seed: int = 0
    ) -> Rankings:
        """Pairs of episodes, won by the higher score or tied, that weigh as much as the scores do.

        A score might be a return, or the number of the checkpoint that made the episode.

        Args:
            pairs: The most to make. By default that is 5,000, or ten for each score if more.
        """
        scores = np.asarray(scores, float)
        if scores.shape != (len(episodes),) or not np.isfinite(scores).all():
            raise InputError(f"there must be a finite score for each of {len(episodes)} episodes")
        return cls.from_score_rows(episodes, np.arange(len(scores)), scores, pairs=pairs, seed=seed)

    @classmethod
    def from_score_rows(
        cls,
        episodes: Episodes,
        episode: np.ndarray,
        scores: np.ndarray,
        sheet: np.ndarray | None = None,
        raters: Sequence[str] | None = None,
        pairs: int | None = None,
        seed: int = 0,
    ) -> Rankings:
        """`from_scores` for the rows of a table, which are compared only within one `sheet`."""
        if pairs is not None and pairs < 1:
            raise InputError(f"scores need at least one pair, not {pairs}")
        sheet = np.zeros(len(scores), int) if sheet is None else np.asarray(sheet)
        if len(np.unique(np.column_stack([sheet, scores]), axis=0)) == len(np.unique(sheet)):
            raise InputError("all the scores that can be compared are equal, so they rank nothing")
        limit = pairs or max(LEAST_PAIRS, PAIRS_PER_SCORE * len(scores))
        rows = _pairs_within(sheet, limit, np.random.default_rng(seed))
        rows = np.where(np.diff(scores[rows]) > 0, rows[:, ::-1], rows)
        rated = None if raters is None else np.asarray(raters)[rows[:, 0]].tolist()
        return replace(
            cls.from_pairs(episodes, episode[rows], rated),
            rank=1 + (scores[rows] < scores[rows[:, :1]]).ravel(),
            weight=pair_weight(np.bincount(rows.ravel())[rows].mean(1)),
            label=episode[rows].ravel(),
        )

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
    def weights(self) -> np.ndarray:
        """[rankings], the `weight` of each."""
        return np.broadcast_to(self.weight, len(self)).astype(float)

    @cached_property
    def has_ties(self) -> bool:
        return pd.Index(self.ranking * (np.ptp(self.rank) + 1) + self.rank).has_duplicates

    @property
    def terms(self) -> pd.DataFrame:
        """See `term_table`. A ranking's row is repeated for each of its episodes.

        A pair's id is only its row, so rankings are known by what they say.
        """
        ranking, ids = self.ranking, self.episodes.ids
        # How many items of its ranking are ahead of each.
        order = ranking * (np.ptp(self.rank) + 1) + self.rank
        ahead = np.searchsorted(np.sort(order), order) - self.first_item[ranking]
        parts = {"episode": labelled(self.episode, ids), "ahead": ahead}
        if self.window is not None:
            parts |= {"start": self.window[:, 0], "stop": self.window[:, 1]}
        table = term_table(self.ids, ranking, parts, {"ranking": self.ids, "rater": self.raters})
        return table.take(ranking).assign(episode=pd.Categorical.from_codes(self.episode, ids))

    def describe(self, position: int) -> str:
        """One ranking as text, such as `a > b = c`."""
        items = slice(*self.first_item[position : position + 2])
        names = pd.Series([self.episodes.ids[i] for i in self.episode[items]])
        return " > ".join(" = ".join(tier) for _, tier in names.groupby(self.rank[items]))

    def check_sizes(self) -> None:
        """Refuse a list that is too long for its likelihood, which can need every pair in it."""
        if (longest := self.sizes.max()) > LONGEST_LIST:
            name = self.ids[int(self.sizes.argmax())]
            raise InputError(
                f"list {name!r} has {longest:,} items, and the limit is "
                f"{LONGEST_LIST}; give the table as scores, which have none: rename `rank` to "
                "`score` and change its sign, so that higher is better"
            )

    def take(self, positions: Sequence[int] | np.ndarray) -> Rankings:
        """The rankings at these positions."""
        positions = np.asarray(positions, int)
        sizes = self.sizes[positions]
        return self._select(positions, sizes, ranges(self.first_item[positions], sizes))

    def among(self, episodes: np.ndarray) -> Rankings:
        """What these rankings say about the episodes under a mask, leaving all others out."""
        kept = episodes[self.episode]
        sizes = np.bincount(self.ranking[kept], minlength=len(self))
        items = np.flatnonzero(kept & (sizes > 1)[self.ranking])
        return self._select(np.flatnonzero(sizes > 1), sizes[sizes > 1], items)

    def snippets(self, count: int, length: int = 50, seed: int = 0) -> Rankings:
        """`count` rankings of random snippets, each ranked as its episodes are.

        An episode that terminated, or that is not known not to have, goes on in an absorbing state
        with no reward for as long as the longest of its ranking. Its snippet may then be short or
        empty, which tells a model what staying alive is worth; snippets of equal length could not.

        Together they count as no more than the scores or rankings that they come from.
        """
        if count < 1 or length < 1:
            raise InputError("snippets need a positive count and length")
        rng = np.random.default_rng(seed)
        whole = self if self.label is not None else replace(self, label=self.ranking)
        cut = whole.take(np.resize(rng.permutation(len(self)), count))
        real, ended = self.episodes.lengths[cut.episode], self.episodes.terminated
        longest = np.maximum.reduceat(real, cut.first_item[:-1])[cut.ranking]
        padded = longest if ended is None else np.where(ended[cut.episode], longest, real)
        size = np.minimum(length, np.minimum.reduceat(padded, cut.first_item[:-1]))[cut.ranking]
        start = rng.integers(padded - size + 1)
        window = np.minimum(np.column_stack([start, start + size]), real[:, None])
        ids = [f"{name}/{i}" for i, name in enumerate(cut.ids)]
        independent = min(count, len(self), len(np.unique(cut.label)))  # type: ignore[arg-type]
        return replace(cut, ids=ids, window=window, weight=independent / count)

    def _select(self, positions: np.ndarray, sizes: np.ndarray, items: np.ndarray) -> Rankings:
        return Rankings(
            self.episodes,
            [self.ids[i] for i in positions],
            np.append(0, np.cumsum(sizes)),
            self.episode[items],
            self.rank[items],
            None if self.raters is None else [self.raters[i] for i in positions],
            None if self.window is None else self.window[items],
            self.weights[positions] if np.ndim(self.weight) else self.weight,
            None if self.label is None else self.label[items],
        )
