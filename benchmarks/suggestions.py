"""Accuracy against labels, for suggested and random pairs: python benchmarks/suggestions.py [FOLDER]

Both start from the same few random pairs, and double them in rounds. The rater is simulated, unless
given the folder of the delivery data, whose training pairs are then the ones that can be asked.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import bayesirl as bi
from bayesirl.envs import RewardField


class Simulated:
    """The default model. Accuracy is the share of pairs of unseen episodes in their true order."""

    sizes, field = (50, 100, 200, 400, 800), RewardField()

    def __init__(self, seed):
        self.seed, self.rng = seed, np.random.default_rng([seed, 2])
        self.episodes = self.field.episodes(500, seed=seed)
        self.unseen = self.field.episodes(1000, seed=999)
        pairs = self.field.pairs(self.episodes, self.sizes[-1], seed=seed).episode.reshape(-1, 2)
        self.random = pd.DataFrame(pairs, columns=["first", "second"]).assign(winner="first")

    def ask(self, run, count):
        table = run.suggest(self.episodes, count, seed=self.seed)[["first", "second"]].astype(int)
        variance = np.add.reduceat(
            self.field.noise(self.episodes.features) ** 2, self.episodes.first_step[:-1]
        )
        felt = self.rng.gumbel(
            self.rng.normal(self.episodes.returns[table], variance[table] ** 0.5)
        )
        return table.assign(winner=table.columns[felt.argmax(1)])

    def fit(self, pairs):
        run = bi.fit_ranks(self.episodes, pairs, draws=20, seed=self.seed)
        return run, (
            1 + stats.kendalltau(run.score(self.unseen)["mean"], self.unseen.returns).statistic
        ) / 2


class Delivery:
    """Linear T-REX. Accuracy is on the test pairs."""

    sizes = 10, 20, 40, 80, 160, 320

    def __init__(self, seed):
        folder, self.seed = Path(sys.argv[1]), seed
        self.episodes = bi.read_episodes(folder / "episodes.csv")
        self.test = bi.read_rankings(folder / "test.csv", self.episodes)
        self.random = pd.read_csv(folder / "train.csv").sample(frac=1, random_state=seed)

    def ask(self, run, count):
        return run.suggest(self.episodes, count, self.random)[["first", "second"]].merge(
            self.random
        )

    def fit(self, pairs):
        run = bi.fit_ranks(
            self.episodes, pairs, model="t-rex", reward="linear", draws=20, seed=self.seed
        )
        return run, run.accuracy(self.test)["accuracy"]


rows = []
for study in map(Delivery if sys.argv[1:] else Simulated, range(8)):
    run, accuracy = study.fit(asked := study.random[: study.sizes[0]])
    rows.append({"labels": len(asked), "random": accuracy, "suggested": accuracy})
    for size in study.sizes[1:]:
        rows.append({"labels": size, "random": study.fit(study.random[:size])[1]})
        if size < study.sizes[-1]:
            asked = pd.concat([asked, study.ask(run, size - len(asked))])
            run, rows[-1]["suggested"] = study.fit(asked)

table = pd.DataFrame(rows).groupby("labels")
print(table.agg(["mean", "sem"]).round(3))
means = table.mean()
for size, accuracy in means["suggested"].dropna().iloc[1:].items():
    needed = np.exp(
        np.interp(accuracy, means["random"].cummax(), np.log(means.index), right=np.inf)
    )
    print(f"{size} suggested labels are worth {needed:.0f} random ones")
