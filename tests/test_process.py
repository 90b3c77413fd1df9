"""The Gaussian-process reward knows where it is wrong."""

from dataclasses import replace

import numpy as np
import pytest

import bayesirl as bi
from bayesirl.data.encoder import Encoder
from bayesirl.data.episodes import Episodes
from bayesirl.envs import RewardField
from bayesirl.models.process import KNOTS, MOST_HINGES, process_network

FIELD = RewardField(constant=True)


def steps(points):
    names = [f"x{i}" for i in range(points.shape[1])]
    return Episodes(
        [*map(str, range(len(points) // 5))], np.arange(0, len(points) + 1, 5), points, names
    )


@pytest.fixture(scope="module")
def errors():
    """The error and the sd at some points, for a field beside six columns that do not matter."""
    plain, rng = FIELD.episodes(800, seed=1), np.random.default_rng(1)
    shown = steps(np.c_[plain.features, rng.uniform(-2, 2, (800, 6)).repeat(5, 0)])
    pairs = replace(FIELD.pairs(plain, 1500, seed=1), episodes=shown)
    run = bi.fit_ranks(shown, pairs, model="t-rex", reward="gp", draws=50)
    true = plain.rewards - plain.rewards.mean()
    unit = run.score(shown, True)["mean"] @ true / (true @ true)

    def at(points):
        found = run.score(steps(points), True) / unit
        return found["mean"] - FIELD.mean(points) + plain.rewards.mean(), found["posterior_sd"]

    return at


def test_a_bend_in_one_of_many_inputs_is_followed_and_covered(errors):
    error, sd = errors(np.random.default_rng(2).uniform(-2, 2, (1000, 8)))
    # Waves in random directions alone miss by 0.75, and hold under a fifth.
    assert error.std() < 0.35 and np.mean(abs(error) < 1.645 * sd) > 0.8


def test_doubt_about_a_trend_grows_beyond_the_data(errors):
    points = np.zeros((5, 8))
    points[:, 0] = 0, 2, 3, 4, 6
    error, sd = errors(points)
    assert (np.diff(sd) > 0).all() and sd.iloc[-1] > 10 * sd.iloc[0]
    assert (abs(error) < 4 * sd).all()


@pytest.mark.parametrize(("inputs", "knots"), [(3, KNOTS), (100, 5), (MOST_HINGES + 1, 0)])
def test_many_inputs_get_fewer_knots(inputs, knots):
    shown = steps(np.random.default_rng(0).normal(size=(50, inputs)))
    network, part = process_network(Encoder.fit(shown), shown, np.arange(50), 5)
    assert network.module.trunk.knots == knots
    assert network.sums(shown, shown.spans).shape == (10, len(part) + 2)
