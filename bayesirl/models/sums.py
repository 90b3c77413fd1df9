"""Sums over steps and terms that are too many to hold in float64."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def span_sums(steps: Array, span: np.ndarray) -> Array:
    # Widened where JAX allows, since differences of long running sums lose digits.
    running = jnp.cumsum(jnp.pad(steps.astype(float), (1, 0)))
    return running[span[:, 1]] - running[span[:, 0]]


def times(terms: np.ndarray, weight: Array, constant: Array | float = 0.0) -> Array:
    """In the precision of the terms, which are too many to widen for each draw."""
    kind = jnp.result_type(terms, np.float32)
    return terms @ jnp.asarray(weight, kind) + jnp.asarray(constant, kind)
