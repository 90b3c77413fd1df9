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
from bayesirl.runs.rank_run import RankRun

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


def clone_best(env: VectorEnv, run: RankRun, seed: int) -> Policy:
    """From the episodes that a run thinks best."""
    run.check_steps("cloning")
    return clone_policy(env, run.rankings.episodes.take(run.best_positions), seed)


def can_clone(env: VectorEnv, run: RankRun) -> bool:
    return run.has_steps and not _obstacle(run.rankings.episodes, env)


def _spaces(env: VectorEnv) -> Any:
    return env.single_observation_space, env.single_action_space


def _columns(env: VectorEnv) -> list[str] | None:
    """The names of the features of a step, unless it has frames or parts."""
    if not all(isinstance(s, gym.spaces.Box | gym.spaces.Discrete) for s in _spaces(env)):
        return None
    _, names, _, frames = flatten_steps(*(np.zeros((1, *s.shape), s.dtype) for s in _spaces(env)))
    return names if frames is None else None


def _obstacle(episodes: Episodes, env: VectorEnv) -> str:
    if not (names := _columns(env)):
        return "a policy can be cloned only from codes or vectors, and not from frames"
    missing = [name for name in names if name not in episodes.names]
    return f"to be cloned, the episodes need the feature {missing[0]!r}" if missing else ""


def _steps_of(episodes: Episodes, env: VectorEnv) -> list[np.ndarray]:
    """The observations and the actions, shaped as the environment has them."""
    if obstacle := _obstacle(episodes, env):
        raise InputError(obstacle)
    spaces, position = _spaces(env), list(episodes.names).index
    table = episodes.features[:, [*map(position, _columns(env) or ())]]
    parts = np.split(table, [int(np.prod(spaces[0].shape))], axis=1)
    return [x.reshape(-1, *s.shape).astype(s.dtype) for x, s in zip(parts, spaces, strict=True)]


@jax.jit
def _imitate(actor: Actor, scaler: Scaler, seen: Array, draws: Array, key: Array) -> Actor:
    def loss(actor: Actor, rows: tuple[Array, Array]) -> Array:
        return -actor.floored(LEAST_SD)(rows[0]).log_prob(rows[1]).mean()

    optimiser = optax.adam(2e-3)
    state = actor, optimiser.init(actor)
    actor, _ = descend(loss, optimiser, state, (scaler(seen), draws), key, PASSES, BATCH)
    return actor.floored(LEAST_SD)
