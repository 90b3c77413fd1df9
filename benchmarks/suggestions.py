"""Accuracy against labels, for suggested and random pairs: python benchmarks/suggestions.py [SEED...]

A simulated rater answers from `RewardField`. Both start from the same 50 random pairs, and double
them in rounds. Accuracy is the share of pairs of unseen episodes in their true order.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import bayesirl as bi
from bayesirl.envs import Rankings, RewardField

FIELD, SIZES = RewardField(), (50, 100, 200, 400, 800)
unseen = FIELD.episodes(1000, seed=999)


def answered(episodes, pairs, rng):
    noise = np.add.reduceat(FIELD.noise(episodes.features) ** 2, episodes.first_step[:-1]) ** 0.5
    felt = rng.gumbel(rng.normal(episodes.returns[pairs], noise[pairs]))
    return np.take_along_axis(pairs, np.argsort(-felt), axis=1)


def fitted(episodes, pairs, seed):
    run = bi.fit_ranks(episodes, Rankings.from_pairs(episodes, pairs), draws=20, seed=seed)
    return run, (1 + stats.kendalltau(run.score(unseen)["mean"], unseen.returns).statistic) / 2


rows = []
for seed in map(int, sys.argv[1:] or range(8)):
    episodes, rng = FIELD.episodes(500, seed=seed), np.random.default_rng([seed, 2])
    random = FIELD.pairs(episodes, SIZES[-1], seed=seed).episode.reshape(-1, 2)
    run, accuracy = fitted(episodes, asked := random[: SIZES[0]], seed)
    rows.append({"seed": seed, "labels": SIZES[0], "random": accuracy, "suggested": accuracy})
    for size in SIZES[1:]:
        row = {"seed": seed, "labels": size, "random": fitted(episodes, random[:size], seed)[1]}
        if size < SIZES[-1]:
            new = run.suggest(episodes, size - len(asked), seed=seed)[["first", "second"]]
            asked = np.vstack([asked, answered(episodes, new.to_numpy(int), rng)])
            run, row["suggested"] = fitted(episodes, asked, seed)
        rows.append(row)
        print(row, file=sys.stderr)

table = pd.DataFrame(rows).drop(columns="seed").groupby("labels")
print(table.agg(["mean", "sem"]).round(3))
means = table.mean()
for size, accuracy in means["suggested"].dropna()[1:].items():
    needed = np.exp(np.interp(accuracy, means["random"], np.log(means.index), right=np.inf))
    print(f"{size} suggested labels are worth {needed:.0f} random ones")
