"""Routes and policies under risk, and suggested pairs, against enumeration."""

import itertools
from dataclasses import replace

import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import network_of, random_network, trips_of
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import bayesirl as bi
from bayesirl.decisions import best_route
from bayesirl.decisions.best_route import plan_route
from bayesirl.envs import Demonstrations, Rankings, TabularMDP

seeds = st.integers(0, 10_000)


def worst_mean(costs, risk):
    """For a risk that leaves a whole number of draws."""
    return np.sort(costs, axis=-1)[..., round(risk * costs.shape[-1]) :].mean(-1)


@given(seeds, st.sampled_from([0, 0.5, 0.9]))
def test_a_route_has_the_least_cvar_of_all_simple_paths(seed, risk):
    rng = np.random.default_rng(seed)
    network = random_network(rng, 5, 12)
    costs = rng.lognormal(0, rng.uniform(0, 1.5, network.n_turns), (20, network.n_turns))
    graph = nx.DiGraph(zip(network.from_link, network.to_link, strict=True))
    end = max(nx.descendants(graph, 0))
    totals = {
        tuple(path): costs[:, network.find_turns(path[:-1], path[1:])].sum(1)
        for path in nx.all_simple_paths(graph, 0, end)
    }
    route, everything = plan_route(network, costs, 0, end, risk), np.array([*totals.values()])
    own = totals[tuple(map(int, route.links))]
    assert route.cvar == pytest.approx(worst_mean(everything, risk).min(), rel=1e-5)
    assert route.cvar == pytest.approx(worst_mean(own, risk))
    assert route.p_best == np.mean(own <= everything.min(0))
    assert list(route.table.iloc[-1][["lower", "upper"]]) == pytest.approx(
        np.quantile(own, [0.05, 0.95])
    )


def test_the_search_for_large_networks_comes_close_to_the_exact_one(monkeypatch):
    network, mean = bi.envs.make_city(6)
    rng = np.random.default_rng(0)
    sd = rng.uniform(0, 3, network.n_links) * (mean < 2.5)
    costs = np.abs(rng.normal(mean, sd, (50, network.n_links)))[:, network.to_link]
    trip = network, costs, network.position("0-1"), network.position("34-35")
    exact, bold = plan_route(*trip, 0.9), plan_route(*trip, 0)
    monkeypatch.setattr(best_route, "MOST_EXACT", 0)
    assert (
        exact.cvar <= plan_route(*trip, 0.9).cvar < 1.02 * exact.cvar < worst_mean(bold.costs, 0.9)
    )


def test_a_route_leaves_a_little_known_road_as_risk_grows():
    network = network_of("in:S>A a:A>B b:A>B out:B>E")
    mean, sd = np.array([1, 3, 2.5, 1]), np.array([0.01, 0.1, 1, 0.01])

    def prior(problem):
        with numpyro.plate("link", 4):
            cost = numpyro.sample("cost", dist.LogNormal(np.log(mean), sd / mean))
        return bi.models.Moves.of(-cost[network.to_link])

    # The one trip had no choice, so b is still the cheaper on average and the less known.
    run = bi.fit_routes(network, trips_of(network, "a out"), rewards=prior, model="birl")
    bold, wary = (run.plan("in", "out", risk) for risk in (0, 0.9))
    assert (bold.links, wary.links) == (["in", "b", "out"], ["in", "a", "out"])
    assert bold.p_best + wary.p_best == pytest.approx(1)
    assert run.plan("a", "a").links == ["a"]
    for ends, message in (("out", "in"), "'in' is unreachable"), (("in", "x"), "'x' is not in"):
        with pytest.raises(bi.InputError, match=message):
            run.plan(*ends)
    with pytest.raises(bi.InputError, match=r"such as 0\.95"):
        run.plan("in", "out", 95)


def expected_returns(transitions, discount, policies, rewards, start):
    """[policies, draws], by solving the Bellman equations of each policy."""
    moves = np.einsum("psa,sat->pst", policies, transitions)
    visits = start @ np.linalg.inv(np.eye(len(start)) - discount * moves)
    return np.einsum("ps,psa,dsa->pd", visits, policies, rewards)


@given(seeds, st.sampled_from([0, 0.3, 1]), st.sampled_from([0.8, 1.0]))
def test_no_policy_on_a_grid_beats_the_robust_one(seed, caution, discount):
    rng = np.random.default_rng(seed)
    transitions, rewards = rng.dirichlet(np.ones(3), (3, 2)), rng.normal(size=(10, 3, 2))
    start, grid = np.array([0.7, 0.3, 0]), np.linspace(0, 1, 101)
    policy = bi.robust_policy(TabularMDP(transitions, discount, [2]), rewards, start, 0.8, caution)
    policies = [[[p, 1 - p], [q, 1 - q], [0, 0]] for p, q in itertools.product(grid, grid)]
    found = expected_returns(
        transitions, discount, np.array([policy.probabilities, *policies]), rewards, start
    )
    worth = (1 - caution) * found.mean(1) - caution * worst_mean(-found, 0.8)
    assert worth[0] >= worth.max() - 1e-3
    assert policy.returns == pytest.approx(found[0])
    assert (1 - caution) * policy.mean + caution * policy.cvar == pytest.approx(worth[0])


