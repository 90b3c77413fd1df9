"""The variance of each item's return, from the weights of σ's head."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesirl.kernels import bridge, step_noise
from bayesirl.models.neural import NOISE_SCALE, noise_sd
from bayesirl.models.sums import span_sums, times

# Fewer steps than this are not worth loading the kernel for.
FEWEST = 20_000


class Noise(NamedTuple):
    """What σ's head reads, where its weights are to be inferred.

    Attributes:
        terms: [n, steps], scaled so that each one's weight is N(0, 1).
        span: [items, 2], where each item starts and stops among those steps.
        length: The typical number of steps in an item.
        compiled: Whether to use the kernel, which has a gradient and no other derivative.
    """

    terms: np.ndarray
    span: np.ndarray
    length: float
    compiled: bool = False

    def narrowed(self) -> Noise:
        return self._replace(terms=np.asarray(self.terms, np.float32))

    def for_gradients(self) -> Noise:
        """In its quickest form for a search or a sampler."""
        if self.terms.shape[1] < FEWEST or jax.default_backend() != "cpu":
            return self
        return self.narrowed()._replace(compiled=True)

    def variance(self, weight: Array, level: Array) -> Array:
        """[items], Σσ²."""
        if self.compiled:
            found = bridge.differentiable(
                step_noise.sums,
                step_noise.pull_back,
                (len(self.span),),
                jnp.append(weight, level),
                data=(self.terms, self.span),
            )
            return NOISE_SCALE**2 / self.length * found
        sd = noise_sd(times(self.terms.T, weight, level), self.length)
        # XLA would fuse the steps with the sum's padding, where they run several times slower.
        total = span_sums(jax.lax.optimization_barrier(sd**2), self.span)
        # Only rounding makes it negative. Unlike `relu`, this needs no sums for its gradient.
        return total - jax.lax.stop_gradient(jnp.minimum(total, 0))
