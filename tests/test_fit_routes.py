import logging
from functools import partial
from unittest.mock import Mock

import arviz_stats as azs
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import all_paths, network_of, slow, trips_of

import bayesirl as bi
from bayesirl.data.features import link_features, turn_features
from bayesirl.envs import RoadNetwork, Trips, TripSimulator
from bayesirl.experiments.metrics import auc
from bayesirl.inference import information as fisher
from bayesirl.inference import laplace
from bayesirl.inference.mode import find_mode
from bayesirl.models import Moves
from bayesirl.planning.roads import length_ratio


def test_the_default_fit_finds_the_costs_and_the_bad_trips(city, city_run):
    _, costs, _, kinds = city
    assert city_run.converged
    assert np.corrcoef(city_run.costs["mean"], costs)[0, 1] > 0.7
    assert auc(city_run.trips["reliability"], kinds == "honest") > 0.9
    assert city_run.trips["p_anomalous"][kinds == "honest"].max() < 0.8
    assert city_run.drivers["reliability"].nsmallest(3).index.str.startswith("bad").all()


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_summarises_and_compares_runs(city, city_run):
    baseline = bi.fit_routes(city[0], city[2], model="birl", draws=400)
    assert list(city_run.tree["posterior"]["link"].values) == list(city[0].links.index)
    summary = azs.summary(city_run.tree, var_names=["cost"], round_to="none")
    np.testing.assert_allclose(summary["mean"], city_run.costs["mean"], rtol=1e-4)
    ranking = azs.compare({"birl": baseline.tree, "rbirl": city_run.tree})
    assert list(ranking.index) == ["rbirl", "birl"]
    assert baseline.trips["p_anomalous"].isna().all()
    assert baseline.trips["reliability"].between(0, 1).all()


def test_the_unit_of_length_and_useless_columns_change_nothing(city, city_run, caplog):
    network, _, trips, _ = city
    links = network.links.assign(
        length=network.links["length"] / 0.3048,
        lanes=2,
        osmid=np.arange(network.n_links) * 7919 % 1013,
        row=np.arange(network.n_links),
        name=[f"street {i // 6}" for i in range(network.n_links)],
    )
    with caplog.at_level(logging.INFO):
        run = bi.fit_routes(
            RoadNetwork.from_links(links, network.nodes / 0.3048), trips, model="rbirl", draws=400
        )
    assert "features: length, highway=primary, left, right, u_turn" in caplog.messages
    pd.testing.assert_frame_equal(run.score(trips), city_run.score(trips))
    pd.testing.assert_frame_equal(run.costs, city_run.costs)


def test_features_name_turns_and_encode_attributes():
    nodes = pd.DataFrame({"x": [0, 1, 1, 1, 2], "y": [0, 0, 1, -1, 0]}, list("SOLRA"))
    links = network_of(
        "in:S>O l:O>L r:O>R a:O>A back:O>S", lanes=[1, 2, 3, None, 2], kind=list("aaabb")
    ).links
    found = turn_features(RoadNetwork.from_links(links, nodes))
    assert found[:4].to_dict("list") == {
        "left": [1, 0, 0, 0],
        "right": [0, 1, 0, 0],
        "u_turn": [0, 0, 0, 1],
    }
    assert list(turn_features(RoadNetwork.from_links(links))) == ["u_turn"]
    encoded = link_features(RoadNetwork.from_links(links))
    np.testing.assert_allclose(encoded["lanes"], np.array([-1, 0, 1, 0, 0]) * 1.5**0.5, atol=1e-6)
    assert list(encoded["kind=b"]) == [0, 0, 0, 1, 1]


@pytest.mark.slow
def test_an_awkward_network_fits_and_parallel_links_keep_their_own_costs():
    network = network_of(
        "in:S>A p1:A>B p2:A>B p3:A>B loop:B>B out:B>C dead:B>D z1:C>E z2:E>C x:X>Y y:Y>Z",
        length=[5, 9, 9, 9, 3, None, 4, 0, 0, 2, 2],
    )
    paths = ["in p1 out"] * 30 + ["in p2 out"] * 8 + ["in p1 loop loop out z1 z2 z1", "x y"]
    run = bi.fit_routes(network, trips_of(network, *paths), draws=200)
    assert run.converged
    assert np.isfinite(run.costs).all(axis=None)
    assert run.costs["mean"]["p1"] < run.costs["mean"]["p2"] < run.costs["mean"]["p3"]
    assert 0.9 < np.exp(run.score(all_paths(network, 0, 5, 12))["log_prob"]).sum() <= 1 + 1e-9
    asked = run.score(pd.DataFrame({"trip": "t", "link": ["in", "y"]}), fill_gaps=True)
    assert "'in'" in asked["problem"]["t"] and "'y'" in asked["problem"]["t"]


