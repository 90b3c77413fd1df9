"""The control tasks of the GR-IRL paper, and any that Gymnasium knows, as vector environments."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import SyncVectorEnv, VectorEnv

from bayesirl.errors import InputError, import_extra

MUJOCO = "hopper", "halfcheetah", "ant"
TASKS = (*MUJOCO, "breakout")

# The time limit of an environment that has none.
LONGEST = 2000
# Images are thinned to at most this many pixels a side. A policy's convolutions need so many.
WIDEST, NARROWEST = 105, 36


def check_task(name: str) -> None:
    """Refuse a task that is unknown, has spaces that will not do, or lacks its simulator."""
    if name in TASKS:
        import_extra(*(("mujoco", "mujoco") if name in MUJOCO else ("ale_py", "atari")), name)
    else:
        _registered(name, None).close()


def make_task(name: str, copies: int = 16, render: bool = False) -> VectorEnv:
    """`hopper`, `halfcheetah`, `ant`, `breakout` or a Gymnasium id, as a reward may see it.

    Args:
        render: Whether its copies can draw themselves, for clips.
    """
    mode = "rgb_array" if render else None
    if name not in TASKS:
        return SyncVectorEnv([partial(_registered, name, mode)] * copies)
    check_task(name)
    if name == "breakout":
        from bayesirl.envs.breakout import make_breakout

        return SyncVectorEnv([partial(make_breakout, mode)] * copies)
    from bayesirl.envs.locomotion import BODIES

    return BODIES[name](copies, mode)


def check_actions(space: gym.Space) -> None:
    if not (isinstance(space, Discrete) or (isinstance(space, Box) and space.dtype.kind in "fiu")):
        raise InputError(f"actions must be Discrete or a Box of numbers, not {space}")


def read_ram(env: VectorEnv, whole: bool = False) -> np.ndarray:
    """[copies, n]: Breakout's ball and paddle; or the `whole` memory, as for any other Atari.

    The memory holds the score, so no reward is shown it.
    """
    copies: Any = getattr(env.unwrapped, "envs", [env])
    if not hasattr(copies[0].unwrapped, "ale"):
        raise InputError("the policy looks at RAM, and this is not an Atari in a SyncVectorEnv")
    if whole or not copies[0].has_wrapper_attr("ball_and_paddle"):
        return np.array([copy.unwrapped.ale.getRAM() for copy in copies])
    return np.array([copy.get_wrapper_attr("ball_and_paddle") for copy in copies], np.float32)


def _registered(name: str, render_mode: str | None) -> gym.Env:
    """With a time limit, and observations that are a code, a vector or two small grey frames."""
    if name.startswith("ALE/"):
        ale = import_extra("ale_py", "atari", name)
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    options: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
    try:
        env = gym.make(name, disable_env_checker=True, **options)
    except (gym.error.Error, ImportError, ValueError) as error:
        raise InputError(
            f"the task must be one of {', '.join(TASKS)}, or a Gymnasium id that can be made, and "
            f"{name!r} is not: {error}"
        ) from None
    try:
        check_actions(env.action_space)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if not (env.spec and env.spec.max_episode_steps):
        env = wrappers.TimeLimit(env, LONGEST)
    space: Any = env.observation_space
    if isinstance(space, Discrete) or (isinstance(space, Box) and len(space.shape) == 1):
        return env
    if isinstance(space, Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3):
        shrink = partial(_grey, stride=-(-max(space.shape) // WIDEST))
        if min(shape := shrink(space.low).shape) >= NARROWEST:
            env = wrappers.TransformObservation(env, shrink, Box(0, 255, shape, np.uint8))
            return wrappers.FrameStackObservation(env, 2)
    if not space.is_np_flattenable:
        raise InputError(f"{name}: observations must be numbers of a fixed size, not {space}")
    return wrappers.FlattenObservation(env)


def _grey(image: np.ndarray, stride: int) -> np.ndarray:
    image = np.atleast_3d(image)
    image = np.moveaxis(image, np.argmin(image.shape), 0)
    return image[:, ::stride, ::stride].mean(0).astype(np.uint8)
