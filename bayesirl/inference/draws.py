"""A function at every draw."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayesirl.kernels.threads import overlapped
from bayesirl.progress import progress

SMALL = 100


def over_draws(
    function: Callable[..., Any], z: np.ndarray, description: str, numbered: bool = False
) -> Any:
    """`function` at each row of `z` [..., parameters], stacked. Large arrays are in float32.

    If the draws are `numbered`, each one's number is a second argument.
    """
    rows, stacked, wide = z.reshape(-1, z.shape[-1]), None, jax.config.jax_enable_x64

    def at(i: int) -> Any:
        with jax.enable_x64(wide):  # It is local to a thread.
            return jax.block_until_ready(function(rows[i], i) if numbered else function(rows[i]))

    with progress(description, len(rows), "draw") as bar:
        for i, found in enumerate(overlapped(at, range(len(rows)))):
            values, structure = jax.tree.flatten(found)
            stacked = stacked or [
                np.empty((len(rows), *v.shape), float if v.size <= SMALL else np.float32)
                for v in values
            ]
            for array, value in zip(stacked, values, strict=True):
                array[i] = value
            bar.update()
    return jax.tree.unflatten(
        structure, [a.reshape(*z.shape[:-1], *a.shape[1:]) for a in stacked or ()]
    )
