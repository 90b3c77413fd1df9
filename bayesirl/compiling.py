"""How JAX compiles, and what it keeps of that."""

import gc
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax._src import compilation_cache
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from bayesirl import cache

# For functions that run so briefly that optimising them would only cost time.
brief_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def in_blocks(function: Callable[[Any], Any], rows: Any, size: int) -> Any:
    """`function(rows)`, a block at a time, for a function that treats each row alone.

    Its gradient works each block out again. Within a CPU's cache that is quicker than keeping all.
    """
    count = len(jax.tree.leaves(rows)[0])

    def blocks(x: jax.Array) -> jax.Array:
        padded = jnp.pad(x, [(0, -count % size)] + [(0, 0)] * (x.ndim - 1))
        return padded.reshape(-1, size, *x.shape[1:])

    found = jax.lax.map(jax.checkpoint(function), jax.tree.map(blocks, rows))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], found)


@contextmanager
def tracing(own: bool) -> Iterator[None]:
    """Around whatever runs a model, which it does in 64 bits. `own` is for code of the user's."""
    with _borrowing_arrays() if own else nullcontext(), jax.enable_x64(), _caching():
        yield


def _caching() -> ExitStack:
    """Turn our cache on, unless JAX has one already. Closing the result turns it off again."""
    undo, current = ExitStack(), jax.config.values
    if not current["jax_compilation_cache_dir"] and (options := cache.jax_options()):
        before = {name: current[name] for name in options}
        undo.callback(_configure, before, compilation_cache.compress_executable)
        # JAX writes its cache without a checksum, and would run the machine code of a damaged
        # entry. Its own reader checks one that is there, and then compiles again.
        checksum: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
        _configure(options, partial(zstd.compress, options=checksum))
    return undo


def _configure(options: dict[str, Any], compress: Any) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    compilation_cache.compress_executable = compress
    reset_cache()  # JAX reads the options only once.


@contextmanager
def _borrowing_arrays() -> Iterator[None]:
    """Around a user's function that is traced in 64 bits here, and may run in 32 elsewhere.

    While any trace holds a NumPy array, JAX reuses its conversion of that array whatever the
    precision now is, and then fails with XLA's E0102.
    """
    _forget_traces()
    try:
        yield
    finally:
        _forget_traces()


def _forget_traces() -> None:
    jax.clear_caches()
    gc.collect()  # Traces refer to themselves, so they outlive the caches.


if cache.throughout:
    _caching()
