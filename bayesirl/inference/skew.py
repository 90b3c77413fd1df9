"""A skewed marginal for one parameter of a Gaussian, which the others follow along a ridge.

The scale of a reliability prior needs one: the data bound it mostly on one side.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import interpolate, special

from bayesirl.inference.curvature import Gaussian

# The ridge is followed in steps of about this many sds, until the density has fallen by e^DEPTH.
STEP, DEPTH, MOST_STEPS = 1.2, 3.5, 8
NEWTON_STEPS = 2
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
        return interpolate.make_interp_spline(knots, self.ridge, 1)(value) - np.outer(
            own, self.slope
        )


def skew_of(
    averaged: Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray]],
    gaussian: Gaussian,
    offsets: np.ndarray,
    parameter: int,
) -> Skew | None:
    """The marginal from the evidence lower bound of the rest, given each value of the parameter.

    Args:
        averaged: The mean potential and gradient over some offsets from a point.
        offsets: Draws of the Gaussian about zero.
    """
    centre, curvature = gaussian
    covariance = curvature.solve(np.eye(1, len(centre), parameter))[0]
    sd, slope = covariance[parameter] ** 0.5, covariance / covariance[parameter]
    if not sd > LEAST_SD:
        return None
    given = offsets - np.outer(offsets[:, parameter], slope)

    def settle(offset: np.ndarray) -> tuple[float, np.ndarray]:
        """Newton's method with the parameter held, and its steps halved where they overshoot."""
        value, gradient = averaged(centre + offset, given)
        for _ in range(NEWTON_STEPS):
            step = curvature.solve(gradient[None])[0]
            step -= slope * step[parameter]
            if gradient @ step < 0.05:
                break
            other, after = averaged(centre + offset - step, given)
            # Where a parabola through the two slopes is lowest.
            share = np.clip(gradient @ step / max((gradient - after) @ step, 1e-12), 0, 2)
            if not np.isfinite(other + share):
                break
            value -= share * (gradient @ step) / 2
            offset, gradient = offset - share * step, gradient + share * (after - gradient)
            if abs(share - 1) > 0.3:
                value, gradient = averaged(centre + offset, given)
        return value, offset

    points = [settle(np.zeros(len(centre)))]
    for sign in -1, 1:
        last, stride = points[0][1], sign * STEP * sd * slope
        for _ in range(MOST_STEPS):
            value, offset = settle(last + stride)
            if not np.isfinite(value):
                return None
            points.append((value, offset))
            last, stride = offset, offset - last
            if value > min(height for height, _ in points) + DEPTH:
                break
    potential, ridge = map(
        np.array, zip(*sorted(points, key=lambda p: p[1][parameter]), strict=True)
    )
    return Skew(parameter, sd, slope, ridge, potential)
