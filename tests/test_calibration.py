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
from bayesirl.models import Moves, rbirl

NETWORK = network_of("in:S>A a:A>B b:A>B c:A>B d:B>C e:B>C out:C>E")
PROBLEM = bi.Problem.of(trips_of(NETWORK, *["in a d out"] * 60))


def costs(problem, factor=1):
    with numpyro.plate("link", 7):
        cost = numpyro.sample("cost", dist.LogNormal(0.5, 0.4))
    return Moves.of(-factor * cost[NETWORK.to_link])


def passes(calibration):
    table = calibration.summary()
    simulations = len(calibration.ranks["log_likelihood"])
    near = abs(table["coverage"] - 0.9) < 3.5 * np.sqrt(0.09 / simulations)
    return near.all() and table["p_value"].min() > 0.001


@pytest.mark.parametrize("inference", ["laplace", "nuts"])
def test_rbirl_is_calibrated(inference):
    assert passes(
        calibrate(partial(rbirl, rewards=costs), PROBLEM, inference=inference, simulations=40)
    )


def test_a_broken_likelihood_fails():
    broken, right = (partial(rbirl, rewards=partial(costs, factor=f)) for f in (3, 1))
    assert not passes(calibrate(broken, PROBLEM, truth=right, simulations=40))


def test_linear_gr_irl_is_calibrated_unless_its_noise_is_dropped():
    model, items = linear_pairs()

    def without_noise(items, ranks=None):
        model(items._replace(variance=None), ranks)

    assert passes(calibrate(model, items, simulations=60))
    assert not passes(calibrate(without_noise, items, truth=model, simulations=60))


def test_stated_and_observed_shares_are_binned_together():
    table = flag_table(np.array([0.3, 0.3, 0.9, 0.9]), np.array([True, False, True, True])).dropna()
    np.testing.assert_allclose(table, [[0.3, 0.5, 0.105**0.5, 2], [0.9, 1, 0.045**0.5, 2]])


def test_a_fit_too_large_for_the_machine_is_refused_at_once(city, monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 2e9)
    with pytest.raises(bi.InputError, match=r"about \d+\.\d GB.*use 2\.0 GB here; lower --draws"):
        bi.fit_routes(city[0], city[2], draws=10**7)
