"""Fixed lengths of experience from a vector environment."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from bayesirl.envs.autoreset import autoreset_mode, check_vector
from bayesirl.errors import InputError
from bayesirl.rl.policy import Policy, to_actions


class Rollout(NamedTuple):
    """Arrays [time, copies, ...]. `seen` has one more row, and `resetting` marks no real step."""

    seen: Any
    draw: Any
    reward: Any
    terminated: Any
    ended: Any
    resetting: Any


class Collector:
    """Steps an environment with a policy, and keeps count of the real steps and episodes."""

    def __init__(self, env: VectorEnv, seed: int) -> None:
        check_vector(env)
        _check_resets(env, {})
        self.env, self.steps, self.episodes = env, 0, list[tuple[int, int, float]]()
        # Copies take consecutive seeds, so runs with neighbouring seeds would share most of them.
        self.observations, info = env.reset(seed=int(np.random.default_rng(seed).integers(2**30)))
        self._atari, self._lives = {"lives", "frame_number"} <= info.keys(), info.get("lives", 0)
        self._ended = np.zeros(env.num_envs, bool)
        self._length, self._return = np.zeros(env.num_envs, int), np.zeros(env.num_envs)

    def collect(self, policy: Policy, length: int, rng: np.random.Generator) -> Rollout:
        env, rows = self.env, []
        seen = [np.array(policy.sees(env, self.observations))]
        for _ in range(length):
            draw, resetting = policy.sample(seen[-1], rng), self._ended
            step = env.step(to_actions(draw, env.single_action_space))
            self.observations, reward, terminated, truncated, info = step
            _check_resets(env, info)
            seen.append(np.array(policy.sees(env, self.observations)))
            self._ended = terminated | truncated
            lost = self._lost_a_life(info)
            rows.append((draw, np.array(reward), terminated | lost, self._ended | lost, resetting))
            self.steps += env.num_envs - int(resetting.sum())
            self._length += ~resetting
            self._return += np.where(resetting, 0, reward)
            for i in np.flatnonzero(self._ended):
                self.episodes.append((self.steps, self._length[i], self._return[i]))
                self._length[i] = self._return[i] = 0
        return Rollout(np.array(seen), *map(np.array, zip(*rows, strict=True)))

    def _lost_a_life(self, info: dict[str, Any]) -> Any:
        """As is usual on an Atari, the learner takes that for the end of an episode."""
        if not self._atari:
            return False
        before, self._lives = self._lives, np.array(info["lives"])
        return self._lives < before


def _check_resets(env: VectorEnv, info: dict[str, Any]) -> None:
    if autoreset_mode(env, info) is not AutoresetMode.NEXT_STEP:
        raise InputError("the environment must reset on the next step, as is the default")
