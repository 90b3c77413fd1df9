"""A skewed marginal for one parameter of a Gaussian, which the others follow along a ridge.

The scale of a reliability prior needs one: the data bound it mostly on one side.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import interpolate, special

from bayesirl.inference.curvature import Gaussian
from bayesirl.inference.information import curvature_at
from bayesirl.inference.target import Target

# The ridge is followed in steps of about this many sds, until the density has fallen by e^DEPTH.
STEP, DEPTH, MOST_STEPS = 1.2, 3.5, 8
NEWTON_STEPS, LEAST_GAIN = 2, 0.05
# A parameter that is known this well, on its unconstrained scale, has no room to be skewed.
LEAST_SD = 0.1


class Skew(NamedTuple):
    """In offsets from the Gaussian's centre.

    Attributes:
        parameter: Its place in the vector.
        sd: Its sd under the Gaussian.
        slope: [parameters], the Gaussian's regression of every parameter on it.
        ridge: [knots, parameters], their means given some values of it, in rising order.
        potential: [knots], the negative log of its marginal density at those.
    """

    parameter: int
    sd: float
    slope: np.ndarray
    ridge: np.ndarray
    potential: np.ndarray

    def shift(self, offsets: np.ndarray) -> np.ndarray:
        """What moves draws [n, parameters] to the same quantile of the marginal, on the ridge."""
        knots, own = self.ridge[:, self.parameter], offsets[:, self.parameter]
        # Beyond its ends, the potential and the ridge go on straight.
        grid = np.linspace(knots[0] - 3 * self.sd, knots[-1] + 3 * self.sd, 1000)
        curve, inside = interpolate.CubicSpline(knots, self.potential), grid.clip(*knots[[0, -1]])
        potential = curve(inside) + np.abs(grid - inside) * np.maximum(
            abs(curve(inside, 1)), 1 / self.sd
        )
        mass = special.softmax(-potential)
        value = np.interp(special.ndtr(own / self.sd), mass.cumsum() - mass / 2, grid)
        on_ridge = interpolate.make_interp_spline(knots, self.ridge, 1)(value)
        return on_ridge - np.outer(own, self.slope)


def skew_of(target: Target, gaussian: Gaussian, offsets: np.ndarray, parameter: int) -> Skew | None:
    """The marginal by Laplace's approximation over the rest, as in INLA (Rue and others, 2009).

    The rest are where the mean potential over some `offsets` of the Gaussian is least.
    """
    centre, curvature = gaussian
    covariance = curvature.solve(unit := np.eye(1, len(centre), parameter))[0]
    sd, slope = covariance[parameter] ** 0.5, covariance / covariance[parameter]
    if not sd > LEAST_SD:
        return None
    given = offsets - np.outer(offsets[:, parameter], slope)

    def mean_gradient(offset: np.ndarray) -> np.ndarray:
        return np.mean([target.value_and_grad(z)[1] for z in centre + offset + given], axis=0)

    def settle(offset: np.ndarray) -> tuple[float, np.ndarray]:
        """Newton's method with the parameter held, and each step's length set by a secant."""
        gradient = mean_gradient(offset)
        for _ in range(NEWTON_STEPS):
            step = curvature.solve(np.nan_to_num(gradient)[None])[0]
            step -= slope * step[parameter]
            if not gradient @ step > LEAST_GAIN:
                break
            change = mean_gradient(offset - step) - gradient
            share = np.clip(gradient @ step / max(-change @ step, 1e-12), 0, 2)
            if not np.isfinite(share):
                break
            offset, gradient = offset - share * step, gradient + share * change
        if not np.isfinite(value := float(target.value_and_grad(centre + offset)[0])):
            return value, offset
        here: Any = curvature_at(target, centre + offset)
        return value + (here.log_determinant + np.log(here.solve(unit)[0, parameter])) / 2, offset

    points = [settle(np.zeros(len(centre)))]
    for sign in -1, 1:
        last, step = points[0][1], sign * STEP * sd * slope
        for _ in range(MOST_STEPS):
            value, offset = settle(last + step)
            if not np.isfinite(value):
                return None
            points.append((value, offset))
            last, step = offset, offset - last
            if value > min(height for height, _ in points) + DEPTH:
                break
    points.sort(key=lambda point: point[1][parameter])
    potential, ridge = map(np.array, zip(*points, strict=True))
    return Skew(parameter, sd, slope, ridge, potential)