def test_each_trip_scores_as_it_would_alone(city, city_run):
    network, _, trips, _ = city
    there, back = network.links.index.get_indexer(["0-1", "1-0"])
    paths = [np.array([there, back]), np.tile([there, back], 1000), trips.paths[0]]
    together = city_run.score(Trips(network, list("abc"), paths))
    alone = pd.concat(
        city_run.score(Trips(network, [i], [p])) for i, p in zip("abc", paths, strict=True)
    )
    pd.testing.assert_frame_equal(together, alone, rtol=1e-6)
    assert list(together["steps"][:2]) == [1, 1999]
    assert together["reliability"]["c"] == pytest.approx(
        city_run.trips["reliability"].iloc[0], abs=1e-6
    )


def test_a_trip_that_passes_its_destination_and_returns_is_flagged(city, city_run):
    network, _, trips, kinds = city
    direct = trips.take(np.flatnonzero(kinds == "honest")[:20])
    circled = Trips(network, direct.ids, [TripSimulator(network).circle(p) for p in direct])
    before, after = city_run.score(direct), city_run.score(circled)
    assert np.isfinite(after["log_prob"]).all()
    assert (after["reliability"] < before["reliability"]).all()
    assert after["p_anomalous"].median() > 0.5


def test_an_unseen_destination_is_scored_and_a_bad_trip_gets_its_row():
    network = network_of("a:A>B b:B>C c:B>D d:C>D e:D>E f:D>F")
    run = bi.fit_routes(network, trips_of(network, "a b", "a c"), draws=50)
    scores = run.score(pd.DataFrame({"trip": ["bad", "new"], "path": ["a nowhere", "a c e"]}))
    assert list(scores.index) == ["bad", "new"]
    assert "nowhere" in scores["problem"]["bad"] and np.isnan(scores["log_prob"]["bad"])
    assert -2 < scores["log_prob"]["new"] < 0


def test_mostly_unusable_trips_are_refused(city):
    trips = pd.DataFrame({"trip": [1, 2, 3], "path": ["0-1 1-2", "x y", "0-1"]})
    with pytest.raises(bi.InputError, match=r"2 of 3 trips cannot be used.*unknown link 'x'"):
        bi.fit_routes(city[0], trips)


@pytest.mark.parametrize(("model", "per"), [("rbirl", "driver"), slow("gbirl", "action")])
def test_reliability_per_driver_and_per_action(city, model, per):
    network, _, trips, kinds = city
    run = bi.fit_routes(network, trips, model=model, per=per, draws=100)
    assert run.converged
    assert run.tree["log_likelihood"]["actions"].shape == (1, 100, len(trips))
    assert auc(run.trips["reliability"], kinds == "honest") > (0.99 if per == "driver" else 0.8)
    assert (run.check_e_step(groups=5, draws=1000)["z"].abs() < 4.5).all()


def test_em_reaches_the_default_methods_posterior(city, city_run):
    run = bi.fit_routes(city[0], city[2], inference="em", draws=400)
    history = run.tree["em"]
    assert run.converged
    assert history["log_density"].diff("iteration").min() > -0.2
    assert history["log_density"][-1] > history["log_density"][0]
    assert history["effective_samples"].dims == ("iteration", "trip")
    assert np.corrcoef(run.trips["reliability"], city_run.trips["reliability"])[0, 1] > 0.98
    assert (abs(run.costs["mean"] - city_run.costs["mean"]) < city_run.costs["sd"]).all()


def test_the_paper_preset(city):
    network, costs, trips, kinds = city
    run = bi.fit_routes(network, trips, preset="paper", draws=100)
    settings = run.info["settings"]
    assert (settings["beta"] ** 2, settings["eta"]) == pytest.approx((1.5, 0.5))
    assert settings["em"]["m_step"] == "policywalk" and run.converged
    assert set(run.tree["posterior"].data_vars) == {"raw_cost", "cost"}
    assert np.corrcoef(run.costs["mean"], costs)[0, 1] > 0.6
    assert auc(run.trips["reliability"], kinds == "honest") > 0.88


