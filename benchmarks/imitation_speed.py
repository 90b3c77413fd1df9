"""Time to the same held-out accuracy as `imitation`'s preference trainer.

    python benchmarks/imitation_speed.py OTHER_PYTHON

OTHER_PYTHON has `imitation` installed. Both train T-REX's loss on the same two hidden layers of 256
and the same 5,000 pairs of 50 steps. Each timing is in a new process, after imports.
"""

import json
import subprocess
import sys
import time
import warnings

import numpy as np

EPISODES, STEPS, FEATURES, PAIRS, LENGTH = 24, 1000, 14, 5000, 50


def make_data(seed):
    """Smooth random episodes, and pairs of snippets as first steps, the better one first."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(STEPS, EPISODES, FEATURES))
    for step in range(1, STEPS):
        x[step] = 0.9 * x[step - 1] + 0.19**0.5 * x[step]
    x = x.swapaxes(0, 1).reshape(-1, FEATURES).astype(np.float32)
    reward = x[:, 0] - x[:, 1] ** 2 / 2 + np.sin(2 * x[:, 2]) + x[:, 3] * x[:, 4] / 2
    start = STEPS * rng.integers(EPISODES, size=(PAIRS, 2))
    start += rng.integers(STEPS - LENGTH, size=(PAIRS, 2))
    better_first = np.argsort(-snippet_sums(reward, start), axis=1)
    return x, np.take_along_axis(start, better_first, axis=1)


def snippet_sums(values, start):
    running = np.append(0, np.cumsum(values, dtype=float))
    return running[start + LENGTH] - running[start]


def accuracy(reward_of):
    x, start = make_data(1)
    return float((np.diff(snippet_sums(reward_of(x), start)) < 0).mean())


def theirs(learning_rate):
    """Seconds and accuracy after each tenth of an epoch, for three epochs."""
    import gymnasium as gym
    import torch
    from imitation.algorithms import preference_comparisons as pc
    from imitation.data.types import TrajectoryWithRew
    from imitation.rewards.reward_nets import BasicRewardNet

    x, start = make_data(0)
    space, none = gym.spaces.Box(-np.inf, np.inf, (FEATURES,)), np.zeros((LENGTH, 1), np.float32)
    torch.manual_seed(0)
    net = BasicRewardNet(space, gym.spaces.Box(-1, 1), use_action=False, hid_sizes=(256, 256))
    trainer = pc.BasicRewardTrainer(
        pc.PreferenceModel(net),
        pc.CrossEntropyRewardLoss(),
        np.random.default_rng(0),
        lr=learning_rate,
    )

    def snippet(s):
        return TrajectoryWithRew(x[s : s + LENGTH + 1], none, None, False, none[:, 0])

    seconds, history = 0.0, []
    for part in np.array_split(start, 10) * 3:
        dataset = pc.PreferenceDataset()
        dataset.push([(snippet(a), snippet(b)) for a, b in part], np.ones(len(part), np.float32))
        began = time.perf_counter()
        trainer.train(dataset)
        seconds += time.perf_counter() - began
        history.append((seconds, accuracy(lambda x: net.mlp(torch.tensor(x)).detach().numpy())))
    return history


def ours(updates):
    """The whole of `fit_ranks`, compilation and validation included."""
    import bayesirl as bi
    from bayesirl.envs import Rankings
    from bayesirl.models import MLP

    def episodes_of(x):
        return bi.episodes_from_arrays(list(x.reshape(EPISODES, STEPS, FEATURES)))

    x, start = make_data(0)
    episodes, (episode, step) = episodes_of(x), np.divmod(start.ravel(), STEPS)
    pairs = Rankings.from_pairs(episodes, episode.reshape(-1, 2))
    pairs = Rankings(**vars(pairs) | {"window": np.column_stack([step, step + LENGTH])})
    fit, options = bi.fit_ranks, {"model": "t-rex", "reward": MLP((256, 256), "relu")}
    warnings.simplefilter("ignore", bi.ConvergenceWarning)
    began = time.perf_counter()
    run = fit(
        episodes, pairs, inference="point", training=bi.Training(updates=int(updates)), **options
    )
    seconds = time.perf_counter() - began
    return seconds, accuracy(lambda x: run.score(episodes_of(x), per_step=True)["mean"].values)


def measure(python, function, argument):
    done = subprocess.run(
        [python, __file__, function, str(argument)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


if len(sys.argv) == 3:
    print(json.dumps({"theirs": theirs, "ours": ours}[sys.argv[1]](float(sys.argv[2]))))
else:
    other = [point for rate in (1e-3, 3e-3) for point in measure(sys.argv[1], "theirs", rate)]
    mine = [measure(sys.executable, "ours", updates) for updates in (10, 20, 30, 35, 40, 50)]
    print(
        f"best accuracy: imitation {max(a for _, a in other):.3f}, bayesirl {max(a for _, a in mine):.3f}"
    )
    for target in 0.85, 0.87, 0.88, max(a for _, a in other):
        slow, fast = (
            min((s for s, a in run if a >= target), default=np.nan) for run in (other, mine)
        )
        print(
            f"to {target:.3f}: imitation {slow:.1f} s, bayesirl {fast:.1f} s, ratio {slow / fast:.1f}"
        )
