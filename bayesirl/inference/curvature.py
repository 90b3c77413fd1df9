"""A posterior precision matrix H, held densely or only through its products with vectors."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesirl.kernels import products
from bayesirl.kernels.simd import LANES
from bayesirl.progress import progress

# The residual that an iterative solve leaves, as a share of the first.
TOLERANCE = 0.02
# Of a damped step, in prior sds.
REACH = 0.3


class DenseCurvature:
    """H = LLᵀ. `unwhiten` applies L⁻ᵀ, so it turns white noise into draws from N(0, H⁻¹)."""

    # A larger factor no longer fits the cache, so single vectors go through it in float32.
    SMALL = 500

    def __init__(self, precision: np.ndarray) -> None:
        try:
            self._factor = linalg.cholesky(precision, lower=True)
        except linalg.LinAlgError:
            # A prior that is not log-concave can bend the wrong way.
            values, vectors = linalg.eigh(precision)
            values = np.maximum(np.abs(values), 1e-10 * (np.abs(values).max() or 1))
            self._factor = linalg.cholesky((vectors * values) @ vectors.T, lower=True)

    @property
    def log_determinant(self) -> float:
        return 2 * np.log(np.diag(self._factor)).sum()

    def times(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self._factor @ self._factor.T

    def solve(self, rows: np.ndarray, tolerance: float = 0.0) -> np.ndarray:
        return linalg.cho_solve((self._factor, True), rows.T, check_finite=False).T

    def unwhiten(self, x: np.ndarray) -> np.ndarray:
        if x.ndim == 1 and len(x) > self.SMALL:
            return products.lower_transposed_times(self._inverse, x.astype(np.float32))
        return linalg.solve_triangular(self._factor, x.T, "T", True, check_finite=False).T

    def unwhiten_transposed(self, gradient: np.ndarray) -> np.ndarray:
        if len(gradient) > self.SMALL:
            return products.lower_times(self._inverse, gradient.astype(np.float32))
        return linalg.solve_triangular(self._factor, gradient, "N", True, check_finite=False)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.ascontiguousarray(linalg.lapack.dtrtri(self._factor, lower=True)[0], np.float32)

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.unwhiten(rng.standard_normal((size, len(self._factor))))


class IterativeCurvature:
    """H = F + diag(prior). `unwhiten` scales by the diagonal alone; `sample` is exact.

    Args:
        information: Multiplies a vector, or columns [parameters, LANES], by F in float32.
        noise: Draws `LANES` rows from N(0, F).
    """

    # Only a prior with no curvature, which leaves H singular, needs this many.
    MOST_ITERATIONS = 10_000

    def __init__(
        self,
        information: Callable[[np.ndarray], np.ndarray],
        noise: Callable[[np.random.Generator], np.ndarray],
        prior: np.ndarray,
    ) -> None:
        self._information, self._noise, self._prior = information, noise, prior

    def times(self, rows: np.ndarray) -> np.ndarray:
        return _as_rows(self._information(_as_columns(rows)), len(rows)) + self._prior * rows

    def unwhiten(self, x: np.ndarray) -> np.ndarray:
        return x * self._scale

    unwhiten_transposed = unwhiten

    def damped(self, gradient: np.ndarray) -> IterativeCurvature:
        """Stiffened so that Newton's step moves no parameter much beyond `REACH` prior sds.

        Unlike clipping, this keeps the step's correlations. It fades as the gradient does.
        """
        extra = abs(gradient) * np.sqrt(self._prior) / REACH
        stiffer = IterativeCurvature(self._information, self._noise, self._prior + extra)
        stiffer._scale = (self._scale**-2 + extra) ** -0.5
        return stiffer

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """If b has covariance H, then H⁻¹b has covariance H⁻¹."""
        draws = np.empty((size, len(self._prior)))
        with progress("drawing", size, "draw") as bar:
            for block in np.split(draws, range(LANES, size, LANES)):
                b = self._noise(rng)[: len(block)]
                block[:] = self.solve(b + np.sqrt(self._prior) * rng.standard_normal(b.shape))
                bar.update(len(block))
        return draws

    @cached_property
    def _scale(self) -> np.ndarray:
        rng = np.random.default_rng(0)
        diagonal = np.mean([(self._noise(rng) ** 2).mean(0) for _ in range(3)], axis=0)
        return (diagonal + self._prior) ** -0.5

    def solve(self, b: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
        """Preconditioned conjugate gradients on up to `LANES` rows at once."""
        inverse = self._scale**2
        # So that each row is solved to the same relative precision. A row may be solved at once.
        norm = np.sqrt(np.vecdot(b, b * inverse))[:, None]
        unit = b / (norm + np.finfo(float).tiny)
        state = x, _, direction = tuple(map(_as_columns, (0 * unit, unit, unit * inverse)))
        size = _as_columns(np.vecdot(unit, unit * inverse)[:, None])
        diagonals = self._prior.astype("f4"), inverse.astype("f4")
        for _ in range(self.MOST_ITERATIONS):
            if not size.sum() / len(b) > tolerance**2:
                break
            products.conjugate_step(state, self._information(direction), *diagonals, size)
        return _as_rows(x, len(b)) * norm


def _as_columns(rows: np.ndarray) -> np.ndarray:
    """As the kernels take them: one vector, or `LANES` side by side."""
    if len(rows) == 1:
        return rows[0].astype("f4")
    columns = products.zeros_like(rows, rows.shape[1])
    columns[:, : len(rows)] = rows.T
    return columns


def _as_rows(columns: np.ndarray, size: int) -> np.ndarray:
    return np.ascontiguousarray(np.atleast_2d(columns.T)[:size])


Curvature = DenseCurvature | IterativeCurvature


class CorrectedCurvature:
    """A curvature made to agree with a gradient along a few directions (a block BFGS update).

    Args:
        base: The curvature to correct.
        directions: [k, parameters].
        gradient: Of the potential, at an offset from the centre. It is differenced across one sd,
            which spans any kinks.
        floor: The prior's precision, as a diagonal or a matrix. No direction is let fall below it.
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
        measured = measured if np.isfinite(measured).all() else believed
        inner = self._along @ measured.T
        values, vectors = linalg.eigh((inner + inner.T) / 2)
        self._along, believed, measured = (vectors.T @ x for x in (self._along, believed, measured))
        along = self._along
        least = along**2 @ floor if floor.ndim == 1 else np.vecdot(along @ floor, along)
        least = np.clip(least, 1e-4, 1)[:, None]
        values = np.maximum(values[:, None], least)
        # Where the measurement is below the floor, its coupling to the rest is no better.
        measured = np.where(values > least, measured, least * believed)
        self._update = believed / np.sqrt(values) - measured / values

    def unwhiten(self, x: np.ndarray) -> np.ndarray:
        return self._correct(self.base.unwhiten(x))

    def unwhiten_transposed(self, gradient: np.ndarray) -> np.ndarray:
        return self.base.unwhiten_transposed(gradient + self._along @ gradient @ self._update)

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self._correct(self.base.sample(rng, size))

    def solve(self, rows: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
        rows = rows + rows @ self._along.T @ self._update
        return self._correct(self.base.solve(rows, tolerance))

    @property
    def correction(self) -> tuple[np.ndarray, np.ndarray]:
        """A and B, each [k, parameters], such that `unwhiten` adds x·AᵀB to the base's x."""
        return self._update, self._along

    def _correct(self, offset: np.ndarray) -> np.ndarray:
        return offset + offset @ self._update.T @ self._along


AnyCurvature = Curvature | CorrectedCurvature


def damped(curvature: AnyCurvature, gradient: np.ndarray) -> AnyCurvature:
    """`IterativeCurvature.damped`, less any correction. A dense factor costs too much to renew."""
    base = getattr(curvature, "base", curvature)
    return base.damped(gradient) if isinstance(base, IterativeCurvature) else curvature


def is_dense(curvature: AnyCurvature) -> bool:
    return isinstance(getattr(curvature, "base", curvature), DenseCurvature)


class Gaussian(NamedTuple):
    """N(centre, curvature⁻¹) over a target's unconstrained vector."""

    centre: np.ndarray
    curvature: AnyCurvature

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.centre + self.curvature.sample(rng, size)

    def offsets(self, seed: int, pairs: int) -> np.ndarray:
        """[2·pairs, parameters]: draws about zero, each followed by its opposite."""
        half = self.curvature.sample(np.random.default_rng(seed), pairs)
        return np.stack([half, -half], axis=1).reshape(2 * pairs, -1)
