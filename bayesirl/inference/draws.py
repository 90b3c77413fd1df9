"""A function at every draw."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayesirl.kernels.threads import overlapped
from bayesirl.progress import progress

SMALL = 100


def over_draws(function: Callable[[np.ndarray], Any], z: np.ndarray, description: str) -> Any:
    """`function` at each row of `z` [..., parameters], stacked. Large arrays are in float32."""
    rows = z.reshape(-1, z.shape[-1])
    return over_numbers(lambda i: function(rows[i]), z.shape[:-1], description)


def over_numbers(function: Callable[[int], Any], shape: tuple[int, ...], description: str) -> Any:
    """As `over_draws`, for a function of each draw's number, where the draws have this `shape`."""
    count, stacked, wide = math.prod(shape), None, jax.config.jax_enable_x64

    def at(i: int) -> Any:
        with jax.enable_x64(wide):  # It is local to a thread.
            return jax.block_until_ready(function(i))

    with progress(description, count, "draw") as bar:
        for i, found in enumerate(overlapped(at, range(count))):
            values, structure = jax.tree.flatten(found)
            stacked = stacked or [
                np.empty((count, *v.shape), float if v.size <= SMALL else np.float32)
                for v in values
            ]
            for array, value in zip(stacked, values, strict=True):
                array[i] = value
            bar.update()
    return jax.tree.unflatten(structure, [a.reshape(*shape, *a.shape[1:]) for a in stacked or ()])
