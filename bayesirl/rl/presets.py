"""How policies are trained and read for the built-in tasks."""

import os

import jax

from bayesirl.envs.tasks import MUJOCO, make_task
from bayesirl.rl.learner import TRPO
from bayesirl.rl.policy import Policy

SETTINGS = {
    # It falls long after the hop that doomed it.
    "hopper": TRPO(batch=4096, discount=0.995),
    "breakout": TRPO(entropy=0.01),
}


def settings_for(task: str) -> TRPO:
    return SETTINGS.get(task, TRPO())


def uses_ram(task: str, pixels: bool | None) -> bool:
    """Unless told, an Atari's policy sees pixels on a GPU and its memory on a CPU."""
    pixels = jax.default_backend() != "cpu" if pixels is None else pixels
    return task not in MUJOCO and not pixels


def load_for_task(path: str | os.PathLike[str], task: str) -> Policy:
    """A saved policy, checked against a task. One for Ant may expect the contact forces too."""
    policy, env = Policy.load(path), make_task(task, 1)
    observations, _ = env.reset()
    policy = policy.first_inputs(observations.shape[1]) if task == "ant" else policy
    policy.check(env, observations)
    return policy
