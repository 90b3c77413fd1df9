"""A learned reward, as a function of steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from bayesirl.data.encoder import Encoder
from bayesirl.envs.episodes import Episodes
from bayesirl.inference.batches import cover
from bayesirl.models.networks import GaussianReward, Steps


@dataclass(frozen=True, eq=False)
class RewardNetwork:
    """A network with its weights and its normalisation."""

    module: GaussianReward
    weights: Any
    encoder: Encoder

    def per_step(self, episodes: Episodes, steps: np.ndarray) -> Iterator[np.ndarray]:
        """[steps, n + 2] a chunk at a time: the basis of the heads, a constant, and σ²."""
        self.encoder.check(episodes)
        # Always the same shape, so that a step's value cannot depend on its neighbours.
        size = 128 if self.encoder.frame else 4096
        for start in range(0, len(steps), size):
            chunk = steps[start : start + size]
            inputs = Steps(*self.encoder(episodes, np.pad(chunk, (0, size - len(chunk)), "edge")))
            basis, _, sd = map(np.asarray, self._apply(self.weights, inputs))
            yield np.column_stack([basis, np.ones(size), sd**2])[: len(chunk)]

    def sums(self, episodes: Episodes, span: np.ndarray) -> np.ndarray:
        """The sum of `per_step` over each span of steps, with each step evaluated once."""
        steps, span = cover(span)
        marks, span = np.unique(np.append(span, 0), return_inverse=True)
        pieces, start = np.empty((0, 0)), 0
        for chunk in self.per_step(episodes, steps):
            pieces = pieces if start else np.zeros((len(marks), chunk.shape[1]))
            piece = np.searchsorted(marks, np.arange(start, start + len(chunk)), side="right")
            piece, first = np.unique(piece, return_index=True)
            pieces[piece] += np.add.reduceat(chunk, first)
            start += len(chunk)
        running = np.cumsum(pieces, axis=0, out=pieces)
        sums = running[span[1:-1:2]]
        sums -= running[span[:-1:2]]
        return sums

    @cached_property
    def _apply(self) -> Any:
        return jax.jit(self.module.apply)
