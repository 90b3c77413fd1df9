"""Arithmetic on lanes of path weights, held as they are or as their logarithms.

Each function takes `logs`, which is None for plain weights. Numba compiles the two cases apart, so
that a kernel is written once and the usual case is no slower for the other.
"""

from typing import Any

import numpy as np
from numba import njit

from bayesirl.kernels.simd import exp, greatest, if_less, log, splat, total

# The logarithm of zero. It is finite, so that a difference of two is not NaN.
LOG_ZERO = -1e30
_small = njit(forceinline=True)


@_small
def zero(logs: Any) -> float:
    return 0.0 if logs is None else LOG_ZERO


@_small
def one(logs: Any) -> float:
    return 1.0 if logs is None else 0.0


@_small
def plus(x: Any, y: Any, logs: Any) -> Any:
    if logs is None:
        return x + y
    high, low = if_less(x, y, y, x), if_less(x, y, x, y)
    return high + log(1.0 + exp(low - high))


@_small
def times(x: Any, y: Any, logs: Any) -> Any:
    return x * y if logs is None else x + y


@_small
def over(x: Any, y: Any, logs: Any) -> Any:
    return x / y if logs is None else x - y


@_small
def loops(x: Any, logs: Any) -> Any:
    """1 + x + x² + …, or NaN if that diverges."""
    if logs is None:
        return if_less(x, 1.0, 1.0 / (1.0 - x), np.nan)
    return if_less(x, 0.0, 0.0 - log(1.0 - exp(x)), np.nan)


@_small
def add_lanes(start: float, x: Any, logs: Any) -> float:
    if logs is None:
        return start + total(x)
    high = max(start, greatest(x))
    return high + np.log(np.exp(start - high) + total(exp(x - high)))


@_small
def per_weight(flow: Any, whole: Any, logs: Any) -> Any:
    """Readies a `flow` through a sum of terms to be shared among them by `part`."""
    return flow / (whole + 1e-305) if logs is None else flow


@_small
def part(ready: Any, whole: Any, term: Any, logs: Any) -> Any:
    return ready * term if logs is None else ready * exp(term - whole)


@_small
def window(length: int, logs: Any) -> np.ndarray:
    """`length` ones and then as many zeros. A load from within it masks some lanes."""
    found = np.full(2 * length, zero(logs))
    found[:length] = one(logs)
    return found


@_small
def nothing(logs: Any) -> Any:
    return splat(zero(logs))
