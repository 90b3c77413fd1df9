"""The control tasks of the GR-IRL paper, as Gymnasium environments."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import FrameStackObservation, TransformAction, TransformObservation

from bayesirl.errors import InputError, check_choice, import_extra

MUJOCO = "hopper", "halfcheetah", "ant"
TASKS = (*MUJOCO, "breakout")

# Every other pixel of the court, which leaves out the score and the lives above it.
COURT = np.s_[32:200:2, 8:152:2]
# ALE's FIRE, RIGHTFIRE and LEFTFIRE. Holding fire serves at once, so a policy that is paid for
# each step cannot collect for ever by never serving.
PADDLE = 1, 11, 12


def check_task(name: str) -> None:
    """Refuse a task that is unknown, or whose simulator is not installed."""
    check_choice("task", name, TASKS)
    import_extra(*(("mujoco", "mujoco") if name in MUJOCO else ("ale_py", "atari")), name)


def make_task(name: str, copies: int = 16) -> VectorEnv:
    """`hopper`, `halfcheetah`, `ant` or `breakout`, with observations that a reward may see."""
    check_task(name)
    if name == "breakout":
        return SyncVectorEnv([_breakout] * copies)
    from bayesirl.envs.locomotion import BODIES

    return BODIES[name](copies)


def read_ram(env: VectorEnv) -> np.ndarray:
    """[copies, 128], the memory of each Atari. It holds the score, so no reward is shown it."""
    games = [getattr(copy.unwrapped, "ale", None) for copy in getattr(env.unwrapped, "envs", [env])]
    if not all(games):
        raise InputError("the policy looks at RAM, and this is not an Atari in a SyncVectorEnv")
    return np.array([game.getRAM() for game in games if game])


class _RandomStart(gym.Wrapper):
    """The game is deterministic, so each episode begins with a few random moves."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        for action in self.np_random.choice([0, 3, 4], self.np_random.integers(16)):
            observation, *_, info = self.env.step(action)
        return observation, info


def _breakout() -> gym.Env:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = gym.make(
        "ALE/Breakout-v5",
        obs_type="grayscale",
        repeat_action_probability=0.0,
        full_action_space=True,
        max_episode_steps=5000,
        disable_env_checker=True,
    )
    env = TransformAction(_RandomStart(env), PADDLE.__getitem__, gym.spaces.Discrete(len(PADDLE)))
    env = TransformObservation(env, lambda x: x[COURT], gym.spaces.Box(0, 255, (84, 72), np.uint8))
    return FrameStackObservation(env, 2)
