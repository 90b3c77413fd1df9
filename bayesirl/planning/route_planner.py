"""The Q-values of choices on roads, as functions that JAX can compile and differentiate."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesirl.data.network import RoadNetwork
from bayesirl.kernels import bridge
from bayesirl.planning.bellman import optimal_values
from bayesirl.planning.roads import RouteChoices


class RoutePlanner(RouteChoices):
    """By the kernels if it is `compiled`, and else in plain JAX."""

    def __init__(
        self, network: RoadNetwork, links: np.ndarray, destinations: np.ndarray, compiled: bool
    ) -> None:
        super().__init__(network, links, destinations)
        self.compiled = compiled

    def q_values(self, reward: Array) -> Array:
        """Q [decisions, width] for each turn's reward, which may not be positive.

        It is zero for stopping and where there is no option.
        """
        reward = jnp.asarray(reward, float)
        return self._compiled_q(reward) if self.compiled else self._plain_q(reward)

    def values(self, reward: Array, destinations: Array) -> Array:
        """V [destinations, links] at every link that a turn enters; −∞ where there is no route."""
        shape = len(destinations), self.network.n_links
        if self.compiled:
            out = jax.ShapeDtypeStruct(shape, reward.dtype)
            return bridge.call(self._fill_values, [out], reward, destinations)[0]

        def solve(*inputs: Array) -> np.ndarray:
            self._fill_values(out := np.empty(shape), *map(np.asarray, inputs))
            return out.astype(np.float32)

        out = jax.ShapeDtypeStruct(shape, np.float32)
        return jax.pure_callback(solve, out, reward.astype(np.float32), destinations.astype("i4"))

    def _compiled_q(self, reward: Array) -> Array:
        like_reward = jax.ShapeDtypeStruct(reward.shape, reward.dtype)
        outputs = (
            jax.ShapeDtypeStruct(self.options.shape, reward.dtype),
            jax.ShapeDtypeStruct(self._trees_shape, np.uint8),
        )

        def forward(reward: Array) -> tuple[Array, Array]:
            q, trees = bridge.call(self._fill, outputs, reward)
            return q, trees

        def backward(trees: Array, q_gradient: Array) -> tuple[Array, ...]:
            return tuple(bridge.call(self._fill_gradient, [like_reward], q_gradient, trees))

        q_values = jax.custom_vjp(lambda reward: forward(reward)[0])
        q_values.defvjp(forward, backward)
        return q_values(reward)

    def _plain_q(self, reward: Array) -> Array:
        network, turns = self.network, self.network.turn_table
        successors = network.to_link[turns][..., None]
        usable = (reward <= 0).all()
        reward = jnp.where(usable, reward, 0)

        def values_for(destination: Array) -> Array:
            arrived = jnp.arange(network.n_links) == destination
            floor = jnp.where(arrived, 0.0, -1e30)
            weights = jnp.ones(successors.shape)
            return optimal_values(reward[turns], successors, weights, turns >= 0, floor)

        value = jax.vmap(values_for)(jnp.asarray(self.destinations))
        turning = (self.options >= 0) & (self.options < network.n_turns)
        turn = np.where(turning, self.options, 0)
        q = reward[turn] + value[self._target[:, None], network.to_link[turn]]
        return jnp.where(usable, jnp.where(turning, q, 0), jnp.nan)
