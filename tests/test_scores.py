"""A score is one observation, however many pairs or snippets are made from it."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import episodes_of, logistic_pairs
from scipy import stats

import bayesirl as bi
from bayesirl.envs import Rankings
from bayesirl.fitting.preferences import head
from bayesirl.fitting.preferences.last_layer import LastLayer, Prior

LINEAR = {"model": "t-rex", "reward": "linear", "draws": 20}
EPISODES, FEATURES = 60, 6


def sorted_rankings(case):
    """Episodes in order of score, so that problems differ only in features, and compile once."""
    episodes = bi.episodes_from_arrays([np.zeros((4, 1))] * EPISODES)
    table = pd.DataFrame({"episode": range(EPISODES), "score": range(EPISODES)})
    if case == "five stars":
        table["score"] //= EPISODES // 5
    if case == "groups":
        table["group"] = table["episode"] // 20
    rankings = bi.read_rankings(table, episodes)
    return rankings.snippets(1000, 2) if case == "snippets" else rankings


@pytest.mark.slow
@pytest.mark.parametrize("case", ["scores", "five stars", "groups", "snippets"])
def test_90_percent_intervals_cover_for_noise_and_for_a_signal(case):
    """With Gumbel noise on a score, the true weights are on the model's own scale."""
    rng, covered = np.random.default_rng(0), {0.0: [], 0.5: []}
    with jax.enable_x64():
        layer = LastLayer(bi.Comparisons.of(sorted_rankings(case), raters=False))
        for signal in [*covered] * 200:
            x, weights = rng.normal(size=(EPISODES, FEATURES)), rng.normal(0, signal, FEATURES)
            order = rng.gumbel(x @ weights).reshape(3 if case == "groups" else 1, -1).argsort()
            x = x[(order + 20 * np.arange(len(order))[:, None]).ravel()]
            items = layer.items(x[layer.spans[:, 0] // 4])
            mode = layer.mode(items, Prior.shared(FEATURES, 1, None))
            found = head.infer(layer, mode, "laplace", 2, 0)
            sd = np.sqrt(np.diag(found.covariance))
            covered[signal].append(np.abs(found.mean - weights) < 1.645 * sd)
    for hits in covered.values():
        assert 0.85 < np.mean(hits) < 0.95


def test_pure_noise_gives_no_confident_reward():
    sure, apart = [], []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        episodes = episodes_of(rng.normal(size=(100, 10)))
        scores = pd.DataFrame({"episode": range(100), "score": rng.random(100)})
        run = bi.fit_ranks(episodes, scores, draws=400)
        sure += [*(run.effects["lower_per_unit"] * run.effects["upper_per_unit"] > 0)]
        apart += [np.mean(run.returns["mean"].abs() > 1.645 * run.returns["posterior_sd"])]
    assert sum(sure) <= stats.binom.ppf(0.99, 40, 0.1)
    assert np.mean(apart) < 0.2


def test_each_raters_level_and_scale_change_nothing():
    rng = np.random.default_rng(0)
    episodes = episodes_of(x := rng.normal(size=(60, 2)))
    table = pd.DataFrame(
        {"episode": range(60), "rater": [*"abc"] * 20, "score": rng.gumbel(x[:, 0])}
    )
    own = table.assign(score=table["score"] * np.tile([1, 5, 20], 20) + np.tile([0, 90, -7], 20))
    plain, shifted = (bi.fit_ranks(episodes, t, **LINEAR) for t in (table, own))
    pd.testing.assert_frame_equal(plain.returns, shifted.returns)
    assert np.corrcoef(plain.returns["mean"], x[:, 0])[0, 1] > 0.9


def test_snippets_pay_for_survival_when_no_flag_says_that_episodes_failed():
    rng = np.random.default_rng(0)
    episodes = bi.episodes_from_arrays([rng.normal(size=(n, 2)) for n in rng.integers(10, 60, 50)])
    assert episodes.terminated is None
    snippets = Rankings.from_scores(episodes, episodes.lengths).snippets(1000, 8)
    run = bi.fit_ranks(episodes, snippets, draws=200)
    assert run.effects.loc["weight: (per step)", "lower_per_unit"] > 0
    assert np.corrcoef(run.returns["mean"], episodes.lengths)[0, 1] > 0.95


def test_loo_is_not_trusted_on_pairs_that_share_their_scores():
    rng = np.random.default_rng(0)
    episodes = episodes_of(rng.normal(size=(12, 2)))
    rankings = Rankings.from_scores(episodes, rng.random(12))
    few, enough = (bi.fit_ranks(episodes, rankings, draws=draws) for draws in (20, 100))
    with pytest.raises(bi.InputError, match="has 20 draws"):
        bi.compare([enough, few])
    table = bi.compare([enough, enough])
    assert not table["reliable"].any() and "share their scores" in table["warning"].iloc[0]


@pytest.mark.parametrize("options", [LINEAR, {"draws": 20}], ids=["linear T-REX", "default"])
def test_pairs_that_a_user_made_from_random_scores_give_no_confident_reward(options):
    rng = np.random.default_rng(0)
    episodes = episodes_of(rng.normal(size=(100, 10)))
    pairs = logistic_pairs(episodes, 1e6 * rng.random(100), 2000, rng)
    run = bi.fit_ranks(episodes, pairs, **options)
    sure = np.abs(run.head.mean) > 1.645 * np.sqrt(np.diag(run.head.covariance))
    assert len(sure) == 10 and sure.sum() <= stats.binom.ppf(0.99, 10, 0.1)
    assert not run.returns["noise_sd"].any() and "rankings count as one" in run.info["notes"][0]


def test_a_few_exact_scores_show_a_curve_and_pass_the_check():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(2, 60, 3))
    episodes, true = episodes_of(x), lambda x: x[:, 0] - x[:, 1] ** 2
    run = bi.fit_ranks(episodes, Rankings.from_scores(episodes, true(x)), draws=20)
    assert run.describes_data
    assert stats.spearmanr(run.score(episodes_of(new))["mean"], true(new)).statistic > 0.95
