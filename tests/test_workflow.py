"""`full_tree`, `simulate` and `check` on each kind of run, fresh or loaded."""

import warnings
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from helpers import episodes_of, logistic_pairs, network_of, trips_of
from scipy import special, stats

import bayesirl as bi
from bayesirl.envs import Demonstrations, Rankings, Trips, TripSimulator

with warnings.catch_warnings(action="ignore"):
    import arviz as az

ADDED = {"prior", "prior_predictive", "posterior_predictive", "log_prior"}
SAVED = Path(__file__).parent / "saved"
Y = np.random.default_rng(0).normal(1, 1, 40)


def location(y):
    mean = numpyro.sample("mean", dist.Normal(0.0, 2.0))
    numpyro.deterministic("square", mean**2)  # ArviZ's `plot_psense_dist` needs two variables.
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(mean, 1.0), obs=y)


@pytest.fixture(scope="module")
def own_run():
    return bi.fit(location, Y)


@pytest.fixture(scope="module")
def rank_run():
    """With noise, and with raters who differ in their ties."""
    rng = np.random.default_rng(0)
    x, rater = rng.uniform(-2, 2, (60, 2)), np.arange(1500) % 3
    values = 2 * x[:, 0] + 6 * (x[:, 1] > 0) * rng.normal(size=(1500, 60))
    pairs = logistic_pairs(episodes_of(x), values, 1500, rng, [*map(str, rater)], 0.1 + rater)
    return bi.fit_ranks(pairs.episodes, pairs, reward="linear", inference="laplace", draws=200)


@pytest.fixture(scope="module")
def board_run():
    pairs = logistic_pairs(episodes_of(np.eye(4)), np.arange(4) / 2, 80, np.random.default_rng(0))
    return bi.fit_leaderboard(pairs, inference="laplace", draws=100)


@pytest.mark.parametrize("name", ["own_run", "city_run", "board_run"])
def test_arviz_needs_no_arguments(name, request):
    run = request.getfixturevalue(name)
    before = run.tree.copy(deep=True)
    tree = run.full_tree(draws=100)
    assert run.tree.identical(before) and set(tree.children) == ADDED | set(before.children)
    assert tree["observed_data"].identical(before["observed_data"])
    (site,) = tree["observed_data"].data_vars
    for group in "prior_predictive", "posterior_predictive", "log_likelihood":
        assert dict(tree[group][site].sizes) == {
            "chain": 1,
            "draw": 100,
            **tree["observed_data"].sizes,
        }
    few = [min(tree["posterior"].data_vars, key=lambda name: tree["posterior"][name].size)]
    with warnings.catch_warnings(action="ignore"):  # ArviZ has advice, and deprecations.
        assert len(az.summary(tree, var_names=few)) and np.isfinite(az.loo(tree).elpd)
        assert stats.kstest(az.loo_pit(tree)[site], "uniform").pvalue > 1e-4
        assert az.psense_summary(tree, var_names=few)["prior"].notna().all()
        if name == "city_run":  # The manual's examples draw its plots.
            return
        az.plot_ppc_dist(tree, num_samples=3)
        az.plot_ppc_dist(tree, group="prior_predictive", num_samples=3)
        az.plot_psense_dist(tree, var_names=few)
        az.plot_loo_pit(tree)
    plt.close("all")


def test_the_groups_are_those_of_a_conjugate_model(own_run):
    tree, precision = own_run.full_tree(), len(Y) + 1 / 4
    expected = {
        ("prior", "mean"): stats.norm(0, 2),
        ("prior_predictive", "y"): stats.norm(0, 5**0.5),
        ("posterior_predictive", "y"): stats.norm(Y.sum() / precision, (1 + 1 / precision) ** 0.5),
    }
    for (group, name), exact in expected.items():
        assert stats.kstest(tree[group][name].values.reshape(1000, -1)[:, 0], exact.cdf)[1] > 1e-3
    errors = tree["prior_predictive"]["y"] - tree["prior"]["mean"]
    assert stats.kstest(errors.values.ravel(), "norm").pvalue > 1e-3
    means = tree["posterior"]["mean"]
    np.testing.assert_allclose(tree["log_prior"]["mean"], stats.norm(0, 2).logpdf(means))
    assert tree.identical(own_run.full_tree()) and not tree.identical(own_run.full_tree(seed=1))


