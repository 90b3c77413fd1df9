import jax
import numpy as np
import pytest
from helpers import episodes_of, logistic_pairs

import bayesirl as bi
from bayesirl.models import step_noise
from bayesirl.models.step_noise import Noise


@pytest.mark.parametrize(("steps", "size"), [(1, 1.0), (1024, 1.0), (2500, 0.3), (1500, 400.0)])
def test_variances_and_their_gradient_are_those_of_plain_sums(x64, steps, size):
    """Spans overlap, and some are empty. The largest weights overflow a naive softplus."""
    rng = np.random.default_rng(steps)
    terms = rng.normal(size=(5, steps)).astype(np.float32).astype(float)
    span, flow = np.sort(rng.integers(steps + 1, size=(40, 2))), rng.normal(size=40)
    weight = rng.normal(0, size, 6)

    def expected(weight):
        each = 9 / 7 * np.logaddexp(0, weight[:5] @ terms + weight[5]) ** 2
        return np.array([each[start:stop].sum() for start, stop in span])

    slopes = [flow @ (expected(weight + h) - expected(weight - h)) / 2e-5 for h in 1e-5 * np.eye(6)]
    for noise in Noise(terms, span, 7.0), Noise(terms.astype(np.float32), span, 7.0, True):
        found, pull = jax.vjp(jax.jit(lambda w, n=noise: n.variance(w[:5], w[5])), weight)
        np.testing.assert_allclose(found, expected(weight), rtol=1e-9, atol=1e-10 * size**2)
        np.testing.assert_allclose(pull(flow)[0], slopes, rtol=1e-5)


def test_a_fit_by_the_kernel_is_the_fit_by_plain_jax(monkeypatch):
    rng = np.random.default_rng(0)
    episodes = episodes_of(x := rng.uniform(-2, 2, (60, 2)))
    values = 2 * x[:, 0] + 6 * (x[:, 1] > 0) * rng.normal(size=(1500, 60))
    pairs = logistic_pairs(episodes, values, 1500, rng)
    plain = bi.fit_ranks(episodes, pairs, reward="linear", draws=20)
    monkeypatch.setattr(step_noise, "FEWEST", 0)
    monkeypatch.delattr(step_noise, "span_sums")
    compiled = bi.fit_ranks(episodes, pairs, reward="linear", draws=20)
    assert plain.returns["noise_sd"].max() > 1
    np.testing.assert_allclose(compiled.returns, plain.returns, atol=0.01)
