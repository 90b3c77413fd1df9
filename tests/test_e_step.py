from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from helpers import bandit
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer import SVI, Trace_ELBO
from scipy import special, stats

from bayesirl import Problem
from bayesirl.inference import (
    Evidence,
    InverseGaussian,
    corrected,
    mean_field,
    mean_field_guide,
    reliability_model,
)
from bayesirl.inference.paper.bouchard import log_sum_exp_bound
from bayesirl.inference.paper.e_step import Samples
from bayesirl.inference.paper.e_step_check import compare_e_step
from bayesirl.inference.paper.policy_walk import policy_walk
from bayesirl.models import Moves, RobustChoices, rbirl_mixture, reliability

pytestmark = pytest.mark.usefixtures("x64")
BETA, Q = 1.5**0.5, np.array([0.0, -4, -8, -12])
# By dense quadrature: exact E[α] and E[γ²], then the mean-field fixed point's.
REFERENCE = {
    1.0: [
        ([], 0.6103, 1.3333, 0.6547, 0.6667),
        ([0], 0.7170, 0.6652, 0.7510, 0.3803),
        ([1], 0.2866, 2.8963, 0.2687, 2.2012),
        ([3], 0.0521, 5.7533, 0.0494, 4.8793),
        ([0] * 6 + [1, 1, 2, 3], 0.1812, 2.1203, 0.1849, 1.9062),
    ],
    0.5: [([3], 0.0251, 6.7591, 0.0241, 5.8583)],
}


def choices_of(*trips, prior=reliability.laplace):
    return RobustChoices(Problem.of(bandit(*trips)), Moves.of(Q), prior(BETA))


@pytest.mark.parametrize("eta", REFERENCE)
def test_the_reference_table(eta):
    trips, *columns = zip(*REFERENCE[eta], strict=True)
    table = compare_e_step(choices_of(*trips), BETA, eta, groups=9, draws=4000, seed=0)
    exact, fixed_point = np.concatenate(columns[:2]), np.concatenate(columns[2:])
    np.testing.assert_allclose(table["quadrature"], exact, atol=2e-4)
    np.testing.assert_allclose(table["mean_field_exact"], fixed_point, atol=2e-4)
    for name, expected in ("nuts", exact), ("corrected", exact), ("mean_field", fixed_point):
        # The fixed-point iteration stops within a few parts in a thousand.
        slack = 3e-3 * expected if name == "mean_field" else 1e-4
        assert (abs(table[name] - expected) < 4 * table[f"{name}_se"] + slack).all(), name
    assert (table["z"].abs() < 4).all()
    assert (table.loc["gamma_squared", "bias"] < -0.2).all()


def test_with_a_gaussian_prior_the_e_step_is_exact():
    choices = choices_of([0], [3, 3], [0, 1] * 300, prior=reliability.gaussian)
    table = compare_e_step(choices, BETA, 1.0, groups=3, draws=1000, seed=0)
    for name in "mean_field", "corrected":
        assert (abs(table[name] - table["quadrature"]) < 4 * table[f"{name}_se"] + 1e-4).all()


def test_importance_sampling_is_efficient_at_the_boundary_and_far_from_it():
    evidence = Evidence.of(choices_of([], [0] * 200, [0] * 6 + [1], [3] * 50, [0, 1] * 100), BETA)
    fitted = mean_field(evidence, jax.random.key(0))
    assert fitted.samples.effective_size.min() > 32
    assert corrected(evidence, fitted, jax.random.key(1)).effective_size.min() > 32
    assert fitted.iterations.max() < 20


def test_pareto_k_flags_heavy_tails():
    uniform = np.random.default_rng(0).random((4000, 1))
    weights = uniform ** -np.array([0.2, 1.2])
    np.testing.assert_allclose(
        Samples(weights, weights / weights.sum(0)).pareto_k(), [0.2, 1.2], atol=0.3
    )


