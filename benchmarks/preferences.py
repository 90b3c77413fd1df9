"""Real rankings: python benchmarks/preferences.py FOLDER (with delivery, nascar and imitation)"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesirl as bi
from bayesirl.envs import Rankings

folder = Path(sys.argv[1])
LINEAR = {"model": "t-rex", "reward": "linear"}

episodes = bi.read_episodes(folder / "delivery/episodes.csv")
for method, options in {"GR-IRL": {}, "T-REX": {"model": "t-rex"}, "linear T-REX": LINEAR}.items():
    run = bi.fit_ranks(episodes, folder / "delivery/train.csv", **options)
    print("delivery", method, run.evaluate(episodes, folder / "delivery/test.csv"), run.converged)

races = pd.read_csv(folder / "nascar/rankings.csv")
names = races["episode"].unique()
drivers = pd.DataFrame(np.eye(len(names)), columns=names).assign(episode=names)
worth = bi.fit_ranks(drivers, races, prior_sd=np.inf, **LINEAR).returns["mean"]
print(
    "nascar",
    (worth - worth["Austin Cameron"])[["PJ Jones", "Scott Pruett", "Mark Martin"]]
    .round(3)
    .to_dict(),
)

episodes, accuracies = bi.read_episodes(folder / "imitation/pendulum.npz"), []
for seed in range(10):
    order = np.random.default_rng(seed).permutation(len(episodes))
    fitted, held = episodes.take(order[:44]), episodes.take(order[44:])
    run = bi.fit_ranks(fitted, Rankings.from_scores(fitted, fitted.returns), draws=20, seed=seed)
    accuracies.append(run.evaluate(held, Rankings.from_scores(held, held.returns))["accuracy"])
print(
    f"pendulum {np.mean(accuracies):.3f} ± {pd.Series(accuracies).sem():.3f}",
    np.round(accuracies, 2),
)
