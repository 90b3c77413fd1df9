"""Whole episodes of a policy."""

import numpy as np
from gymnasium.vector import VectorEnv

from bayesirl.envs.episodes import Recording
from bayesirl.errors import InputError
from bayesirl.planning.policy import Policy, to_actions


def record(env: VectorEnv, policy: Policy, episodes: int, seed: int = 0) -> list[Recording]:
    """Episodes with actions drawn from the policy. The environment must end them.

    Each copy gives its first episode after a reset, since the first to end would be the short ones.
    """
    if episodes < 1:
        raise InputError(f"there must be at least one episode, not {episodes}")
    rng, found = np.random.default_rng([seed, 1]), list[Recording]()
    while len(found) < episodes:
        observations, _ = env.reset(seed=int(rng.integers(2**30)))
        policy.check(env, observations)
        going = {
            i: [[observations[i]], [], []] for i in range(env.num_envs)[: episodes - len(found)]
        }
        ended = {}
        while going:
            draws = policy.sample(policy.sees(env, observations), rng)
            actions = to_actions(draws, env.single_action_space)
            observations, rewards, terminated, truncated, _ = env.step(actions)
            for i in list(going):
                for column, values in zip(going[i], (observations, actions, rewards), strict=True):
                    column.append(values[i].copy())
                if terminated[i] or truncated[i]:
                    seen, taken, paid = map(np.array, going.pop(i))
                    ended[i] = Recording(seen, taken, paid, bool(terminated[i]))
        found += [ended[i] for i in sorted(ended)]
    return found
