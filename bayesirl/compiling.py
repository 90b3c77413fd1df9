"""Compiling for functions that run so briefly that optimising them would only cost time."""

from functools import partial

import jax

brief_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
