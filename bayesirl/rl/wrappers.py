"""Gymnasium wrappers that swap in a learned reward."""

from __future__ import annotations

import copy
import os
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsFloat

import gymnasium as gym
import jax
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from bayesirl.data.episodes import Episodes
from bayesirl.data.rollouts import flatten_steps
from bayesirl.decisions.risk import gaussian_shortfall
from bayesirl.envs.autoreset import autoreset_mode, check_vector, time_limit
from bayesirl.errors import InputError, check_pessimism
from bayesirl.forking import forked_after_jax
from bayesirl.models.reward_network import RewardNetwork, centred
from bayesirl.rl.pessimism import Pessimist
from bayesirl.rl.remote import Remote

if TYPE_CHECKING:
    from bayesirl.runs.rank_run import RankRun


class StepReward:
    """The reward for a batch of observations and the actions taken on seeing them.

    With a `risk`, it is the CVaR of the mean reward over `horizon` such steps. Noise averages out
    over them and an error in μ does not, so its variance is noise²/horizon + posterior². What that
    takes from a typical fitted step is given back, or a policy would end its episodes to be safe.
    For `pessimism`, see `Pessimist`.
    """

    def __init__(
        self,
        run: RankRun,
        risk: float,
        horizon: float | np.ndarray,
        pessimism: float,
        copies: int,
    ) -> None:
        self._run, self._shortfall = run, gaussian_shortfall(risk)
        self._horizon = np.asarray(horizon, float)
        self._remote: Remote | None = None
        if not (self._horizon > 0).all():
            raise InputError(f"the horizon must be positive, not {horizon}")
        if risk:
            run.check_posterior("a risk-averse reward")
            if "step_sd" not in run.info:
                raise InputError("this run does not record its steps' uncertainty; fit it again")
        check_pessimism(pessimism, risk)
        self.pessimist = (
            Pessimist(run.head, run.reference, pessimism, copies) if pessimism else None
        )

    def __call__(
        self, observations: Any, actions: Any, real: np.ndarray, ended: np.ndarray
    ) -> np.ndarray:
        features, names, codes, frames = flatten_steps(observations, actions)
        steps = Episodes(["live"], np.array([0, len(features)]), features, names, codes, frames)
        rows = self._elsewhere()(steps) if forked_after_jax() else _rows(self._run.network, steps)
        head = self._run.head
        if self.pessimist:
            return self.pessimist(rows, real, ended)
        if not self._shortfall:
            return centred(rows, head.centre) @ head.mean
        mean, noise, posterior = head.moments(rows).T
        excess = self._spread(noise, posterior) - self._spread(**self._run.info["step_sd"])
        return mean - self._shortfall * excess

    def close(self) -> None:
        if self._remote:
            self._remote.close()
        self._remote = None

    def _elsewhere(self) -> Remote:
        if not self._remote or self._remote.owner != os.getpid():
            # Built anew from the saved arrays, it holds nothing of this process's JAX.
            network = self._run.with_trunk(self._run.network.module.trunk).network
            self._remote = Remote(partial(_rows, network))
        return self._remote

    def _spread(self, noise: Any, posterior: Any) -> Any:
        return np.sqrt(noise**2 / self._horizon + posterior**2)


class _Books:
    """What both wrappers keep for each copy: what it last saw, and what it has truly earned."""

    env: Any

    def _open_books(
        self,
        run: RankRun,
        risk: float,
        horizon: int | None,
        pessimism: float,
        actions: gym.Space,
        copies: int,
    ) -> None:
        if run.info["kind"] != "ranks":
            raise InputError(f"a learned reward needs a ranks run, not a {run.info['kind']} run")
        limit = time_limit(self.env) if risk and horizon is None else np.inf
        usual = np.where(np.isfinite(limit), limit, run.info["length"])
        self._reward = StepReward(
            run, risk, usual if horizon is None else horizon, pessimism, copies
        )
        self._actions, self._so_far = actions, np.zeros(copies)
        self._resetting = np.zeros(copies, bool)
        self.true_returns: list[float] = []

    def _start(self, observations: Any, chosen: Any) -> None:
        self._seen, self._so_far[chosen], self._resetting[chosen] = observations, 0, False
        if self._reward.pessimist:
            self._reward.pessimist.restart(chosen)

    def _pay(self, actions: Any, observations: Any, true: Any, ended: np.ndarray) -> np.ndarray:
        learned = self._reward(self._seen, _within(actions, self._actions), ~self._resetting, ended)
        self._seen = observations
        self._so_far += true
        self.true_returns += self._so_far[ended].tolist()
        self._so_far[ended] = 0
        return learned


