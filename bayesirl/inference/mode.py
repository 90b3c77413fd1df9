"""The posterior mode."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize

from bayesirl.inference.curvature import AnyCurvature, is_dense
from bayesirl.inference.information import curvature_at, hidden_sites
from bayesirl.inference.newton import ValueAndGrad, newton_descent
from bayesirl.inference.scales import ScaleTuner
from bayesirl.inference.target import Target
from bayesirl.progress import progress

# Prior scales have settled when no log of one changes by this much.
SETTLED_SCALE = 0.03
# Before the curvature is renewed.
NEWTON_STEPS = 8


@dataclass(frozen=True)
class Mode:
    """Where the search ended, and the log density after each of its rounds.

    Attributes:
        target: With its prior scales as the search set them.
    """

    target: Target
    z: np.ndarray
    log_density: list[float]
    converged: bool


def negligible_gain(parameters: int) -> float:
    """A gain of δ in log density is a move of √(2δ) sds in all, shared among the parameters."""
    return 0.01 * np.sqrt(parameters)


def descend(
    value_and_grad: ValueAndGrad,
    z: np.ndarray,
    curvature: AnyCurvature,
    iterations: int,
    enough: float = 0.0,
) -> tuple[np.ndarray, float, float]:
    """L-BFGS in coordinates where the curvature is the identity.

    It stops early once ten evaluations in a row have gained less than `enough`.
    Returns the lowest point found, its value, and how far that is below the start.
    """
    visited: list[float] = []
    best = z

    def whitened(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        point = z + curvature.unwhiten(x)
        value, gradient = map(np.asarray, value_and_grad(point))
        if not np.isfinite(value + gradient.sum()):
            # The line search backs away from a large value, but gives up at NaN.
            return min(visited, default=0) + 1e6, np.zeros_like(x)
        best = point if value <= min(visited, default=np.inf) else best
        visited.append(float(value))
        return float(value), curvature.unwhiten_transposed(gradient)

    def stop_if_level(_: np.ndarray) -> None:
        if len(visited) > 10 and min(visited[:-10]) - min(visited) < enough:
            raise StopIteration

    if not is_dense(curvature):
        iterations *= 3  # A diagonal is a far weaker preconditioner.
    options = {"maxiter": iterations, "maxfun": 2 * iterations, "maxcor": 30, "ftol": 1e-10}
    optimize.minimize(
        whitened,
        np.zeros_like(z),
        jac=True,
        method="L-BFGS-B",
        options=options,
        callback=stop_if_level,
    )
    return (best, min(visited), visited[0] - min(visited)) if visited else (z, np.nan, np.nan)


def descent_for(
    smooth: bool, damping: bool = True
) -> Callable[..., tuple[np.ndarray, float, float]]:
    """`descend`, or for a `smooth` function Newton's method, which a kink would stall."""
    if not smooth:
        return descend
    return lambda value_and_grad, z, curvature, iterations, enough: newton_descent(
        value_and_grad, z, curvature, min(iterations, NEWTON_STEPS), max(enough, 1e-3), damping
    )


def find_mode(
    target: Target,
    rough: bool = False,
    rounds: int = 40,
    tune: bool = True,
    start: np.ndarray | None = None,
) -> Mode:
    """Alternate L-BFGS with a fresh curvature and scales, until a whole round changes neither.

    The gradient is no test of convergence, since it need not vanish at a kink. A `rough` mode is
    only as close as the starting point of a further search has to be.
    """
    enough = 0.01 * target.size if rough else negligible_gain(target.size)
    level = enough / 10 if rough else 0.0
    z, tuner = _first_guess(target, level) if start is None else start, ScaleTuner(target)
    history: list[float] = []
    rng = np.random.default_rng(0)
    descent, settled = descent_for(target.sites.smooth), not (tune and target.sites.scale_of)
    with progress("finding the mode", unit="round") as bar:
        for _ in range(rounds):
            curvature = curvature_at(target, z, rough=True)
            if history and not settled:
                target, change = tuner.update(target, z, curvature)
                settled = change < SETTLED_SCALE
            z, value, gain = descent(target.value_and_grad, z, curvature, 30, level)
            if settled and gain < enough / 100 and not target.sites.smooth:
                # A line search also stalls at a kink, so look again from nearby.
                nearby = z + curvature.unwhiten(rng.normal(0, 0.5, len(z)))
                other, lower, _ = descend(target.value_and_grad, nearby, curvature, 30, level)
                if value - lower > enough:
                    z, value, gain = other, lower, value - lower
            history.append(-value)
            bar.update()
            if np.isnan(value) or (settled and gain < enough):
                return Mode(target, z, history, converged=not np.isnan(value))
    return Mode(target, z, history, converged=False)


def _first_guess(target: Target, level: float) -> np.ndarray:
    """A rough fit with the `hidden_sites` held, and with any `guided` likelihood.

    The prior's mean fits badly, and from there the quickest gain is to call every source
    unreliable, which leads to a poor local mode.
    """
    target = target.with_inputs(starting=1.0)
    z, positions = target.start.copy(), target.sites.positions
    hidden = hidden_sites(target, z)
    held = np.zeros(len(z), bool)
    for name in hidden:
        z[positions[name]] += target.sites.offsets.get(name, 0.0)
        held[positions[name]] = True

    def others(point: np.ndarray) -> tuple[Any, np.ndarray]:
        value, gradient = target.value_and_grad(point)
        return value, np.where(held, 0, gradient)

    curvature = curvature_at(target, z, rough=True)
    return descent_for(target.sites.smooth)(others, z, curvature, 30, 10 * level)[0]
