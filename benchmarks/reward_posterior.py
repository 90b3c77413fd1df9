"""Does a reward's posterior know where it is wrong?

    python benchmarks/reward_posterior.py [FIRST_SEED]

It fits 1,500 pairs from `RewardField`, on the square ±2, alone and beside six columns that do not
matter. Intervals for a step's reward are judged on that square and on a ring from 2.5 to 4.
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import product

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax.flatten_util import ravel_pytree
from scipy import stats

import bayesirl as bi
from bayesirl.data.episodes import Episodes
from bayesirl.envs import RewardField
from bayesirl.models.neural import MLP

FIELD, SEEDS, ENSEMBLE = RewardField(constant=True), 5, 5
# Of the Gaussian prior on the weights of the two MLP baselines.
PRECISION = 10.0
REGIONS = {"near": (0, 2), "far": (2.5, 4)}


def widened(episodes, idle, rng):
    columns = rng.uniform(-2, 2, (len(episodes), idle)).repeat(np.diff(episodes.first_step), 0)
    names = ["x", "y", *(f"idle{i}" for i in range(idle))]
    return Episodes(episodes.ids, episodes.first_step, np.c_[episodes.features, columns], names)


def places(like, inner, outer, rng):
    points = rng.uniform(-2, 2, (5000, len(like.names)))
    points[:, :2] *= outer / 2
    points = points[abs(points[:, :2]).max(1) > inner][:1000]
    return Episodes(["all"], np.array([0, len(points)]), points, like.names)


def built_in(reward, pairs, seed):
    run = bi.fit_ranks(pairs.episodes, pairs, reward=reward, draws=200, seed=seed)
    return lambda steps: run.score(steps, True)[["mean", "posterior_sd"]].to_numpy().T


def trained(pairs, seed, prior_size=0):
    """An MLP at its mode, as a function of its weights and of steps. A prior is a fixed one more."""
    x, (won, lost) = pairs.episodes.features, pairs.episode.reshape(-1, 2).T
    network = nn.Sequential([MLP(), nn.Dense(1)])
    (start, unravel), (fixed, _) = (
        ravel_pytree(network.init(key, x[:1])) for key in jax.random.split(jax.random.key(seed))
    )
    times = np.random.default_rng(seed).poisson(1, len(won)) if prior_size else 1

    def reward(w, steps):
        own, prior = (network.apply(unravel(v), steps)[:, 0] for v in (w, fixed))
        return own + prior_size * prior

    def loss(w):
        returns = reward(w, x).reshape(len(pairs.episodes), -1).sum(1)
        misfit = jnp.sum(times * nn.softplus(returns[lost] - returns[won]))
        return misfit + PRECISION * jnp.sum((w - start) ** 2) / 2

    def step(state, _):
        change, moments = adam.update(jax.grad(loss)(state[0]), state[1])
        return (state[0] + change, moments), None

    adam = optax.adam(1e-2)
    return reward, jax.lax.scan(step, (start, adam.init(start)), length=400)[0][0]


def ensemble(pairs, seed):
    """Bootstrapped, with randomised priors (Osband, Aslanides and Cassirer, 2018)."""
    members = [trained(pairs, ENSEMBLE * seed + i, prior_size=3) for i in range(ENSEMBLE)]

    def predict(steps):
        each = [f(w, steps.features) - f(w, pairs.episodes.features).mean() for f, w in members]
        return np.mean(each, 0), np.std(each, 0, ddof=1)

    return predict


def linearised(pairs, seed):
    """Laplace's approximation over all layers (Immer, Korzepa and Bauer, 2021)."""
    (reward, w), x = trained(pairs, seed), pairs.episodes.features
    slopes = jax.jit(jax.vmap(jax.grad(lambda w, step: reward(w, step[None])[0]), (None, 0)))
    won, lost = pairs.episode.reshape(-1, 2).T
    sums = np.asarray(slopes(w, x)).reshape(len(pairs.episodes), -1, len(w)).sum(1, dtype=float)
    returns = reward(w, x).reshape(len(sums), -1).sum(1)
    p = np.asarray(nn.sigmoid(returns[won] - returns[lost]))
    root = (sums[won] - sums[lost]) * np.sqrt(p * (1 - p))[:, None]
    inner = np.linalg.inv(root @ root.T + PRECISION * np.eye(len(root)))

    def predict(steps):
        basis = np.asarray(slopes(w, steps.features)) - sums.sum(0) / len(x)
        seen = basis @ root.T
        variance = (np.vecdot(basis, basis) - np.vecdot(seen @ inner, seen)) / PRECISION
        return np.asarray(reward(w, steps.features) - reward(w, x).mean()), np.sqrt(variance)

    return predict


METHODS = {name: partial(built_in, name) for name in ("gp", "smooth", "mlp")}
METHODS |= {"ensemble": ensemble, "linearised": linearised}


def trial(method, idle, seed):
    rng, plain = np.random.default_rng(seed), FIELD.episodes(1000, seed=seed)
    episodes = widened(plain, idle, rng)
    predict = METHODS[method](replace(FIELD.pairs(plain, 1500, seed=seed), episodes=episodes), seed)
    # Rankings show neither the reward's level nor, beside the noise, its unit.
    true = plain.rewards - plain.rewards.mean()
    unit = predict(episodes)[0] @ true / (true @ true)
    for region, limits in REGIONS.items():
        mean, sd = np.array(predict(steps := places(episodes, *limits, rng))) / unit
        error = mean - (FIELD.mean(steps.features) - plain.rewards.mean())
        yield {
            "idle columns": idle,
            "region": region,
            "method": method,
            "held by 90%": np.mean(abs(error) < stats.norm.isf(0.05) * sd),
            "rmse": np.sqrt(np.mean(error**2)),
            "log density": stats.norm.logpdf(error, 0, sd).mean(),
        }


if __name__ == "__main__":
    first = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    trials = product((0, 6), METHODS, range(first, first + SEEDS))
    rows = [row for idle, method, seed in trials for row in trial(method, idle, seed)]
    print(pd.DataFrame(rows).groupby(["idle columns", "region", "method"]).mean().round(2))