class LearnedReward(_Books, gym.Wrapper, gym.utils.RecordConstructorArgs):
    """An environment that pays the reward of a run, and keeps its own reward to itself.

    Args:
        env: With the observations and actions that the run was fitted to.
        run: From `fit_ranks` or `load`.
        risk: 0 pays the mean. Nearer to 1, it pays less where noise and ignorance are greater
            than in the steps that were fitted.
        horizon: The steps that noise averages out over: by default the environment's time limit,
            or else the length of the items that were ranked.
        pessimism: In place of `risk`, pay so as to raise a bound this many posterior sds below the
            policy's expected gain over the best episodes that were fitted. 1 is a good start.
            The reward then follows the policy, so old steps should not be replayed.

    Attributes:
        true_returns: Of each episode that has ended, in order.
    """

    def __init__(
        self,
        env: gym.Env,
        run: RankRun,
        risk: float = 0.0,
        horizon: int | None = None,
        *,
        pessimism: float = 0.0,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, run=run, risk=risk, horizon=horizon, pessimism=pessimism, _disable_deepcopy=True
        )
        gym.Wrapper.__init__(self, env)
        self._open_books(run, risk, horizon, pessimism, env.action_space, copies=1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._start(_one_row(observation), slice(None))
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, true, terminated, truncated, info = self.env.step(action)
        ended = np.array([terminated or truncated], bool)
        learned = self._pay(_one_row(action), _one_row(observation), float(true), ended)
        return observation, float(learned[0]), terminated, truncated, info

    def close(self) -> None:
        self._reward.close()
        self.env.close()


class VectorLearnedReward(_Books, VectorWrapper):
    """`LearnedReward` for a vector environment, however it resets."""

    def __init__(
        self,
        env: VectorEnv,
        run: RankRun,
        risk: float = 0.0,
        horizon: int | None = None,
        *,
        pessimism: float = 0.0,
    ) -> None:
        check_vector(env)
        super().__init__(env)
        self._open_books(run, risk, horizon, pessimism, env.single_action_space, env.num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        chosen = (options or {}).get("reset_mask", slice(None))
        observations, info = self.env.reset(seed=seed, options=options)
        self._start(copy.deepcopy(observations), chosen)
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, true, terminated, truncated, info = self.env.step(actions)
        ended = np.asarray(terminated | truncated, bool)
        learned = self._pay(actions, copy.deepcopy(observations), true, ended)
        learned[self._resetting] = 0
        self._resetting = ended & (autoreset_mode(self.env, info) is AutoresetMode.NEXT_STEP)
        return observations, learned, terminated, truncated, info

    def close(self, **kwargs: Any) -> None:
        self._reward.close()
        self.env.close(**kwargs)


def _rows(network: RewardNetwork, steps: Episodes) -> np.ndarray:
    return next(network.per_step(steps, np.arange(size := len(steps.features)), size))


def _one_row(value: Any) -> Any:
    return jax.tree.map(lambda x: np.array(x)[None], value, is_leaf=lambda x: isinstance(x, list))


def _within(actions: Any, space: gym.Space) -> Any:
    """Otherwise a learner could be paid without limit for actions beyond the bounds."""
    if isinstance(space, gym.spaces.Box):
        return np.clip(actions, space.low, space.high)
    return np.asarray(actions) if isinstance(actions, list) else actions
