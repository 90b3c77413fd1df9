"""`bi.fit` on models that the library knows nothing of, against closed forms and quadrature."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import sample
from numpyro.contrib.module import flax_module, random_flax_module
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import autoguide
from scipy import linalg, special, stats

import bayesirl as bi

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 2))
Y = X @ [1.0, -2.0] + RNG.normal(size=40)


def regression(x, y=None, *, sd=1.0):
    with numpyro.plate("feature", x.shape[1]):
        weight = sample("weight", dist.Normal(0, 3))
    with numpyro.plate("row", len(x)):
        sample("y", dist.Normal(x @ weight, sd), obs=y)


def exact(x, y, sd=1.0, prior=3.0):
    covariance = np.linalg.inv(x.T @ x / sd**2 + np.diag(np.ones(x.shape[1]) / prior**2))
    return covariance @ x.T @ y / sd**2, covariance


def assert_matches(draws, mean, sd, bias=0.0):
    """Means and variances, within four Monte Carlo standard errors and a `bias` in sds."""
    white = (np.asarray(draws, float) - mean) / sd
    for values, expected in (white, 0), (white**2, 1):
        error = values.std((0, 1)) / np.sqrt(effective_sample_size(values))
        assert (abs(values.mean((0, 1)) - expected) < 4 * error + bias).all()


@pytest.fixture(scope="module")
def run():
    return bi.fit(regression, X, y=Y, coords={"feature": ["<a>", "=b"]})


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({}, "laplace"),
        ({"inference": "nuts"}, "nuts"),
        ({"guide": autoguide.AutoMultivariateNormal}, "svi"),
    ],
)
def test_each_method_finds_a_conjugate_posterior(options, method):
    found, (mean, covariance) = bi.fit(regression, X, Y, sd=2.0, **options), exact(X, Y, 2.0)
    assert found.converged and found.info["settings"]["inference"] == method
    assert_matches(found.tree["posterior"]["weight"], mean, np.diag(covariance) ** 0.5)


def test_a_run_summarises_saves_loads_reports_and_scores(run, tmp_path):
    assert list(run.summary().index) == ["weight[<a>]", "weight[=b]"]
    run.save(tmp_path / "run")
    loaded, page = bi.load(tmp_path / "run"), (tmp_path / "run/report.html").read_text("utf-8")
    assert loaded.tree.identical(run.tree) and "weight[&lt;a&gt;]" in page and "<a>" not in page
    assert len(pd.read_csv(tmp_path / "run/summary.csv")) == 2
    with pytest.raises(bi.InputError, match="with_model"):
        loaded.score(X, Y)

    (mean, covariance), x, y = exact(X, Y), X[:5] + 1, Y[:5] - 1
    expected = stats.norm.logpdf(y, x @ mean, np.sqrt(1 + np.vecdot(x @ covariance, x)))
    draws = np.exp(stats.norm.logpdf(y, run.tree["posterior"]["weight"].values[0] @ x.T) - expected)
    found = loaded.with_model(regression, X, Y).score(x, y)["y"]
    assert (abs(found - expected) < 4 * stats.sem(draws)).all()


def test_nested_plates_several_sites_a_factor_a_mask_and_a_scale():
    table, survey = RNG.normal(1, 1, (3, 4)), RNG.normal(size=3)
    seen = np.array([True, True, False])

    def model(table, survey):
        shared = sample("shared", dist.Normal(0, 2))
        numpyro.factor("pull", -0.5 * (shared - 1) ** 2)
        # A model may do with its arguments what only concrete arrays allow.
        with numpyro.plate("group", len(np.unique(survey)), dim=-2):
            own = sample("own", dist.Normal(shared, 1))
            with numpyro.plate("member", 4, dim=-1), numpyro.handlers.scale(scale=0.5):
                sample("table", dist.Normal(own, 1), obs=table)
        sample("survey", dist.Normal(shared, 1).expand([3]).mask(seen), obs=survey)

    found = bi.fit(model, table, survey)
    precision = linalg.block_diag(0.25 + 1 + 3 + 2, 3 * np.eye(3))
    precision[0, 1:] = precision[1:, 0] = -1
    mean = np.linalg.solve(precision, [1 + survey[:2].sum(), *table.sum(1) / 2])
    posterior, terms = found.tree["posterior"], found.tree["log_likelihood"]
    draws = np.dstack([posterior["shared"], posterior["own"][..., 0]])
    assert_matches(draws, mean, np.diag(np.linalg.inv(precision)) ** 0.5)
    assert set(terms) == {"table", "survey"} and terms["table"].dims[2:] == ("group", "member")
    np.testing.assert_allclose(terms["table"], stats.norm.logpdf(table, posterior["own"]) / 2)


def test_a_tiny_coefficient_on_a_huge_column_is_resolved():
    x, wins = (
        1e6 * np.linspace(-1, 1, 400),
        RNG.random(400) < special.expit(np.linspace(-2, 2, 400)),
    )

    def model():
        sample("y", dist.Bernoulli(logits=x * sample("slope", dist.Normal())), obs=wins)

    grid = np.linspace(0, 5e-6, 2001)
    mass = special.softmax(special.log_expit(np.outer(grid, x * (2 * wins - 1))).sum(1))
    mean, found = mass @ grid, bi.fit(model)
    assert found.info["settings"]["inference"] == "laplace"
    assert_matches(found.tree["posterior"]["slope"], mean, (mass @ (grid - mean) ** 2) ** 0.5, 0.05)


def separated():
    sample(
        "y", dist.Bernoulli(logits=sample("x", dist.Normal(0, 10)) * np.ones(20)), obs=np.ones(20)
    )


def test_the_default_turns_to_nuts_at_a_wall_and_a_forced_gaussian_fails():
    grid = np.linspace(-20, 60, 8001)
    mass = special.softmax(20 * special.log_expit(grid) - grid**2 / 200)
    mean, found = mass @ grid, bi.fit(separated)
    assert found.converged and found.info["settings"]["inference"] == "nuts"
    assert_matches(found.tree["posterior"]["x"], mean, (mass @ (grid - mean) ** 2) ** 0.5)
    with pytest.warns(bi.ConvergenceWarning, match="Gaussian"):
        assert not bi.fit(separated, inference="laplace").converged


@pytest.mark.parametrize(
    ("guide", "fault"),
    [(autoguide.AutoNormal, "posterior's variance"), (autoguide.AutoDelta, "point estimate")],
)
def test_a_guide_that_is_far_from_the_posterior_has_not_converged(guide, fault):
    with pytest.warns(bi.ConvergenceWarning, match=fault):
        assert not bi.fit(regression, X @ [[1, 1], [0, 0.05]], Y, guide=guide).converged


def test_a_flax_module_with_priors():
    def model(x, y):
        layer = random_flax_module("net", nn.Dense(1), dist.Normal(0, 3), input_shape=(1, 2))
        sample("y", dist.Normal(layer(x)[:, 0], 1), obs=y)

    posterior = bi.fit(model, X, Y).tree["posterior"]
    mean, covariance = exact(np.column_stack([X, np.ones(40)]), Y)
    draws = np.dstack([posterior["net.kernel"][..., 0], posterior["net.bias"]])
    assert_matches(draws, mean, np.diag(covariance) ** 0.5)


def test_a_flax_modules_params_maximise_the_marginal_likelihood(tmp_path):
    x = RNG.normal(size=(300, 12))
    y = x.sum(1) + RNG.normal(size=300)

    def model(x, y):
        layer = flax_module("net", nn.Dense(1, use_bias=False), input_shape=(1, 12))
        sample("y", dist.Normal(layer(x)[:, 0] + sample("level", dist.Normal(0, 3)), 1), obs=y)

    found = bi.fit(model, x, y)
    mean, covariance = exact(np.column_stack([x, np.ones(300)]), y, prior=np.append([1e6] * 12, 3))
    (kernel,) = found.tree["params"].data_vars.values()
    assert found.converged
    assert (abs(kernel.values[:, 0] - mean[:12]) < 0.2 * np.diag(covariance)[:12] ** 0.5).all()
    found.save(tmp_path / "run")
    again = bi.load(tmp_path / "run").with_model(model, x, y).score(x, y)["y"]
    np.testing.assert_allclose(again, found.score(x, y)["y"])


def test_loo_and_folds_match_exact_cross_validation(run):
    x, y = X[:8], Y[:8]
    runs = {sd: bi.fit(regression, x, y, sd=sd, draws=4000) for sd in (1.5, 4.0)}
    expected = {sd: np.zeros(8) for sd in runs}
    for sd, i in ((sd, i) for sd in runs for i in range(8)):
        mean, covariance = exact(np.delete(x, i, 0), np.delete(y, i), sd)
        expected[sd][i] = stats.norm.logpdf(
            y[i], x[i] @ mean, (sd**2 + x[i] @ covariance @ x[i]) ** 0.5
        )
    gap = expected[1.5] - expected[4.0]
    for table in bi.compare(runs), bi.compare(runs, folds=8, workers=1):
        # 400 draws leave each term an error of about 0.02.
        np.testing.assert_allclose(table["elpd"], [e.sum() for e in expected.values()], atol=0.25)
        assert table.loc[4.0, "dse"] == pytest.approx(8 * stats.sem(gap), rel=0.15)
    with pytest.raises(bi.InputError, match="different data"):
        bi.compare([run, runs[4.0]])
    with pytest.raises(bi.InputError, match="choices are 'row'"):
        bi.compare(runs, folds=2, by="driver")


def after(site):
    return lambda: (site(), sample("y", dist.Normal(sample("x", dist.Normal())), obs=1.0))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (after(lambda: sample("on", dist.Poisson(2.0))), {}, "'on' is discrete"),
        (after(lambda: sample("gap", dist.Normal(), obs=np.nan)), {}, "'gap' is not finite"),
        (after(lambda: numpyro.factor("wall", -jnp.inf)), {}, "'wall' is not finite"),
        (
            after(lambda: numpyro.factor("f", jnp.sqrt(0 * sample("root", dist.Normal())))),
            {},
            "gradient in 'root'",
        ),
        (after(lambda: sample("text", dist.Normal(), obs="high")), {}, "'text' is not an array"),
        (after(lambda: None), {"coords": {"row": [1]}}, "'row', which is not among"),
        (after(lambda: None), {"guide": lambda: None}, "does not sample the site 'x'"),
        (after(lambda: None), {"inference": "em"}, "choices are"),
        (lambda seed: None, {"seed": 3}, "both the model and `fit`"),
        ("rbirl", {}, "must be a NumPyro model"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(model, options, message):
    with pytest.raises(bi.InputError, match=message):
        bi.fit(model, **options)


def test_the_same_seed_gives_the_same_run_and_jax_stays_in_32_bits(run):
    again = bi.fit(regression, X, y=Y, coords={"feature": ["<a>", "=b"]})
    assert again.tree.identical(run.tree) and jax.numpy.zeros(1).dtype == np.float32


def test_a_model_may_be_annotated_with_a_type_that_is_never_imported():
    def model(y: Unimported):  # noqa: F821
        sample("y", dist.Normal(sample("mean", dist.Normal()), 1), obs=y)

    found = bi.fit(model, Y, draws=400).summary().loc["mean", "mean"]
    assert found == pytest.approx(Y.sum() / 41, abs=4 * (41 * 400) ** -0.5)
