"""The kernel for rated pairs, as a differentiable JAX function."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesirl.kernels import bridge, pairs, threads
from bayesirl.kernels.simd import LANES

# Fewer pairs than this are not worth loading the kernel for.
FEWEST = 500
# Fewer than this are not worth a second thread. The parts never depend on the number of cores,
# since the order of a sum decides its last digits.
PART, MOST_PARTS = 50_000, 8


def pair_curves(alpha: np.ndarray, returns: Array, threshold: Array, *votes: Any) -> Array:
    """[raters, 2, knots], each rater's weighted log-likelihood at `alpha` and at its negative.

    Args:
        threshold: [raters], and 0 if there are no ties.
        votes: The item and the rank in each slot, then the rater and the weight of each pair.
    """
    lanes, size = np.pad(alpha.astype(float), (0, LANES - len(alpha))), len(votes[2])
    cuts = np.linspace(0, size, 2 + min(size // PART, MOST_PARTS - 1), dtype=int).tolist()

    def run(kernel: Any, shape: tuple[int, ...], *inputs: Array) -> Array:
        def fill(out: np.ndarray, *arrays: np.ndarray) -> None:
            out[:] = sum(threads.in_parts(kernel, cuts, lanes, *arrays))

        return bridge.call(fill, [jax.ShapeDtypeStruct(shape, inputs[0].dtype)], *inputs)[0]

    def forward(*inputs: Array) -> tuple[Array, tuple[Array, ...]]:
        return run(pairs.log_likelihood, (len(inputs[1]), 2, LANES), *inputs), inputs

    def backward(inputs: tuple[Array, ...], factors: Array) -> tuple[Array | None, ...]:
        items, raters = map(len, inputs[:2])
        slopes = run(pairs.pull_back, (items + raters,), *inputs, factors)
        return *jnp.split(slopes, [items]), None, None, None, None

    curves = jax.custom_vjp(lambda *inputs: forward(*inputs)[0])
    curves.defvjp(forward, backward)
    returns, weight = jnp.asarray(returns, float), jnp.broadcast_to(1.0 * votes[3], (size,))
    inputs = returns, threshold.astype(float), *(jnp.asarray(x, int) for x in votes[:3]), weight
    return curves(*inputs)[..., : len(alpha)]
