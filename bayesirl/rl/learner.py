"""Train a policy on a Gymnasium vector environment."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from gymnasium.vector import VectorEnv
from jax import Array

from bayesirl.envs.tasks import read_ram
from bayesirl.errors import InputError
from bayesirl.progress import progress
from bayesirl.rl import critic as critics
from bayesirl.rl.collector import Collector, Rollout
from bayesirl.rl.critic import Critic
from bayesirl.rl.policy import Actor, Policy, Scaler, initial_layers, new_actor, to_inputs
from bayesirl.rl.trpo import Experience, trpo_step

# A policy that starts out trained is left alone while a new critic makes this many updates.
WARM_UP = 5
# Over this last share of training, updates shrink to this share of `max_kl`. At full size they
# would keep disturbing a policy that has nothing left to learn.
SETTLING, LAST_KL = 0.3, 0.05


@dataclass(frozen=True)
class TRPO:
    """How to train a policy.

    Attributes:
        batch: The steps between updates, over all copies of the environment.
        max_kl: The most that an update may change the policy, as a mean KL divergence.
        discount: γ.
        gae_lambda: The λ of generalised advantage estimation.
        entropy: A bonus for the policy's entropy, beside advantages with an sd of one.
        start_sd: Of continuous actions, whose bounds are ±1.
    """

    batch: int = 2048
    max_kl: float = 0.02
    discount: float = 0.99
    gae_lambda: float = 0.95
    entropy: float = 0.0
    start_sd: float = 0.5

    def __post_init__(self) -> None:
        positive = min(self.batch, self.max_kl, self.start_sd) > 0 <= self.entropy
        if not (positive and 0 <= self.discount <= 1 and 0 <= self.gae_lambda <= 1):
            raise InputError(f"these settings are out of range: {self}")


@dataclass(frozen=True, eq=False, repr=False)
class Learned:
    """What `train_policy` found.

    Attributes:
        checkpoints: The policy after each number of steps that was asked for.
        episodes: The `step` at which each ended, its `length`, and its `return` as trained on.
    """

    policy: Policy
    checkpoints: dict[int, Policy]
    episodes: pd.DataFrame


class _State(NamedTuple):
    actor: Actor
    critic: Critic
    memory: Any


def train_policy(
    env: VectorEnv,
    steps: int,
    settings: TRPO | None = None,
    *,
    start: Policy | None = None,
    checkpoints: Iterable[int] = (),
    ram: bool = False,
    seed: int = 0,
) -> Learned:
    """Run TRPO on whatever reward the environment gives.

    Args:
        env: A vector environment that resets on the next step, as Gymnasium's do by default.
            Observations are codes, vectors, or frames with their channels first.
        steps: Training ends with the first update after this many. Resets are not counted.
        start: A policy to go on from, such as `clone_policy` gives. It keeps its own scaling of
            observations, and its choice of `ram`.
        checkpoints: Numbers of steps after which to keep the policy.
        ram: Whether the policy sees an Atari's memory, which is far quicker than pixels.
            In the task `breakout` it sees only the ball and the paddle there.
    """
    settings, rng = settings or TRPO(), np.random.default_rng(seed)
    collector = Collector(env, seed)
    keys = jax.random.split(jax.random.key(seed))
    policy = start or _start(collector, ram, settings.start_sd, keys[0])
    policy.check(env, collector.observations)
    state = _with_critic(policy, keys[1])
    kept, due, moments = {}, sorted(checkpoints), np.zeros((3, *np.shape(policy.scaler.mean)))
    with progress("training the policy", steps, "step") as bar:
        while True:
            while due and due[0] <= collector.steps:
                kept[due.pop(0)] = policy
            if collector.steps >= steps:
                break
            rollout = collector.collect(policy, -(-settings.batch // env.num_envs), rng)
            if not np.isfinite(rollout.reward).all():
                raise InputError("the environment gave a reward that is not finite")
            key = jax.random.key(rng.integers(2**32))
            kl_share = min(1.0, LAST_KL + max(1 - collector.steps / steps, 0) / SETTLING)
            for _ in range(WARM_UP * (policy is start)):
                state = _update(state, policy.scaler, rollout, key, settings, 1.0)
                state = state._replace(actor=policy.actor)
            state = _update(state, policy.scaler, rollout, key, settings, kl_share)
            policy = replace(policy, actor=state.actor)
            if rollout.seen.ndim == 3 and not start:
                moments += [(rollout.seen.astype(float) ** k).sum((0, 1)) for k in range(3)]
                policy = replace(policy, scaler=_scaler(moments))
            bar.update(min(collector.steps, steps) - bar.n)
    return Learned(
        policy, kept, pd.DataFrame(collector.episodes, None, ["step", "length", "return"])
    )


def _start(collector: Collector, ram: bool, sd: float, key: Array) -> Policy:
    env = collector.env
    seen = read_ram(env) if ram else to_inputs(collector.observations, env.single_observation_space)
    actor = new_actor(key, shape := seen.shape[1:], env.single_action_space, sd)
    unit = 255.0 if ram or seen.dtype == np.uint8 else 1.0
    scaler = Scaler(np.zeros(shape, np.float32), np.full(shape, unit, np.float32))
    return Policy(actor, jax.device_put(scaler), ram)


def _with_critic(policy: Policy, key: Array) -> _State:
    shape = np.shape(policy.scaler.mean)
    critic = Critic(initial_layers(key, shape, 1, 0.0), jnp.zeros(()), jnp.ones(()))
    return _State(policy.actor, critic, _optimiser(len(shape) == 3).init(critic.layers))


def _scaler(moments: np.ndarray) -> Scaler:
    mean, square = moments[1:] / moments[0]
    sd = np.sqrt(np.maximum(square - mean**2, 0) + 1e-8)
    return jax.device_put(Scaler(mean.astype(np.float32), sd.astype(np.float32)))


def _optimiser(frames: bool) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(3e-4 if frames else 1e-3))


@partial(jax.jit, static_argnames="settings")
def _update(
    state: _State, scaler: Scaler, rollout: Rollout, key: Array, settings: TRPO, kl_share: float
) -> _State:
    def flat(array: Array) -> Array:
        return array.reshape(-1, *array.shape[2:])

    seen, draw, reward, terminated, ended, resetting = rollout
    x, critic = scaler(flat(seen)), state.critic
    value = critic(x).reshape(seen.shape[:2])
    x, weight = x[: reward.size], flat(~resetting) / jnp.maximum((~resetting).sum(), 1)
    advantage = flat(
        critics.advantages(value, reward, terminated, ended, settings.discount, settings.gae_lambda)
    )
    mean, sd = critics.standardise(advantage, weight)
    experience = Experience(x, flat(draw), (advantage - mean) / sd, weight)
    actor, _ = trpo_step(state.actor, experience, kl_share * settings.max_kl, settings.entropy)

    target = flat(value[:-1]) + advantage
    # Gradient steps would be slow to find the level of a reward that hardly varies.
    critic = critic._replace(mean=critic.mean + mean).rescaled(*critics.standardise(target, weight))

    def error(layers: Any, rows: tuple[Array, ...]) -> Array:
        x, target, real = rows
        return jnp.mean(real * ((critic._replace(layers=layers)(x) - target) / critic.sd) ** 2)

    optimiser, data = _optimiser(frames := x.ndim == 4), (x, target, weight > 0)
    epochs, size = (3, 256) if frames else (5, 128)
    start = critic.layers, state.memory
    layers, memory = critics.descend(error, optimiser, start, data, key, epochs, size)
    return _State(actor, critic._replace(layers=layers), memory)
