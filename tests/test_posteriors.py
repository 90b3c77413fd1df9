"""Samplers against a posterior of one cost, which quadrature gives exactly."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import integrate_gamma, network_of, slow, trips_of
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, Predictive, log_likelihood
from scipy import sparse, special, stats

import bayesirl as bi
from bayesirl.inference import gram
from bayesirl.inference.curvature import (
    CorrectedCurvature,
    DenseCurvature,
    Gaussian,
    IterativeCurvature,
)
from bayesirl.inference.nuts import Sampler
from bayesirl.inference.posterior import judge
from bayesirl.inference.target import Call, Target
from bayesirl.kernels import bridge
from bayesirl.models import Moves, birl, gbirl, rbirl, rbirl_mixture

NETWORK = network_of("in:S>A free:A>B toll:A>B out:B>E")
TRIPS = trips_of(NETWORK, *["in free out"] * 24, *["in toll out"] * 6)
PROBLEM, BETA = bi.Problem.of(TRIPS), 2.0
PRIORS = {
    "laplace": stats.expon(scale=1 / BETA),
    "gaussian": stats.halfnorm(scale=(2 / np.pi) ** 0.5 / BETA),
}


def toll_road(problem):
    toll = numpyro.sample("toll", dist.Gamma(2.0, 1.0))
    with numpyro.plate("link", 4):
        cost = numpyro.deterministic("cost", 1 + toll * (np.arange(4) == 2))
    return Moves.of(-cost[NETWORK.to_link])


def chance_of_toll_road(toll, prior):
    if prior is None:
        return special.expit(-toll)
    return np.exp(integrate_gamma(lambda alpha: special.log_expit(-alpha * toll), PRIORS[prior]))


def exact_moments(prior):
    toll, width = special.roots_legendre(40)
    toll = 8 * (toll + 1)
    gamma = np.linspace(0, 10, 20_001)[1::2]
    mass = (
        np.arange(len(gamma)) == 0
        if prior is None
        else special.softmax(PRIORS[prior].logpdf(gamma))
    )
    chance = special.expit(-np.outer(toll, np.exp(-(gamma**2)))) @ mass
    weights = width * stats.gamma(2).pdf(toll) * chance**6 * (1 - chance) ** 24
    return [weights @ toll**power / weights.sum() for power in (1, 2)]


def assert_moments(draws, prior):
    for power, expected in zip((1, 2), exact_moments(prior), strict=True):
        values = np.asarray(draws, float) ** power
        assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(
            effective_sample_size(values)
        )


@pytest.mark.parametrize(
    ("model", "prior"),
    [(rbirl, "laplace"), slow(rbirl_mixture, "laplace"), (gbirl, "gaussian"), (birl, None)],
)
def test_stock_nuts_samples_each_model(model, prior):
    options = {"rewards": toll_road} | ({"beta": BETA} if prior else {})
    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=1500, progress_bar=False)
    mcmc.run(jax.random.key(0), PROBLEM, PROBLEM.actions, **options)
    assert_moments(mcmc.get_samples(group_by_chain=True)["toll"], prior)
    pointwise = log_likelihood(model, mcmc.get_samples(), PROBLEM, PROBLEM.actions, **options)
    assert pointwise["actions"].shape == (1500, 30)


@pytest.mark.parametrize("model", [rbirl, rbirl_mixture])
def test_prior_predictive_actions_have_the_models_frequencies(model):
    conditioned = numpyro.handlers.condition(model, {"toll": 3.0})
    actions = Predictive(conditioned, num_samples=400)(
        jax.random.key(0), PROBLEM, rewards=toll_road, beta=BETA
    )["actions"]
    at_fork, chance = np.asarray(actions)[:, ::3], chance_of_toll_road(3.0, "laplace")
    assert abs(at_fork.mean() - chance) < 4 * np.sqrt(chance * (1 - chance) / at_fork.size)
    assert not np.asarray(actions)[:, 1::3].any()


def test_the_default_model_simulates_only_allowed_actions(city):
    problem = bi.Problem.of(city[2])
    draws = Predictive(rbirl, num_samples=5)(jax.random.key(0), problem)
    assert draws["cost"].shape == (5, city[0].n_links)
    assert (problem.planner.options[problem.planner.decision, draws["actions"]] >= 0).all()


@pytest.mark.parametrize("small", [slow(0), 500])
def test_the_librarys_nuts_is_exact_and_its_gaussian_is_close(small, monkeypatch):
    monkeypatch.setattr(DenseCurvature, "SMALL", small)
    exact, close = (
        bi.fit_routes(NETWORK, TRIPS, rewards=toll_road, beta=BETA, inference=i)
        for i in ("nuts", "laplace")
    )
    assert exact.converged and exact.info["convergence"]["r_hat"] < 1.02
    assert_moments(exact.tree["posterior"]["toll"], "laplace")
    assert exact.tree["sample_stats"]["diverging"].dims == ("chain", "draw")
    mean, square = exact_moments("laplace")
    assert close.summary("toll")["mean"].item() == pytest.approx(
        mean, abs=0.2 * np.sqrt(square - mean**2)
    )
    assert close.summary("toll")["sd"].item() == pytest.approx(np.sqrt(square - mean**2), rel=0.2)


@pytest.mark.parametrize("dense", [True, False])
def test_off_the_cpu_nuts_whitens_any_number_of_parameters_in_jax(dense, monkeypatch, x64):
    rng, size = np.random.default_rng(0), DenseCurvature.SMALL + 1
    precision = rng.uniform(0.01, 100, size)
    base = (
        DenseCurvature(np.diag(precision))
        if dense
        else IterativeCurvature(np.zeros_like, lambda _: np.zeros((16, size)), precision)
    )
    precision = precision / np.append(400, np.ones(size - 1))
    corrected = CorrectedCurvature(base, np.eye(1, size), lambda x: precision * x, 0 * precision)

    def model():
        numpyro.sample("x", dist.Normal(3, precision**-0.5))
        numpyro.sample("y", dist.Normal(), obs=0.0)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.delattr(bridge, "call")
    sampler = Sampler(Target.of(Call(model)), 0.8)
    sampler.start(Gaussian(np.full(size, 3.0), corrected), 1, 0)
    chain = sampler.run(200)
    squares = ((chain.z - 3) ** 2 * precision).mean(-1)
    assert abs(squares.mean() - 1) < 4 * squares.std() / np.sqrt(effective_sample_size(squares))
    assert 0.5 < chain.z[..., 0].var() * precision[0] < 2
    assert chain.statistics["n_steps"].mean() < 20


def test_a_dependent_priors_precision_is_the_floor_of_the_curvature():
    precision = np.linalg.inv([[1, -0.99], [-0.99, 1]])
    ridge = np.array([[1.0, -1.0]])
    told = CorrectedCurvature(DenseCurvature(9 * precision), ridge, precision.dot, precision)
    np.testing.assert_allclose(told.solve(ridge @ precision), ridge)


def test_diagnostics_fail_stuck_slow_and_divergent_chains():
    z, calm = np.random.default_rng(0).normal(size=(4, 500, 2)), np.zeros((4, 500), bool)
    assert not judge(z, {"diverging": calm})[0]
    assert "R̂" in judge(z + np.arange(4)[:, None, None], {"diverging": calm})[0][0]
    assert "R̂" in judge(z * [1, 0], {"diverging": calm})[0][0]
    assert "effective" in judge(z[:, :50].repeat(10, 1), {"diverging": calm})[0][-1]
    assert "diverged" in judge(z, {"diverging": ~calm})[0][0]


def test_every_curvature_samples_the_inverse_of_its_matrix():
    rng = np.random.default_rng(0)
    root, prior = rng.normal(size=(9, 5)), rng.uniform(0.5, 2, 5)
    precision = root.T @ root + np.diag(prior)
    wrong = precision + np.diag([30, 0, 0, 0, 0])
    dense = DenseCurvature(precision)
    iterative = IterativeCurvature(
        lambda x: np.float32(root.T @ root @ x), lambda r: r.normal(size=(16, 9)) @ root, prior
    )
    corrected = CorrectedCurvature(
        DenseCurvature(wrong), np.eye(1, 5), lambda x: precision @ x, prior
    )
    for curvature in dense, iterative:
        white = curvature.sample(rng, 8000) @ np.linalg.cholesky(precision)
        np.testing.assert_allclose(np.cov(white.T), np.eye(5), atol=4 * np.sqrt(2 / 8000))
    unwhiten = corrected.unwhiten(np.eye(5))
    np.testing.assert_allclose(np.linalg.inv(unwhiten.T @ unwhiten)[0], precision[0])
    np.testing.assert_allclose(
        [corrected.unwhiten_transposed(row) for row in np.eye(5)], unwhiten.T
    )


@pytest.mark.parametrize("rows", [1, 5, 16])
def test_conjugate_gradients_solve_as_a_dense_matrix_does_with_either_form_of_jacobian(rows):
    rng = np.random.default_rng(rows)
    root, slopes = (
        sparse.random_array(s, density=0.2, rng=rng).tocsr() for s in [(60, 30), (30, 20)]
    )
    prior, b = rng.uniform(0.5, 2, 20), rng.normal(size=(rows, 20))
    whole = (root @ slopes).toarray()
    expected = np.linalg.solve(whole.T @ whole + np.diag(prior), b.T).T
    for curvature in (
        gram.by_matrix(root, slopes, prior),
        gram.by_products(root, lambda x: slopes @ x.T, lambda y: (slopes.T @ y).T, prior),
    ):
        np.testing.assert_allclose(curvature.solve(b, 1e-6), expected, atol=1e-3)


@pytest.mark.parametrize("small", [0, 500])
def test_samplers_share_compiled_code_and_each_meets_its_own_acceptance(small, monkeypatch, x64):
    monkeypatch.setattr(DenseCurvature, "SMALL", small)
    traces = []

    def model(sd):
        traces.append(sd)
        numpyro.sample("x", dist.Normal(0, sd))

    target, counts = Target.of(Call(model, (np.ones(30),), traced=True)), []
    for sd, accept in (1.0, 0.7), (100.0, 0.95):
        sampler = Sampler(target.with_args(np.full(30, sd)), accept)
        # Five times too narrow, so that the step has far to go.
        sampler.start(Gaussian(np.zeros(30), DenseCurvature(np.eye(30) * (5 / sd) ** 2)), 2, 0)
        chains = sampler.run(200)
        counts.append(len(traces))
        assert chains.z.std() == pytest.approx(sd, rel=0.05)
        assert 1 - chains.statistics["acceptance_rate"].mean() == pytest.approx(1 - accept, rel=0.6)
    assert counts[0] == counts[1]
