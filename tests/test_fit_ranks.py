import io
import json
from dataclasses import replace

import arviz_stats as azs
import choix
import flax.linen as nn
import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
import xarray as xr
from helpers import command
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import SVI, Predictive, Trace_ELBO, autoguide
from scipy import special, stats

import bayesirl as bi
from bayesirl.data.encoder import Encoder
from bayesirl.envs import Rankings, RewardField
from bayesirl.models import GaussianReward, Linear, t_rex
from bayesirl.models.batches import Arranger, make_batch

FIELD = RewardField()
EPISODES, UNSEEN = FIELD.episodes(1000), FIELD.episodes(300, seed=1)
PAIRS, UNSEEN_PAIRS = FIELD.pairs(EPISODES, 4000), FIELD.pairs(UNSEEN, 4000, seed=1)
SIMPLE = {"model": "t-rex", "reward": "linear"}


@pytest.fixture(scope="module")
def run():
    return bi.fit_ranks(EPISODES, PAIRS, draws=200)


def table_of(episodes):
    table = pd.DataFrame(episodes.features, columns=episodes.names)
    return table.assign(episode=np.repeat(episodes.ids, episodes.lengths))


def players(names):
    return pd.DataFrame(np.eye(len(names)), columns=list(names)).assign(episode=list(names))


def pairs(text):
    return pd.DataFrame(
        [row.split() for row in text.split(",")], columns=["first", "second", "winner"]
    )


def test_the_mean_and_the_noise_are_recovered_and_beat_t_rex(run):
    found = run.score(UNSEEN, per_step=True)
    assert run.converged
    assert np.corrcoef(found["mean"], UNSEEN.rewards)[0, 1] > 0.95
    assert stats.spearmanr(found["noise_sd"], FIELD.noise(UNSEEN.features)).statistic > 0.9
    baseline = bi.fit_ranks(EPISODES, PAIRS, model="t-rex", draws=200)
    gain = run.log_prob(UNSEEN_PAIRS) - baseline.log_prob(UNSEEN_PAIRS)
    assert gain.mean() > 2 * gain.sem()
    assert not baseline.returns["noise_sd"].any()


def test_a_return_is_the_sum_of_its_steps_alone_or_in_a_batch(run):
    steps, whole = run.score(UNSEEN, per_step=True), run.score(UNSEEN)
    sums = steps.assign(noise_sd=steps["noise_sd"] ** 2).groupby("episode", sort=False).sum()
    np.testing.assert_allclose(sums["mean"], whole["mean"], atol=1e-8)
    np.testing.assert_allclose(sums["noise_sd"], whole["noise_sd"] ** 2)
    pd.testing.assert_frame_equal(run.score(UNSEEN.take([7])), whole.iloc[[7]], atol=1e-5)


def test_posterior_sd_shrinks_with_data_and_grows_away_from_it(run):
    few = bi.fit_ranks(EPISODES, PAIRS.take(range(500)), draws=20)
    far = replace(UNSEEN, features=UNSEEN.features + 8)
    inside, fewer, outside = (
        fit.score(episodes, per_step=True)["posterior_sd"].mean()
        for fit, episodes in ((run, UNSEEN), (few, UNSEEN), (run, far))
    )
    assert fewer > 1.5 * inside and outside > 2 * inside


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_a_saved_run_opens_whole_and_arviz_reads_it(run, tmp_path):
    run.save(tmp_path)
    loaded = bi.load(tmp_path)
    xr.testing.assert_equal(loaded.tree, run.tree)
    pd.testing.assert_frame_equal(loaded.score(UNSEEN), run.score(UNSEEN))
    assert loaded.evaluate(UNSEEN, UNSEEN_PAIRS) == run.evaluate(UNSEEN, UNSEEN_PAIRS)
    assert "x" in loaded.tree["posterior"]["feature"]
    assert azs.loo(loaded.tree).elpd / 4000 == pytest.approx(run.log_prob(PAIRS).mean(), abs=0.01)


def test_columns_are_matched_by_name(run):
    table = table_of(UNSEEN)
    pd.testing.assert_frame_equal(
        run.score(table[["y", "episode", "x"]].assign(new=1)), run.score(UNSEEN)
    )
    with pytest.raises(bi.InputError, match="lack the feature 'y'"):
        run.score(table.drop(columns="y"))


@pytest.mark.slow
def test_careless_raters_are_found_and_discounted():
    rankings = FIELD.pairs(EPISODES, 1500, raters=10, careless=3)
    rated, pooled = (bi.fit_ranks(EPISODES, rankings, raters=r, draws=100) for r in (True, False))
    reliability = rated.raters["reliability"]
    assert rated.converged
    assert reliability[["0", "1", "2"]].max() < 0.3 < reliability.drop(["0", "1", "2"]).min()
    gain = rated.log_prob(replace(UNSEEN_PAIRS, raters=["5"] * 4000)) - pooled.log_prob(
        UNSEEN_PAIRS
    )
    assert gain.mean() > 3 * gain.sem()
    assert rated.tree["log_likelihood"]["ranks"].shape == (1, 100, 1500)