def test_caution_hedges_and_an_unvisited_state_still_gets_its_best_action():
    mdp = TabularMDP(np.eye(3)[[[2, 2], [2, 2], [2, 2]]], 1, [2])
    rewards = np.array([[[3, 0], [0, 1], [0, 0]], [[-1, 1], [0, 1], [0, 0]]])
    bold, wary = (bi.robust_policy(mdp, rewards, [1, 0, 0], 0.5, c).probabilities for c in (0, 1))
    np.testing.assert_allclose(bold, [[1, 0], [0, 1], [0, 0]], atol=1e-6)
    # The two draws pay 3p and 1 − 2p.
    np.testing.assert_allclose(wary, [[0.2, 0.8], [0, 1], [0, 0]], atol=1e-4)
    with pytest.raises(bi.InputError, match="caution"):
        bi.robust_policy(mdp, rewards, [1, 0, 0], caution=2)
    with pytest.raises(bi.InputError, match="pays for ever"):
        bi.robust_policy(
            TabularMDP(np.eye(2)[[[0, 1], [1, 1]]], 1, [1]), np.ones((2, 2, 2)), [1, 0]
        )


def test_a_fitted_mdp_gives_a_policy_and_a_report():
    mdp = TabularMDP(np.eye(3)[[[1, 2], [2, 2], [2, 2]]], 0.9, [1, 2])
    run = bi.fit_mdp(Demonstrations(mdp, [[0]] * 20, [[1]] * 19 + [[0]]), model="birl", draws=100)
    assert run.policy().probabilities[0] == pytest.approx([0, 1])
    assert "Rewards from 20 trips" in run.report()


@pytest.fixture(scope="module")
def linear():
    """A run that has learned of x, and has seen no ranking in which y or z differs."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"episode": range(60), "x": rng.normal(size=60), "y": 0.0, "z": 0.0})
    table.loc[58, "y"] = table.loc[59, "z"] = 8
    pairs = np.array([rng.choice(58, 2, replace=False) for _ in range(300)])
    order = np.argsort(-rng.gumbel(table["x"].values[pairs]))
    rankings = Rankings.from_pairs(bi.read_episodes(table), np.take_along_axis(pairs, order, 1))
    return (
        bi.fit_ranks(table, rankings, model="t-rex", reward="linear", prior_sd=1),
        table,
        rankings,
    )


def test_suggestions_ask_of_each_unknown_in_turn(linear):
    run, new = linear[0], pd.DataFrame({"episode": [*"abcde"], "x": [0, 1, 0, 0, 0]})
    new = new.assign(y=[0, 0, 1.2, 1.21, 0], z=[0, 0, 0, 0, 1.3])
    among = pd.DataFrame({"first": "a", "second": [*"bcde"]})
    found = run.suggest(new, 2, among)
    # Alone, a against c is worth more than a against e, but d has just asked the same.
    assert list(found["second"]) == ["d", "e"]
    assert list(run.suggest(new, 1, among[among["second"] != "d"])["second"]) == ["c"]

    # What the first answer takes from the variance of y's N(0, 1) weight, by quadrature.
    scaled = new[["x", "y", "z"]] / linear[1][["x", "y", "z"]].std(ddof=0)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    posterior = weights * special.expit(scaled["y"][3] * nodes)
    removed = np.average(nodes, weights=posterior) ** 2 * scaled["y"].var()
    total = scaled.var() @ np.diag(run.head.covariance)
    assert found["gain"][0] == pytest.approx(removed / total, rel=0.1)


def test_suggestions_are_new_distinct_and_checked(linear):
    run, table, rankings = linear
    found = run.suggest(table, 2000)
    asked, offered = (
        {frozenset(map(int, pair)) for pair in pairs}
        for pairs in (rankings.episode.reshape(-1, 2), found[["first", "second"]].values)
    )
    assert len(found) == len(offered) == 60 * 59 // 2 - len(asked) and not asked & offered
    with pytest.raises(bi.InputError, match="'x' is not among the episodes"):
        run.suggest(table, among=pd.DataFrame({"first": ["1"], "second": ["x"]}))
    point = replace(run, info=run.info | {"settings": {"inference": "point"}})
    with pytest.raises(bi.InputError, match="needs a posterior"):
        point.suggest(table)


def test_calibration_passes_a_true_model_and_fails_a_wrong_one(linear):
    run, table, rankings = linear
    rng, episodes = np.random.default_rng(1), rankings.episodes
    pairs = np.array([rng.choice(58, 2, replace=False) for _ in range(2000)])
    scores = []
    for sharpness in 1, 3:
        order = np.argsort(-rng.gumbel(sharpness * run.returns["mean"].values[pairs]))
        found = run.calibration(
            table, Rankings.from_pairs(episodes, np.take_along_axis(pairs, order, 1))
        )
        scores.append(((found["observed"] - found["stated"]) / found["se"]).abs().max())
        assert found["pairs"].sum() == 2000
    assert scores[0] < 3.5 < scores[1]
