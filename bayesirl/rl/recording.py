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
        observations, _ = env.reset(seed=int(rng.integers(2**30)))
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