def test_lists_of_any_length_give_choixs_estimate():
    rng, names = np.random.default_rng(0), list("abcdefg")
    chosen = [rng.choice(7, size, replace=False) for size in [2, 3, 5] * 25]
    lists = [items[np.argsort(-rng.gumbel(items / 3))] for items in chosen]
    rows = [
        (g, names[item], rank)
        for g, items in enumerate(lists)
        for rank, item in enumerate(items, 1)
    ]
    run = bi.fit_ranks(
        players(names),
        pd.DataFrame(rows, columns=["group", "episode", "rank"]),
        prior_sd=np.inf,
        draws=20,
        **SIMPLE,
    )
    found = run.returns["mean"]
    np.testing.assert_allclose(found - found.mean(), choix.ilsr_rankings(7, lists), atol=1e-3)


def test_nuts_and_the_gaussian_agree_with_quadrature():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    lead = (x[::2] - x[1::2]) / x.std()
    outcome = np.digitize(1.2 * lead + rng.logistic(size=150), [-0.6, 0.6])
    rankings = pd.DataFrame(
        {
            "first": range(0, 300, 2),
            "second": range(1, 300, 2),
            "winner": np.array(["second", "tie", "first"])[outcome],
        }
    )
    episodes = pd.DataFrame({"episode": range(300), "x": x})
    weight, log_threshold = (
        g.ravel() for g in np.meshgrid(np.linspace(0, 3, 150), np.linspace(-2.5, 1, 100))
    )
    first, second = (
        special.expit(s * np.outer(lead, weight) - np.exp(log_threshold)) for s in (1, -1)
    )
    log_likelihood = np.log(np.choose(outcome[:, None], [second, 1 - first - second, first])).sum(0)
    mass = special.softmax(log_likelihood - weight**2 / 8 - (log_threshold + 0.5) ** 2 / 4.5)
    mean, sd = mass @ weight, np.sqrt(mass @ (weight - mass @ weight) ** 2)

    exact, close = (
        bi.fit_ranks(episodes, rankings, inference=i, prior_sd=2, **SIMPLE)
        for i in ("nuts", "laplace")
    )
    draws = exact.tree["posterior"]["weight"].values[..., 0]
    assert exact.converged
    assert abs(draws.mean() - mean) < 4 * sd / np.sqrt(effective_sample_size(draws))
    assert close.tree["head"]["mean"].item() == pytest.approx(mean, abs=0.25 * sd)
    for fit in exact, close:
        assert fit.tree["head"]["covariance"].item() ** 0.5 == pytest.approx(sd, rel=0.12)


def test_the_paper_preset_ranks_by_the_mean_plus_half_the_variance():
    run = bi.fit_ranks(EPISODES, PAIRS.take(range(1000)), preset="paper", reward="linear")
    scores = run.score(UNSEEN)
    value = (scores["mean"] + scores["noise_sd"] ** 2 / 2).to_numpy()[UNSEEN_PAIRS.episode]
    np.testing.assert_allclose(
        run.log_prob(UNSEEN_PAIRS), special.log_expit(value[::2] - value[1::2]), atol=1e-4
    )
    assert run.log_prob(UNSEEN_PAIRS).mean() > -0.55
    assert scores["posterior_sd"].isna().all()


def test_length_alone_is_learned_and_reported():
    episodes = bi.episodes_from_arrays([np.ones((n, 2)) for n in range(1, 13)])
    rankings = Rankings.from_scores(episodes, episodes.lengths)
    found = bi.fit_ranks(episodes, rankings, draws=20, model="t-rex").evaluate(episodes, rankings)
    assert found["accuracy"] == found["length_only_accuracy"] == 1


@pytest.mark.slow
def test_swapping_sides_changes_nothing_and_ties_give_equal_returns():
    rankings = PAIRS.take(range(200))
    swapped = replace(
        rankings,
        **{k: getattr(rankings, k).reshape(-1, 2)[:, ::-1].ravel() for k in ("episode", "rank")},
    )
    fits = [
        bi.fit_ranks(EPISODES, r, reward="linear", draws=20)
        for r in (rankings, swapped, replace(rankings, rank=rankings.rank * 0))
    ]
    pd.testing.assert_frame_equal(fits[0].returns, fits[1].returns)
    assert (
        fits[2].converged and fits[2].returns["mean"].std() < 0.05 * fits[0].returns["mean"].std()
    )


