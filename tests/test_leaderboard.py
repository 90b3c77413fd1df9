import io
import json
from functools import partial

import choix
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import MCMC, NUTS
from scipy.special import expit
from typer.testing import CliRunner

import bayesirl as bi
from bayesirl.cli.ranks import app
from bayesirl.fitting import fit_leaderboard
from bayesirl.models import pair_curves

FLIP = {"first": "second", "second": "first", "tie": "tie"}


def votes(score, count, threshold=0.0, alpha=1.0, seed=0):
    """The ordered logit as a noisy comparison, which is not how the library writes it."""
    rng, size = np.random.default_rng(seed), len(score)
    first = rng.integers(size, size=count)
    second = (first + rng.integers(1, size, count)) % size
    felt = alpha * (score[first] - score[second]) + rng.logistic(size=count)
    winner = np.select([felt > threshold, felt < -threshold], ["first", "second"], "tie")
    names = np.array([f"m{i:02}" for i in range(size)], object)
    return pd.DataFrame({"first": names[first], "second": names[second], "winner": winner})


def pairs(*rows):
    return pd.DataFrame(rows, columns=["first", "second", "winner"])


def lists(count, size, rng, step=1e-9):
    """Of some of 8 items, whose scores are 0 to 2. Items within a `step` may tie."""
    chosen = [rng.permutation(8)[: rng.integers(2, size + 1)] for _ in range(count)]
    group, item = np.repeat(range(count), [*map(len, chosen)]), np.concatenate(chosen)
    felt = item * 2 / 7 + rng.gumbel(size=len(item))
    return pd.DataFrame({"group": group, "episode": item, "rank": (50 - felt) // step})


def test_a_flat_prior_gives_the_maximum_likelihood_of_lists():
    table = lists(40, 5, np.random.default_rng(0))
    orders = table.sort_values("rank").groupby("group")["episode"].agg(list)
    board = bi.fit_leaderboard(table, prior_sd=np.inf, draws=50).board.sort_index()
    np.testing.assert_allclose(board["mean"], choix.ilsr_rankings(8, [*orders]), atol=1e-3)


def test_three_items_have_the_posterior_that_a_grid_gives():
    table = votes(np.array([0.5, 0.2, -0.7]), 60)
    x, y = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-3, 3, 241)] * 2))
    grid = pd.DataFrame({"m00": x, "m01": y, "m02": -x - y})
    lead = grid[table["first"]].to_numpy() - grid[table["second"]].to_numpy()
    mass = expit(np.where(table["winner"] == "first", lead, -lead)).prod(1)
    mass *= np.exp(-(grid**2).sum(axis=1).to_numpy() / 2)
    mass /= mass.sum()
    mean, draws = mass @ grid, 2000
    sd = np.sqrt(mass @ (grid - mean) ** 2)

    run = bi.fit_leaderboard(table, prior_sd=1.0, draws=draws)
    board, match = run.board.sort_index(), run.head_to_head().loc["m00", "m01"]
    assert (abs(board["mean"] - mean) < 4 * sd / draws**0.5).all()
    assert (abs(board["sd"] / sd - 1) < 4 / (2 * draws) ** 0.5).all()
    best = [mass @ (grid.idxmax(axis=1) == name) for name in grid]
    np.testing.assert_allclose(board["p_best"], best, atol=4 * 0.5 / draws**0.5)
    assert abs(match["p_win"] - mass @ expit(x - y)) < 4 * 0.1 / draws**0.5
    assert abs(match["p_better"] - mass @ np.heaviside(x - y, 0.5)) < 4 * 0.5 / draws**0.5

    comparisons = bi.Comparisons.of(bi.read_rankings(table))
    stock = NUTS(partial(bi.models.leaderboard, prior_sd=1.0))
    mcmc = MCMC(stock, num_warmup=200, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(0), comparisons, comparisons.ranks)
    assert (abs(mcmc.get_samples()["score"].mean(0) - mean.values) < 0.15 * sd.values).all()


@pytest.mark.parametrize("threshold", [None, np.array([0.1, 0.6, 3.0])])
def test_the_kernel_agrees_with_plain_jax(x64, monkeypatch, threshold):
    table = votes(np.arange(6.0), 90, 0.0 if threshold is None else 1.0)
    comparisons = bi.Comparisons.of(bi.read_rankings(table.assign(rater=np.arange(90) % 3)))
    rng = np.random.default_rng(0)
    weights, factors = rng.random(90), rng.normal(size=(3, 2, 12))

    def total(returns, threshold, weights):
        ranked = comparisons.ranked(returns, None, threshold, dist.Exponential(2.0))
        return (factors * ranked.weighted(weights).curves(comparisons.ranks)).sum()

    found, returns = [], rng.normal(0, 4, 6)
    for fewest in 1, 1000:
        monkeypatch.setattr(pair_curves, "FEWEST", fewest)
        both = jax.jit(jax.value_and_grad(total, (0, 1)))
        # With equal weights the kernel multiplies, and these upsets would overflow one product.
        cases = (returns, weights), (-40.0 * np.arange(6), np.ones(90))
        found.append(np.hstack(jax.tree.leaves([both(x, threshold, w) for x, w in cases])))
    np.testing.assert_allclose(*found, rtol=1e-8)