@pytest.mark.parametrize("newton", [False, True])
def test_conjugate_gradients_stand_in_for_the_dense_matrix(city, city_run, monkeypatch, newton):
    monkeypatch.setattr(fisher, "DENSE_LIMIT", 10)
    monkeypatch.setattr(laplace, "PLENTY", 1 if newton else 1000)
    monkeypatch.setattr(laplace, "descent_for", chosen := Mock(wraps=laplace.descent_for))
    run = bi.fit_routes(city[0], city[2], model="rbirl", draws=400)
    chosen.assert_called_with(newton, damping=False)
    assert run.converged
    assert (abs(run.costs["mean"] - city_run.costs["mean"]) < 0.6 * city_run.costs["sd"]).all()
    # The costs share their scale, so the median has the Monte Carlo error of one ratio of sds.
    ratio = np.median(run.costs["sd"] / city_run.costs["sd"])
    assert ratio == pytest.approx(1, abs=3 * 400**-0.5)


def test_a_fit_that_stops_short_says_so_everywhere(city, monkeypatch, tmp_path):
    monkeypatch.setattr(laplace, "find_mode", partial(find_mode, rounds=1))
    with pytest.warns(bi.ConvergenceWarning, match="still climbing"):
        run = bi.fit_routes(city[0], city[2], inference="mode", draws=20)
    run.save(tmp_path / "run")
    assert "did NOT converge" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    with pytest.warns(bi.ConvergenceWarning):
        assert not bi.load(tmp_path / "run").converged


def test_a_users_own_prior_fits_saves_and_scores(city, tmp_path):
    network, _, trips, _ = city

    def by_length(problem):
        rate = numpyro.sample("rate", dist.HalfCauchy(2.0))
        with numpyro.plate("link", network.n_links):
            cost = numpyro.deterministic("cost", rate * network.lengths)
        return Moves.of(-cost[network.to_link])

    run = bi.fit_routes(network, trips, rewards=by_length, beta=dist.Gamma(2.0, 1.0), draws=50)
    assert 1 < run.summary("rate")["mean"].item() < 8
    run.save(tmp_path / "run")
    pd.testing.assert_frame_equal(bi.load(tmp_path / "run").score(trips), run.score(trips))
    with pytest.raises(bi.InputError, match="site named 'cost'"):
        bi.fit_routes(network, trips, rewards=lambda _: Moves.of(-jax.numpy.ones(network.n_turns)))


@pytest.mark.parametrize(
    "options",
    [
        {"model": "irl"},
        {"inference": "vi"},
        {"per": "city"},
        {"beta": 0},
        {"model": "birl", "beta": 1},
        {"draws": 1},
        {"draws": 10**8},
        {"draws": 100.5},
        {"seed": None},
        {"per": np.arange(2)},
        {"beta": "2"},
        {"beta": np.ones(2)},
        {"beta": lambda: 1},
        {"beta": dist.LogNormal},
        {"beta": dist.Normal(2, 1)},
        {"beta": dist.Poisson(2)},
        {"beta": dist.Gamma(np.ones(2))},
        {"rewards": "features"},
    ],
)
def test_bad_settings_are_refused(city, options):
    with pytest.raises(bi.InputError):
        bi.fit_routes(city[0], city[2], **options)


def test_planted_trips_are_what_they_claim_to_be(city):
    network = city[0]
    trips, kinds = TripSimulator(network, min_links=4, seed=3).trips(60, bad=0.5)
    assert pd.Series(kinds).value_counts().to_dict() == {"honest": 30, "detour": 15, "vacant": 15}
    assert all((network.find_turns(path[:-1], path[1:]) >= 0).all() for path in trips)
    ratio = length_ratio(trips)
    assert ((ratio > 1.15) & (ratio <= 2))[kinds == "detour"].all()
    assert all(
        len(set(path)) == len(path) for path in trips.take(np.flatnonzero(kinds == "vacant"))
    )
    with pytest.raises(bi.InputError, match="no detouring trip"):
        TripSimulator(network_of("a:A>B b:B>C")).detour()
