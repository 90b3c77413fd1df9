"""NUTS where the Gaussian approximation is a poor mass matrix."""

import itertools

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import slow
from numpyro.diagnostics import effective_sample_size
from scipy import special

import bayesirl as bi
from bayesirl.envs import Demonstrations, TabularMDP
from bayesirl.inference import nuts
from bayesirl.inference.curvature import DenseCurvature, Gaussian
from bayesirl.inference.mass import Spread
from bayesirl.inference.target import Call, Target


def assert_mean(values, expected):
    """Of draws [chain, draw, ...], to four Monte Carlo standard errors."""
    error = values.std((0, 1)) / np.sqrt(effective_sample_size(values))
    assert (abs(values.mean((0, 1)) - expected) < 4 * error).all()


def test_draws_of_a_gaussian_give_its_covariance_back():
    rng = np.random.default_rng(0)
    right, wrong = (root.T @ root for root in rng.normal(size=(2, 6, 4)))
    z = Gaussian(np.ones(4), DenseCurvature(right)).sample(rng, 20_000)
    poor, good = (
        Spread.of(Gaussian(np.zeros(4), DenseCurvature(precision)), z, (z - 1) @ right)
        for precision in (wrong, 3 * right)
    )
    assert good.mismatch == pytest.approx(1, abs=0.01) and poor.mismatch > nuts.MISMATCH
    root = poor.gaussian().curvature.unwhiten(np.eye(4))
    np.testing.assert_allclose(root @ right @ root.T, np.eye(4), atol=0.03)


@pytest.mark.parametrize("small", [slow(0), 500])
def test_warm_up_mends_a_mass_matrix_that_makes_draws_long(small, monkeypatch, x64):
    monkeypatch.setattr(DenseCurvature, "SMALL", small)
    axes, sd = np.linalg.qr(np.random.default_rng(0).normal(size=(20, 20)))[0], np.ones(20)
    sd[:5] = 0.02

    def model():
        numpyro.sample("x", dist.MultivariateNormal(3.0, (axes * sd**2) @ axes.T))

    sampler = nuts.Sampler(Target.of(Call(model)), 0.8)
    sampler.start(Gaussian(np.full(20, 3.0), DenseCurvature(np.eye(20))), 2, 0)
    chains = sampler.run(400)
    assert chains.statistics["n_steps"].mean() < 15
    assert_mean(((chains.z - 3) @ axes / sd) ** 2, 1)


@pytest.mark.slow
def test_an_mdps_rewards_match_quadrature_under_a_learned_mass_matrix(monkeypatch):
    monkeypatch.setattr(nuts, "LONG", 0)
    monkeypatch.setattr(nuts, "MISMATCH", 0)
    # Stay or go on, slipping now and then. The best policy, and so the density, has many pieces.
    transitions = 0.85 * np.eye(3)[[[0, 1], [1, 2], [2, 2]]] + 0.05
    states, actions, sd, discount = [0, 0, 0, 1, 1, 1, 1], [0, 1, 1, 0, 0, 1, 0], 2, 0.8
    trips = Demonstrations(
        TabularMDP(transitions, discount, [2]), np.c_[states].tolist(), np.c_[actions].tolist()
    )
    rewards = bi.models.TabularRewards(sd)
    run = bi.fit_mdp(trips, model="birl", rewards=rewards, inference="nuts", draws=6000)

    grid = np.stack(np.meshgrid(*[np.linspace(-5 * sd, 5 * sd, 80)] * 3), -1).reshape(-1, 3)
    followed = (transitions[[0, 1], policy] for policy in itertools.product(range(2), repeat=2))
    values = [grid @ np.linalg.solve(np.eye(2) - discount * p[:, :2], p).T for p in followed]
    entering = grid + discount * np.pad(np.max(values, 0), ((0, 0), (0, 1)))
    log_probs = special.log_softmax(np.einsum("sat,nt->nsa", transitions, entering), -1)
    weights = special.softmax(log_probs[:, states, actions].sum(1) - (grid**2).sum(1) / 2 / sd**2)
    assert run.converged
    for power in 1, 2:
        assert_mean(run.tree["posterior"]["reward"].to_numpy() ** power, weights @ grid**power)


@pytest.mark.parametrize("adapt", [False, True])
def test_chains_can_go_on_with_a_shorter_step(adapt, x64):
    def model():
        numpyro.sample("x", dist.Normal(3.0, np.linspace(1, 2, 10)))

    sampler = nuts.Sampler(Target.of(Call(model)), 0.6, adapt)
    if adapt:
        sampler.start_at(np.zeros((2, 10)), 0)
    else:
        sampler.start(Gaussian(np.zeros(10), DenseCurvature(np.eye(10))), 2, 0)
    bold = sampler.run(1).statistics["step_size"]
    sampler.retune(0.95)
    chains = sampler.run(300)
    assert chains.statistics["step_size"].max() < bold.min()
    assert chains.statistics["acceptance_rate"].mean() > 0.9
    assert_mean(chains.z, 3)
