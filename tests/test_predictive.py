"""The predictive check of trips: quiet on data from the model, and loud on other data."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import bandit
from scipy import special, stats

import bayesirl as bi
from bayesirl.envs import Trips, TripSimulator
from bayesirl.runs import trip_checks as predictive
from bayesirl.runs.scoring import Scorer

REWARDS = np.array([0.0, -2.0, -4.0, -6.0, -8.0])
BETA = 2.0


def check_at(trips, rewards=REWARDS, model="rbirl", per="trip"):
    """The counts and the misfits, for a posterior that is certain of these rewards."""
    reward = (("sample", "move"), rewards[None])
    zero = (("sample", "move"), 0 * rewards[None])
    draws = xr.Dataset({"reward": reward, "habit": zero, "style": zero, "beta": ("sample", [BETA])})
    problem = bi.Problem.of(bandit(*trips, actions=len(rewards)), per)
    found = predictive.check(problem, Scorer(draws, model, 1.0), draws=10, seed=0)
    info = {"kind": "mdp", "settings": {"model": model, "per": per}}
    return found.counts, predictive.misfits(found, info)


def choose(rng, alpha, rewards=REWARDS):
    """A choice for each α."""
    noise = rng.gumbel(size=(*alpha.shape, len(rewards)))
    return (alpha[..., None] * rewards + noise).argmax(-1)


def reliabilities(rng, *shape):
    return np.exp(-(rng.exponential(1 / BETA, shape) ** 2))


def test_counts_and_intervals_are_those_of_a_binomial():
    trips = choose(np.random.default_rng(0), np.ones((400, 10)))
    chances = special.softmax(REWARDS)
    sets = {
        "all": trips.ravel(),
        "after an odd one": [
            action
            for trip in trips
            for step, action in enumerate(trip)
            if (chances[trip[:step]] < 0.05).any()
        ],
        "first three": trips[:, :3].ravel(),
        "after the sixth": trips[:, 6:].ravel(),
    }
    counts, misfits = check_at(trips, model="birl")
    assert len(counts) == 16 and misfits == []
    for (name, edge), row in counts.iterrows():
        count = stats.binom(len(sets[name]), chances[chances < edge].sum())
        assert row["observed"] == (chances[sets[name]] < edge).sum()
        assert row["mean"] == pytest.approx(count.mean())
        assert [row["lower"], row["upper"]] == pytest.approx(count.interval(0.99), abs=1.5)


def test_trips_from_the_model_pass_though_unreliable_ones_are_longer():
    rng = np.random.default_rng(0)
    trips = choose(rng, np.repeat(reliabilities(rng, 1500, 1), 40, axis=1))
    # A trip ends with its fifth choice of the best action, as one ends on reaching its goal.
    trips = [trip[: np.searchsorted(np.cumsum(trip == 0), 5) + 1] for trip in trips]
    counts, misfits = check_at(trips)
    assert misfits == [] and counts["mean"].min() > 10


def test_odd_choices_that_come_together_fail_a_reliability_per_action():
    rng = np.random.default_rng(0)
    apart = choose(rng, reliabilities(rng, 300, 10))
    together = choose(rng, np.repeat(reliabilities(rng, 300, 1), 10, axis=1))
    assert check_at(apart, per="action")[1] == []
    (misfit,) = check_at(together, per="action")[1]
    assert "after an odd one" in misfit and "a reliability per trip" in misfit


@pytest.mark.slow
def test_random_choices_fail_and_a_weak_but_real_preference_does_not():
    rng, weak = np.random.default_rng(0), REWARDS / 9
    assert check_at(choose(rng, np.ones((500, 20)), weak), weak, "birl")[1] == []
    noise = bandit(*rng.integers(4, size=(100, 10)))
    run = bi.fit_mdp(noise, rewards=bi.models.TabularRewards(on="action"), draws=60)
    assert run.converged and run.describes_data is False and "random choices" in run.verdict


def test_trips_with_no_choice_to_make_are_not_checked():
    assert check_at([[0, 0], [0]], np.zeros(1), "birl")[1] is None


def test_honest_trips_pass_and_detours_fail_under_the_same_posterior(city):
    network, costs, *_ = city
    simulator, ids = TripSimulator(network, costs, min_links=2), [*map(str, range(300))]
    honest = [simulator.honest(alpha) for alpha in reliabilities(simulator.rng, 300)]
    run = bi.fit_routes(network, Trips(network, ids, honest), model="rbirl", draws=200)
    assert run.converged and run.describes_data is True

    mixed = [*honest[:200], *(simulator.detour(1.5, 3) for _ in range(100))]
    visits = pd.DataFrame({"link": mixed}, run.tables["visits"].index)
    (misfit,) = replace(run, tables=run.tables | {"visits": visits}).misfits()
    assert "when some are detours" in misfit


def test_the_saved_check_is_the_one_that_the_verdict_quotes(trusting_run, tmp_path):
    trusting_run.save(tmp_path)
    counts = bi.load(tmp_path).predictive_check()
    pd.testing.assert_frame_equal(counts, trusting_run.predictive_check())
    adequacy = json.loads((tmp_path / "run.json").read_bytes())["adequacy"]
    (misfit,) = adequacy["misfits"]
    assert adequacy["describes_data"] is False and "fit the model rbirl" in misfit
    quoted = float(misfit.split(", ")[1].split()[0])
    assert (counts["observed"][counts["outside"]] - quoted).abs().min() <= 0.5
    assert '"verdict misfit"' in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_sample_of_long_trips_is_bounded_and_never_empty():
    assert len(predictive.sample(np.full(5000, 10), 1000, seed=0)) == 1000
    assert len(predictive.sample(np.full(5000, 2000), 1000, seed=0)) == 25
    assert len(predictive.sample(np.full(3, 10**6), 1000, seed=0)) == 1
