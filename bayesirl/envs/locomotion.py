"""Gymnasium's v5 Hopper, HalfCheetah and Ant, with the bookkeeping done for all copies at once.

Done one copy at a time, it takes up to half of a step. Gymnasium still builds and resets them.
"""

import logging
from functools import partial
from typing import Any, ClassVar

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.vector import SyncVectorEnv


class Locomotion(SyncVectorEnv):
    """Pays for speed and for being upright, less a cost of effort. `info` is empty."""

    registered: ClassVar[str]
    options: ClassVar[dict[str, Any]] = {}
    effort: ClassVar[float]
    upright: ClassVar[float] = 1.0

    def __init__(self, copies: int, render_mode: str | None = None) -> None:
        # MuJoCo warns of deprecations in Gymnasium's models, once a copy, and in a file as well.
        handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(logging.getLogger(__name__).debug)
        try:
            make = partial(gym.make, self.registered, render_mode=render_mode, **self.options)
            super().__init__([make] * copies)
        finally:
            mujoco.set_mju_user_warning(handler)
        self.bodies: list[Any] = [env.unwrapped for env in self.envs]
        for body in self.bodies:
            # One body makes one island, so looking for more only costs time.
            body.model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)
        self._views = {
            name: [getattr(body.data, name) for body in self.bodies]
            for name in ("ctrl", "qpos", "qvel", "xpos", "cfrc_ext")
        }
        self._limit, self._seconds = gym.spec(self.registered).max_episode_steps, self.bodies[0].dt
        self._age, self._ended = np.zeros(copies, int), np.zeros(copies, bool)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        chosen = (options or {}).get("reset_mask", slice(None))
        super().reset(seed=seed, options=options)
        self._age[chosen], self._ended[chosen] = 0, False
        return self.observe(self.read("qpos"), self.read("qvel")), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        before, real, controls = self.distance(), ~self._ended, self._views["ctrl"]
        for body, control, action, going in zip(self.bodies, controls, actions, real, strict=True):
            if going:
                control[:] = action
                self.advance(body)
            else:
                body.reset()
        position, velocity = self.read("qpos"), self.read("qvel")
        healthy = self.healthy(position, velocity)
        gain = (self.distance() - before) / self._seconds + self.upright * healthy
        self._age = (self._age + 1) * real
        terminated, truncated = real & ~healthy, self._age >= self._limit
        self._ended = terminated | truncated
        reward = np.where(real, gain - self.cost(actions), 0)
        return self.observe(position, velocity), reward, terminated, truncated, {}

    def read(self, name: str) -> np.ndarray:
        return np.array(self._views[name])

    def advance(self, body: Any) -> None:
        mujoco.mj_step(body.model, body.data, body.frame_skip)

    def distance(self) -> np.ndarray:
        return self.read("qpos")[:, 0]

    def cost(self, actions: np.ndarray) -> np.ndarray:
        return self.effort * np.square(actions).sum(1)

    def healthy(self, position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        return np.ones(self.num_envs, bool)

    def observe(self, position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        return np.hstack([position[:, 1:], velocity])


class HalfCheetah(Locomotion):
    registered, effort, upright = "HalfCheetah-v5", 0.1, 0.0


class Hopper(Locomotion):
    registered, effort = "Hopper-v5", 1e-3

    def healthy(self, position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        sane = np.abs(np.hstack([position[:, 2:], velocity])).max(1) < 100
        return sane & (position[:, 1] > 0.7) & (np.abs(position[:, 2]) < 0.2)

    def observe(self, position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        return np.hstack([position[:, 1:], velocity.clip(-10, 10)])


class Ant(Locomotion):
    """It does not observe its contact forces, as in the paper's version of the task."""

    registered, effort = "Ant-v5", 0.5
    options: ClassVar[dict[str, Any]] = {"include_cfrc_ext_in_observation": False}

    def advance(self, body: Any) -> None:
        super().advance(body)
        mujoco.mj_rnePostConstraint(body.model, body.data)

    def distance(self) -> np.ndarray:
        return self.read("xpos")[:, 1, 0]

    def cost(self, actions: np.ndarray) -> np.ndarray:
        return super().cost(actions) + 5e-4 * (self.read("cfrc_ext").clip(-1, 1) ** 2).sum((1, 2))

    def healthy(self, position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        sane = np.isfinite(np.hstack([position, velocity])).all(1)
        return sane & (position[:, 2] >= 0.2) & (position[:, 2] <= 1)

    def observe(self, position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        return np.hstack([position[:, 2:], velocity])


BODIES = {"hopper": Hopper, "halfcheetah": HalfCheetah, "ant": Ant}
