"""Bouchard's (2007) bound on the expected log-likelihood, the paper's Equation 14."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp, softplus

from bayesirl.models.choices import Choices
from bayesirl.models.curves import with_stopping


def log_sum_exp_bound(mean: Array, variance: Array, allowed: np.ndarray) -> Array:
    """An upper bound on E[log Σₐ exp xₐ] over the last axis, from each xₐ's mean and variance.

    For any c and ξ, log Σ exp x ≤ c + Σ [(x − c − ξ)/2 + λ(ξ)((x − c)² − ξ²) + softplus(ξ)]. The
    best ξ² is E[(x − c)²], which removes the term in λ. The paper leaves out c; here it is midway
    between the best option and the rest, which is the optimum for two options.
    """
    masked = jnp.where(allowed, mean, -1e30)
    is_best = np.arange(mean.shape[-1]) == masked.argmax(-1, keepdims=True)
    best = masked.max(-1)
    rest = logsumexp(jnp.where(is_best, -1e30, masked), -1)
    offset = jnp.where(allowed.sum(-1) > 1, best + rest, 0) / 2
    centred = mean - offset[..., None]
    xi = jnp.sqrt(centred**2 + variance + 1e-12)
    bound = offset + jnp.where(allowed, (centred - xi) / 2 + softplus(xi), 0).sum(-1)
    return jnp.where(allowed.sum(-1) > 1, bound, best)


def expected_log_likelihood_bound(choices: Choices, alpha: Array, alpha_squared: Array) -> Array:
    """A lower bound on the expected log-likelihood, from each group's E[α] and E[α²]."""
    problem, q = choices.problem, choices.q
    options = problem.planner.options
    # An offset of α·max Q as well keeps the bound blind to a constant in Q.
    gap = q - jnp.where(options >= 0, q, -jnp.inf).max(-1, keepdims=True)
    gap, options = gap[problem.planner.decision], options[problem.planner.decision]
    mean = alpha[problem.group, None] * gap + with_stopping(choices.moves.habit)[options]
    variance = jnp.maximum(alpha_squared - alpha**2, 0)[problem.group, None] * gap**2
    chosen = mean[np.arange(len(mean)), problem.actions]
    weight = 1 if choices.weight is None else choices.weight[problem.trip]
    return (weight * (chosen - log_sum_exp_bound(mean, variance, options >= 0))).sum()
