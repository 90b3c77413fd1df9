"""Matrix products that, unlike SciPy's, let other threads run."""

import numpy as np
from numpy import ndarray

from bayesirl.kernels.caching import kernel
from bayesirl.kernels.simd import LANES, load, splat, store


@kernel(fastmath=True)
def lower_times(lower: ndarray, x: ndarray) -> ndarray:
    out = np.empty_like(x)
    for i in range(len(x)):
        row, total = lower[i], np.float32(0)
        for j in range(i + 1):
            total += row[j] * x[j]
        out[i] = total
    return out


@kernel(fastmath=True)
def lower_transposed_times(lower: ndarray, x: ndarray) -> ndarray:
    out = np.zeros_like(x)
    for i in range(len(x)):
        row, weight = lower[i], x[i]
        for j in range(i + 1):
            out[j] += row[j] * weight
    return out


@kernel()
def gram_times(
    start: int, stop: int, first: ndarray, columns: ndarray, values: ndarray, x: ndarray
) -> ndarray:
    """SᵀS·x for some rows of a CSR matrix S, and x [columns, LANES], in one pass over S."""
    out = np.zeros_like(x)
    for row in range(start, stop):
        along = splat(0.0)
        for i in range(first[row], first[row + 1]):
            along += load(x, columns[i] * LANES) * values[i]
        for i in range(first[row], first[row + 1]):
            store(out, columns[i] * LANES, load(out, columns[i] * LANES) + along * values[i])
    return out


@kernel(fastmath=True)
def gram_times_one(first: ndarray, columns: ndarray, values: ndarray, x: ndarray) -> ndarray:
    """`gram_times` for all the rows and one vector, in float32."""
    out = np.zeros_like(x)
    for row in range(len(first) - 1):
        along = np.float32(0)
        for i in range(first[row], first[row + 1]):
            along += x[columns[i]] * values[i]
        for i in range(first[row], first[row + 1]):
            out[columns[i]] += along * values[i]
    return out
