"""Rankings as the fixed-shape arrays that the models take."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesirl.data.encoder import Encoder
from bayesirl.data.episodes import ranges
from bayesirl.data.rankings import Rankings
from bayesirl.models.neural import Steps
from bayesirl.models.preferences import Batch
from bayesirl.models.ranked import Slots

# A batch may hold this many distinct steps, or frames, and at least this many rankings.
STEPS, FRAMES, RANKINGS = 16_384, 1024, 16


class Layout(NamedTuple):
    """Rankings in blocks of slots.

    Attributes:
        ranks: [slots], from 1, and 0 for an empty slot.
        span: [slots, 2], where each item starts and stops among the episodes' steps.
        ranking: [rankings], the position of each in the `Rankings`.
        item: [filled slots], the position of each among the items of the `Rankings`.
    """

    slots: Slots
    ranks: np.ndarray
    span: np.ndarray
    ranking: np.ndarray
    item: np.ndarray


class Arranger:
    """Lays out any selection of some rankings. `raters` lists those with a reliability."""

    def __init__(self, rankings: Rankings, raters: pd.Index | None = None) -> None:
        self.rankings, self._sizes, self._weight = rankings, rankings.sizes, rankings.weights
        self.rater = np.zeros(len(rankings), int)
        if raters is not None and len(raters):
            self.rater = raters.get_indexer(rankings.raters)
        # An order that ignores the outcome, and which side of a pair an item was written on.
        self._order = order = np.lexsort((*rankings.spans.T[::-1], rankings.ranking))
        self._span = rankings.spans[order]
        self._rank = rankings.rank[order] - rankings.rank.min() + 1
        size_class = np.ceil(np.log2(self._sizes))
        self.blocks = [np.flatnonzero(size_class == c) for c in np.unique(size_class)]
        self._widths = [self._sizes[block].max() for block in self.blocks]

    def layout(self, blocks: list[np.ndarray] | None = None) -> Layout:
        """All the rankings, or those chosen from each block."""
        blocks = blocks or self.blocks
        chosen, pairs = np.concatenate(blocks), list(zip(blocks, self._widths, strict=True))
        present = tuple(np.arange(width) < self._sizes[block, None] for block, width in pairs)
        filled = np.concatenate([block.ravel() for block in present])
        items = ranges(self.rankings.first_item[chosen], self._sizes[chosen])
        ranks, span = np.zeros(len(filled), int), np.zeros((len(filled), 2), int)
        ranks[filled], span[filled] = self._rank[items], self._span[items]
        return Layout(
            Slots(present, self.rater[chosen], self._weight[chosen], chosen),
            ranks,
            span,
            chosen,
            self._order[items],
        )

    def sample(self, share: float, rng: np.random.Generator) -> Layout:
        """A share of each block: the rankings among a random few episodes, which share steps."""
        rankings = self.rankings
        priority = rng.random(len(rankings.episodes))[rankings.episode]
        last = np.maximum.reduceat(priority, rankings.first_item[:-1]) + 1e-9 * rng.random(
            len(rankings)
        )
        counts = [int(np.ceil(share * len(block))) for block in self.blocks]
        return self.layout(
            [
                b[np.argpartition(last[b], n - 1)[:n]]
                for b, n in zip(self.blocks, counts, strict=True)
            ]
        )

    def share_within(self, steps: int, rng: np.random.Generator) -> float:
        """About the largest share of the rankings that covers no more than this many steps."""
        share = 1.0
        while (
            share * len(self.rankings) > 1.5 * RANKINGS
            and len(cover(self.sample(share, rng).span)[0]) > steps
        ):
            share /= 1.5
        return share


def cover(span: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct steps within some spans, in order, and the spans as positions among those."""
    start, stop = span[np.argsort(span[:, 0])].T
    start = np.maximum(start, np.append(0, np.maximum.accumulate(stop)[:-1]))
    steps = ranges(start, np.maximum(stop - start, 0))
    return steps, np.searchsorted(steps, span)


def make_batch(rankings: Rankings, encoder: Encoder, layout: Layout, room: int = 0) -> Batch:
    """The batch of a layout, padded to `room` steps so that its shape can stay the same."""
    steps, span = cover(layout.span)
    steps = np.pad(steps, (0, max(room - len(steps), 0)))
    return Batch(Steps(*encoder(rankings.episodes, steps)), span, layout.slots)


def step_budget(encoder: Encoder) -> int:
    return FRAMES if encoder.frame else STEPS


def minibatches(
    arranger: Arranger, encoder: Encoder, rng: np.random.Generator
) -> Iterator[tuple[Batch, np.ndarray]]:
    """Batches and their ranks, for ever. When all the steps fit in one, it is always that one."""
    budget = step_budget(encoder)
    if len(cover((layout := arranger.layout()).span)[0]) <= 2 * budget:
        whole = make_batch(arranger.rankings, encoder, layout), layout.ranks
        while True:
            yield whole
    share, room = arranger.share_within(budget, rng), 0
    while True:
        layout = arranger.sample(share, rng)
        if (needed := len(cover(layout.span)[0])) > room:
            room = int(1.15 * needed)
        yield make_batch(arranger.rankings, encoder, layout, room), layout.ranks
