"""The E-step of the paper's Algorithm 1, for all groups at once, and its importance correction.

Only |γ| matters, so every distribution over γ here is folded onto γ ≥ 0.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from bayesirl.models import reliability
from bayesirl.models.choices import RobustChoices
from bayesirl.models.curves import Knots

TOLERANCE = 1e-3
MOST_ITERATIONS = 100


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Evidence:
    """What the actions say about each group's γ, for fixed rewards.

    Attributes:
        curves: [groups, knots], the log-likelihood as a function of α.
        beta: The prior's β.
        eta: The likelihood is raised to the power 1/η.
        sparse: Whether the prior is RBIRL's Laplace, or GBIRL's Gaussian.
    """

    curves: Array
    beta: Array | float
    eta: Array | float
    knots: Knots = field(metadata={"static": True})
    sparse: bool = field(default=True, metadata={"static": True})

    @classmethod
    def of(cls, choices: RobustChoices, beta: Array | float, eta: float = 1.0) -> Evidence:
        sparse = isinstance(choices.prior, dist.Exponential)
        return cls(
            choices.curves(jnp.asarray(choices.problem.actions)), beta, eta, choices.knots, sparse
        )

    @property
    def prior(self) -> dist.Distribution:
        return (reliability.laplace if self.sparse else reliability.gaussian)(self.beta)

    def log_likelihood(self, gamma: Array) -> Array:
        """The tempered log-likelihood, with groups on the last axis of `gamma`."""
        return self.knots.interpolate(self.curves, jnp.exp(-(gamma**2))) / self.eta


class Samples(NamedTuple):
    """Importance samples of each group's |γ|: `gamma` and normalised `weights`, [n, groups]."""

    gamma: Array
    weights: Array

    def mean(self, function: Callable[[Array], Array]) -> Array:
        return (self.weights * function(self.gamma)).sum(0)

    def moments(self) -> tuple[Array, Array]:
        """E[α] and E[α²]."""
        return self.mean(lambda g: jnp.exp(-(g**2))), self.mean(lambda g: jnp.exp(-2 * g**2))

    @property
    def effective_size(self) -> Array:
        return 1 / (self.weights**2).sum(0)

    def pareto_k(self) -> np.ndarray:
        """k̂ of each group's weights. Above 0.7, their estimates are unreliable."""
        from arviz_stats.base import array_stats  # It is slow to import.

        with np.errstate(all="ignore"):
            # ArviZ takes negated log weights.
            return array_stats.psislw(-np.log(np.asarray(self.weights) + 1e-300), axis=0)[1]


class MeanField(NamedTuple):
    """The variational posterior q₁(γ)·q₂(λ), with λ = 1/τ.

    Attributes:
        samples: From q₁ ∝ likelihood × N(γ | 0, 1/E[λ]), Equation 9.
        precision: [groups], E[λ]. q₂ is the inverse Gaussian with this mean and shape β².
        iterations: [groups], how many updates each took to settle.
    """

    samples: Samples
    precision: Array
    iterations: Array


@partial(jax.jit, static_argnames="size")
def mean_field(evidence: Evidence, key: Array, size: int = 128) -> MeanField:
    """Alternate Equations 13 and 8 until E[λ] settles.

    The same uniform numbers serve every iteration, so that there is a fixed point to settle on.
    """
    propose = _proposal(evidence, key, size)

    def sample_q1(precision: Array, proposed_at: Array) -> Samples:
        factor, guard = (dist.HalfNormal(p**-0.5) for p in (precision, proposed_at))
        return propose(proposed_at, guard, factor)

    def update(state: tuple[Array, ...]) -> tuple[Array, ...]:
        precision, proposed_at, moving, iterations = state
        # A proposal that kept following could jump to and fro for ever.
        proposed_at = jnp.where(iterations < 6, precision, proposed_at)
        new = evidence.beta / jnp.sqrt(sample_q1(precision, proposed_at).mean(jnp.square))
        still_moving = moving & (jnp.abs(new / precision - 1) > TOLERANCE)
        return jnp.where(moving, new, precision), proposed_at, still_moving, iterations + moving

    ones = jnp.ones(len(evidence.curves))
    if not evidence.sparse:
        precision = ones / evidence.prior.scale**2
        return MeanField(sample_q1(precision, precision), precision, ones.astype(int))
    start: tuple[Array, ...] = (*[evidence.beta**2 * ones] * 2, ones > 0, jnp.zeros(len(ones), int))
    precision, proposed_at, _, iterations = lax.while_loop(
        lambda state: state[2].any() & (state[3].max() < MOST_ITERATIONS), update, start
    )
    return MeanField(sample_q1(precision, proposed_at), precision, iterations)


