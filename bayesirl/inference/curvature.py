"""A posterior precision matrix H, held densely or only through its products with vectors."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import linalg

from bayesirl.kernels import triangular


class DenseCurvature:
    """H = LLᵀ. `colour` applies L⁻ᵀ, so it turns white noise into draws from N(0, H⁻¹)."""

    # A larger factor no longer fits the cache, so single vectors go through it in float32.
    SMALL = 500

    def __init__(self, precision: np.ndarray) -> None:
        try:
            self._factor = linalg.cholesky(precision, lower=True)
        except linalg.LinAlgError:
            # A prior that is not log-concave can bend the wrong way.
            values, vectors = linalg.eigh(precision)
            values = np.maximum(np.abs(values), 1e-10 * np.abs(values).max())
            self._factor = linalg.cholesky((vectors * values) @ vectors.T, lower=True)

    def times(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self._factor @ self._factor.T

    def solve(self, rows: np.ndarray) -> np.ndarray:
        return linalg.cho_solve((self._factor, True), rows.T, check_finite=False).T

    def colour(self, x: np.ndarray) -> np.ndarray:
        if x.ndim == 1 and len(x) > self.SMALL:
            return triangular.transposed_times(self._inverse, x.astype(np.float32))
        return linalg.solve_triangular(self._factor, x.T, "T", True, check_finite=False).T

    def colour_transposed(self, gradient: np.ndarray) -> np.ndarray:
        if len(gradient) > self.SMALL:
            return triangular.times(self._inverse, gradient.astype(np.float32))
        return linalg.solve_triangular(self._factor, gradient, "N", True, check_finite=False)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.ascontiguousarray(linalg.lapack.dtrtri(self._factor, lower=True)[0], np.float32)

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.colour(rng.standard_normal((size, len(self._factor))))


class IterativeCurvature:
    """H = BᵀB + diag(prior). `colour` scales by the diagonal alone; `sample` is exact.

    Args:
        forward: Maps rows [n, parameters] to B·rowsᵀ, [contrasts, n].
        backward: Maps columns [contrasts, n] to (Bᵀ·columns)ᵀ, [n, parameters].
    """

    BLOCK = 16
    TOLERANCE = 0.01

    def __init__(
        self,
        forward: Callable[[np.ndarray], np.ndarray],
        backward: Callable[[np.ndarray], np.ndarray],
        contrasts: int,
        prior: np.ndarray,
    ) -> None:
        self._forward, self._backward = forward, backward
        self._contrasts, self._prior = contrasts, prior

    def times(self, rows: np.ndarray) -> np.ndarray:
        return self._backward(self._forward(rows)) + self._prior * rows

    def colour(self, x: np.ndarray) -> np.ndarray:
        return x / np.sqrt(self._diagonal)

    colour_transposed = colour

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """If b has covariance H, then H⁻¹b has covariance H⁻¹."""
        blocks = []
        for _ in range(0, size, self.BLOCK):
            b = self._backward(rng.standard_normal((self._contrasts, self.BLOCK)))
            blocks.append(self.solve(b + np.sqrt(self._prior) * rng.standard_normal(b.shape)))
        return np.concatenate(blocks)[:size]

    @cached_property
    def _diagonal(self) -> np.ndarray:
        rng, shape = np.random.default_rng(0), (self._contrasts, self.BLOCK)
        probes = [self._backward(rng.choice([-1.0, 1.0], shape)) ** 2 for _ in range(3)]
        return np.mean(probes, axis=(0, 1)) + self._prior

    def solve(self, b: np.ndarray) -> np.ndarray:
        """Preconditioned conjugate gradients on every row at once."""
        x, residual = np.zeros_like(b), b.copy()
        direction = residual / self._diagonal
        size = np.vecdot(residual, direction)[:, None]
        while size.mean() > self.TOLERANCE**2 * b.shape[1]:
            product = self.times(direction)
            step = size / np.vecdot(direction, product)[:, None]
            x += step * direction
            residual -= step * product
            scaled = residual / self._diagonal
            previous, size = size, np.vecdot(residual, scaled)[:, None]
            direction = scaled + size / previous * direction
        return x


Curvature = DenseCurvature | IterativeCurvature


class CorrectedCurvature:
    """A curvature made to agree with a gradient along a few directions (a block BFGS update).

    Args:
        base: The curvature to correct.
        directions: [k, parameters].
        gradient: Of the potential, at an offset from the centre. It is differenced across one sd,
            which spans any kinks.
        floor: [parameters], the prior's precision, below which no direction is let fall.
    """

    def __init__(
        self,
        base: Curvature,
        directions: np.ndarray,
        gradient: Callable[[np.ndarray], np.ndarray],
        floor: np.ndarray,
    ) -> None:
        self.base = base
        believed = base.times(directions)
        lengths = np.sqrt(np.vecdot(directions, believed))[:, None]
        values, vectors = linalg.eigh((directions / lengths) @ (believed / lengths).T)
        # Repeated directions have nothing to add.
        unit = (vectors[:, values > 1e-8] / np.sqrt(values[values > 1e-8])).T
        self._along, believed = unit @ (directions / lengths), unit @ (believed / lengths)

        def measure(direction: np.ndarray) -> np.ndarray:
            first = (gradient(direction) - gradient(-direction)) / 2
            if (bend := first @ direction) < 4:
                return first
            step = direction / np.sqrt(bend)
            return (gradient(step) - gradient(-step)) / 2 * np.sqrt(bend)

        measured = np.array([measure(direction) for direction in self._along])
        inner = self._along @ measured.T
        values, vectors = linalg.eigh((inner + inner.T) / 2)
        values = np.maximum(values, np.clip((vectors.T @ self._along) ** 2 @ floor, 1e-4, 1))
        self._update = (vectors / np.sqrt(values)) @ vectors.T @ believed
        self._update -= (vectors / values) @ vectors.T @ measured

    def colour(self, x: np.ndarray) -> np.ndarray:
        return self._correct(self.base.colour(x))

    def colour_transposed(self, gradient: np.ndarray) -> np.ndarray:
        return self.base.colour_transposed(gradient + self._along @ gradient @ self._update)

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self._correct(self.base.sample(rng, size))

    def _correct(self, offset: np.ndarray) -> np.ndarray:
        return offset + offset @ self._update.T @ self._along
