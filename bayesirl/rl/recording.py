"""Whole episodes of a policy."""

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from bayesirl.data.episodes import Recording
from bayesirl.envs.autoreset import autoreset_mode, check_vector
from bayesirl.errors import InputError
from bayesirl.rl.policy import Policy, to_actions


def record(env: VectorEnv, policy: Policy, episodes: int, seed: int = 0) -> list[Recording]:
    """Episodes with actions drawn from the policy. The environment must end them.

    Each copy gives its first episode after a reset, since the first to end would be the short ones.
    """
    check_vector(env)
    if episodes < 1:
        raise InputError(f"there must be at least one episode, not {episodes}")
    rng, found = np.random.default_rng([seed, 1]), list[Recording]()
    while len(found) < episodes:
        observations, _ = env.reset(seed=_reset_seed(env, seed, len(found)))
        policy.check(env, observations)
        # Everything is copied, since an environment may write each step over the last.
        wanted = range(env.num_envs)[: episodes - len(found)]
        going = {i: [[np.array(observations[i])], [], []] for i in wanted}
        ended = {}
        while going:
            draws = policy.sample(policy.sees(env, observations), rng)
            actions = to_actions(draws, env.single_action_space)
            observations, rewards, terminated, truncated, info = env.step(actions)
            over, mode = np.asarray(terminated | truncated, bool), autoreset_mode(env, info)
            for i in list(going):
                for column, values in zip(going[i], (observations, actions, rewards), strict=True):
                    column.append(np.array(values[i]))
                if over[i]:
                    if mode is AutoresetMode.SAME_STEP:  # It shows the next episode's start.
                        going[i][0][-1] = np.array(info["final_obs"][i], observations.dtype)
                    seen, taken, paid = map(np.array, going.pop(i))
                    ended[i] = Recording(seen, taken, paid, bool(terminated[i]))
            if mode is AutoresetMode.DISABLED and over.any():
                observations, _ = env.reset(options={"reset_mask": over})
        found += [ended[i] for i in sorted(ended)]
    return found


def film(env: VectorEnv, seed: int, episode: int, actions: np.ndarray, start: int) -> np.ndarray:
    """Rendered frames, from step `start` on, of an episode that `record` gave with this seed.

    It is played again, so the environment must do the same when given the same seed and actions.
    """
    if not (copies := getattr(env.unwrapped, "envs", None)):
        raise InputError("clips need a SyncVectorEnv")
    copy = copies[0]
    copy.reset(seed=_reset_seed(env, seed, episode))
    for action in actions[:start]:
        copy.step(action)
    frames = [np.array(copy.render())]
    for action in actions[start:]:
        copy.step(action)
        frames.append(np.array(copy.render()))
    return np.array(frames)


def _reset_seed(env: VectorEnv, seed: int, episode: int) -> int:
    """A vector environment gives its copies consecutive seeds."""
    batch, copy = divmod(episode, env.num_envs)
    return int(np.random.default_rng([seed, 2, batch]).integers(2**30)) + copy
