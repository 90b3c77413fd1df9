"""Each group's log-likelihood as a function of α.

That function is smooth in log α however sharp its exponential is, so it is computed at a few
Chebyshev knots and interpolated from there to any number of quadrature nodes or samples.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.polynomial import chebyshev

from bayesirl.kernels import bridge, softmax
from bayesirl.planning.problem import Problem


@dataclass(frozen=True)
class Knots:
    """`size` Chebyshev points in log(α + `offset`). Gaps in Q up to about 3/`offset` resolve."""

    size: int
    offset: float

    @property
    def alpha(self) -> np.ndarray:
        share = (chebyshev.chebpts1(self.size) + 1) / 2
        return self.offset * np.expm1(share * np.log1p(1 / self.offset))

    @property
    def _to_series(self) -> np.ndarray:
        return np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(self.size), self.size - 1))

    def basis(self, alpha: np.ndarray) -> np.ndarray:
        """[..., knots], the weight of each knot in the value at each α."""
        x = 2 * np.log1p(alpha / self.offset) / np.log1p(1 / self.offset) - 1
        return chebyshev.chebvander(x, self.size - 1) @ self._to_series

    def interpolate(self, curves: Array, alpha: ArrayLike) -> Array:
        """Curves [groups, knots] at α [..., groups], differentiably, by Clenshaw's recurrence."""
        x = 2 * jnp.log1p(alpha / self.offset) / np.log1p(1 / self.offset) - 1
        series = self._to_series @ curves.T
        near = far = jnp.zeros_like(x * series[0])
        for k in range(self.size - 1, 0, -1):
            near, far = series[k] + 2 * x * near - far, near
        return series[0] + x * near - far


COARSE = Knots(24, 1e-2)
FINE = Knots(48, 1e-3)


def option_log_probs(q: Array, habit: Array, options: np.ndarray, alpha: ArrayLike) -> Array:
    """Equation 1 with habits: log softmax(α·Q + habit) over the last axis, −∞ off the options."""
    q = q - jax.lax.stop_gradient(jnp.where(options >= 0, q, -jnp.inf).max(-1, keepdims=True))
    logits = alpha * q + jnp.append(habit, 0)[options]
    return jax.nn.log_softmax(jnp.where(options >= 0, logits, -jnp.inf))


def log_likelihood_curves(
    problem: Problem, q: Array, habit: Array, actions: Array, knots: Knots
) -> Array:
    """The log-likelihood at each knot: [steps, knots] if α is per action, else [trips, knots]."""
    planner = problem.planner
    unit = problem.group if problem.per == "action" else problem.trip
    n_units = len(unit) if problem.per == "action" else problem.n_trips
    if not problem.compiled:
        table = option_log_probs(q, habit, planner.options, knots.alpha[:, None, None])
        return jax.ops.segment_sum(table[:, planner.decision, actions].T, unit, n_units)

    layout = knots.alpha, planner.options, *problem.steps_by_decision, unit
    # Stopping is the move after the last, and has no habit.
    habit = jnp.append(habit, 0).astype(q.dtype)

    def fill(out: np.ndarray, *inputs: np.ndarray) -> None:
        out[:] = np.nan if np.isnan(inputs[0].flat[0]) else 0
        bridge.in_parts(softmax.add_log_likelihood, planner.cuts, *inputs, *layout, out)

    def fill_gradients(in_q: np.ndarray, in_habit: np.ndarray, *inputs: np.ndarray) -> None:
        arguments = *inputs[:3], *layout, *inputs[3:], in_q
        in_habit[:] = sum(bridge.in_parts(softmax.pull_back, planner.cuts, *arguments))

    def forward(*inputs: Array) -> tuple[Array, tuple[Array, ...]]:
        output = jax.ShapeDtypeStruct((n_units, knots.size), inputs[0].dtype)
        return bridge.call(fill, [output], *inputs)[0], inputs

    def backward(inputs: tuple[Array, ...], weight: Array) -> tuple[Array | None, ...]:
        outputs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs[:2]]
        sums = jnp.column_stack([weight @ knots.alpha, weight.sum(1)])
        return *bridge.call(fill_gradients, outputs, *inputs, weight, sums), None

    curves = jax.custom_vjp(lambda *inputs: forward(*inputs)[0])
    curves.defvjp(forward, backward)
    return curves(q, habit, jnp.asarray(actions, np.int32))
