"""The paper's 10×10 grid with 500 trips, over 8 seeds: python benchmarks/gridworld.py"""

import pandas as pd

import bayesirl as bi
from bayesirl.experiments.metrics import auc

METHODS = {
    "RBIRL": {},
    "RBIRL, paper preset": {"preset": "paper"},
    "GBIRL": {"model": "gbirl"},
    "BIRL": {"model": "birl"},
    "RBIRL, starting anywhere": {},
}
rows = []
for seed in range(8):
    world = bi.envs.GridWorld(10, seed)
    inner = ~world.mdp.terminal
    for method, options in METHODS.items():
        trips, alpha = world.simulate(
            500, seed=seed, least_steps=1 if "anywhere" in method else None
        )
        run = bi.fit_mdp(trips, seed=seed, draws=200, **options)
        found, truth = run.rewards["mean"].to_numpy()[inner], world.rewards[inner]
        rescaled = found * (found @ truth) / (found @ found)
        rows.append(
            {
                "method": method,
                "mse": ((found - truth) ** 2).mean(),
                "rescaled mse": ((rescaled - truth) ** 2).mean(),
                "auc": auc(run.trips["reliability"], alpha > 0.5),
                "converged": run.converged,
            }
        )
print(pd.DataFrame(rows).groupby("method", sort=False).agg(["mean", "sem"]).round(3).to_string())
