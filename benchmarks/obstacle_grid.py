"""NUTS's speed, and the default's distance from it: python benchmarks/obstacle_grid.py FOLDER

The folder holds transitions.csv, steps_50.csv and steps_1000.csv for a slippery 12×12 grid.
"""

import sys
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import bayesirl as bi
from bayesirl.inference.laplace import approximate
from bayesirl.inference.nuts import Sampler
from bayesirl.inference.posterior import CHAINS, TARGET_ACCEPT
from bayesirl.inference.strategy import nuts_frame
from bayesirl.inference.target import Call, Target

DRAWS = 500

jax.config.update("jax_enable_x64", True)
folder, rewards = Path(sys.argv[1]), bi.models.TabularRewards(9)
table, transitions = pd.read_csv(folder / "transitions.csv"), np.zeros((144, 5, 144))
np.add.at(transitions, (table["state"], table["action"], table["next_state"]), table["probability"])
mdp = bi.envs.TabularMDP(transitions, discount=0.9, terminal=[11])


def exact_draws(trips):
    """Of the rewards, which are this model's only parameters."""
    problem = bi.Problem.of(trips)
    model = partial(bi.models.birl, rewards=rewards)
    target = Target.of(Call(model, (problem, problem.actions), traced=True))
    sampler = Sampler(target, TARGET_ACCEPT)
    # Another seed than the default's, in case that turns to NUTS too.
    sampler.start(nuts_frame(approximate(target, 1), 1), CHAINS, 1)
    began = time.process_time()
    chains = sampler.run(DRAWS)
    seconds, steps = time.process_time() - began, chains.statistics["n_steps"]
    ess = array_stats.ess(chains.z, chain_axis=0, draw_axis=1, method="bulk").min()
    print(
        f"  NUTS: smallest bulk ESS {ess:.0f} in {seconds:.0f} CPU s, {ess / seconds:.1f} a second; "
        f"{steps.mean():.0f} gradients a draw, at {1e6 * seconds / steps.sum():.0f} µs"
    )
    return chains.z.reshape(-1, mdp.n_states)


for size in 50, 1000:
    print(f"{size} steps", flush=True)
    steps = pd.read_csv(folder / f"steps_{size}.csv").groupby("trip").agg(list)
    trips = bi.envs.Demonstrations(mdp, list(steps["state"]), list(steps["action"]))
    exact = exact_draws(trips)
    for inference in None, "laplace":
        began = time.process_time()
        run = bi.fit_mdp(trips, model="birl", rewards=rewards, inference=inference)
        seconds = time.process_time() - began
        draws = run.tree["posterior"]["reward"].to_numpy().reshape(-1, mdp.n_states)
        shift, ratio = (draws.mean(0) - exact.mean(0)) / exact.std(0), draws.std(0) / exact.std(0)
        print(
            f"  {inference or 'default'}: {seconds:.0f} CPU s, converged {run.converged}; means "
            f"{np.sqrt(np.mean(shift**2)):.2f} sd from NUTS's (rms), sds {ratio.min():.2f} to "
            f"{ratio.max():.2f} of NUTS's (median {np.median(ratio):.2f})",
            flush=True,
        )
