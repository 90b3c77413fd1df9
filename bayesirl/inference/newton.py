"""L-BFGS with a whole curvature as its first guess, for when gradients cost more than solves."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesirl.inference.curvature import AnyCurvature, damped

ValueAndGrad = Callable[[np.ndarray], tuple[Any, Any]]
BACKTRACKS = 20
# No parameter moves farther in a step. Far from the mode, a longer one can land in another basin.
LONGEST = 1.5
# The tolerance of each solve.
ROUGH = 0.1


def newton_descent(
    value_and_grad: ValueAndGrad,
    z: np.ndarray,
    curvature: AnyCurvature,
    steps: int,
    enough: float,
    damping: bool = True,
) -> tuple[np.ndarray, float, float]:
    """As `descend`. It stops once a step gains less than `enough`, and promised no more.

    Args:
        damping: A curvature that is measured by sampling misses some rare directions, and along
            those an undamped step overshoots many times over.
    """
    first, gradient = map(np.asarray, value_and_grad(z))
    value, scale = first, 1.0
    memory: list[tuple[Any, Any]] = []

    def guess(vector: np.ndarray) -> np.ndarray:
        stiff = damped(curvature, vector) if damping else curvature
        return scale * stiff.solve(vector[None], ROUGH)[0]

    for _ in range(steps if np.isfinite(first + gradient.sum()) else 0):
        step = -_inverse_times(gradient, guess, memory)
        # Clipping holds back only the parameters that would run away, but it can turn the step.
        if gradient @ (clipped := step.clip(-LONGEST, LONGEST)) >= 0:
            clipped = step * LONGEST / abs(step).max(initial=LONGEST)
        step, promise, length = clipped, -gradient @ clipped / 2, 1.0
        for _ in range(BACKTRACKS):
            lower, slope = map(np.asarray, value_and_grad(z + length * step))
            if lower <= value - 0.1 * length * promise and np.isfinite(slope).all():
                break
            # To the foot of the parabola through what is known.
            share = length * promise / (lower - value + 2 * length * promise + 1e-300)
            length *= np.clip(np.nan_to_num(share), 0.1, 0.5)
        else:
            break
        scale = min(scale * (length if length < 1 else 2), 1)
        if (change := slope - gradient) @ step > 0:
            memory.append((length * step, change))
        z, value, gradient, gain = z + length * step, lower, slope, value - lower
        if max(gain, promise) < enough:
            break
    return (z, float(value), float(first - value)) if np.isfinite(first) else (z, np.nan, np.nan)


def _inverse_times(
    vector: np.ndarray, guess: Callable[[np.ndarray], np.ndarray], memory: list[tuple[Any, Any]]
) -> np.ndarray:
    """By a `guess` at it, made to agree with each step and the gradient's change over it."""
    if not memory:
        return guess(vector)
    step, change = memory[-1]
    along = step @ vector / (step @ change)
    rest = _inverse_times(vector - along * change, guess, memory[:-1])
    return rest + step * (along - change @ rest / (step @ change))
