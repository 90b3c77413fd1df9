"""A policy that imitates some episodes, for training to start from."""

from typing import Any

import gymnasium as gym
import jax
import numpy as np
import optax
from gymnasium.vector import VectorEnv
from jax import Array

from bayesirl.data.episodes import Episodes
from bayesirl.data.read_episodes import read_episodes
from bayesirl.data.rollouts import flatten_steps
from bayesirl.envs.autoreset import check_vector
from bayesirl.errors import InputError
from bayesirl.rl.critic import descend
from bayesirl.rl.policy import Actor, Policy, Scaler, new_actor, to_draws, to_inputs

# It is fitted to this many steps, drawn from the episodes, in so many passes.
STEPS, PASSES, BATCH = 12_800, 15, 128
# A policy with less noise than this could not explore.
LEAST_SD = 0.1


def clone_policy(env: VectorEnv, episodes: Any, seed: int = 0) -> Policy:
    """The policy that best predicts the actions in some episodes of this environment.

    Args:
        env: Only its spaces are used. Observations must not be frames.
        episodes: Anything that `read_episodes` reads, such as the best of the demonstrations.
    """
    check_vector(env)
    observations, actions = _steps_of(read_episodes(episodes), env)
    seen = to_inputs(observations, env.single_observation_space).astype(np.float32)
    sd = seen.std(0)
    scaler = Scaler(seen.mean(0), np.where(sd > 1e-6, sd, 1).astype(np.float32))
    chosen = np.resize(np.random.default_rng(seed).permutation(len(seen)), STEPS)
    keys = jax.random.split(jax.random.key(seed))
    actor = new_actor(keys[0], seen.shape[1:], env.single_action_space, 0.5)
    draws = to_draws(actions[chosen], env.single_action_space)
    return Policy(_imitate(actor, scaler, seen[chosen], draws, keys[1]), jax.device_put(scaler))


def _steps_of(episodes: Episodes, env: VectorEnv) -> list[np.ndarray]:
    """The observations and the actions, shaped as the environment has them."""
    spaces: Any = env.single_observation_space, env.single_action_space
    if not all(isinstance(space, gym.spaces.Box | gym.spaces.Discrete) for space in spaces):
        raise InputError(f"cloning needs Box or Discrete spaces, not {spaces[0]} and {spaces[1]}")
    _, names, _, frames = flatten_steps(*(np.zeros((1, *s.shape), s.dtype) for s in spaces))
    if frames is not None:
        raise InputError("a policy cannot be cloned from frames")
    if missing := [name for name in names if name not in episodes.names]:
        raise InputError(f"the episodes lack the feature {', '.join(map(repr, missing[:10]))}")
    table = episodes.features[:, [list(episodes.names).index(name) for name in names]]
    parts = np.split(table, [int(np.prod(spaces[0].shape))], axis=1)
    return [x.reshape(-1, *s.shape).astype(s.dtype) for x, s in zip(parts, spaces, strict=True)]


@jax.jit
def _imitate(actor: Actor, scaler: Scaler, seen: Array, draws: Array, key: Array) -> Actor:
    def loss(actor: Actor, rows: tuple[Array, Array]) -> Array:
        return -floored(actor)(rows[0]).log_prob(rows[1]).mean()

    def floored(actor: Actor) -> Actor:
        if actor.log_sd is None:
            return actor
        return actor._replace(log_sd=actor.log_sd.clip(min=np.log(LEAST_SD)))

    optimiser = optax.adam(2e-3)
    state = actor, optimiser.init(actor)
    return floored(descend(loss, optimiser, state, (scaler(seen), draws), key, PASSES, BATCH)[0])
