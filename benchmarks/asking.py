"""Asking on Pendulum, beside `imitation`'s preference comparisons.

    python benchmarks/asking.py FOLDER OTHER_PYTHON [FIRST_SEED [SEEDS]]

OTHER_PYTHON has `imitation` installed, and uses the settings of its Pendulum tutorial. Both get the
same rater, snippets of the same length and as many steps of training. A run that is in FOLDER is
not repeated.
"""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

TASK, STEPS, LENGTH, ROUNDS, EPISODES = "Pendulum-v1", 200_000, 100, 10, 200
THEIR_ANSWERS, OUR_ANSWERS, MISTAKES = 400, 200, 0.1


def true_return(act):
    """With sampled actions, from the same starts for everyone."""
    env = gym.vector.SyncVectorEnv([lambda: gym.make(TASK)] * EPISODES)
    seen, total = env.reset(seed=10**6)[0], 0
    for _ in range(200):
        seen, reward, *_ = env.step(act(seen))
        total += reward.mean()
    return float(total)


def theirs(seed, answers):
    import torch
    from imitation.algorithms import preference_comparisons as pc
    from imitation.policies.base import FeedForward32Policy, NormalizeFeaturesExtractor
    from imitation.rewards.reward_nets import BasicRewardNet
    from imitation.util.networks import RunningNorm
    from imitation.util.util import make_vec_env
    from stable_baselines3 import PPO

    class Rater(pc.SyntheticGatherer):
        """`SimulatedRater`: their logistic choice, and a share of answers at random."""

        def __call__(self, pairs):
            chosen = super().__call__(pairs)
            slips = rng.random(len(chosen)) < MISTAKES
            return np.where(slips, rng.integers(2, size=len(chosen)), chosen).astype(np.float32)

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    env = make_vec_env(TASK, rng=rng)
    net = BasicRewardNet(env.observation_space, env.action_space, normalize_input_layer=RunningNorm)
    normalised = {
        "features_extractor_class": NormalizeFeaturesExtractor,
        "features_extractor_kwargs": {"normalize_class": RunningNorm},
    }
    tuned = {
        "n_steps": 2048 // env.num_envs,
        "batch_size": 64,
        "ent_coef": 0.01,
        "learning_rate": 2e-3,
        "clip_range": 0.1,
        "gamma": 0.97,
    }
    agent = PPO(
        FeedForward32Policy, env, policy_kwargs=normalised, seed=seed, device="cpu", **tuned
    )
    pc.PreferenceComparisons(
        pc.AgentTrainer(agent, net, env, rng, exploration_frac=0.05),
        net,
        num_iterations=ROUNDS,
        fragmenter=pc.RandomFragmenter(rng, warning_threshold=0),
        preference_gatherer=Rater(rng=rng),
        reward_trainer=pc.BasicRewardTrainer(
            pc.PreferenceModel(net), pc.CrossEntropyRewardLoss(), rng, epochs=3
        ),
        fragment_length=LENGTH,
        initial_epoch_multiplier=4,
    ).train(STEPS, answers)
    return true_return(lambda seen: agent.predict(seen)[0])


def ours(seed, answers, folder):
    import bayesirl as bi

    rater, env = bi.SimulatedRater(mistakes=MISTAKES), bi.envs.make_task(TASK)
    sizes = {"rounds": ROUNDS, "questions": answers // ROUNDS, "steps": STEPS // ROUNDS}
    policy = bi.ask(env, folder, rater, length=LENGTH, seed=seed, **sizes).policy
    rng = np.random.default_rng(seed)
    return true_return(lambda seen: 2 * policy.sample(seen, rng).clip(-1, 1))


if sys.argv[1] == "--theirs":
    Path(sys.argv[4]).write_text(json.dumps(theirs(int(sys.argv[2]), int(sys.argv[3]))))
    sys.exit()

import pandas as pd  # noqa: E402

from bayesirl.experiments.summary import interval  # noqa: E402

(folder := Path(sys.argv[1])).mkdir(exist_ok=True)
first, count = map(int, [*sys.argv[3:], *(100, 5)[len(sys.argv) - 3 :]])
found = pd.DataFrame(index=range(first, first + count))
for seed in found.index:
    if not (file := folder / f"imitation-{seed}.json").exists():
        command = [sys.argv[2], __file__, "--theirs", str(seed), str(THEIR_ANSWERS), file]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    found.loc[seed, "imitation"] = json.loads(file.read_text())
    found.loc[seed, "bayesirl"] = ours(seed, OUR_ANSWERS, folder / f"bayesirl-{seed}")
found["difference"] = found["bayesirl"] - found["imitation"]
print(found.round(), found.agg(interval), sep="\n")