@partial(jax.jit, static_argnames="size")
def corrected(evidence: Evidence, fitted: MeanField, key: Array, size: int = 128) -> Samples:
    """Importance samples of the exact posterior, free of the mean-field bias."""
    return _proposal(evidence, key, size)(fitted.precision, evidence.prior, evidence.prior)


def published_estimates(evidence: Evidence, precision: Array, key: Array, size: int) -> Array:
    """[size, groups], Equation 13's E[γ²] after each draw from the paper's own proposal."""
    mode, sd = _laplace_approximation(evidence)(precision)
    noise = jax.random.normal(key, (size, len(mode)))
    gamma = mode + sd * noise
    log_weights = evidence.log_likelihood(gamma) - precision * gamma**2 / 2 + noise**2 / 2
    weights = jax.nn.softmax(jnp.where(gamma >= 0, log_weights, -jnp.inf), axis=0)
    return jnp.cumsum(weights * gamma**2, 0) / jnp.maximum(jnp.cumsum(weights, 0), 1e-300)


def quadrature(evidence: Evidence, steps: int, precision: Array | None = None) -> Samples:
    """The exact posterior on a grid, or q₁ if given E[λ], for groups of up to `steps` steps."""
    rule = reliability.Quadrature.for_steps(steps)
    gamma = jnp.broadcast_to(rule.gamma[:, None], (len(rule.gamma), len(evidence.curves)))
    factor = evidence.prior.log_prob(gamma) if precision is None else -precision * gamma**2 / 2
    log_weights = evidence.log_likelihood(gamma) + factor + rule.log_width[:, None]
    return Samples(gamma, jax.nn.softmax(log_weights, axis=0))


def _proposal(evidence: Evidence, key: Array, size: int) -> Callable[..., Samples]:
    """Stratified importance samples of likelihood × `factor`.

    Three quarters come from q₁'s Laplace approximation, with the tails of a Student-t on two
    degrees of freedom: beyond its mode the likelihood levels off, so q₁ falls far more slowly than
    its curvature says. The rest come from `guard`, which keeps the weights bounded.
    """
    counts, shape = (size - size // 4, size // 4), (size, len(evidence.curves))
    jitter = jnp.split(jax.random.uniform(key, shape, minval=1e-3, maxval=0.999), counts[:1])
    main, rest = ((jnp.arange(n)[:, None] + u) / n for n, u in zip(counts, jitter, strict=True))
    student = (2 * main - 1) / jnp.sqrt(2 * main * (1 - main))
    laplace_approximation = _laplace_approximation(evidence)

    def propose(precision: Array, guard: dist.Distribution, factor: dist.Distribution) -> Samples:
        mode, sd = laplace_approximation(precision)
        gamma = jnp.concatenate([jnp.abs(mode + sd * student), guard.icdf(rest)])
        peak = sum((2 + ((g - mode) / sd) ** 2) ** -1.5 for g in (gamma, -gamma)) / sd
        proposal = counts[0] * peak + counts[1] * jnp.exp(guard.log_prob(gamma))
        target = evidence.log_likelihood(gamma) + factor.log_prob(gamma)
        return Samples(gamma, jax.nn.softmax(target - jnp.log(proposal), axis=0))

    return propose


def _laplace_approximation(evidence: Evidence) -> Callable[[Array], tuple[Array, Array]]:
    """Equation 11: the mode of q₁ and the sd from its curvature, as a function of E[λ]."""
    grid = jnp.linspace(0, 4, 41)
    on_grid = evidence.log_likelihood(grid[:, None])

    def derivative(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]

    def at(precision: Array) -> tuple[Array, Array]:
        slope = derivative(lambda g: evidence.log_likelihood(g) - precision * g**2 / 2)

        def newton(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            rise, bend = jax.jvp(slope, (state[0],), (jnp.ones_like(precision),))
            # At a mode on the boundary the curvature can vanish.
            curvature = jnp.maximum(-bend, precision / 2)
            return jnp.abs(state[0] + jnp.clip(rise / curvature, -0.1, 0.1)), curvature

        start = grid[jnp.argmax(on_grid - precision * grid[:, None] ** 2 / 2, axis=0)] + 0.01
        mode, curvature = lax.fori_loop(0, 4, newton, (start, precision))
        return mode, 1 / jnp.sqrt(curvature)

    return at
