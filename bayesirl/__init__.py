"""Bayesian reward learning from imperfect behaviour."""

import lazy_loader

# The names are in __init__.pyi. Loading them on first use keeps JAX out of `bayesirl --help`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
