"""GR-IRL on synthetic rankings with a known reward: python benchmarks/noise_field.py"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

import bayesirl as bi
from bayesirl.envs import RewardField

METHODS = {"GR-IRL": {}, "T-REX": {"model": "t-rex"}, "paper preset": {"preset": "paper"}}


def trial(field, seed, methods, pairs=5000, **raters):
    episodes, unseen = field.episodes(2000, seed=seed), field.episodes(1000, seed=1000 + seed)
    rankings, test = field.pairs(episodes, pairs, seed=seed, **raters), field.pairs(unseen, 10_000)
    for method, options in methods.items():
        run = bi.fit_ranks(episodes, rankings, draws=200, seed=seed, **options)
        found, far = run.score(unseen, True), replace(unseen, features=unseen.features + 8)
        row = {
            "mean r": np.corrcoef(found["mean"], unseen.rewards)[0, 1],
            "log_prob": run.log_prob(test).mean(),
            "posterior_sd": found["posterior_sd"].mean(),
            "far outside": run.score(far, True)["posterior_sd"].mean(),
        }
        if not field.constant and found["noise_sd"].any():
            row["noise rho"] = stats.spearmanr(found["noise_sd"], field.noise(unseen.features))[0]
        if "raters" in run.tables:
            row["careless last"] = set(run.raters["reliability"].nsmallest(3).index) == set("012")
        yield {"method": method, "seed": seed, **row, "converged": run.converged}


def show(title, field, seeds, methods, **options):
    rows = [row for seed in range(seeds) for row in trial(field, seed, methods, **options)]
    table = pd.DataFrame(rows).set_index(["method", "seed"]).astype(float)
    print(
        f"\n{title}\n{table.groupby('method', sort=False).agg(['mean', 'min', 'max']).round(3).T}"
    )
    if "T-REX" in methods:
        gain = table["log_prob"]["GR-IRL"] - table["log_prob"]["T-REX"]
        print(f"GR-IRL less T-REX: {gain.mean():.4f} ± {gain.sem():.4f}, least {gain.min():.4f}")
    sys.stdout.flush()


show("A noise field", RewardField(), 5, METHODS)
show("Constant noise", RewardField(constant=True), 5, {k: METHODS[k] for k in ("GR-IRL", "T-REX")})
show("500 rankings", RewardField(), 3, {"GR-IRL": {}}, pairs=500)
by_rater = {"with raters": {}, "raters ignored": {"raters": False}}
show("3 of 10 raters careless", RewardField(), 3, by_rater, pairs=2000, raters=10, careless=3)
