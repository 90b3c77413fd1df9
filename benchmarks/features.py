"""Seconds for each feature, through the command and through Python, on generated inputs.

    python benchmarks/features.py small|large [NAME...]

A command's time includes its start-up and its files, and a call's does not. The call runs second,
so it finds JAX's compiled code in the cache.
"""

import contextlib
import logging
import subprocess
import sys
import tempfile
import time
import warnings

import gymnasium as gym
import numpy as np
import osmnx
import pandas as pd

import bayesirl as bi

# Junctions along a side, trips, votes, items voted on, and ranked episodes of 200 steps.
SIZES = {"small": (6, 200, 1000, 20, 32), "large": (20, 4000, 100_000, 500, 512)}
side, n_trips, n_votes, n_items, n_episodes = SIZES[sys.argv[1]]
rng = np.random.default_rng(41)


def write_inputs():
    graph, costs = bi.envs.make_graph(side, seed=41)
    network = bi.read_network(graph)
    osmnx.save_graphml(graph, "city.graphml")
    trips, _ = bi.envs.TripSimulator(network, 1.5 * costs[network.links.index], 5, 41).trips(
        n_trips
    )
    trips.to_frame().to_csv("trips.csv", index=False)
    bi.envs.simulate_gps(trips).to_csv("gps.csv", index=False)

    def pairs(value, count):
        first = rng.integers(len(value), size=count)
        second = (first + rng.integers(1, len(value), count)) % len(value)
        winner = np.where(rng.logistic(value[first] - value[second]) > 0, "first", "second")
        return pd.DataFrame({"first": first, "second": second, "winner": winner})

    votes = pairs(rng.normal(size=n_items), n_votes)
    votes.assign(rater=rng.integers(30, size=n_votes)).to_csv("votes.csv", index=False)
    steps = pd.DataFrame(rng.normal(size=(200 * n_episodes, 4)), columns=[*"abcd"])
    steps.insert(0, "episode", np.arange(len(steps)) // 200)
    steps.to_csv("episodes.csv", index=False)
    value = steps.groupby("episode")["a"].sum().to_numpy() / 10
    pairs(value, 10 * n_episodes).to_csv("pairs.csv", index=False)


def pendulum_run():
    env = gym.make_vec("Pendulum-v1", 16, "sync")
    shown = bi.record(env, bi.train_policy(env, 1).policy, 32)
    episodes = bi.read_episodes(shown)
    scores = bi.envs.Rankings.from_scores(episodes, [one.rewards.sum() for one in shown])
    return bi.fit_ranks(episodes, scores.snippets(500, length=20))


def step(wrap):
    """As many steps as the episodes have, in 16 copies."""
    env = wrap(gym.make_vec("Pendulum-v1", 16, "sync"))
    env.reset(seed=0)
    for action in rng.uniform(-2, 2, (200 * n_episodes // 16, 16, 1)).astype("f4"):
        env.step(action)


def timed(function):
    start = time.perf_counter()
    function()
    return round(time.perf_counter() - start, 2)


def command(line):
    words = [sys.executable, "-m", "bayesirl", *line.split()]
    if (done := subprocess.run(words, capture_output=True, text=True)).returncode not in (0, 3):
        sys.exit(done.stderr)


RANKED = "episodes.csv", "pairs.csv"
FEATURES = {
    "match": (
        "routes match city.graphml gps.csv --out matched.csv",
        lambda: bi.match(bi.read_network("city.graphml"), "gps.csv"),
    ),
    "routes fit": (
        "routes fit city.graphml trips.csv --out roads",
        lambda: bi.fit_routes("city.graphml", "trips.csv"),
    ),
    "load": (None, lambda: bi.load("roads").costs),
    "report": (None, lambda: bi.load("roads").report()),
    "score": ("routes score roads trips.csv", lambda: bi.load("roads").score("trips.csv")),
    "live": (
        "routes score roads trips.csv --live",
        lambda: bi.load("roads").score_live("trips.csv"),
    ),
    "flows": ("routes flows roads --close 7-8-0", lambda: bi.load("roads").flows(close="7-8-0")),
    "simulate": ("routes simulate roads", lambda: bi.load("roads").simulate_trips()),
    "leaderboard": (
        "ranks leaderboard votes.csv --out board",
        lambda: bi.fit_leaderboard("votes.csv"),
    ),
    "ranks fit": ("ranks fit episodes.csv pairs.csv --out reward", lambda: bi.fit_ranks(*RANKED)),
    "nuts": (
        "ranks fit episodes.csv pairs.csv --inference nuts --out exact",
        lambda: bi.fit_ranks(*RANKED, inference="nuts"),
    ),
    "suggest": (
        "ranks suggest reward episodes.csv --count 100",
        lambda: bi.load("reward").suggest("episodes.csv", count=100),
    ),
    "folds": (
        "compare reward exact --folds 5",
        lambda: bi.compare([bi.load("reward"), bi.load("exact")], folds=5),
    ),
    "simulator alone": (None, lambda: step(lambda env: env)),
    "wrapper": (None, lambda: step(lambda env: bi.VectorLearnedReward(env, paying, pessimism=1))),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", bi.ConvergenceWarning)
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_inputs()
        print("feature,command,python")
        for name in sys.argv[2:] or FEATURES:
            line, call = FEATURES[name]
            paying = pendulum_run() if name == "wrapper" else None
            by_command = timed(lambda line=line: command(line)) if line else ""
            print(name, by_command, timed(call), sep=",", flush=True)