def test_a_saved_run_of_your_own_has_its_groups_without_the_code(own_run, tmp_path):
    own_run.save(tmp_path / "a")
    bi.load(tmp_path / "a").save(tmp_path / "b")
    loaded = bi.load(tmp_path / "b")
    assert not ADDED & set(loaded.tree.children)
    xr.testing.assert_equal(loaded.full_tree(), own_run.full_tree())
    assert loaded.full_tree(draws=50)["prior"].sizes["draw"] == 50
    with pytest.raises(bi.InputError, match="with_model"):
        loaded.check()
    pd.testing.assert_frame_equal(loaded.with_model(location, Y).check(), own_run.check())


class Silent(dist.Normal):
    sample = dist.Distribution.sample


@pytest.mark.parametrize(
    ("fault", "kept"),
    [
        ("is improper", {"posterior_predictive", "log_prior"}),
        ("is scaled or masked", {"posterior_predictive", "log_prior"}),
        ("'y' cannot be sampled", {"prior", "log_prior"}),
    ],
)
def test_what_cannot_be_drawn_is_left_out(own_run, fault, kept, caplog):
    def model(y):
        prior = dist.Normal(0.0, 2.0).mask("masked" not in fault)
        flat = dist.ImproperUniform(dist.constraints.real, (), ())
        mean = numpyro.sample("mean", flat if "improper" in fault else prior)
        with numpyro.plate("row", len(y)):
            numpyro.sample("y", (Silent if "'y'" in fault else dist.Normal)(mean, 1.0), obs=y)

    run = own_run.with_model(model, Y)
    assert ADDED & set(run.full_tree(draws=20).children) == kept and fault in caplog.text
    with pytest.raises(bi.InputError, match=fault):
        run.simulate(prior=True)


def test_a_prior_with_a_factor_is_sampled_with_it():
    def model(y):
        mean = numpyro.sample("mean", dist.Normal(0.0, 2.0))
        numpyro.factor("pull", -((mean - 3) ** 2) / 8)
        numpyro.sample("y", dist.Normal(mean, 1.0), obs=y)

    tree = bi.fit(model, Y).full_tree()
    for draws, sd in (
        (tree["prior"]["mean"], 2**0.5),
        (tree["prior_predictive"]["y"][..., 0], 3**0.5),
    ):
        # NUTS's draws are worth at least 400 independent ones.
        assert (
            abs(draws.mean() - 1.5) < 4 * sd / 400**0.5 and abs(draws.std() / sd - 1) < 4 / 800**0.5
        )


def test_a_flat_prior_has_no_sensitivity(own_run):
    def flat(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Uniform(-9, 9))), obs=y)

    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        assert not az.psense_summary(own_run.with_model(flat, Y).full_tree(100))["prior"].any()


def test_a_check_has_the_tail_of_the_exact_predictive(own_run):
    table = own_run.check({"first": lambda data: data["y"][:2]}, draws=1000)
    tail = stats.norm.sf(abs(Y[:2] - Y.sum() / 40.25), scale=(1 + 1 / 40.25) ** 0.5)
    assert list(table.index) == ["first: 0", "first: 1"] and list(table["observed"]) == list(Y[:2])
    assert (abs(table["tail_probability"] - tail) < 4 * np.sqrt(tail * (1 - tail) / 1000)).all()
    for bad in "mean", [], lambda data: "text":
        with pytest.raises(bi.InputError, match="statistic"):
            own_run.check(bad, draws=20)
    bi.plot_check(table).figure.canvas.draw()
    plt.close("all")


def test_the_verdict_on_your_own_model_sees_heavy_tails(own_run):
    run = bi.fit(location, np.append(Y, 9.0))
    assert own_run.describes_data and run.describes_data is False and "greatest" in run.verdict


@pytest.mark.slow
@pytest.mark.parametrize("careless", [0, 30])
def test_whole_trips_fail_a_model_that_trusts_them_all_only_if_it_should_not(city, careless):
    network = city[0]
    simulator = TripSimulator(network, min_links=2)
    paths = [simulator.honest(0.05 if i < careless else 1.0) for i in range(200)]
    trips = Trips(network, [*map(str, range(200))], paths)
    rewards = bi.models.FeatureCosts(link_sd=0, turn_sd=0)
    run = bi.fit_routes(network, trips, model="birl", rewards=rewards, draws=100)
    assert run.check()["outside"].any() == bool(careless)


