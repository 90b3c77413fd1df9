"""The precision (SJ)ᵀSJ + diag(prior), through its products with vectors.

S is a sparse root of the information about some natural parameters, and J is their Jacobian.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from bayesirl.inference.curvature import IterativeCurvature
from bayesirl.kernels import products, threads
from bayesirl.kernels.simd import LANES

# A product with fewer entries than this is not worth handing to another thread.
SHARED_ENTRIES = 200_000
Product = Callable[[np.ndarray], Any]


def by_matrix(
    root: sparse.csr_array, slopes: sparse.csr_array, prior: np.ndarray
) -> IterativeCurvature:
    """For a Jacobian that is at hand. SJ would have about twice the entries of S and J together."""
    used = np.diff(slopes.indptr) > 0
    used &= np.isin(np.arange(len(used)), root.indices, kind="table")
    slopes = slopes[used]
    return _curvature(root[:, used], _product(slopes), _product(slopes.T.tocsr()), prior)


def by_products(
    root: sparse.csr_array, push: Product, pull: Product, prior: np.ndarray
) -> IterativeCurvature:
    """`push` takes rows of parameters to columns of natural ones by J, and `pull` back by Jᵀ."""

    def forward(columns: np.ndarray) -> np.ndarray:
        rows = np.atleast_2d(columns.T).astype(float)
        return np.array(push(rows), "f4", order="C") if columns.ndim > 1 else _first(push(rows).T)

    def backward(columns: np.ndarray) -> np.ndarray:
        rows = pull(columns.reshape(len(columns), -1).astype(float))
        return np.array(rows.T, "f4", order="C") if columns.ndim > 1 else _first(rows)

    return _curvature(root, forward, backward, prior)


def _first(rows: Any) -> np.ndarray:
    return np.array(np.asarray(rows)[0], "f4")


def _curvature(
    root: sparse.csr_array, forward: Product, backward: Product, prior: np.ndarray
) -> IterativeCurvature:
    rows, cuts, transposed = _rows(root), _cuts(root), root.T.astype("f4", copy=False)

    def part(start: int, stop: int, natural: np.ndarray) -> np.ndarray:
        out = products.zeros_like(natural, len(natural))
        products.add_gram_times(start, stop, rows, natural, out)
        return out

    def information(columns: np.ndarray) -> np.ndarray:
        parts = threads.in_parts(part, cuts, forward(columns))
        return backward(reduce(operator.iadd, parts))

    def noise(rng: np.random.Generator) -> np.ndarray:
        white = rng.standard_normal((transposed.shape[1], LANES), np.float32)
        return np.ascontiguousarray(backward(transposed @ white).T, float)

    return IterativeCurvature(information, noise, prior)


def _product(matrix: sparse.csr_array) -> Product:
    rows, cuts, size = _rows(matrix), _cuts(matrix), matrix.shape[0]

    def times(columns: np.ndarray) -> np.ndarray:
        out = products.zeros_like(columns, size)
        if len(columns):
            threads.in_parts(products.times, cuts, rows, columns, out)
        return out

    return times


def _rows(matrix: sparse.csr_array) -> products.Rows:
    first, columns = (
        np.asarray(a, np.int32).view(np.uint32) for a in (matrix.indptr, matrix.indices)
    )
    return products.Rows(first, columns, matrix.data.astype("f4", copy=False))


def _cuts(matrix: sparse.csr_array) -> list[int]:
    """Into halves with as many entries. More parts on more cores would change the rounding."""
    middle = [int(np.searchsorted(matrix.indptr, matrix.nnz // 2))] * (matrix.nnz > SHARED_ENTRIES)
    return [0, *middle, matrix.shape[0]]
