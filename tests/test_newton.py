"""Newton's method, and the centring of a Gaussian, on problems with a closed form."""

from unittest.mock import Mock

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesirl.inference import laplace
from bayesirl.inference.curvature import REACH, IterativeCurvature
from bayesirl.inference.newton import newton_descent
from bayesirl.inference.target import Call, Target


def iterative(root, prior):
    return IterativeCurvature(
        lambda x: np.float32(root.T @ root @ x),
        lambda rng: rng.normal(size=(16, len(root))) @ root,
        prior,
    )


@given(st.integers(0, 1000), st.sampled_from([0.0, 1.0, 1000.0]))
def test_a_damped_solve_is_that_of_the_stiffened_matrix(seed, size):
    rng = np.random.default_rng(seed)
    root, prior, gradient = rng.normal(size=(4, 6)), rng.uniform(0.5, 2, 6), rng.normal(size=6)
    stiffer = root.T @ root + np.diag(prior + size * abs(gradient) * prior**0.5 / REACH)
    expected = np.linalg.solve(stiffer, gradient)
    found = iterative(root, prior).damped(size * gradient).solve(gradient[None], 1e-6)[0]
    np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


def test_damping_reaches_the_minimum_without_climbing_a_wall_that_the_curvature_misses():
    """Poisson counts under a tight prior. The curvature knows of the prior alone."""
    best, prior = np.linspace(-0.1, 0.2, 30), np.full(30, 100.0)
    counts = np.exp(10 * best) * 20 + prior * best / 10
    highest, curvature = {}, iterative(np.zeros((1, 30)), prior)
    for damping in False, True:
        values = []

        def potential(z, values=values):
            rate = 20 * np.exp(10 * z)
            values.append((rate - 10 * counts * z + prior * z**2 / 2).sum())
            return values[-1], 10 * (rate - counts) + prior * z

        z = newton_descent(potential, np.zeros(30), curvature, 60, 1e-8, damping)[0]
        np.testing.assert_allclose(z, best, atol=1e-3)
        highest[damping] = max(values) - values[0]
    assert highest[True] == 0 and highest[False] > 1e6


def test_centring_finds_a_gaussians_mean_and_repeats_no_probe(x64, monkeypatch):
    def model():
        mean = numpyro.sample("mean", dist.Normal(np.zeros(3), 1.0))
        numpyro.sample("seen", dist.Normal(mean, 1.0), obs=np.array([8.0, 0.0, -4.0]))

    target = Target.of(Call(model))
    monkeypatch.setattr(type(target.sites), "smooth", True)
    start = laplace.Approximation(target, laplace.gaussian_at(target, np.zeros(3)), [], {})
    monkeypatch.setattr(laplace.Probes, "around", spy := Mock(wraps=laplace.Probes.around))
    found = laplace.recentred(start, 0)
    assert found.gaussian.centre == pytest.approx([4, 0, -2], abs=1e-4) and not found.problems
    places = [call.args[1].tobytes() for call in spy.call_args_list]
    assert places.count(found.gaussian.centre.tobytes()) == 1
