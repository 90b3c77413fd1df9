"""The kernel for rated pairs, as a differentiable JAX function."""

from functools import partial
from typing import Any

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

    def summed(kernel: Any, *arrays: np.ndarray) -> Any:
        item, rank, rater, weight, returns, threshold, *flow = arrays
        votes = item, rank, rater, np.asarray(weight, float)
        return sum(threads.in_parts(kernel, cuts, lanes, returns, threshold, *votes, *flow))

    def pull_back(in_returns: np.ndarray, in_threshold: np.ndarray, *arrays: np.ndarray) -> None:
        slopes = summed(pairs.pull_back, *arrays)
        in_returns[:], in_threshold[:] = np.split(slopes, [len(in_returns)])

    curves = bridge.differentiable(
        bridge.filling(partial(summed, pairs.log_likelihood)),
        pull_back,
        (len(threshold), 2, LANES),
        jnp.asarray(returns, float),
        threshold.astype(float),
        data=[*(jnp.asarray(x, int) for x in votes[:3]), jnp.broadcast_to(1.0 * votes[3], size)],
    )
    return curves[..., : len(alpha)]
