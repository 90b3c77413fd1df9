"""How policies are trained and read for a task."""

import os

import numpy as np
from gymnasium.vector import VectorEnv

from bayesirl.envs.autoreset import time_limit
from bayesirl.envs.tasks import make_task
from bayesirl.rl.learner import TRPO
from bayesirl.rl.policy import Policy

SETTINGS = {
    # A fall comes many steps after the bad hop that caused it.
    "hopper": TRPO(max_kl=0.04, discount=0.995),
    "halfcheetah": TRPO(),
    # Noisy actions have a high control cost, and tip the ant over.
    "ant": TRPO(max_kl=0.04, gae_lambda=0.8, start_sd=0.4),
    "breakout": TRPO(entropy=0.01),
}


def settings_for(task: str) -> TRPO:
    return SETTINGS[task] if task in SETTINGS else by_time_limit(make_task(task, 1))


def by_time_limit(env: VectorEnv) -> TRPO:
    """The defaults, but for short episodes, in which it looks ahead a fifth of one."""
    horizon = float((time_limit(env).max() / 5).clip(10, 100))
    return TRPO(
        discount=1 - 1 / horizon, gae_lambda=float(np.interp(horizon, [40, 100], [0.8, 0.95]))
    )


def uses_ram(task: str, pixels: bool | None) -> bool:
    """Breakout's policy learns far sooner from where the ball and paddle are than from pixels."""
    return task == "breakout" and not pixels


def load_for_task(path: str | os.PathLike[str], task: str) -> Policy:
    """A saved policy, checked against a task. One for Ant may expect the contact forces too."""
    policy, env = Policy.load(path), make_task(task, 1)
    observations, _ = env.reset()
    policy = policy.first_inputs(observations.shape[1]) if task == "ant" else policy
    policy.check(env, observations)
    return policy
