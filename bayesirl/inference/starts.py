"""Where to start on a model of which nothing is known."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesirl.errors import InputError
from bayesirl.inference.target import Target

PRIOR_DRAWS, STARTS = 32, 8


def starting_points(target: Target, seed: int) -> tuple[Target, np.ndarray]:
    """The target with a usable start, and some prior draws that the data allow, less the worst."""
    draw = target.jit(Target.prior_draw, brief=True)
    draws = np.stack([*map(draw, jax.random.split(jax.random.key(seed), PRIOR_DRAWS))])
    # A heavy tail leaves the mean far out, or undefined.
    points = np.vstack([target.start, np.median(np.nan_to_num(draws), axis=0), draws])
    found = map(target.value_and_grad, points)
    height, slope = np.array([(value, np.sum(np.asarray(gradient))) for value, gradient in found]).T
    if not (usable := np.isfinite(np.column_stack([height, slope, points])).all(1)).any():
        raise InputError(
            f"{_what_is_not_finite(target)}, nor at {PRIOR_DRAWS} draws from the prior"
        )
    height[~usable] = np.inf
    start = points[height[:2].argmin() if usable[:2].any() else height.argmin()]
    kept = height <= np.quantile(height[usable], 0.5, method="higher")
    return replace(target, start=start), np.resize(points[kept][::-1], (STARTS, target.size))


def _what_is_not_finite(target: Target) -> str:
    hints: dict[str, str] = {}

    def densities(target: Target, z: Array) -> list[Array]:
        trace = target.trace_at(target.values(z))
        sampled = {name: site for name, site in trace.items() if site["type"] == "sample"}
        hints.update({name: getattr(s["fn"], "needs", "") for name, s in sampled.items()})
        return [jnp.sum(site["fn"].log_prob(site["value"])) for site in sampled.values()]

    values = target.jit(densities, brief=True)(target.start)
    for (name, hint), value in zip(hints.items(), values, strict=True):
        if not np.isfinite(value):
            hint = hint or "look for missing values, or ones outside its support"
            return f"the density of the site {name!r} is not finite at the start ({hint})"
    gradient = np.asarray(target.value_and_grad(target.start)[1])
    names = ", ".join(map(repr, target.sites.holding(~np.isfinite(gradient))))
    return f"the density's gradient in {names} is not finite at the start"
