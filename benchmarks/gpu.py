"""Seconds for one job, compilation included, on whichever device JAX takes by default.

python benchmarks/gpu.py DATA JOB

Run it again with JAX_PLATFORMS=cpu to compare.
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import jax
import numpy as np

import bayesirl as bi
from bayesirl.rl.presets import settings_for

data, job = Path(sys.argv[1]), sys.argv[2]


def routes(trips, model=None):
    network = bi.read_network(data / "shanghai/links.csv", nodes=data / "shanghai/nodes.csv")
    run = bi.fit_routes(network, data / f"shanghai/train_{trips}.csv", model=model)
    return f"log_prob {run.score(data / 'shanghai/test.csv')['log_prob'].mean():.3f}"


def delivery():
    episodes = bi.read_episodes(data / "delivery/episodes.csv")
    run = bi.fit_ranks(episodes, data / "delivery/train.csv")
    return f"log_prob {run.evaluate(episodes, data / 'delivery/test.csv')['log_prob']:.3f}"


def network_reward():
    """An MLP for 200,000 steps."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 100, 14)).astype(np.float32)
    returns = (x[..., 0] - x[..., 1] ** 2 / 2 + np.sin(2 * x[..., 2])).sum(1)
    pairs = rng.choice(2000, (5000, 2))
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    pairs = np.take_along_axis(pairs, np.argsort(-returns[pairs]), 1)
    episodes = bi.episodes_from_arrays(list(x))
    run = bi.fit_ranks(episodes, bi.envs.Rankings.from_pairs(episodes, pairs), reward="mlp")
    return f"correlation {np.corrcoef(run.score(episodes)['mean'], returns)[0, 1]:.3f}"


def policy(task, steps):
    learned = bi.train_policy(bi.envs.make_task(task), steps, settings_for(task))
    return f"return {learned.episodes['return'].tail(50).mean():.1f}"


JOBS = {
    "mixture-100": partial(routes, 100),
    "mixture-10000": partial(routes, 10000),
    "rbirl-1000": partial(routes, 1000, "rbirl"),
    "delivery": delivery,
    "mlp": network_reward,
    "vector-policy": partial(policy, "Pendulum-v1", 200_000),
    "pixel-policy": partial(policy, "breakout", 40_000),
}
warnings.simplefilter("ignore", bi.ConvergenceWarning)
device, began = jax.default_backend(), time.perf_counter()
result = JOBS[job]()
print(f"{job} with a {device}: {time.perf_counter() - began:.1f} s, {result}")
