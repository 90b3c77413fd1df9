from dataclasses import replace
from functools import partial

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import network_of, trips_of

import bayesirl as bi
from bayesirl.experiments.calibration import flag_table, linear_pairs
from bayesirl.fitting import memory
from bayesirl.inference import calibrate
from bayesirl.inference.curvature import DenseCurvature
from bayesirl.inference.laplace import approximate
from bayesirl.inference.strategy import Method
from bayesirl.models import Moves, rbirl

NETWORK = network_of("in:S>A a:A>B b:A>B c:A>B d:B>C e:B>C out:C>E")
PROBLEM = bi.Problem.of(trips_of(NETWORK, *["in a d out"] * 60))


def costs(problem, factor=1):
    with numpyro.plate("link", 7):
        cost = numpyro.sample("cost", dist.LogNormal(0.5, 0.4))
    return Moves.of(-factor * cost[NETWORK.to_link])


RBIRL = partial(rbirl, rewards=costs)


def faults(calibration):
    """The variables whose intervals are too wide, and those whose ranks are otherwise wrong."""
    table = calibration.summary()
    wide, narrow = table["width_z"] > 3, table["width_z"] < -3
    return list(table.index[wide]), list(table.index[~wide & (narrow | (table["p_value"] < 1e-3))])


def widened(target, seed):
    found = approximate(target, seed)
    root = 1.4 * found.gaussian.curvature.unwhiten(np.eye(target.size))
    wide = found.gaussian._replace(curvature=DenseCurvature(np.linalg.inv(root.T @ root)))
    return replace(found, gaussian=wide, probes=None)


def rbirl_by(inference, model=RBIRL, search=None, simulations=40, **options):
    method = Method(inference, search=search, familiar=True)
    return faults(calibrate(model, PROBLEM, inference=method, simulations=simulations, **options))


@pytest.mark.slow
@pytest.mark.parametrize("inference", [None, "nuts"])
def test_rbirl_is_calibrated(inference):
    assert rbirl_by(inference) == ([], [])


@pytest.mark.slow
def test_intervals_that_are_too_wide_fail():
    assert "cost" in rbirl_by("laplace", search=widened)[0]


@pytest.mark.slow
def test_a_broken_likelihood_fails():
    broken = partial(rbirl, rewards=partial(costs, factor=3))
    assert rbirl_by("laplace", broken, simulations=15, truth=RBIRL)[1]


def test_any_model_is_calibrated_on_all_its_observed_sites():
    def model(counts, wins, *, prior_sd):
        rate = numpyro.sample("rate", dist.LogNormal(1.0, prior_sd))
        numpyro.sample("counts", dist.Poisson(rate), obs=counts)
        numpyro.sample(
            "wins", dist.Bernoulli(logits=numpyro.sample("x", dist.Normal(0, 5))), obs=wins
        )

    found = calibrate(model, np.zeros(5, int), np.zeros(4, int), prior_sd=0.5, simulations=60)
    assert faults(found) == ([], []) and set(found.ranks) == {"rate", "x", "log_likelihood"}


@pytest.mark.slow
def test_linear_gr_irl_is_calibrated_unless_its_noise_is_dropped():
    model, items = linear_pairs()
    options = {"inference": Method("laplace", familiar=True), "simulations": 60}

    def without_noise(items, ranks=None):
        model(items._replace(variance=None), ranks)

    assert faults(calibrate(model, items, **options)) == ([], [])
    assert faults(calibrate(without_noise, items, truth=model, **options))[1]


def test_stated_and_observed_shares_are_binned_together():
    table = flag_table(np.array([0.3, 0.3, 0.9, 0.9]), np.array([True, False, True, True])).dropna()
    np.testing.assert_allclose(table, [[0.3, 0.5, 0.105**0.5, 2], [0.9, 1, 0.045**0.5, 2]])


def test_a_fit_too_large_for_the_machine_is_refused_at_once(city, monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 2e9)
    with pytest.raises(bi.InputError, match=r"about \d+\.\d GB.*use 2\.0 GB here; lower --draws"):
        bi.fit_routes(city[0], city[2], draws=10**7)


def test_many_steps_need_less_memory_under_rbirl_than_under_the_mixture(city):
    trips = bi.envs.Trips(city[0], ["long"] * 1000, [np.zeros(26_000, int)] * 1000)
    rbirl, mixture = (
        sum(memory.estimate(trips, 96, kernels).values()) for kernels in (True, False)
    )
    assert 5e9 < rbirl < 16e9 < mixture
