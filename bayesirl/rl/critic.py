"""The value of states, and from it the advantage of each step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from bayesirl.rl.policy import apply_layers


class Critic(NamedTuple):
    """V = mean + sd·network. A learned reward has no natural unit, so these follow the targets."""

    layers: Any
    mean: Array
    sd: Array

    def __call__(self, x: Array) -> Array:
        return self.mean + self.sd * apply_layers(self.layers, x)[:, 0]

    def rescaled(self, mean: Array, sd: Array) -> Critic:
        """The same function in other units (van Hasselt and others, 2016)."""
        last = self.layers[name := str(len(self.layers) - 1)]
        last = {
            "kernel": last["kernel"] * self.sd / sd,
            "bias": (last["bias"] * self.sd + self.mean - mean) / sd,
        }
        return Critic(self.layers | {name: last}, mean, sd)


def advantages(
    value: Array, reward: Array, terminated: Array, ended: Array, discount: float, gae_lambda: float
) -> Array:
    """Generalised advantage estimates [time, copies], from `value` [time + 1, copies].

    The row after an episode's last step holds the value of the state that it ended in. That counts
    after a timeout, and not after a terminal state.
    """
    td_error = reward + discount * ~terminated * value[1:] - value[:-1]

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        now = step[0] + discount * gae_lambda * ~step[1] * later
        return now, now

    return lax.scan(back, jnp.zeros_like(value[0]), (td_error, ended), reverse=True)[1]


def standardise(values: Array, weight: Array) -> tuple[Array, Array]:
    """The weighted mean and sd, which is kept clear of zero."""
    mean = weight @ values
    return mean, jnp.sqrt(weight @ (values - mean) ** 2) + 1e-5 * jnp.abs(mean) + 1e-12


def descend(
    loss: Callable[[Any, Any], Array],
    optimiser: optax.GradientTransformation,
    state: tuple[Any, Any],
    data: Any,
    key: Array,
    epochs: int,
    size: int,
) -> tuple[Any, Any]:
    """Passes over shuffled minibatches of `data`. `state` is the weights and the optimiser's."""
    rows = len(jax.tree.leaves(data)[0])
    size = min(size, rows)
    orders = jax.vmap(lambda k: jax.random.permutation(k, rows))(jax.random.split(key, epochs))

    def step(state: tuple[Any, Any], chosen: Array) -> tuple[tuple[Any, Any], None]:
        weights, memory = state
        gradient = jax.grad(loss)(weights, jax.tree.map(lambda column: column[chosen], data))
        changes, memory = optimiser.update(gradient, memory)
        return (optax.apply_updates(weights, changes), memory), None

    return lax.scan(step, state, orders[:, : rows // size * size].reshape(-1, size))[0]
