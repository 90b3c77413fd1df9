"""A learned reward, as a function of steps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from bayesirl.data.encoder import Encoder
from bayesirl.data.episodes import Episodes
from bayesirl.forking import refuse_if_forked
from bayesirl.models.batches import cover
from bayesirl.models.neural import GP, GaussianReward, Linear, Smooth, Steps
from bayesirl.models.preferences import Likelihood
from bayesirl.models.step_noise import Noise


@dataclass(frozen=True, eq=False)
class RewardNetwork:
    """A network with its weights and its normalisation."""

    module: GaussianReward
    weights: Any
    encoder: Encoder

    @classmethod
    def untrained(
        cls, module: GaussianReward, encoder: Encoder, hidden: int, trunk: Any = None
    ) -> RewardNetwork:
        """With heads of zeros, on a trunk that gives this many features with these weights."""
        kernel = np.zeros((hidden + len(encoder.names), 2), np.float32)
        weights = {"heads": {"kernel": kernel, "bias": np.zeros(2, np.float32)}}
        return cls(module, {"params": weights | ({"trunk": trunk} if trunk else {})}, encoder)

    @classmethod
    def linear(cls, encoder: Encoder, length: float) -> RewardNetwork:
        """On the features alone, without any frames."""
        return cls.untrained(GaussianReward(Linear(), length), replace(encoder, frame=None), 0)

    def with_noise(self, slopes: np.ndarray, constant: float) -> RewardNetwork:
        """With these weights in σ's head."""
        heads = jax.tree.map(np.array, self.weights["params"]["heads"])
        heads["kernel"][:, 1], heads["bias"][1] = slopes, constant
        return replace(self, weights={"params": self.weights["params"] | {"heads": heads}})

    def noise(self, episodes: Episodes, span: np.ndarray, terms: np.ndarray) -> Noise:
        """What σ's head reads of each span, by `terms` [basis + 1, n]."""
        steps, span = cover(span)
        rows = [terms.T @ chunk[:, :-1].T for chunk in self.per_step(episodes, steps)]
        return Noise(np.hstack(rows), span, self.module.length)

    def basis(self, episodes: Episodes, span: np.ndarray, constant: bool) -> np.ndarray:
        """What μ's head reads of each span, about the mean of them all; see `centre_of`."""
        sums = self.sums(episodes, span)
        return centred(sums, centre_of(sums, constant))

    def per_step(
        self, episodes: Episodes, steps: np.ndarray, size: int | None = None
    ) -> Iterator[np.ndarray]:
        """[steps, n + 2], `size` at a time: the basis of the heads, a constant, and σ²."""
        refuse_if_forked()
        episodes = self.encoder.checked(episodes)
        # Always the same shape, so that a step's value cannot depend on its neighbours.
        size = size or (
            128 if self.encoder.frame else 4096 if len(self.encoder.names) < 500 else 256
        )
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
            # Several times as quick as `np.add.reduceat`.
            rows = np.ones(len(chunk)), np.arange(len(chunk)), np.append(first, len(chunk))
            pieces[piece] += sparse.csr_array(rows) @ chunk
            start += len(chunk)
        running = np.cumsum(pieces, axis=0, out=pieces)
        sums = running[span[1:-1:2]]
        sums -= running[span[:-1:2]]
        return sums

    @cached_property
    def _apply(self) -> Any:
        # A user's module may not be hashable.
        shared = type(self.module.trunk) in (Linear, Smooth, GP)
        compiled = (_compiled if shared else _compiled.__wrapped__)(self.module)
        return partial(compiled, jax.device_put(self.weights))


@lru_cache(8)
def _compiled(module: GaussianReward) -> Any:
    return jax.jit(module.apply)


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


class Reference(NamedTuple):
    """The best of the fitted episodes, on average, for a policy to improve on.

    Attributes:
        basis: The sum of the `Head`'s basis over one.
        has_constant: Whether the last of that is its `length`, because the reward has a constant.
        spread: The sd of the fitted episodes' returns.
    """

    basis: np.ndarray
    length: float
    has_constant: bool
    spread: float


class Belief(NamedTuple):
    """All that a run predicts of a pair of episodes.

    Attributes:
        threshold: The posterior mean of the tie threshold, and 0 without ties.
    """

    network: RewardNetwork
    head: Head
    likelihood: Likelihood
    threshold: float


def centre_of(sums: np.ndarray, constant: bool) -> np.ndarray:
    """The basis's mean per step, and then 0 for the length if the reward is to have a `constant`.

    Rankings of items of one length say nothing of a constant. It is then left out, which makes
    the mean reward in training zero and keeps it out of `posterior_sd`.
    """
    total = sums.sum(0)
    return np.append(total[:-2] / total[-2], [0.0] * bool(constant))


def centred(sums: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Sums of the basis about its mean in training, then the length if that is a feature."""
    return sums[:, : len(centre)] - np.outer(sums[:, -2], centre)
