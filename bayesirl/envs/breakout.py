"""Breakout, with frames that hide the score, and the little of its memory that a policy needs."""

from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FrameStackObservation, TransformAction, TransformObservation

# Every other pixel of the court, which leaves out the score and the lives above it.
COURT = np.s_[32:200:2, 8:152:2]
# ALE's FIRE, RIGHTFIRE and LEFTFIRE. Holding fire serves at once, so a policy that is paid for
# each step cannot collect for ever by never serving.
PADDLE = 1, 11, 12
# The addresses of the paddle's x, and the ball's x and y.
POSITIONS = [72, 99, 101]
# A greater change in one of those is a new serve.
FASTEST = 20


class _Game(gym.Wrapper):
    """The game is deterministic, so each episode begins with a few random moves.

    Attributes:
        ball_and_paddle: Where they are, how they last moved, and how far apart they are across.
    """

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._look(first=True)
        for action in self.np_random.choice([0, 3, 4], self.np_random.integers(16)):
            observation, *_, info = self.step(action)
        return observation, info

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._look()
        return result

    def _look(self, first: bool = False) -> None:
        now = self.unwrapped.ale.getRAM()[POSITIONS].tolist()  # type: ignore[attr-defined]
        before = now if first else self.ball_and_paddle
        moved = [min(max(a - b, -FASTEST), FASTEST) for a, b in zip(now, before, strict=False)]
        self.ball_and_paddle: list[int] = [*now, *moved, now[1] - now[0]]


def make_breakout(render_mode: str | None = None) -> gym.Env:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = gym.make(
        "ALE/Breakout-v5",
        obs_type="grayscale",
        repeat_action_probability=0.0,
        full_action_space=True,
        max_episode_steps=5000,
        disable_env_checker=True,
        render_mode=render_mode,
    )
    env = TransformAction(_Game(env), PADDLE.__getitem__, gym.spaces.Discrete(len(PADDLE)))
    env = TransformObservation(env, lambda x: x[COURT], gym.spaces.Box(0, 255, (84, 72), np.uint8))
    return FrameStackObservation(env, 2)
