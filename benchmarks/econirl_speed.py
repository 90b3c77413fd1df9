"""Smallest ESS per second beside `econirl`'s Bayesian estimator, on one posterior.

    python benchmarks/econirl_speed.py OTHER_PYTHON

OTHER_PYTHON has `econirl` installed. It plans with soft values and bayesirl with hard ones, which
give the same choices when transitions ignore the action, as here. Compilation is included.
"""

import json
import subprocess
import sys
import time

import numpy as np

STATES, ACTIONS, WEIGHTS, TRIPS, STEPS = 50, 4, 8, 100, 20
rng = np.random.default_rng(0)
features = rng.normal(size=(STATES, ACTIONS, WEIGHTS))
states = rng.integers(STATES, size=(TRIPS, STEPS))
actions = rng.gumbel((features @ rng.normal(0, 0.5, WEIGHTS))[states]).argmax(-1)
transitions = np.full((STATES, ACTIONS, STATES), 1 / STATES)


def theirs():
    """Started at the origin, with a step near the optimum for a random walk."""
    import jax.numpy as jnp
    from econirl.contrib.bayesian_irl import BayesianIRLEstimator
    from econirl.core.types import DDCProblem, Panel, Trajectory
    from econirl.preferences.linear import LinearUtility

    trips = [
        Trajectory(*map(jnp.array, (s, a, np.roll(s, -1))))
        for s, a in zip(states, actions, strict=True)
    ]
    utility = LinearUtility(jnp.array(features), [f"w{i}" for i in range(WEIGHTS)])
    began = time.perf_counter()
    result = BayesianIRLEstimator(1500, burnin=300, proposal_sigma=0.027).estimate(
        Panel(trips),
        utility,
        DDCProblem(STATES, ACTIONS, 0.9),
        jnp.array(transitions.swapaxes(0, 1)),
    )
    return time.perf_counter() - began, np.asarray(result.metadata["samples"])[None].tolist()


def ours():
    import numpyro

    from bayesirl import envs, fit_mdp, models

    def linear(problem):
        weight = numpyro.sample("weight", numpyro.distributions.Normal(0.0, 5.0).expand([WEIGHTS]))
        return models.Moves.of(numpyro.deterministic("reward", (features @ weight).ravel()))

    began, trips = (
        time.perf_counter(),
        envs.Demonstrations(envs.TabularMDP(transitions, 0.9), states, actions),
    )
    run = fit_mdp(trips, model="birl", rewards=linear, inference="nuts")
    return time.perf_counter() - began, run.tree["posterior"]["weight"].values


if sys.argv[1] == "theirs":
    print(json.dumps(theirs()))
else:
    from arviz_stats.base import array_stats

    other = json.loads(subprocess.check_output([sys.argv[1], __file__, "theirs"]).splitlines()[-1])
    rates = []
    for name, (seconds, draws) in {"econirl": other, "bayesirl": ours()}.items():
        ess = array_stats.ess(np.array(draws), chain_axis=0, draw_axis=1).min()
        rates.append(ess / seconds)
        print(f"{name}: ESS {ess:.0f} in {seconds:.0f} s; means {np.mean(draws, (0, 1)).round(2)}")
    print(f"ratio {rates[1] / rates[0]:.0f}")
