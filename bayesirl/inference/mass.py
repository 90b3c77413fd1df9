"""A better mass matrix than a Gaussian approximation gives, from draws and their gradients."""

from typing import NamedTuple

import numpy as np

from bayesirl.inference.curvature import DenseCurvature, Gaussian

# The Gaussian counts for this many draws, so that any direction they miss keeps its scale.
PRIOR_DRAWS = 5
# 1 takes the draws' covariance, and 0 the inverse of their gradients'. The two agree on a Gaussian,
# where their errors cancel at ½. Across kinks the first is the better, given enough draws.
TOWARD_DRAWS = 0.75


class Spread(NamedTuple):
    """Covariances in the coordinates x that a Gaussian whitens, where z = centre + x·`root`."""

    centre: np.ndarray
    root: np.ndarray
    of_draws: np.ndarray
    of_gradients: np.ndarray

    @classmethod
    def of(cls, gaussian: Gaussian, z: np.ndarray, gradients: np.ndarray) -> Spread:
        """From draws [n, parameters], and the potential's gradient at each."""
        identity, centre = np.eye(z.shape[1]), z.mean(0)
        root = gaussian.curvature.unwhiten(identity)
        rows = np.linalg.solve(root.T, (z - centre).T).T, gradients @ root.T
        sums = (x.T @ x + PRIOR_DRAWS * identity for x in rows)
        return cls(centre, root, *(total / (len(z) + PRIOR_DRAWS) for total in sums))

    @property
    def mismatch(self) -> float:
        """1 if the posterior has the Gaussian's shape, whatever its size, and else more."""
        return np.diag(self.of_draws).mean() * np.diag(self.of_gradients).mean()

    def gaussian(self) -> Gaussian:
        """Its covariance is a weighted geometric mean of the two estimates."""
        half = _power(self.of_gradients, 0.5)
        factor = np.linalg.solve(self.root, half)
        precision = factor @ _power(half @ self.of_draws @ half, -TOWARD_DRAWS) @ factor.T
        return Gaussian(self.centre, DenseCurvature(precision))


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-14 * values[-1]) ** exponent) @ vectors.T
