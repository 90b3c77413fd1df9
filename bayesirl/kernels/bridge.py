"""Calling the kernels from JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback


def call(
    fill: Callable[..., None], outputs: Sequence[jax.ShapeDtypeStruct], *inputs: jax.Array
) -> list[jax.Array]:
    """Run `fill(*outputs, *inputs)` on NumPy views of JAX's own buffers, with floats as float64.

    `jax.pure_callback` would copy them, and would round to float32 under `jax.enable_x64()`,
    which is local to a thread.
    """

    def widened(array: np.ndarray) -> np.ndarray:
        return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array

    def callback(_: Any, out_buffers: Sequence[Any], *in_buffers: Any) -> None:
        views = [np.asarray(buffer) for buffer in out_buffers]
        results = [np.empty(v.shape) if v.dtype == np.float32 else v for v in views]
        fill(*results, *(widened(np.asarray(buffer)) for buffer in in_buffers))
        for view, result in zip(views, results, strict=True):
            if result is not view:
                view[...] = result

    run = buffer_callback(callback, list(outputs), vmap_method="sequential")
    return run(*map(jnp.asarray, inputs))


def differentiable(
    fill: Callable[..., None],
    fill_gradient: Callable[..., None],
    outputs: Sequence[jax.ShapeDtypeStruct],
    x: jax.Array,
) -> list[jax.Array]:
    """`call(fill, outputs, x)`, whose gradient is from `fill_gradient(out, x, *cotangents)`."""

    def forward(x: jax.Array) -> tuple[list[jax.Array], jax.Array]:
        found = call(fill, outputs, x)
        # The gradient reuses what `fill` has worked out, and so must wait for it.
        return found, jax.lax.optimization_barrier((x, found))[0]

    def backward(x: jax.Array, cotangents: list[jax.Array]) -> tuple[jax.Array, ...]:
        return tuple(call(fill_gradient, [jax.ShapeDtypeStruct(x.shape, x.dtype)], x, *cotangents))

    function = jax.custom_vjp(lambda x: call(fill, outputs, x))
    function.defvjp(forward, backward)
    return function(x)