@pytest.mark.parametrize(("mean", "shape"), [(2.0, 1.5), (50.0, 0.1), (0.1, 40.0)])
def test_the_inverse_gaussian_is_scipys(mean, shape):
    mine, theirs = InverseGaussian(mean, shape), stats.invgauss(mean / shape, scale=shape)
    x = mine.sample(jax.random.key(0), (4000,))
    assert stats.kstest(x, theirs.cdf).pvalue > 0.001
    np.testing.assert_allclose(mine.log_prob(x), theirs.logpdf(x), atol=1e-9)
    np.testing.assert_allclose(mine.cdf(x), theirs.cdf(x), atol=1e-9)
    assert (mine.mean, mine.variance) == pytest.approx(theirs.stats())


def test_inverse_gaussian_draws_have_the_right_gradient():
    slopes = jax.jacfwd(lambda m: InverseGaussian(m, 1.5).sample(jax.random.key(0), (20_000,)))(0.8)
    assert abs(slopes.mean() - 1) < 4 * stats.sem(slopes)


@pytest.mark.slow
def test_svi_with_the_guide_finds_the_mean_field_fixed_point():
    trips, *_, gamma_squared = zip(*REFERENCE[1.0], strict=True)
    evidence = Evidence.of(choices_of(*trips), BETA)
    optimiser = numpyro.optim.Adam(lambda step: 0.1 / (1 + step / 50))
    svi = SVI(reliability_model, mean_field_guide(evidence), optimiser, Trace_ELBO(64))
    found = svi.run(jax.random.key(0), 1000, evidence, progress_bar=False).params
    np.testing.assert_allclose(found["q2_mean"], BETA / np.sqrt(gamma_squared), rtol=0.04)
    np.testing.assert_allclose(found["q1_precision"], found["q2_mean"], rtol=0.1)


def test_the_guide_bounds_the_evidence_of_the_explicit_model():
    choices = choices_of([0, 0, 1], [3])
    problem, evidence = choices.problem, Evidence.of(choices, BETA)
    guide = mean_field_guide(evidence, mean_field(evidence, jax.random.key(0)).precision)

    def model():
        rbirl_mixture(problem, problem.actions, rewards=lambda _: choices.moves, beta=BETA)

    elbo = -jax.jit(lambda key: Trace_ELBO(4000).loss(key, {}, model, guide))(jax.random.key(0))
    assert 0.05 < choices.log_prob(problem.actions).sum() - elbo < 0.6


@given(
    st.lists(st.floats(-30, 30), min_size=4, max_size=4), st.integers(1, 4), st.floats(-1e3, 1e3)
)
def test_bouchards_bound_holds_and_follows_a_shift(q, options, shift):
    x, allowed = np.outer([0.1, 0.5, 1.0], q), np.arange(4) < options
    bound = partial(log_sum_exp_bound, variance=x.var(0), allowed=allowed)
    assert bound(x.mean(0)) >= special.logsumexp(x[:, allowed], axis=1).mean() - 1e-9
    assert bound(x.mean(0) + shift) == pytest.approx(float(bound(x.mean(0))) + shift, abs=1e-6)


def test_bouchards_bound_is_tight_for_a_clear_choice_far_below_zero():
    bound = log_sum_exp_bound(jnp.array([-500.0, -520]), jnp.zeros(2), np.ones(2, bool))
    assert bound == pytest.approx(-500, abs=1e-3)


def test_policy_walk_samples_its_grid_exactly():
    def potential(z):
        return (z[0] - z[1]) ** 2 + jnp.abs(z[0] - 1) + z[1] ** 2 / 4

    positions, _ = policy_walk(potential, jax.random.key(0), jnp.zeros(2), 0.8 * jnp.eye(2), 20_000)
    grid = np.stack(np.meshgrid(*[0.8 * np.arange(-20, 21)] * 2)).reshape(2, -1)
    weights = special.softmax(-potential(grid))
    for power in 1, 2:
        values = np.asarray(positions) ** power
        error = values.std(0) / np.sqrt(numpyro.diagnostics.effective_sample_size(values[None]))
        assert (abs(values.mean(0) - grid**power @ weights) < 4 * error).all()
