"""Calling the kernels from JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback


def call(
    fill: Callable[..., None],
    outputs: Sequence[jax.ShapeDtypeStruct],
    *inputs: jax.Array,
    widen: bool = True,
) -> list[jax.Array]:
    """Run `fill(*outputs, *inputs)` on NumPy views of JAX's own buffers, with floats as float64.

    `jax.pure_callback` would copy them, and would round to float32 under `jax.enable_x64()`,
    which is local to a thread. Inputs that are too large to `widen` keep their type.
    """

    def widened(array: np.ndarray) -> np.ndarray:
        return array.astype(np.float64, copy=False) if widen and array.dtype.kind == "f" else array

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
    function: Callable[..., np.ndarray],
    gradient: Callable[[np.ndarray, np.ndarray], np.ndarray],
    shape: tuple[int, ...],
    x: jax.Array,
) -> jax.Array:
    """`function(x, keep)` in NumPy, where `keep` says whether `gradient(x, flow)` follows."""

    def on_host(method: Callable[..., Any], shape: tuple[int, ...], *inputs: Any) -> jax.Array:
        def fill(out: np.ndarray, *arrays: np.ndarray) -> None:
            out[...] = method(*arrays)

        return call(fill, [jax.ShapeDtypeStruct(shape, inputs[0].dtype)], *inputs)[0]

    def forward(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        found = on_host(lambda x: function(x, True), shape, x)
        # The gradient reuses what the function has worked out, and so must wait for it.
        return found, jax.lax.optimization_barrier((x, found))[0]

    wrapped = jax.custom_vjp(lambda x: on_host(lambda x: function(x, False), shape, x))
    wrapped.defvjp(forward, lambda x, flow: (on_host(gradient, x.shape, x, flow),))
    return wrapped(x)
