"""Another reliability prior or likelihood keeps the scores; and both kinds of evidence at once."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import integrate_gamma, network_of, trips_of
from scipy import integrate, special, stats

import bayesirl as bi
from bayesirl.envs import Trips
from bayesirl.models import Choices, Moves, RobustChoices

NETWORK = network_of("in:S>A free:A>B toll:A>B out:B>E")
TRIPS = trips_of(NETWORK, *["in free out"] * 24, *["in toll out"] * 6)


def toll_road():
    cost = 1 + numpyro.sample("toll", dist.Normal(3.0, 0.05)) * (np.arange(4) == 2)
    return Moves.of(-numpyro.deterministic("cost", cost)[NETWORK.to_link])


def tolls(run):
    return -run.moves.reward.min(1) - 1


def test_the_horseshoe_has_its_closed_form_and_draws_from_it(x64):
    gamma, prior = np.geomspace(0.002, 5, 50), bi.models.horseshoe(0.3)
    half = gamma**2 / (2 * 0.3**2)
    density = 2 * np.exp(half) * special.exp1(half) / (0.3 * (2 * np.pi**3) ** 0.5)
    np.testing.assert_allclose(np.exp(prior.log_prob(gamma)), density, rtol=1e-3)
    below = integrate.quad(lambda g: np.exp(prior.log_prob(g)), 0, 0.2)[0]
    assert (
        abs((prior.sample(jax.random.key(0), (4000,)) < 0.2).mean() - below) < 4 * 0.5 / 4000**0.5
    )


@pytest.mark.slow
def test_another_reliability_prior_scores_as_quadrature_does_after_loading(tmp_path):
    def model(problem, actions=None):
        choices = RobustChoices(problem, toll_road(), dist.HalfCauchy(0.5))
        numpyro.sample("actions", choices, obs=actions)

    run = bi.fit_routes(NETWORK, TRIPS, model=model, draws=20)
    run.save(tmp_path / "run")
    chances = [
        np.exp(integrate_gamma(lambda a, t=t: special.log_expit(-a * t), stats.halfcauchy(0, 0.5)))
        for t in tolls(run)
    ]
    found = bi.load(tmp_path / "run").score(TRIPS)
    assert found["log_prob"].iloc[-1] == pytest.approx(np.log(np.mean(chances)), abs=2e-3)
    np.testing.assert_allclose(found["reliability"], run.trips["reliability"], atol=2e-3)


def test_two_classes_find_their_share_and_bi_fit_gives_a_route_run():
    def model(problem, actions=None):
        prior = bi.models.two_classes(numpyro.sample("share", dist.Beta(1, 1)), 0.01)
        numpyro.sample("actions", RobustChoices(problem, toll_road(), prior), obs=actions)

    problem = bi.Problem.of(TRIPS)
    run = bi.fit(model, problem, problem.actions)
    share = np.linspace(0, 1, 1001)
    # The unreliable class chooses at random, and the reliable one has an α of about 1.
    chance = share * 0.49 + (1 - share) * special.expit(-3)
    mean = np.average(share, weights=chance**6 * (1 - chance) ** 24)
    assert run.summary("share")["mean"].item() == pytest.approx(mean, abs=0.04)
    assert run.trips["p_anomalous"].iloc[-1] > 0.7 > 0.4 > run.trips["p_anomalous"].iloc[0]


class Lapsing(Choices):
    pytree_data_fields = ("lapse",)

    def __init__(self, problem, moves, lapse):
        super().__init__(problem, moves)
        self.lapse = lapse

    def policy(self, q, options, alpha):
        allowed = options >= 0
        careful = (1 - self.lapse) * jnp.exp(super().policy(q, options, alpha))
        return jnp.where(
            allowed, jnp.log(careful + self.lapse / allowed.sum(-1, keepdims=True)), -jnp.inf
        )


def lapsing(problem, actions=None):
    choices = Lapsing(problem, toll_road(), numpyro.sample("lapse", dist.Beta(2, 2)))
    numpyro.sample("actions", choices, obs=actions)


@pytest.mark.slow
def test_another_policy_is_what_scores_and_needs_its_code_back(tmp_path, monkeypatch):
    monkeypatch.setattr("bayesirl.runs.tree.LARGE", 0)
    run = bi.fit_routes(NETWORK, TRIPS, model=lapsing)
    assert len(np.unique(run.tree["moves"]["reward"])) > 150  # Rounding would leave about 70.
    lapse = run.tree["moves"]["own_lapse"].values
    expected = np.mean(lapse / 2 + (1 - lapse) * special.expit(-tolls(run)))
    assert run.explain("29")["probability"].iloc[0] == pytest.approx(expected, abs=0.01)
    run.save(tmp_path / "run")
    loaded = bi.load(tmp_path / "run")
    with pytest.raises(bi.InputError, match="Lapsing needs the model's code"):
        loaded.score(TRIPS)
    found = loaded.with_model(lapsing).score(TRIPS)["log_prob"].iloc[-1]
    assert found == pytest.approx(np.log(expected), abs=1e-4)


@pytest.mark.slow
def test_sampled_reliabilities_are_reported_as_they_were_drawn():
    def model(problem, actions=None):
        with numpyro.plate("trip", problem.n_groups):
            alpha = numpyro.sample("alpha", dist.Beta(2, 1))
        numpyro.sample("actions", Choices(problem, toll_road(), alpha), obs=actions)

    run = bi.fit_routes(NETWORK, TRIPS, model=model, inference="nuts")
    alpha = np.linspace(0, 1, 1001)
    mean = np.average(alpha, weights=alpha * special.expit(-3 * alpha))
    assert run.trips["reliability"][24:].mean() == pytest.approx(mean, abs=4 * 0.25 / 1000**0.5)
    assert run.score(TRIPS)["reliability"][24:].mean() < run.score(TRIPS)["reliability"].iloc[0]


@pytest.mark.slow
def test_folds_by_driver_hold_out_whole_drivers(tmp_path):
    """One driver alone takes the toll road, so only folds by trip can learn that of them."""
    trips = Trips(NETWORK, TRIPS.ids, TRIPS.paths, [f"d{i // 6}" for i in range(30)])
    runs = [tmp_path / "rbirl", tmp_path / "birl"]
    for folder in runs:
        rewards = bi.models.LinkCosts()
        bi.fit_routes(NETWORK, trips, model=folder.name, per="driver", rewards=rewards).save(folder)
    by_trip, by_driver = (bi.compare(runs, folds=5, by=by)["elpd"] for by in ("trip", "driver"))
    assert by_trip[str(runs[0])] > by_trip[str(runs[1])] + 3
    assert (by_driver < by_trip - 3).all()


@pytest.mark.parametrize("per", ["action", "trip", "driver"])
def test_a_trip_that_is_held_out_is_as_if_it_were_absent(per, x64):
    trips = Trips(NETWORK, TRIPS.ids, TRIPS.paths, [f"d{i % 4}" for i in range(30)])
    kept = np.arange(30) % 5 > 0
    moves = Moves.of(-np.array([1.0, 1, 3, 1])[NETWORK.to_link])

    def summed(trips, weight):
        problem = bi.Problem.of(trips, per)

        @jax.jit
        def evaluate():
            choices = RobustChoices(problem, moves, bi.models.laplace(2.0)).weighted(weight)
            return choices.log_prob(problem.actions).sum(), choices.information(problem.actions)

        total, information = jax.device_get(evaluate())
        return np.append(total, (information().T @ information()).toarray())

    expected = summed(trips.take(np.flatnonzero(kept)), None)
    np.testing.assert_allclose(summed(trips, jnp.asarray(1.0 * kept)), expected, atol=1e-4)


def test_a_prior_on_beta_is_recorded_and_rebuilt(tmp_path):
    run = bi.fit_routes(NETWORK, TRIPS, beta=dist.Gamma(3.0, 2.0), draws=20)
    run.save(tmp_path / "run")
    prior = bi.load(tmp_path / "run").model_call("").model.keywords["beta"]
    assert type(prior) is dist.Gamma and (prior.concentration, prior.rate) == (3, 2)


@pytest.mark.slow
def test_the_joint_model_adds_both_likelihoods_and_finds_both_kinds_of_bad_source():
    drivers = ["careful"] * 24 + ["careless"] * 6
    problem = bi.Problem.of(Trips(NETWORK, TRIPS.ids, TRIPS.paths, drivers), "driver")
    # Trip 0 is on the free road, and trip 29 on the toll road.
    winners = ["first"] * 40 + ["first", "second"] * 10
    raters = ["a"] * 20 + ["b"] * 20 + ["random"] * 20
    votes = pd.DataFrame({"first": "0", "second": "29", "winner": winners, "rater": raters})
    comparisons = bi.Comparisons.of_trips(TRIPS, votes)
    data = problem, comparisons, problem.actions, comparisons.ranks

    options = {"robust": False, "sharpness": dist.LogNormal(-1.0, 0.1)}
    trusting = bi.fit(bi.models.joint, *data, rewards=lambda _: toll_road(), **options)
    toll, sharpness = (
        trusting.tree["posterior"][n].values[0, :, None] for n in ("toll", "sharpness")
    )
    terms = trusting.tree["log_likelihood"]
    sides = np.where(np.equal(winners, "first"), 1, -1), np.repeat([1, -1], [24, 6])
    np.testing.assert_allclose(
        terms["ranks"][0], special.log_expit(sides[0] * sharpness * toll), atol=1e-4
    )
    np.testing.assert_allclose(terms["actions"][0], special.log_expit(sides[1] * toll), atol=1e-4)

    sources = bi.fit(bi.models.joint, *data, rewards=lambda _: toll_road()).sources
    assert (sources["actions"]["reliability"] < 0.4).to_dict() == {
        "careful": False,
        "careless": True,
    }
    assert (sources["ranks"]["reliability"] < 0.4).to_dict() == {
        "a": False,
        "b": False,
        "random": True,
    }


def test_raters_can_have_another_prior():
    field = bi.envs.RewardField()
    episodes = field.episodes(60)
    first, second = field.pairs(episodes, 240).episode.reshape(-1, 2).T
    winner = np.where((np.arange(240) < 60) & (np.arange(240) % 2 == 0), "second", "first")
    votes = pd.DataFrame(
        {"first": first, "second": second, "winner": winner, "rater": np.arange(240) // 60}
    )

    def prior():
        return bi.models.horseshoe(numpyro.sample("spread", dist.LogNormal(-1.0, 0.3)))

    run = bi.fit_ranks(episodes, votes, reward="linear", raters=prior)
    assert "spread" in run.tree["posterior"] and "beta" not in run.tree["posterior"]
    assert run.raters["reliability"].idxmin() == "0"
