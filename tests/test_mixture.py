"""The default fit to trips on roads, as a user meets it."""

from dataclasses import replace

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import all_paths, network_of, trips_of

import bayesirl as bi
from bayesirl.data.units import link_metres
from bayesirl.decisions.excess import excess
from bayesirl.envs import Trips, TripSimulator, make_city
from bayesirl.experiments.calibration import mixture_flags
from bayesirl.experiments.metrics import auc
from bayesirl.fitting import fit_trips
from bayesirl.models import FeatureCosts, Moves
from bayesirl.planning.roads import length_ratio

NETWORK, COSTS = make_city(6, seed=2)
JAMMED = 3


@pytest.fixture(scope="module")
def fitted():
    """Two trips in five are bad, and slow. A few direct ones are slower still."""
    trips, kinds = TripSimulator(NETWORK, COSTS, min_links=7, seed=2).trips(600, bad=0.4)
    rng, bad = np.random.default_rng(0), kinds != "honest"
    seconds = np.array([NETWORK.lengths[path].sum() for path in trips]) * 30
    seconds *= rng.lognormal(0.4 * bad, 0.15)
    jammed = np.argsort(length_ratio(trips) + bad, kind="stable")[:JAMMED]
    seconds[jammed] *= [3, 10, 1000]
    times = np.column_stack([4e9 + rng.uniform(0, 86400, 600), seconds])
    drivers = np.where(bad & (rng.random(600) < 0.15), "rogue", rng.choice(list("abcdef"), 600))
    trips = replace(trips, times=times, drivers=drivers.tolist())
    return bi.fit_routes(NETWORK, trips, draws=200), kinds, jammed


def test_bad_trips_are_flagged_and_named_when_they_are_many(fitted):
    run, kinds, _ = fitted
    trips, bad = run.trips, kinds != "honest"
    flagged = trips["p_anomalous"] > 0.5
    assert run.converged and run.info["settings"]["model"] == "mixture"
    assert flagged[bad].mean() > 0.9 and bad[flagged].mean() > 0.9
    assert auc(trips["reliability"], ~bad) > auc(-length_ratio(run.data), ~bad)
    likeliest = trips.filter(like="p_").drop(columns="p_anomalous").idxmax(axis=1)
    assert (likeliest[kinds == "detour"] == "p_detour").mean() > 0.8
    assert (likeliest[kinds == "vacant"] == "p_wander").mean() > 0.6
    np.testing.assert_allclose(
        trips[["reliability", "p_detour", "p_other", "p_wander"]].sum(axis=1), 1
    )
    # The model's detours include mild ones, and none of those was planted.
    assert 0.45 < run.shares.loc["direct", "mean"] < 0.62


def test_bad_trips_do_not_drag_the_costs(fitted):
    costs = fitted[0].costs
    assert np.corrcoef(costs["mean"], COSTS)[0, 1] > 0.75
    assert ((costs["lower"] < COSTS) & (costs["upper"] > COSTS)).mean() > 0.7


def test_pace_is_evidence_but_a_direct_trip_in_a_jam_is_not_flagged(fitted):
    run, kinds, jammed = fitted
    trips, untimed = run.trips, run.score(replace(run.data, times=None))
    assert (trips["time_ratio"].iloc[jammed] > 2).all()
    assert (trips["p_anomalous"].iloc[jammed] < 0.5).all()
    good = kinds == "honest"
    assert auc(trips["reliability"], good) > auc(untimed["reliability"], good)


def test_a_driver_with_many_bad_trips_stands_out(fitted):
    drivers = fitted[0].drivers
    assert drivers.loc["rogue", "lower"] > drivers.drop("rogue")["upper"].max()


