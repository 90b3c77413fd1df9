"""A rater is one source, who may be careless, contrary or quick to call a tie."""

import numpy as np
import pandas as pd
import pytest
from helpers import episodes_of, logistic_pairs, slow

import bayesirl as bi
from bayesirl.data.joining import UNNAMED

X = np.random.default_rng(0).normal(size=(200, 4))
EPISODES, TRUE, OTHER = episodes_of(X), X @ [1, -0.7, 0.5, 0.3], X @ [0.7, 1, -0.3, 0.5]


def fit(*raters, threshold=0.0, **options):
    """Each rater is a count of pairs, and the returns that they go by."""
    counts, values = zip(*raters, strict=True)
    names = np.repeat([f"r{i}" for i in range(len(raters))], counts).tolist()
    values, rng = np.repeat(values, counts, axis=0), np.random.default_rng(1)
    rankings = logistic_pairs(EPISODES, values, len(names), rng, names, threshold)
    run = bi.fit_ranks(EPISODES, rankings, draws=50, **options)
    return run, np.corrcoef(run.returns["mean"], TRUE)[0, 1]


@pytest.mark.parametrize("reward", [None, slow("mlp")])
def test_a_busy_contrary_rater_is_outvoted_and_named(reward):
    run, correlation = fit(*[(60, TRUE)] * 8, (700, -TRUE), reward=reward)
    assert run.converged and correlation > 0.97 and run.info["fitted"]["accuracy"] > 0.7
    assert run.raters["reliability"].drop("r8").min() > 0.5
    assert run.raters.loc["r8", "reliability"] < 0.01 and run.raters.loc["r8", "p_contrary"] > 0.99
    assert run.info["notes"] == [
        "Raters who rank backwards, and whose rankings are read in reverse: 'r8'."
    ]


def test_a_busy_rater_counts_in_full_only_if_they_share_the_others_taste():
    (odd, correlation), (like, _) = (fit(*[(60, TRUE)] * 8, (700, v)) for v in (OTHER, TRUE))
    assert correlation > 0.97 and "'r8'" in odd.info["notes"][0]
    assert odd.raters.loc["r8", "weight"] < 0.3
    assert (like.raters["weight"] == 1).all() and not like.info["notes"]


def test_answers_count_in_full_beside_a_few_earlier_rankings_that_they_correct():
    names = [UNNAMED] * 150 + ["ann"] * 900
    values = np.repeat([TRUE + 2 * OTHER, TRUE], [150, 900], axis=0)
    rankings = logistic_pairs(EPISODES, values, len(names), np.random.default_rng(1), names)
    run = bi.fit_ranks(EPISODES, rankings, draws=50)
    assert (run.raters["weight"] == 1).all()
    assert np.corrcoef(run.returns["mean"], TRUE)[0, 1] > 0.97


def test_even_camps_leave_the_sign_unknown_however_busy_one_is():
    with pytest.warns(bi.ConvergenceWarning, match="sign of the reward is not known"):
        run, _ = fit(*[(60, TRUE)] * 4, *[(60, -TRUE)] * 3, (700, -TRUE))
    assert not run.converged and "which camp is right" in run.verdict
    assert not run.info["notes"]


@pytest.mark.slow
def test_a_rater_who_calls_many_ties_is_not_taken_for_a_careless_one():
    true = np.geomspace(0.3, 3, 8)
    run, correlation = fit(*[(200, TRUE)] * 8, threshold=np.repeat(true, 200))
    found = run.summary("rater_threshold")
    assert correlation > 0.98 and run.raters["reliability"].min() > 0.7
    assert (np.abs(found["mean"] - true) < 3.5 * found["sd"]).all()
    shared, _ = fit(*[(200, TRUE)] * 8, threshold=1.0)
    assert "threshold" not in shared.raters and shared.describes_data


def test_a_rater_who_corrects_the_starting_reward_is_not_taken_for_a_contrary_one():
    # Ann's pairs differ only in x, and Bob's only in y. Both prefer more.
    values = np.random.default_rng(0).normal(0, 2, 200)
    steps = pd.DataFrame({"episode": range(200), "x": values, "y": values})
    steps.loc[100:, "x"] = steps.loc[:99, "y"] = 0
    right = values[::2] - values[1::2] > np.random.default_rng(1).logistic(size=100)
    pairs = pd.DataFrame({"first": range(0, 200, 2), "second": range(1, 200, 2)})
    rater = np.repeat(["ann", "bob"], 50)

    def fit(first_wins, **options):
        table = pairs.assign(winner=np.where(first_wins, "first", "second"), rater=rater)
        return bi.fit_ranks(steps, table, model="t-rex", reward="linear", draws=50, **options)

    run = fit(right, start=fit(right ^ (rater == "bob"), raters=False))
    assert run.converged and (run.raters["p_contrary"] < 0.5).all()
    assert (run.effects["mean_per_unit"] > 0).all()
