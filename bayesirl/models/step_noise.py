"""The variance of each item's return, from the weights of σ's head."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesirl.kernels import bridge, step_noise
from bayesirl.models.neural import NOISE_SCALE, noise_sd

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

    def for_gradients(self) -> Noise:
        """In its quickest form for a search or a sampler."""
        if self.terms.shape[1] < FEWEST or jax.default_backend() != "cpu":
            return self
        return self._replace(terms=self.terms.astype(np.float32), compiled=True)

    def variance(self, weight: Array, level: Array) -> Array:
        """[items], Σσ²."""
        if self.compiled:
            found = _compiled_sums(self.terms, self.span, jnp.append(weight, level))
            return NOISE_SCALE**2 / self.length * found
        sd = noise_sd(times(self.terms.T, weight, level), self.length)
        # XLA would fuse the steps with the sum's padding, where they run several times slower.
        total = span_sums(jax.lax.optimization_barrier(sd**2), self.span)
        # Only rounding makes it negative. Unlike `relu`, this needs no sums for its gradient.
        return total - jax.lax.stop_gradient(jnp.minimum(total, 0))


def span_sums(steps: Array, span: np.ndarray) -> Array:
    # Widened where JAX allows, since differences of long running sums lose digits.
    running = jnp.cumsum(jnp.pad(steps.astype(float), (1, 0)))
    return running[span[:, 1]] - running[span[:, 0]]


def times(terms: np.ndarray, weight: Array, constant: Array | float = 0.0) -> Array:
    """In the precision of the terms, which are too many to widen for each draw."""
    kind = jnp.result_type(terms, np.float32)
    return terms @ jnp.asarray(weight, kind) + jnp.asarray(constant, kind)


@jax.custom_vjp
def _compiled_sums(terms: Array, span: Array, weight: Array) -> Array:
    out = jax.ShapeDtypeStruct((len(span),), weight.dtype)
    return bridge.call(step_noise.sums, [out], terms, span, weight, widen=False)[0]


def _pull_back(inputs: tuple[Array, ...], flow: Array) -> tuple[None, None, Array]:
    out = jax.ShapeDtypeStruct(inputs[2].shape, inputs[2].dtype)
    return None, None, bridge.call(step_noise.pull_back, [out], *inputs, flow, widen=False)[0]


_compiled_sums.defvjp(lambda *inputs: (_compiled_sums(*inputs), inputs), _pull_back)
