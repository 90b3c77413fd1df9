"""Optimal values in plain JAX, differentiated at the solution and never through the iteration."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

MAX_SWEEPS = 1_000_000


def _tolerance(x: Array) -> Array:
    return 8 * jnp.finfo(x.dtype).eps * jnp.abs(x)


def value_iteration(
    reward: Array, successors: Array, weights: Array, allowed: Array, floor: Array
) -> tuple[Array, Array]:
    """The optimal values [S] and a greedy policy [S], which is -1 where `floor` was never beaten.

    Values only rise, so the policy keeps out of cycles that tie with moving on. They are NaN if
    they never settle.

    Args:
        reward: [S, A].
        successors: [S, A, B], the states that each action can lead to.
        weights: [S, A, B], their probabilities times the discount.
        allowed: [S, A].
        floor: [S], the value of states without actions, and a strict lower bound for the rest.
    """

    def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        value, policy, _, sweeps = state
        q = jnp.where(allowed, reward + (weights * value[successors]).sum(-1), -jnp.inf)
        best = q.max(-1)
        better = best > value + _tolerance(value)
        policy = jnp.where(better, q.argmax(-1), policy)
        return jnp.where(better, best, value), policy, better.any(), sweeps + 1

    start: tuple[Array, ...] = (floor, jnp.full(floor.shape, -1), jnp.array(True), jnp.array(0))
    value, policy, moving, _ = lax.while_loop(lambda s: s[2] & (s[3] < MAX_SWEEPS), sweep, start)
    return jnp.where(moving | jnp.isnan(reward).any(), jnp.nan, value), policy


def _richardson(_: None, matvec: Callable[[Array], Array], b: Array) -> Array:
    """Solve (I − P) x = b by summing the series b + Pb + P²b + …"""

    def unfinished(state: tuple[Array, Array, int]) -> Array:
        _, term, sweeps = state
        return (jnp.abs(term).max() > _tolerance(b).max()) & (sweeps < MAX_SWEEPS)

    def add_term(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        x, term, sweeps = state
        return x + term, term - matvec(term), sweeps + 1

    return lax.while_loop(unfinished, add_term, (jnp.zeros_like(b), b, 0))[0]


def optimal_values(
    reward: Array, successors: ArrayLike, weights: ArrayLike, allowed: ArrayLike, floor: ArrayLike
) -> Array:
    """The values of `value_iteration`, whose derivative is one linear solve under its policy."""
    arrays = [*map(jnp.asarray, (successors, weights, allowed, floor))]
    value, policy = value_iteration(*lax.stop_gradient((reward, *arrays)))
    return with_derivative((_richardson, _richardson), reward, value, policy, *arrays[:2], None)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_derivative(
    solvers: tuple[Callable[..., Array], ...],
    reward: Array,
    value: Array,
    policy: Array,
    successors: ArrayLike,
    weights: ArrayLike,
    factor: Array | None,
) -> Array:
    """`value`, as the function of `reward` that it is under `policy`.

    Args:
        solvers: Of (I − P) x = b and of its transpose, each given `factor`, that product and b.
    """
    return value


@with_derivative.defjvp
def _(
    solvers: tuple[Callable[..., Array], ...], primals: tuple[Any, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    policy, factor = primals[2], primals[5]
    chosen, acting = (jnp.arange(len(policy)), policy), policy >= 0
    successors, weights = (jnp.asarray(table)[chosen] for table in primals[3:5])
    weights *= acting[:, None]
    tangent = lax.custom_linear_solve(
        lambda x: x - (weights * x[successors]).sum(-1),
        tangents[0][chosen] * acting,
        *(partial(solver, factor) for solver in solvers),
    )
    return with_derivative(solvers, *primals), tangent


@jax.custom_jvp
def soft_values(log_weight: Array, successors: ArrayLike, ends: ArrayLike) -> Array:
    """[S, ends], the log of the total weight of all paths from each state to each of the `ends`.

    Args:
        log_weight: [S, A], which is −∞ for an action that a state lacks.
        successors: [S, A].
    """
    stop = jnp.where(jnp.arange(len(log_weight))[:, None] == ends, 0.0, -jnp.inf)

    def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        value, _, sweeps = state
        onward = jax.nn.logsumexp(log_weight[..., None] + value[successors], 1)
        new = jnp.logaddexp(stop, onward)
        return new, (new - _tolerance(1 + abs(new)) > value).any(), sweeps + 1

    start: tuple[Array, ...] = stop.astype(log_weight.dtype), jnp.array(True), jnp.array(0)
    value, moving, _ = lax.while_loop(lambda s: s[1] & (s[2] < MAX_SWEEPS), sweep, start)
    return jnp.where(moving, jnp.nan, value)


@soft_values.defjvp
def _(primals: tuple[Any, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    log_weight, successors, _ = primals
    value = soft_values(*primals)
    here = jnp.where(jnp.isneginf(value), 0, value)[:, None]
    policy = jnp.exp(log_weight[..., None] + value[successors] - here)
    tangent = lax.custom_linear_solve(
        lambda x: x - (policy * x[successors]).sum(1),
        (policy * tangents[0][..., None]).sum(1),
        *[partial(_richardson, None)] * 2,
    )
    return value, tangent
