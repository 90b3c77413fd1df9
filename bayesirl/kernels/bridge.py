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
    data: Sequence[Any] = (),
) -> list[jax.Array]:
    """Run `fill(*outputs, *data, *inputs)` on NumPy views of JAX's own buffers.

    Floats are float64, except among the `data`, which can be too large to copy.
    `jax.pure_callback` would copy everything, and would round to float32 under
    `jax.enable_x64()`, which is local to a thread.
    """

    def widened(array: np.ndarray) -> np.ndarray:
        return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array

    def callback(_: Any, out_buffers: Sequence[Any], *in_buffers: Any) -> None:
        views, given = ([*map(np.asarray, buffers)] for buffers in (out_buffers, in_buffers))
        results = [np.empty(v.shape) if v.dtype == np.float32 else v for v in views]
        fill(*results, *given[: len(data)], *map(widened, given[len(data) :]))
        for view, result in zip(views, results, strict=True):
            if result is not view:
                view[...] = result

    run = buffer_callback(callback, list(outputs), vmap_method="sequential")
    return run(*map(jnp.asarray, (*data, *inputs)))


def differentiable(
    fill: Callable[..., None],
    pull_back: Callable[..., None],
    shape: tuple[int, ...],
    *inputs: jax.Array,
    data: Sequence[Any] = (),
    before_gradient: Callable[..., None] | None = None,
) -> jax.Array:
    """The array that `fill(out, *data, *inputs)` writes, with a gradient in the inputs.

    Args:
        pull_back: Of `(*gradients, *data, *inputs, flow)`, with a gradient to fill for each input.
        before_gradient: Stands in for `fill` where `pull_back` follows, and can leave work for it.
    """

    def run(fill: Callable[..., None], data: Any, inputs: Any) -> jax.Array:
        return call(fill, [jax.ShapeDtypeStruct(shape, inputs[0].dtype)], *inputs, data=data)[0]

    def forward(data: Any, inputs: Any) -> tuple[jax.Array, Any]:
        found = run(before_gradient or fill, data, inputs)
        if before_gradient:  # The gradient must wait for that work.
            inputs = jax.lax.optimization_barrier((inputs, found))[0]
        return found, (data, inputs)

    def backward(saved: Any, flow: jax.Array) -> tuple[None, tuple[jax.Array, ...]]:
        data, inputs = saved
        gradients = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
        return None, tuple(call(pull_back, gradients, *inputs, flow, data=data))

    wrapped = jax.custom_vjp(lambda data, inputs: run(fill, data, inputs))
    wrapped.defvjp(forward, backward)
    return wrapped(tuple(data), inputs)


def filling(function: Callable[..., np.ndarray]) -> Callable[..., None]:
    """A function that returns its one output, as one that fills it."""

    def fill(out: np.ndarray, *arrays: np.ndarray) -> None:
        out[...] = function(*arrays)

    return fill
