"""PolicyWalk (Ramachandran and Amir, 2007): a Metropolis walk between neighbours on a grid."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax


def policy_walk(
    potential: Callable[[Array], Array], key: Array, start: Array, axes: Array, sweeps: int
) -> tuple[Array, Array]:
    """The position after each sweep [sweeps, parameters], and the share of steps accepted.

    A step moves by plus or minus one row of `axes`, and a sweep tries every row in random order.
    The published grid is `δ * identity`.
    """

    def step(
        state: tuple[Array, Array], noise: tuple[Array, ...]
    ) -> tuple[tuple[Array, Array], Array]:
        (z, value), (axis, sign, slack) = state, noise
        proposal = z + sign * axes[axis]
        proposed = potential(proposal)
        accept = proposed < value + slack
        return (jnp.where(accept, proposal, z), jnp.where(accept, proposed, value)), accept

    def sweep(
        state: tuple[Array, Array], keys: Array
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        noise = (
            jax.random.permutation(keys[0], len(axes)),
            jax.random.rademacher(keys[1], (len(axes),)),
            jax.random.exponential(keys[2], (len(axes),)),
        )
        state, accepted = lax.scan(step, state, noise)
        return state, (state[0], accepted.mean())

    _, (positions, accepted) = lax.scan(
        sweep, (start, potential(start)), jax.random.split(key, (sweeps, 3))
    )
    return positions, accepted.mean()
