"""Gymnasium wrappers that swap in a learned reward."""

import copy
from typing import TYPE_CHECKING, Any, SupportsFloat

import gymnasium as gym
import jax
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from bayesirl.data.rollouts import flatten_steps
from bayesirl.envs.episodes import Episodes
from bayesirl.errors import InputError
from bayesirl.planning.risk import gaussian_shortfall
from bayesirl.results.reward import centred

if TYPE_CHECKING:
    from bayesirl.results.ranks import RankRun


class StepReward:
    """The reward for a batch of observations and the actions taken on seeing them.

    With a `risk`, it is the CVaR of the mean reward over `horizon` such steps. Noise averages out
    over them and an error in μ does not, so its variance is noise²/horizon + posterior². What that
    takes from a typical fitted step is given back, or a policy would end its episodes to be safe.
    """

    def __init__(self, run: "RankRun", risk: float, horizon: int | None) -> None:
        if run.info["kind"] != "ranks":
            raise InputError(f"a learned reward needs a ranks run, not a {run.info['kind']} run")
        self._run, self._shortfall = run, gaussian_shortfall(risk)
        self._horizon = run.info["length"] if horizon is None else horizon
        if not self._horizon > 0:
            raise InputError(f"the horizon must be positive, not {horizon}")
        if risk:
            run.check_posterior("a risk-averse reward")
            if "step_sd" not in run.info:
                raise InputError("this run does not record its steps' uncertainty; fit it again")

    def __call__(self, observations: Any, actions: Any) -> np.ndarray:
        features, names, codes, frames = flatten_steps(observations, actions)
        steps = Episodes(
            ["live"], np.array([0, size := len(features)]), features, names, codes, frames
        )
        rows = next(self._run.network.per_step(steps, np.arange(size), size))
        head = self._run.head
        if not self._shortfall:
            return centred(rows, head.centre) @ head.mean
        mean, noise, posterior = head.moments(rows).T
        excess = self._spread(noise, posterior) - self._spread(**self._run.info["step_sd"])
        return mean - self._shortfall * excess

    def _spread(self, noise: Any, posterior: Any) -> Any:
        return np.sqrt(noise**2 / self._horizon + posterior**2)


class LearnedReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """An environment that pays the reward of a run, and keeps its own reward to itself.

    Args:
        env: With the observations and actions that the run was fitted to.
        run: From `fit_ranks` or `load`.
        risk: 0 pays the mean. Nearer to 1, it pays less where noise and ignorance are greater
            than in the steps that were fitted.
        horizon: The steps that noise averages out over: by default the environment's time limit,
            or else the length of the items that were ranked.

    Attributes:
        true_returns: Of each episode that has ended, in order.
    """

    def __init__(
        self, env: gym.Env, run: "RankRun", risk: float = 0.0, horizon: int | None = None
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, run=run, risk=risk, horizon=horizon, _disable_deepcopy=True
        )
        gym.Wrapper.__init__(self, env)
        self._reward = StepReward(run, risk, _time_limit(env) if horizon is None else horizon)
        self.true_returns: list[float] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._seen, self._so_far = _one_row(observation), 0.0
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, true, terminated, truncated, info = self.env.step(action)
        learned = self._reward(self._seen, _within(_one_row(action), self.action_space))
        self._seen, self._so_far = _one_row(observation), self._so_far + float(true)
        if terminated or truncated:
            self.true_returns.append(self._so_far)
        return observation, float(learned[0]), terminated, truncated, info


class VectorLearnedReward(VectorWrapper):
    """`LearnedReward` for a vector environment, however it resets."""

    def __init__(
        self, env: VectorEnv, run: "RankRun", risk: float = 0.0, horizon: int | None = None
    ) -> None:
        super().__init__(env)
        first = getattr(env.unwrapped, "envs", [env])[0]
        self._reward = StepReward(run, risk, _time_limit(first) if horizon is None else horizon)
        self._late = AutoresetMode(env.metadata["autoreset_mode"]) == AutoresetMode.NEXT_STEP
        self._so_far, self._resetting = np.zeros(env.num_envs), np.zeros(env.num_envs, bool)
        self.true_returns: list[float] = []

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        chosen = (options or {}).get("reset_mask", slice(None))
        observations, info = self.env.reset(seed=seed, options=options)
        self._seen = copy.deepcopy(observations)
        self._so_far[chosen], self._resetting[chosen] = 0, False
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, true, terminated, truncated, info = self.env.step(actions)
        learned = self._reward(self._seen, _within(actions, self.single_action_space))
        learned[self._resetting] = 0
        self._seen, ended = copy.deepcopy(observations), terminated | truncated
        self._so_far += true
        self.true_returns += self._so_far[ended].tolist()
        self._so_far[ended], self._resetting = 0, ended & self._late
        return observations, learned, terminated, truncated, info


def _time_limit(env: gym.Env | VectorEnv) -> int | None:
    return env.spec and env.spec.max_episode_steps  # type: ignore[return-value]


def _one_row(value: Any) -> Any:
    return jax.tree.map(lambda x: np.array(x)[None], value, is_leaf=lambda x: isinstance(x, list))


def _within(actions: Any, space: gym.Space) -> Any:
    """Otherwise a learner could be paid without limit for actions beyond the bounds."""
    if isinstance(space, gym.spaces.Box):
        return np.clip(actions, space.low, space.high)
    return np.asarray(actions) if isinstance(actions, list) else actions
