"""A function at every draw."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayesirl.progress import progress

SMALL = 100


def over_draws(function: Callable[[np.ndarray], Any], z: np.ndarray, description: str) -> Any:
    """`function` at each row of `z` [..., parameters], stacked. Large arrays are in float32."""
    rows, stacked = z.reshape(-1, z.shape[-1]), None
    with progress(description, len(rows), "draw") as bar:
        for i, row in enumerate(rows):
            values, structure = jax.tree.flatten(function(row))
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