def test_a_saved_run_scores_plans_and_reports_as_the_fit_did(fitted, tmp_path):
    fitted[0].save(tmp_path)
    run = bi.load(tmp_path)
    scores = run.score(run.data.to_frame())
    assert list(scores)[:5] == ["steps", "log_prob", "reliability", "p_anomalous", "problem"]
    pd.testing.assert_frame_equal(scores[list(run.trips)], run.trips, check_dtype=False, atol=0.01)
    route, best = run.plan("0-1", "34-35"), NETWORK.cheapest_path(COSTS[NETWORK.to_link], 0, 29)
    assert COSTS[[*map(NETWORK.position, route.links)]].sum() < 1.1 * COSTS[best].sum()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "more</strong> than expected" in page and "a left turn" in page
    assert {"behaviours.csv", "metres.csv"} < {file.name for file in tmp_path.iterdir()}
    assert len(run.simulate()[0]) == 600 and "posterior_predictive" in run.full_tree(draws=20)


def test_paths_between_two_links_have_at_most_all_the_probability(fitted):
    paths = all_paths(NETWORK, NETWORK.position("0-1"), NETWORK.position("7-8"), 8)
    assert 0.6 < np.exp(fitted[0].score(paths)["log_prob"]).sum() <= 1


def test_weights_in_metres_match_the_city(fitted):
    """A main road costs 2 where the rest cost 3, and turns cost nothing."""
    metres = fitted[0].metres
    assert metres.loc["highway=primary, over 100 m", "mean"] == pytest.approx(-38, abs=12)
    assert abs(metres.loc["a left turn", "mean"]) < 25


def test_honest_trips_are_left_alone_and_a_long_new_one_is_flagged():
    simulator = TripSimulator(NETWORK, COSTS, min_links=3, seed=5)
    run = bi.fit_routes(NETWORK, simulator.trips(300, bad=0)[0], draws=100)
    assert (run.trips["p_anomalous"] > 0.5).mean() <= 0.01 and run.describes_data
    long = Trips(NETWORK, [*map(str, range(40))], [simulator.detour(3, 6) for _ in range(40)])
    assert (run.score(long)["p_anomalous"] > 0.5).mean() >= 0.9


@pytest.mark.slow
def test_long_random_walks_do_not_take_the_place_of_honest_trips():
    trips, rng = TripSimulator(NETWORK, COSTS).trips(300, bad=0)[0], np.random.default_rng(0)
    walks = [rng.integers(NETWORK.n_links, size=100)]
    for _ in range(150):
        turn = rng.integers(NETWORK.first_turn[walks[-1]], NETWORK.first_turn[walks[-1] + 1])
        walks.append(NETWORK.to_link[turn])
    trips = replace(trips, paths=[*np.transpose(walks), *trips.paths[100:]])
    run = bi.fit_routes(NETWORK, trips, draws=50)
    assert run.trips["p_wander"][:100].min() > 0.5
    assert (run.trips["p_anomalous"][100:] > 0.5).mean() < 0.1


def test_noise_fails_the_verdict():
    simulator = TripSimulator(NETWORK, COSTS, min_links=7)
    trips = Trips(NETWORK, [*map(str, range(200))], [simulator.vacant() for _ in range(200)])
    assert bi.fit_routes(NETWORK, trips, inference="laplace", draws=50).describes_data is False


@pytest.mark.slow
def test_p_anomalous_is_calibrated_on_the_models_own_trips():
    stated, true = mixture_flags(1, seed=0, trips=800).values()
    for low, high in (0, 0.1), (0.1, 0.6), (0.6, 1):
        p = stated[chosen := (low < stated) & (stated <= high)]
        # The shares are themselves estimated, which about doubles the variance.
        assert abs(true[chosen].sum() - p.sum()) < 4 * np.sqrt(2 * (p * (1 - p)).sum())


FORK = network_of("in:0>1 short:1>2 long:1>2 out:2>3", length=[100, 100, 400, 100])
FORKED = trips_of(FORK, *["in short out"] * 30, *["in long out"] * 10)


