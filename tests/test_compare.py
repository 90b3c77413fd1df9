import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import command
from scipy import stats

import bayesirl as bi
from bayesirl.envs import RewardField
from bayesirl.fitting.comparison import leave_one_out


def test_loo_matches_a_closed_form_and_flags_an_outlier():
    # Points from N(mean, 1) under a flat prior, the last with a tenth of that sd.
    rng, sd = np.random.default_rng(0), np.append(np.ones(19), 0.03)
    y, weight = rng.normal(size=20), sd**-2
    mean = rng.normal(y @ weight / weight.sum(), weight.sum() ** -0.5, (4000, 1))
    certain = np.zeros((4000, 1))
    found = leave_one_out(np.hstack([stats.norm.logpdf(y, mean, sd), certain])[None])
    rest = weight.sum() - weight
    exact = stats.norm.logpdf(y, (y @ weight - y * weight) / rest, np.sqrt(sd**2 + 1 / rest))
    error = stats.norm.logpdf(y, mean, sd).std(0) / 4000**0.5
    assert (np.abs(found.elpd_i.values[:20] - exact) < 4 * error + 1e-5)[:19].all()
    assert list(np.flatnonzero(found.pareto_k.values > found.good_k)) == [19]
    assert found.elpd_i.values[20] == pytest.approx(0, abs=1e-9)


@pytest.mark.slow
def test_the_robust_model_wins_on_bad_trips(city_run, trusting_run, tmp_path):
    trusting_run.save(tmp_path / "birl")
    city_run.save(tmp_path / "=rbirl")
    done = command("compare birl =rbirl", tmp_path)
    table = pd.read_csv(io.StringIO(done.stdout), index_col="run")
    assert list(table.index) == ["'=rbirl", "birl"] and list(table["rank"]) == [1, 2]
    robust, trusting = (
        pd.Series(
            leave_one_out(run.tree["log_likelihood"]["actions"].values).elpd_i, run.trips.index
        )
        for run in (city_run, trusting_run)
    )
    gain = robust - trusting
    assert table.loc["birl", "elpd_diff"] == pytest.approx(gain.sum(), abs=0.01)
    assert (
        gain.sum() > 2 * table.loc["birl", "dse"] == pytest.approx(2 * 240 * gain.sem(), rel=0.01)
    )
    for name, run in {"=rbirl": city_run, "birl": trusting_run}.items():
        loo = leave_one_out(run.tree["log_likelihood"]["actions"].values)
        high = bool((loo.pareto_k > loo.good_k).any())
        assert table.loc[name.replace("=", "'="), "reliable"] != high
        assert (f"for {name} is unreliable: Pareto k̂ is too high" in done.stderr) == high


@pytest.mark.slow
def test_a_term_with_heavy_tailed_weights_makes_loo_unreliable(city_run, trusting_run, tmp_path):
    tree = trusting_run.tree.copy(deep=True)
    terms = tree["log_likelihood"]["actions"].values
    # Its importance weights are Pareto with k = 2.
    terms[..., 0] = -np.random.default_rng(0).exponential(2, terms.shape[:2])
    city_run.save(tmp_path / "plain")
    replace(trusting_run, tree=tree).save(tmp_path / "heavy")
    done = command("compare plain heavy", tmp_path)
    assert not pd.read_csv(io.StringIO(done.stdout), index_col="run").loc["heavy", "reliable"]
    assert "for heavy is unreliable: Pareto k̂ is too high" in done.stderr


def test_other_trips_are_refused_even_under_the_same_ids(city_run):
    visits = city_run.tables["visits"]
    for changed in visits[1:], visits.assign(link=np.roll(visits["link"], 1)):
        other = replace(city_run, tables=city_run.tables | {"visits": changed})
        with pytest.raises(bi.InputError, match=r"different data.*such as '0'"):
            bi.compare([city_run, other])
    with pytest.raises(bi.InputError, match="two different runs"):
        bi.compare([city_run])


def test_a_fit_that_did_not_converge_is_not_reliable(city_run):
    failed = replace(city_run, info=city_run.info | {"convergence": {"converged": False}})
    row = bi.compare({"good": city_run, "bad": failed}).loc["bad"]
    assert not row["reliable"] and "did not converge" in row["warning"]


def test_rankings_must_be_the_same_whole_and_have_a_posterior(city_run):
    episodes = RewardField().episodes(60)
    pairs = RewardField().pairs(episodes, 200)
    run = bi.fit_ranks(episodes, pairs, model="t-rex", reward="linear")

    def changed(items=run.tables["items"], snippets=False, **settings):
        info = json.loads(json.dumps(run.info)) | {"snippets": snippets}
        info["settings"] |= settings
        return replace(run, info=info, tables=run.tables | {"items": items})

    table = bi.compare({"linear": run, "mlp": changed(reward="mlp")})
    assert table["reliable"].to_dict() == {"linear": True, "mlp": False}
    # Two weights, whose posterior is wider because the true reward is curved.
    assert 1 < table["p_loo"].iloc[0] / run.info["dispersion"] < 3
    backwards = bi.fit_ranks(episodes, pairs.take(range(200)[::-1]), model="t-rex", reward="linear")
    backwards.tables["rankings"].index = run.tables["rankings"].index
    assert bi.compare([run, backwards])["dse"].max() < 0.1
    for other, message in (
        (changed(run.tables["items"].assign(rank=1)), "different data"),
        (changed(snippets=True), "snippets"),
        (changed(inference="point"), "needs a posterior"),
        (city_run, "is a routes run"),
    ):
        with pytest.raises(bi.InputError, match=message):
            bi.compare([run, other])
