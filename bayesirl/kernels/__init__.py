"""Compiled CPU kernels. Each has a plain JAX twin, which the tests hold it to."""
