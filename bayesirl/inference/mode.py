"""The posterior mode, and the prior scales that maximise the marginal likelihood around it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import optimize

from bayesirl.inference.curvature import CorrectedCurvature, Curvature, DenseCurvature
from bayesirl.inference.target import Target
from bayesirl.progress import progress

ValueAndGrad = Callable[[np.ndarray], tuple[Any, Any]]

# A tuned scale is drawn toward its starting value as if by this many well-measured effects.
SCALE_PRIOR_COUNT = 5


class Information(Protocol):
    def __call__(self, z: np.ndarray) -> Curvature: ...

    def marginal(self, z: np.ndarray) -> Curvature | CorrectedCurvature: ...


@dataclass(frozen=True)
class Mode:
    """Where the search ended, and the log density after each of its rounds."""

    z: np.ndarray
    log_density: list[float]
    converged: bool


def negligible_gain(parameters: int) -> float:
    """A gain of δ in log density is a move of √(2δ) sds in all, shared among the parameters."""
    return 0.01 * np.sqrt(parameters)


def descend(
    value_and_grad: ValueAndGrad,
    z: np.ndarray,
    curvature: Curvature | CorrectedCurvature,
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
        point = z + curvature.colour(x)
        value, gradient = map(np.asarray, value_and_grad(point))
        if not np.isfinite(value + gradient.sum()):
            # The line search backs away from a large value, but gives up at NaN.
            return min(visited, default=0) + 1e6, np.zeros_like(x)
        best = point if value <= min(visited, default=np.inf) else best
        visited.append(float(value))
        return float(value), curvature.colour_transposed(gradient)

    def stop_if_level(_: np.ndarray) -> None:
        if len(visited) > 10 and min(visited[:-10]) - min(visited) < enough:
            raise StopIteration

    if not isinstance(getattr(curvature, "base", curvature), DenseCurvature):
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


def find_mode(
    target: Target, information: Information, rough: bool = False, rounds: int = 40
) -> Mode:
    """Alternate L-BFGS with a fresh curvature and scales, until a whole round changes neither.

    The gradient is no test of convergence, since it need not vanish at a kink. A `rough` mode is
    only as close as the starting point of a further search has to be.
    """
    enough = 0.01 * len(target.start) if rough else negligible_gain(len(target.start))
    level = enough / 10 if rough else 0.0
    z, tuner = _trusting_start(target, information, level), _ScaleTuner(target)
    history: list[float] = []
    rng = np.random.default_rng(0)
    settled = not target.tunable
    with progress("finding the mode", unit="round") as bar:
        for _ in range(rounds):
            curvature = information(z)
            if history and not settled:
                settled = tuner.update(z, curvature) < 0.03
            z, value, gain = descend(target.value_and_grad, z, curvature, 30, level)
            if settled and gain < enough / 100:
                # A line search also stalls where many routes tie, so look again from nearby.
                nearby = z + curvature.colour(rng.normal(0, 0.5, len(z)))
                other, lower, _ = descend(target.value_and_grad, nearby, curvature, 30, level)
                if value - lower > enough:
                    z, value, gain = other, lower, value - lower
            history.append(-value)
            bar.update()
            if np.isnan(value) or (settled and gain < enough):
                return Mode(z, history, converged=not np.isnan(value))
    return Mode(z, history, converged=False)


def _trusting_start(target: Target, information: Information, level: float) -> np.ndarray:
    """A rough fit with β held high.

    The prior's mean fits badly, and from there the quickest gain is to call everyone unreliable,
    which leads to a poor local mode.
    """
    z, beta = target.start.copy(), target.positions.get("beta", np.empty(0, int))
    z[beta] += 1.5
    is_beta = np.isin(np.arange(len(z)), beta)

    def held(point: np.ndarray) -> tuple[Any, np.ndarray]:
        value, gradient = target.value_and_grad(point)
        return value, np.where(is_beta, 0, gradient)

    return descend(held, z, information(z), 30, 10 * level)[0]


class _ScaleTuner:
    """MacKay's (1992) update of each parameter `<site>_sd`.

    The new variance is the effects' sum of squares over the number that the data determine.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.sites = [target.positions[name.removesuffix("_sd")] for name in target.tunable]
        self.first = np.array([target.scales[name] for name in target.tunable])
        self.change, self.stride = np.zeros(len(self.sites)), np.ones(len(self.sites))

    def update(self, z: np.ndarray, curvature: Curvature) -> float:
        """Returns the largest log change that the rule called for."""
        target, sites = self.target, self.sites
        precision = target.prior_precision(z)
        rng, probes = np.random.default_rng(0), np.zeros((16, len(z)))
        for i, probe in enumerate(probes):
            site = sites[i % len(sites)]
            probe[site] = np.sqrt(precision[site]) * rng.choice([-1, 1], len(site))
        # Hutchinson's estimate of how much of each site's prior variance is left.
        left = np.vecdot(probes, curvature.solve(probes))
        determined = [max(len(s) - left[i :: len(sites)].mean(), 0) for i, s in enumerate(sites)]
        scales = np.array([target.scales[name] for name in target.tunable])
        squares = scales**2 * [precision[site] @ z[site] ** 2 for site in sites]
        variance = (squares + SCALE_PRIOR_COUNT * self.first**2) / np.add(
            determined, SCALE_PRIOR_COUNT
        )
        change = np.log(variance / scales**2) / 2
        # The rule creeps where the data are weak, so a secant through two steps sets a stride.
        slowing = np.divide(change, self.change, np.zeros_like(change), where=self.change != 0)
        self.stride = np.where(slowing < 1, self.stride / (1 - slowing.clip(max=0.9)), 1).clip(1, 3)
        self.change = change
        for name, scale in zip(target.tunable, scales * np.exp(self.stride * change), strict=True):
            target.scales[name] = np.asarray(scale)
        return np.abs(change).max()
