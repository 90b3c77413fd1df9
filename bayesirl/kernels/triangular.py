"""Products with a triangular float32 matrix. Unlike SciPy's, they let other threads run."""

import numpy as np
from numba import njit
from numpy import ndarray


@njit(nogil=True, cache=True, fastmath=True)
def times(lower: ndarray, x: ndarray) -> ndarray:
    out = np.empty_like(x)
    for i in range(len(x)):
        row, total = lower[i], np.float32(0)
        for j in range(i + 1):
            total += row[j] * x[j]
        out[i] = total
    return out


@njit(nogil=True, cache=True, fastmath=True)
def transposed_times(lower: ndarray, x: ndarray) -> ndarray:
    out = np.zeros_like(x)
    for i in range(len(x)):
        row, weight = lower[i], x[i]
        for j in range(i + 1):
            out[j] += row[j] * weight
    return out
