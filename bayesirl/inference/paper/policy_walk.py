"""PolicyWalk (Ramachandran and Amir, 2007): a Metropolis walk between neighbours on a grid."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

Pair = tuple[Array, Array]


def policy_walk(
    potential: Callable[[Array], Array], key: Array, start: Array, axes: Array, sweeps: int
) -> Pair:
    """The position after each sweep [sweeps, parameters], and the share accepted along each axis.

    A step moves by plus or minus one row of `axes`, and a sweep tries every row in turn. The
    published grid is `δ * identity`.
    """

    def step(state: Pair, move: Pair) -> tuple[Pair, Array]:
        (z, value), (offset, slack) = state, move
        proposed = potential(z + offset)
        accept = proposed < value + slack
        return (jnp.where(accept, z + offset, z), jnp.where(accept, proposed, value)), accept

    def sweep(state: Pair, keys: Array) -> tuple[Pair, Pair]:
        offsets = jax.random.rademacher(keys[0], (len(axes), 1)) * axes
        state, accepted = lax.scan(
            step, state, (offsets, jax.random.exponential(keys[1], (len(axes),)))
        )
        return state, (state[0], accepted)

    first: Pair = start, potential(start)
    positions, accepted = lax.scan(sweep, first, jax.random.split(key, (sweeps, 2)))[1]
    return positions, accepted.mean(0)
