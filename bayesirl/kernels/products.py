"""Matrix products that, unlike SciPy's, let other threads run."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload
from numpy import ndarray

from bayesirl.kernels.caching import kernel
from bayesirl.kernels.simd import LANES, aligned, load, store

# A lane that is already solved would otherwise divide zero by zero.
TINY, NONE = np.float32(1e-30), np.float32(0)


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


class Rows(NamedTuple):
    """A sparse matrix by rows, in float32."""

    first: ndarray
    columns: ndarray
    values: ndarray


def zeros_like(x: ndarray, rows: int) -> ndarray:
    """The kernels below take one vector [n] or sixteen [n, LANES], in float32."""
    return np.zeros(rows, "f4") if x.ndim == 1 else aligned.py_func(rows, NONE)


def _get(x: ndarray, row: int) -> Any:
    return x[row]


def _put(x: ndarray, row: int, value: Any) -> None:
    x[row] = value


@overload(_get, inline="always", strict=False)
def _get_lanes(x: Any, row: Any) -> Any:
    return _get if x.ndim == 1 else lambda x, row: load(x, row * LANES)


@overload(_put, inline="always", strict=False)
def _put_lanes(x: Any, row: Any, value: Any) -> Any:
    return _put if x.ndim == 1 else lambda x, row, value: store(x, row * LANES, value)


@kernel(fastmath=True, allocates=False)
def times(start: int, stop: int, matrix: Rows, x: ndarray, out: ndarray) -> None:
    """Fill some rows of `out` with the matrix times x."""
    for row in range(start, stop):
        _put(out, row, _row_times(matrix, row, x))


@kernel(fastmath=True, allocates=False)
def add_gram_times(start: int, stop: int, root: Rows, x: ndarray, out: ndarray) -> None:
    """Add SᵀS·x for some rows of S, and x, in one pass over S."""
    first, columns, values = root
    for row in range(start, stop):
        along = _row_times(root, row, x)
        for i in range(first[row], first[row + 1]):
            _put(out, columns[i], _get(out, columns[i]) + along * values[i])


@kernel(fastmath=True, inline=True, allocates=False)
def _row_times(matrix: Rows, row: int, x: ndarray) -> Any:
    along = _get(x, 0) * NONE
    for i in range(matrix.first[row], matrix.first[row + 1]):
        along += _get(x, matrix.columns[i]) * matrix.values[i]
    return along


@kernel(fastmath=True)
def conjugate_step(
    state: tuple[ndarray, ...], product: ndarray, prior: ndarray, inverse: ndarray, size: ndarray
) -> None:
    """One step of conjugate gradients in each lane, for the matrix F + diag(`prior`).

    Args:
        state: The solution, the residual and the direction.
        product: F times the direction.
        inverse: [n], the preconditioner.
        size: One row, the residual's squared norm under that.
    """
    x, residual, direction = state
    before = _get(size, 0)
    bend, after = before * NONE, before * NONE
    for i in range(len(x)):
        along = _get(direction, i)
        whole = _get(product, i) + along * prior[i]
        _put(product, i, whole)
        bend += along * whole
    step = before / (bend + TINY)
    for i in range(len(x)):
        _put(x, i, _get(x, i) + step * _get(direction, i))
        left = _get(residual, i) - step * _get(product, i)
        _put(residual, i, left)
        after += left * left * inverse[i]
    kept = after / (before + TINY)
    for i in range(len(x)):
        turned = _get(direction, i) * kept + _get(residual, i) * inverse[i]
        _put(direction, i, turned)
    _put(size, 0, after)