def test_a_chain_and_groups_never_compared_give_wide_finite_intervals():
    run = bi.fit_ranks(players("abcde"), pairs("a b first,b c first,d e first"), draws=50)
    mean, sd = run.returns["mean"], run.returns["posterior_sd"]
    assert run.converged and np.isfinite(run.returns).all(axis=None)
    assert mean["a"] > mean["b"] > mean["c"] and mean["d"] > mean["e"]
    assert sd.min() > mean.abs().max() / 2
    assert -10 < run.evaluate(players("abcde"), pairs("a d tie"))["log_prob"] < -1


@pytest.mark.slow
def test_frames_train_a_cnn_and_must_keep_their_axis_order():
    rng = np.random.default_rng(0)
    column, frames = rng.integers(8, size=(60, 3)), np.zeros((60, 3, 1, 8, 8), np.uint8)
    frames[np.arange(60)[:, None], np.arange(3), 0, :, column] = 255
    episodes = bi.episodes_from_arrays(list(frames), list(rng.integers(3, size=(60, 3))))
    fitted, held = episodes.take(range(45)), episodes.take(range(45, 60))
    run = bi.fit_ranks(
        fitted,
        Rankings.from_scores(fitted, column.sum(1)[:45], 300),
        training=bi.Training(patience=20),
        draws=20,
    )
    assert run.evaluate(held, Rankings.from_scores(held, column.sum(1)[45:]))["accuracy"] > 0.85
    with pytest.raises(bi.InputError, match="channels"):
        run.score(replace(held, frames=np.moveaxis(held.frames, 1, -1)))


def test_a_users_own_module_and_a_fit_cut_short(tmp_path):
    trunk = nn.Sequential([nn.Dense(8), nn.tanh])
    with pytest.warns(bi.ConvergenceWarning, match="training ended"):
        run = bi.fit_ranks(
            EPISODES,
            PAIRS.take(range(300)),
            reward=trunk,
            training=bi.Training(updates=5),
            draws=20,
        )
    run.save(tmp_path)
    with pytest.warns(bi.ConvergenceWarning):
        loaded = bi.load(tmp_path)
    with pytest.raises(bi.InputError, match="with_trunk"):
        loaded.score(UNSEEN)
    pd.testing.assert_frame_equal(loaded.with_trunk(trunk).score(UNSEEN), run.score(UNSEEN))


def test_stock_numpyro_trains_and_simulates_the_model():
    layout = Arranger(PAIRS).layout()
    batch, reward = make_batch(PAIRS, Encoder.fit(EPISODES), layout), GaussianReward(Linear())
    svi = SVI(
        t_rex,
        autoguide.AutoDelta(t_rex),
        numpyro.optim.Adam(0.05),
        Trace_ELBO(),
        reward=reward,
        ties=True,
    )
    params = svi.run(jax.random.key(0), 60, batch, layout.ranks, progress_bar=False).params
    ranks = Predictive(t_rex, params=params, num_samples=2)(
        jax.random.key(1), batch, reward=reward
    )["ranks"]
    assert (ranks == layout.ranks).mean() > 0.62


def test_the_commands_fit_score_and_evaluate(tmp_path):
    table = table_of(EPISODES).assign(x=lambda t: t["x"] + 1000, fixed=3.0)
    table.to_csv(tmp_path / "episodes.csv", index=False)
    table.assign(fixed=1e6).to_csv(tmp_path / "later.csv", index=False)
    first, second = PAIRS.episode[:1200].reshape(-1, 2).T
    rankings = pd.DataFrame(
        {"first": first, "second": second, "winner": 1, "rater": ["=a", "b"] * 300}
    )
    rankings.to_csv(tmp_path / "pairs.csv", index=False)
    line = "ranks fit episodes.csv pairs.csv --out run --reward linear --model t-rex --draws 50"
    refused = command(line, tmp_path)
    assert refused.returncode == 2 and "--label-one" in refused.stderr
    assert "length alone" in command(f"{line} --label-one first", tmp_path).stdout
    assert list(pd.read_csv(tmp_path / "run/raters.csv")["rater"]) == ["'=a", "b"]

    steps = pd.read_csv(
        io.StringIO(command("ranks score run later.csv --per-step", tmp_path).stdout)
    )
    assert list(steps) == ["episode", "step", "mean", "noise_sd", "posterior_sd"]
    np.testing.assert_allclose(
        steps.groupby("episode")["mean"].sum(),
        pd.read_csv(tmp_path / "run/episodes.csv")["mean"],
        atol=1e-5,
    )
    found = json.loads(
        command("ranks evaluate run later.csv pairs.csv --label-one first", tmp_path).stdout
    )
    assert found["accuracy"] > 0.7 and -0.6 < found["log_prob"] < 0
