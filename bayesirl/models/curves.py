"""Each group's log-likelihood as a function of α.

That function is smooth in log α however sharp its exponential is, so it is computed at a few
Chebyshev knots and interpolated from there to any number of quadrature nodes or samples.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.polynomial import chebyshev

from bayesirl.kernels import bridge, softmax, threads
from bayesirl.planning.problem import Problem


@dataclass(frozen=True)
class Knots:
    """`size` Chebyshev points in log(α + `offset`). Gaps in Q up to about 5/`offset` resolve."""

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

        def recur(state: tuple[Array, Array], term: Array) -> tuple[tuple[Array, Array], None]:
            return (term + 2 * x * state[0] - state[1], state[0]), None

        zeros = jnp.zeros_like(x * series[0])
        (near, far), _ = jax.lax.scan(recur, (zeros, zeros), series[1:], reverse=True, unroll=4)
        return series[0] + x * near - far


COARSE = Knots(16, 3e-2)
FINE = Knots(48, 1e-3)


def option_log_probs(q: Array, habit: Array, options: np.ndarray, alpha: ArrayLike) -> Array:
    """Equation 1 with habits: log softmax(α·Q + habit) over the last axis, −∞ off the options."""
    q = q - jax.lax.stop_gradient(jnp.where(options >= 0, q, -jnp.inf).max(-1, keepdims=True))
    logits = alpha * q + with_stopping(habit)[options]
    return jax.nn.log_softmax(jnp.where(options >= 0, logits, -jnp.inf))


def compiled_curves(
    problem: Problem, q: Array, habit: Array, style: Array, actions: Array, knots: Knots
) -> Array:
    """[units, knots], the log-likelihood of the problem's units under `option_log_probs`."""
    planner, alpha = problem.planner, knots.alpha

    def in_parts(
        kernel: Any, actions: np.ndarray, q: np.ndarray, moves: np.ndarray, *rest: Any
    ) -> Any:
        fixed = problem.index, alpha, q, *moves, problem.chosen(actions)
        return threads.in_parts(kernel, planner.cuts, *fixed, *rest)

    def fill(out: np.ndarray, *inputs: np.ndarray) -> None:
        out[:] = 0
        in_parts(softmax.add_log_likelihood, *inputs, out)

    def pull_back(in_q: np.ndarray, in_moves: np.ndarray, *inputs: np.ndarray) -> None:
        sums = inputs[-1] @ np.column_stack([alpha, np.ones(knots.size)])
        in_moves[:] = sum(in_parts(softmax.pull_back, *inputs, sums, in_q))

    moves = jnp.stack([with_stopping(habit), with_stopping(style)], dtype=q.dtype)
    shape, data = (problem.n_units, knots.size), [jnp.asarray(actions, np.int32)]
    return bridge.differentiable(fill, pull_back, shape, q, moves, data=data)


def with_stopping(of_moves: Array) -> Array:
    """[moves + 1]. Stopping is the move after the last, and has neither habit nor style."""
    return jnp.append(of_moves, 0)
