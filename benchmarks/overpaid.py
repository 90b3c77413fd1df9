"""Does the posterior sd pick out the steps on which a policy is overpaid?

    python benchmarks/overpaid.py FOLDER

FOLDER is that of `bayesirl experiment control`. The policies are those that were paid the default
reward's mean. A step is overpaid by what it got beyond the demonstrations' rate for its true reward.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import bayesirl as bi

EPISODES, WORST = 8, 0.1

rows = []
for file in sorted(Path(sys.argv[1]).glob("cells/*/*/gr-irl-mean/policy.npz")):
    cells = file.parents[1]
    task, seed = cells.parent.name.rsplit("-", 1)[0], int(cells.name.removeprefix("seed-"))
    if task.startswith("breakout"):
        continue  # Nearly all of its steps have a true reward of 0.
    run, shown = (
        bi.load(cells / "fit-gr-irl/run"),
        bi.read_episodes(cells / "demonstrations/fitted"),
    )
    usual = run.score(shown, True)
    rate = np.polyfit(shown.rewards, usual["mean"], 1)
    env = bi.envs.make_task(task, EPISODES)
    played = bi.read_episodes(bi.record(env, bi.Policy.load(file), EPISODES, seed))
    found = run.score(played, True)
    overpaid, sd = found["mean"] - np.polyval(rate, played.rewards), found["posterior_sd"]
    worst = overpaid > overpaid.quantile(1 - WORST)
    wins = stats.mannwhitneyu(sd[worst], sd[~worst]).statistic
    rows.append(
        {
            "task": task,
            "AUC for the most overpaid tenth": wins / (worst.sum() * (~worst).sum()),
            "sd over the demonstrations'": sd.mean() / usual["posterior_sd"].mean(),
            "overpaid, in sds": overpaid.mean() / sd.mean(),
        }
    )
print(pd.DataFrame(rows).groupby("task").agg(["mean", "min", "max"]).round(2).to_string())