def by_length(problem):
    rate = numpyro.sample("rate", dist.LogNormal(0.0, 1.0))
    with numpyro.plate("link", 4):
        return Moves.of(-numpyro.deterministic("cost", rate * FORK.lengths)[FORK.to_link])


@pytest.mark.slow
def test_labels_inform_a_fit_with_a_prior_of_the_users_and_it_compares_with_rbirl():
    plain = bi.fit_routes(FORK, FORKED, model="birl", rewards=by_length, draws=200)
    labels = dict.fromkeys(map(str, range(30, 38)), "Bad") | {"0": "good", "1": ""}
    run = bi.fit_routes(FORK, FORKED, rewards=by_length, labels=labels, inference="mode", draws=200)
    p = run.trips["p_anomalous"]
    assert p["0"] == 0 and p["30"] == 1 and p["39"] > 0.5 > p["1"]
    assert run.summary("rate")["mean"].item() > plain.summary("rate")["mean"].item()
    assert run.score(run.data)["p_anomalous"]["30"] == pytest.approx(p["39"], abs=0.02)
    assert len(bi.compare({"mixture": run, "birl": plain})) == 2


@pytest.mark.slow
def test_folds_refit_the_mixture(city):
    trips = city[2].take(range(80))
    runs = {m: bi.fit_routes(city[0], trips, model=m, draws=100) for m in ("mixture", "birl")}
    fitted = runs["mixture"].score(trips)["log_prob"].sum()
    held_out = bi.compare(runs, folds=2, workers=1).loc["mixture", "elpd"]
    assert 1.5 * fitted < held_out < fitted


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": {"99": "bad"}}, "trip '99' is not among the trips"),
        ({"labels": {"1": "1"}}, "label '1' is not good, bad or blank"),
        ({"labels": {"1": "bad"}, "model": "rbirl"}, "are for the mixture"),
        ({"model": "mixture", "beta": 2.0}, "the mixture has no β"),
        ({"model": "mixture", "per": "driver"}, "are for RBIRL"),
    ],
)
def test_options_that_do_not_suit_are_refused(options, message):
    with pytest.raises(bi.InputError, match=message):
        bi.fit_routes(FORK, FORKED, **options)


def test_an_option_that_only_rbirl_has_selects_it(monkeypatch):
    monkeypatch.setattr(fit_trips, "_fit", lambda trips, per, options, cluster: options.model)
    own = (
        {"beta": 2},
        {"per": "trip"},
        {"preset": "paper"},
        {"inference": "em"},
        {"rewards": FeatureCosts()},
    )
    assert {bi.fit_routes(FORK, FORKED, **options) for options in own} == {"rbirl"}
    shared = {}, {"inference": "nuts"}, {"rewards": by_length}
    assert {bi.fit_routes(FORK, FORKED, **options) for options in shared} == {"mixture"}


def test_excess_and_the_longest_excursion():
    text = "a:0>1 b:1>2 B:1>2 c:2>3 d:3>4 x:3>5 y:5>4 e:4>6 back:6>4"
    network = network_of(text, length=[50, 100, 110, 100, 100, 200, 300, 70, 90])
    trips = trips_of(network, "a b c d e", "a B c x y e", "c d e back e", "e back e")
    table = excess(trips, -network.lengths[network.to_link]).fillna("")
    assert table.values.tolist() == [[0, "", ""], [410, "c", "e"], [160, "e", "e"], [160, "e", "e"]]


def test_the_unit_of_length_is_read_from_degrees_or_else_left_unknown():
    nodes = pd.DataFrame({"node": list("012"), "x": 10.0, "y": [50, 50.001, 50.003]})
    links = pd.DataFrame({"link": ["a", "b"], "u": [0, 1], "v": [1, 2], "length": [0.1112, 0.2224]})
    np.testing.assert_allclose(link_metres(bi.read_network(links, nodes=nodes)), [111.2, 222.4])
    assert np.isnan(link_metres(bi.read_network(links))).all()