@pytest.mark.parametrize(("size", "step"), [(2, 1), (4, 1e-9), (4, 1)])
def test_the_fast_curvature_is_the_hessian(x64, size, step):
    rng = np.random.default_rng(0)
    table = lists(80, size, rng, step).assign(rater=lambda t: t["group"] % 2)
    comparisons = bi.Comparisons.of(bi.read_rankings(table))
    ties, ranks = comparisons.rankings.has_ties, comparisons.ranks
    natural = np.append(np.linspace(0, 2, 8), [0.4, 0.7] * ties)

    def ranked(natural):
        return comparisons.ranked(natural[:8], None, natural[8:] if ties else None)

    exact = -jax.jit(jax.hessian(lambda x: ranked(x).log_prob(ranks).sum()))(natural)
    root = jax.device_get(jax.jit(lambda x: ranked(x).information(ranks))(natural))()
    scale = np.sqrt(np.outer(np.diag(exact), np.diag(exact)))
    assert (abs((root.T @ root).toarray() - exact) < 1e-3 * scale).all()
    assert not hasattr(comparisons.ranked(jnp.zeros(8), jnp.ones(8), 0.5), "information")


@pytest.mark.slow
def test_intervals_cover_and_a_large_run_keeps_no_log_likelihood(monkeypatch):
    score = np.random.default_rng(1).normal(0, 0.6, 400)
    monkeypatch.setattr(fit_leaderboard, "MOST_TERMS", 10**6)
    run = bi.fit_leaderboard(votes(score, 12_000, 0.5))
    board = run.board.loc[[f"m{i:02}" for i in range(400)]].reset_index()
    score, error = pd.Series(score - score.mean()), 3 * (0.9 * 0.1 / 400) ** 0.5
    assert abs(score.between(board["lower"], board["upper"]).mean() - 0.9) < error
    rank = score.rank(ascending=False)
    assert abs(rank.between(board["rank_lower"], board["rank_upper"]).mean() - 0.9) < error
    assert run.converged and run.describes_data and "The board" in run.report()
    with pytest.raises(bi.InputError, match="too large to keep what LOO needs"):
        bi.compare([run, run])


def test_noise_puts_no_item_ahead():
    board = bi.fit_leaderboard(votes(np.zeros(40), 8000), draws=400).board
    assert (board["rank_upper"] - board["rank_lower"]).min() > 20


def test_few_and_odd_votes():
    run = bi.fit_leaderboard(pairs(*[("a", "b", "first")] * 9, ("c", "d", "tie")))
    board = run.board
    assert run.converged and board.index[0] == "a" and np.isfinite(board.to_numpy()).all()
    assert board["group"].nunique() == 2 and "2 groups" in run.info["notes"][0]
    assert board.loc["c", "rank_upper"] - board.loc["c", "rank_lower"] > 1
    one = bi.fit_leaderboard(pairs(("a", "b", "first")))
    assert one.board["rank_upper"].tolist() == [2, 2] and "1 vote<" in one.report()
    assert np.isfinite(one.evaluate(None, pairs(("a", "b", "tie")))["log_prob"])


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    """Most votes are by one contrary rater. Rater 0 is careless, and 1 calls many ties."""
    score, folder = np.linspace(1.5, -1.5, 10), tmp_path_factory.mktemp("crowd")
    rater = np.where(np.arange(2400) < 1500, "busy", (np.arange(2400) % 6).astype(str))
    alpha = np.select([rater == "busy", rater == "0"], [-1, 0], 1)
    table = votes(score, 2400, np.where(rater == "1", 1.5, 0.4), alpha).assign(rater=rater)
    table.replace("m00", "<b>=x</b>").to_csv(folder / "votes.csv", index=False)
    command("leaderboard", folder / "votes.csv", "--out", folder / "run", "--draws", 400)
    return folder, score


def command(*words):
    result = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_raters_are_told_apart(crowd):
    folder, score = crowd
    board = pd.read_csv(folder / "run/leaderboard.csv", index_col="episode").sort_index()
    raters = pd.read_csv(folder / "run/raters.csv", index_col="rater")
    assert (abs(board["mean"] - score) < 4 * board["sd"]).all()
    assert raters.columns[0] == "reliability" and raters["threshold"].idxmax() == "1"
    assert set(raters.index[raters["reliability"] < 0.5]) == {"busy", "0"}
    assert raters.loc["busy", "p_contrary"] > 0.99 and (raters["weight"] == 1).all()
    page = (folder / "run/report.html").read_text(encoding="utf-8")
    assert "<b>=x" not in page and "&lt;b&gt;=x" in page


