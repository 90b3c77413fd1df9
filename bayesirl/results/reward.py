"""A learned reward, as a function of steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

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

    def per_step(
        self, episodes: Episodes, steps: np.ndarray, size: int | None = None
    ) -> Iterator[np.ndarray]:
        """[steps, n + 2], `size` at a time: the basis of the heads, a constant, and σ²."""
        self.encoder.check(episodes)
        # Always the same shape, so that a step's value cannot depend on its neighbours.
        size = size or (128 if self.encoder.frame else 4096)
        for start in range(0, len(steps), size):
            chunk = steps[start : start + size]
            inputs = Steps(*self.encoder(episodes, chunk.take(np.arange(size), mode="clip")))
            basis, _, sd = map(np.asarray, self._apply(inputs))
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
        return partial(jax.jit(self.module.apply), jax.device_put(self.weights))


class Head(NamedTuple):
    """The posterior of μ's weights, on a basis that is centred as in training."""

    centre: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    noisy: bool

    def split(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The basis, and the variance of the noise, from sums of `per_step`."""
        return centred(sums, self.centre), np.maximum(sums[:, -1], 0) * self.noisy

    def moments(self, sums: np.ndarray) -> np.ndarray:
        """[rows, 3]: the mean, the sd of the noise and the posterior sd."""
        basis, variance = self.split(sums)
        spread = np.abs(np.vecdot(basis @ self.covariance, basis))
        return np.column_stack([basis @ self.mean, np.sqrt(variance), np.sqrt(spread)])


def centred(sums: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Sums of the basis about its mean in training, then the length if that is a feature."""
    return sums[:, : len(centre)] - np.outer(sums[:, -2], centre)
