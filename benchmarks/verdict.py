"""How often the verdict says that the model does not describe simulated trips."""

import logging
from functools import partial

import jax
import numpy as np

import bayesirl as bi
from bayesirl.envs import TabularMDP, Trips, TripSimulator, make_city
from bayesirl.envs.gridworld import simulate_agents

FIRST_SEED = 100


def reliabilities(rng):
    """From RBIRL's prior, for 30 to 1,000 trips."""
    size, beta = rng.choice([30, 100, 300, 1000]), rng.choice([2, 3, 6])
    return np.exp(-(rng.exponential(1 / beta, size) ** 2))


def fit_paths(network, paths):
    return bi.fit_routes(
        network, Trips(network, [*map(str, range(len(paths)))], paths), model="rbirl"
    )


def routes_from_the_model(seed):
    network, costs = make_city(4 + seed % 5, seed)
    drivers = TripSimulator(network, costs, min_links=2, seed=seed)
    return fit_paths(network, [drivers.honest(alpha) for alpha in reliabilities(drivers.rng)])


def long_trips(seed, bad):
    network, costs = make_city(seed=seed)
    return bi.fit_routes(
        network, TripSimulator(network, costs, 8, seed).trips(600, bad)[0], model="rbirl"
    )


def random_walks(seed):
    network, costs = make_city(seed=seed)
    drivers = TripSimulator(network, costs, 8, seed)
    return fit_paths(network, [drivers.vacant() for _ in range(300)])


def two_groups(seed):
    network, costs = make_city(seed=seed)
    others = costs * np.random.default_rng(seed).lognormal(0, 0.7, len(costs))
    groups = TripSimulator(network, costs, seed=seed), TripSimulator(network, others, seed=seed + 1)
    return fit_paths(network, [group.honest() for group in groups for _ in range(300)])


def mdp(seed, at_random=False):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(12, 0.15), (12, 3))
    rewards, q = rng.normal(0, rng.choice([2, 5, 10]), 12), np.zeros((12, 3))
    for _ in range(300):
        q = transitions @ (rewards + 0.9 * q.max(1))
    alpha = np.zeros(200) if at_random else reliabilities(rng)
    world = TabularMDP(transitions, discount=0.9)
    return bi.fit_mdp(simulate_agents(world, q, alpha, rng, steps=12))


CASES = {
    "routes from the model": (routes_from_the_model, 20),
    "an MDP's agents from the model": (mdp, 20),
    "honest trips of 8 links or more": (partial(long_trips, bad=0), 5),
    "a tenth detours or vacant": (partial(long_trips, bad=0.1), 5),
    "random walks": (random_walks, 5),
    "an MDP's agents who act at random": (partial(mdp, at_random=True), 5),
    "two groups with unlike costs": (two_groups, 5),
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for name, (fit, count) in CASES.items():
        failed = 0
        for seed in range(FIRST_SEED, FIRST_SEED + count):
            failed += fit(seed).describes_data is False
            jax.clear_caches()
        print(f"{name}: {failed} of {count} fail", flush=True)