def test_a_saved_run_scores_unseen_items_and_raters_by_the_prior(crowd):
    folder, run = crowd[0], bi.load(crowd[0] / "run")
    (folder / "items.csv").write_text("episode\nm01\nnew\nm09\n")
    scores = pd.read_csv(io.StringIO(command("score", folder / "run", folder / "items.csv")))
    assert list(scores) == ["episode", "mean", "noise_sd", "posterior_sd"]
    assert scores["mean"].tolist()[:2] == pytest.approx([run.board.loc["m01", "mean"], 0])
    assert scores["posterior_sd"][1] == pytest.approx(run.info["scales"]["score_sd"])

    cases = [("m01", other, winner) for other in ("m09", "new") for winner in FLIP]
    table = pd.concat([pairs(*cases).assign(rater=r) for r in ("2", "busy", "stranger")])
    chances = np.exp(run.log_prob(bi.read_rankings(table)).to_numpy()).reshape(3, 2, 3)
    np.testing.assert_allclose(chances.sum(-1), 1, rtol=1e-6)
    assert chances[0, 0, 0] > chances[2, 0, 0] > 0.5 > chances[1, 0, 0]
    table.to_csv(folder / "test.csv", index=False)
    found = command("evaluate", folder / "run", folder / "items.csv", folder / "test.csv")
    expected = {"accuracy": 0.5, "log_prob": np.log(chances).mean(), "rankings": 18}
    assert json.loads(found) == pytest.approx(expected)


def test_a_busy_rater_cannot_lift_a_favourite():
    table = votes(np.linspace(1.5, -1.5, 10), 2000)
    busy = np.arange(2000) < 1400
    for side in "first", "second":
        table.loc[busy & (table[side] == "m09"), "winner"] = side
    run = bi.fit_leaderboard(table.assign(rater=np.where(busy, 9, table.index % 6)), draws=100)
    assert run.board.loc["m09", "rank"] > 7 and run.raters.loc["9", "weight"] < 0.3


def test_two_even_camps_leave_the_sign_unknown():
    table = votes(np.linspace(1, -1, 6), 300)
    mirrored = table.assign(winner=table["winner"].map(FLIP), rater="b")
    with pytest.warns(bi.ConvergenceWarning, match="two even camps"):
        bi.fit_leaderboard(pd.concat([table.assign(rater="a"), mirrored]), draws=100)


@pytest.mark.slow
def test_saved_boards_compare_with_each_other_and_with_a_reward(tmp_path):
    score = np.linspace(1, -1, 6)
    table = votes(score, 300)
    for name, sd in ("learned", None), ("tight", 0.03):
        bi.fit_leaderboard(table, prior_sd=sd, draws=200).save(tmp_path / name)
    runs = {name: tmp_path / name for name in ("learned", "tight")}
    features = pd.DataFrame({"episode": [f"m{i:02}" for i in range(6)], "x": score})
    reward = bi.fit_ranks(features, table[::-1], model="t-rex", reward="linear", draws=200)
    loo, folds = bi.compare(runs | {"reward": reward}), bi.compare(runs, folds=3, workers=1)
    assert loo.index[-1] == folds.index[-1] == "tight"
    assert abs(loo["elpd"] - folds["elpd"]).max() < 6 > loo.loc["learned", "elpd_diff"]


def test_the_sides_are_found_without_episodes():
    arena = {
        "model_a": [*"xyz"],
        "model_b": [*"yzx"],
        "response_a": [*"pqr"],
        "response_b": [*"stu"],
        "winner_model_a": [1, 0, 1],
        "winner_model_b": [0, 1, 0],
    }
    rankings = bi.read_rankings(pd.DataFrame(arena))
    assert [*map(rankings.describe, range(3))] == ["x > y", "z > y", "z > x"]
    scores = bi.read_rankings(pd.DataFrame({"item": ["007", "7"], "score": [1, 2]}))
    assert scores.describe(0) == "7 > 007"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior_sd": np.inf}, "no finite scores.*'c'"),
        ({"prior_sd": 0}, "positive number"),
        ({"prior_sd": np.nan}, "positive number"),
        ({"inference": "point"}, "cannot be 'point'"),
        ({"label_one": "first"}, "is not a number"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(bi.InputError, match=message):
        bi.fit_leaderboard(pairs(("a", "b", "tie"), ("c", "a", "first")), **options)