def test_simulated_trips_keep_their_ends_and_drivers(city, city_run):
    (new,) = city_run.simulate()
    assert [(p[0], p[-1]) for p in new] == [(p[0], p[-1]) for p in city[2]]
    assert (new.ids, new.drivers) == (city[2].ids, city[2].drivers)


def test_residuals_and_masked_values_are_not_taken_for_data(own_run):
    def residuals(y):
        numpyro.sample("y", dist.Normal(), obs=y - numpyro.sample("mean", dist.Normal()))

    def masked(y):
        mean = numpyro.sample("mean", dist.Normal())
        with numpyro.handlers.mask(mask=y < 99):
            numpyro.sample("y", dist.Normal(mean), obs=y)

    assert own_run.with_model(residuals, Y).misfits() is None
    (new,) = own_run.with_model(masked, np.array([0.0, 99.0])).simulate()
    assert new["y"][0] != 0 and new["y"][1] == 99


def test_loo_takes_trips_with_no_choice():
    network = network_of("a:0>1 b:1>2 c:1>2 d:2>3 e:3>4")
    run = bi.fit_routes(
        network, trips_of(network, "d e", *["a b d", "a c d"] * 20), model="rbirl", draws=200
    )
    loo = az.loo(run.tree, pointwise=True)
    assert abs(loo.elpd_i[0]) < 1e-4 and loo.pareto_k[0] < 0.5


def test_a_loaded_run_of_rankings_rebuilds_its_model(rank_run, tmp_path):
    assert {"noise_weight", "rater_threshold"} <= set(rank_run.tree["posterior"].data_vars)
    assert "alpha" not in rank_run.tree["posterior"]  # `plot_psense_dist` needs that name.
    rank_run.save(tmp_path)
    assert not (tmp_path / "predictive.nc").exists()
    ours, theirs = (run.full_tree(draws=20) for run in (bi.load(tmp_path), rank_run))
    for group in ADDED:
        xr.testing.assert_allclose(ours[group].dataset, theirs[group].dataset)


def test_whole_rankings_are_as_likely_as_plackett_and_luce_say():
    rng, x, size = np.random.default_rng(0), np.array([[0.0], [1.0], [2.0]]), 300
    episode = np.array([rng.permutation(3) for _ in range(size)])
    rank = (-rng.gumbel(x[episode, 0])).argsort(1).argsort(1) + 1
    first = 3 * np.arange(size + 1)
    lists = Rankings(episodes_of(x), [*map(str, range(size))], first, episode.ravel(), rank.ravel())
    run = bi.fit_ranks(lists.episodes, lists, model="t-rex", reward="linear", draws=200)
    orders = np.array(
        [[new.describe(i) == "2 > 1 > 0" for i in range(20)] for new in run.simulate(40)]
    )
    lead = np.diff(run.returns["mean"]).mean()
    chance = special.softmax(lead * x[:, 0])[2] * special.expit(lead)
    assert abs(orders.mean() - chance) < 4 * stats.sem(orders.mean(1))
    assert not run.check()["outside"].any()
    # The middle episode wins, which no linear reward can say.
    wrong = replace(lists, rank=np.where(episode == 1, 1, np.where(episode == 0, 2, 3)).ravel())
    run = bi.fit_ranks(lists.episodes, wrong, model="t-rex", reward="linear", draws=200)
    assert run.check()["outside"].any()


@pytest.mark.parametrize("name", ["format-1/routes", "format-2/mdp"])
def test_released_runs_of_trips_have_a_full_tree(name):
    run = bi.load(SAVED / name)
    tree = run.full_tree()
    assert set(tree.children) >= ADDED and tree["observed_data"]["actions"].dims == ("trip",)
    assert isinstance(run.simulate()[0], Trips | Demonstrations)


def test_released_runs_of_rankings_need_their_episodes(caplog):
    run = bi.load(SAVED / "format-1/ranks")
    with pytest.raises(bi.InputError, match="with_episodes"):
        run.full_tree()
    run = run.with_episodes(pd.DataFrame({"episode": list("abc"), "x": [1.0, 0.0, -2.0]}))
    assert set(run.full_tree().children) >= ADDED
    run = bi.load(SAVED / "format-2/ranks")
    run = run.with_episodes(
        pd.DataFrame({"episode": run.returns.index, "x": np.linspace(-2, 2, 60)})
    )
    assert ADDED & set(run.full_tree().children) == {"posterior_predictive"}
    assert "saved without its prior" in caplog.text
