"""Flows, simulated trips and scores under way, against sums over paths."""

import numpy as np
import pandas as pd
import pytest
from helpers import all_paths, random_network
from hypothesis import given
from hypothesis import strategies as st
from test_behaviours import KINDS, NETWORK, M, chance

from bayesirl.data.demand import Demand
from bayesirl.decisions import traffic
from bayesirl.envs import Trips
from bayesirl.models.under_way import UnderWay, _log_dots
from bayesirl.planning.records import Records

LOG_WEIGHT = np.log([m[NETWORK.from_link, NETWORK.to_link] for m in M])
HABIT = np.log((M[2] / M[2].sum(1, keepdims=True))[NETWORK.from_link, NETWORK.to_link])


def flows(network, kinds, demand, log_weight, shares):
    draw = log_weight[None], np.log(shares)
    return next(traffic.flow_draws(network, kinds, demand, [draw] * 2, [draw], seed=0))


@pytest.mark.parametrize("shares", [[1.0], [0.5, 0.2, 0.2, 0.1]])
def test_flows_are_the_expected_counts_over_all_paths(shares):
    paths, kinds = all_paths(NETWORK, 0, 2, 19), KINDS[: len(shares)]
    chances = np.array([[chance(path, kind) for path in paths] for kind in kinds])
    counts = np.array([np.bincount(path, minlength=5) for path in paths])
    demand = Demand(np.array([[0], [2]]), np.array([7.5]), np.array([-1]))
    found = flows(NETWORK, kinds, demand, LOG_WEIGHT, shares) / 7.5
    # Only the trips that stray are drawn.
    error = np.sqrt(shares[1:] @ chances[1:] @ counts**2 / (2 * traffic.STRAYING_TRIPS))
    assert (abs(found - shares @ chances @ counts) < 4 * error + 1e-3).all()


@given(st.integers(0, 10_000))
def test_flows_are_conserved_and_keep_off_closed_links_on_any_network(seed):
    rng = np.random.default_rng(seed)
    whole, closed = random_network(rng), np.array([5])
    network, _ = traffic.with_closed(whole, closed)
    demand = Demand(rng.integers(14, size=(2, 12)), rng.uniform(1, 9, 12), np.full(12, -1))
    reach = np.linalg.matrix_power(np.eye(14) + (network.graph().toarray() > 0), 14) > 0
    served = demand.is_served(network, closed)
    assert list(served) == list(reach[*demand.ends] & (demand.ends != 5).all(0))
    if (served & (demand.ends[0] != demand.ends[1])).any():
        demand, log_weight = demand.take(served), -rng.uniform(2.5, 4, (3, network.n_turns))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(traffic, "STRAYING_TRIPS", 50)
            found = flows(network, KINDS, demand, log_weight, [0.6, 0.1, 0.1, 0.1, 0.1])
        begin, end = (np.bincount(links, demand.trips, 14) for links in demand.ends)
        arriving = pd.Series(found - end).groupby(whole.links["v"].array).sum()
        leaving = pd.Series(found - begin).groupby(whole.links["u"].array).sum()
        assert arriving.sub(leaving, fill_value=0).abs().max() < 1e-8 and found[5] == 0


def so_far(paths, destination):
    trips = Trips(NETWORK, [*map(str, range(len(paths)))], [*map(np.array, paths)])
    under_way = UnderWay(Records.of(trips), KINDS, 3, np.full(len(paths), destination))
    found = np.exp(under_way.log_probs(np.vstack([LOG_WEIGHT, HABIT])))
    return np.split(found, np.cumsum([*map(len, paths)])[:-1], axis=1)


def test_the_chance_of_a_beginning_is_that_of_all_the_paths_that_begin_so():
    begun, paths = [0, 1, 3, 1, 2, 0], all_paths(NETWORK, 0, 2, 19)
    chances = np.array([[chance(path, kind) for path in paths] for kind in KINDS[:4]])
    (found,) = so_far([begun], 2)
    for size in range(1, len(begun) + 1):
        own = [list(path[:size]) == begun[:size] for path in paths]
        np.testing.assert_allclose(found[:4, size - 1], chances[:, own].sum(1), rtol=2e-3)


def test_a_beginning_is_shared_among_its_next_links_and_an_arrival_is_the_whole_trip():
    begun = [0, 1, *[3, 1] * 5, 3, 4, 0]
    first, second, ended = so_far([[*begun, 1], [*begun, 4], [*begun, 1, 2]], 2)
    np.testing.assert_allclose(first[:, -2], first[:, -1] + second[:, -1])
    np.testing.assert_allclose(first, ended[:, :-1])
    whole = [chance(np.array([*begun, 1, 2]), kind) for kind in KINDS]
    np.testing.assert_allclose(ended[:, -1], whole)


def test_dot_products_that_underflow_are_worked_in_logarithms():
    a, b = np.array([[0, -2000.0], [-1, -2]]), np.array([[-1500.0, 0], [-3, -1]])
    i, j = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])
    np.testing.assert_allclose(_log_dots(a, b, i, j), np.logaddexp(*(a[i] + b[j]).T))
