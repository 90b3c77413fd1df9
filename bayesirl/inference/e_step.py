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
from arviz_stats.base import array_stats
from jax import Array, lax
from jax.scipy import stats
from jax.scipy.special import ndtri

from bayesirl.models import reliability
from bayesirl.models.curves import Knots
from bayesirl.models.likelihood import RobustChoices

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
    def of(cls, choices: RobustChoices, beta: Array | float, eta: float = 1.0) -> "Evidence":
        sparse = isinstance(choices.prior, type(reliability.laplace(1.0)))
        return cls(
            choices.curves(jnp.asarray(choices.problem.actions)), beta, eta, choices.knots, sparse
        )

    @property
    def prior(self) -> reliability.dist.Distribution:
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
    main, guard = _stratified(key, size, len(evidence.curves))
    laplace_approximation = _laplace_approximation(evidence)

    def sample_q1(precision: Array) -> Samples:
        mode, sd = laplace_approximation(precision)
        # Beyond the mode q₁ falls like its Gaussian factor, more slowly than its curvature says.
        wide = 1 / jnp.sqrt(precision)
        beyond = stats.norm.sf(mode, 0, wide) + 1e-30
        gamma = jnp.concatenate([jnp.abs(mode + sd * ndtri(main)), -wide * ndtri(guard * beyond)])
        factor = stats.norm.logpdf(gamma, 0, wide)
        peak = jnp.logaddexp(*(stats.norm.logpdf(g, mode, sd) for g in (gamma, -gamma)))
        tail = jnp.where(gamma >= mode, factor - jnp.log(beyond), -jnp.inf)
        return _weigh(evidence, gamma, factor, peak, tail)

    def update(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        precision, moving, iterations = state
        new = evidence.beta / jnp.sqrt(sample_q1(precision).mean(jnp.square))
        still_moving = moving & (jnp.abs(new / precision - 1) > TOLERANCE)
        return jnp.where(moving, new, precision), still_moving, iterations + moving

    ones = jnp.ones(len(evidence.curves))
    if not evidence.sparse:
        precision = ones / evidence.prior.scale**2  # type: ignore[attr-defined]
        return MeanField(sample_q1(precision), precision, ones.astype(int))
    precision, _, iterations = lax.while_loop(
        lambda state: state[1].any() & (state[2].max() < MOST_ITERATIONS),
        update,
        (evidence.beta**2 * ones, ones > 0, jnp.zeros(len(ones), int)),
    )
    return MeanField(sample_q1(precision), precision, iterations)


@partial(jax.jit, static_argnames="size")
def corrected(evidence: Evidence, fitted: MeanField, key: Array, size: int = 128) -> Samples:
    """Importance samples of the exact posterior, free of the mean-field bias.

    q₁ has lighter tails than the Laplace prior, so the proposal is a Student-t with two degrees of
    freedom on q₁'s Laplace approximation, mixed with the prior.
    """
    main, guard = _stratified(key, size, len(evidence.curves))
    mode, sd = _laplace_approximation(evidence)(fitted.precision)
    student = (2 * main - 1) / jnp.sqrt(2 * main * (1 - main))
    gamma = jnp.concatenate([jnp.abs(mode + sd * student), evidence.prior.icdf(guard)])
    peak = jnp.logaddexp(*(stats.t.logpdf(g, 2, mode, sd) for g in (gamma, -gamma)))
    prior = evidence.prior.log_prob(gamma)
    return _weigh(evidence, gamma, prior, peak, prior)


def quadrature(evidence: Evidence, steps: int, precision: Array | None = None) -> Samples:
    """The exact posterior on a grid, or q₁ if given E[λ], for groups of up to `steps` steps."""
    rule = reliability.Quadrature.for_steps(steps)
    gamma = jnp.broadcast_to(rule.gamma[:, None], (len(rule.gamma), len(evidence.curves)))
    factor = evidence.prior.log_prob(gamma) if precision is None else -precision * gamma**2 / 2
    log_weights = evidence.log_likelihood(gamma) + factor + rule.log_width[:, None]
    return Samples(gamma, jax.nn.softmax(log_weights, axis=0))


def _stratified(key: Array, size: int, groups: int) -> list[Array]:
    """Uniform numbers, one per stratum: three quarters for the peak and the rest for the tail."""
    counts = size - size // 4, size // 4
    return [
        (jnp.arange(n)[:, None] + jax.random.uniform(k, (n, groups), minval=1e-3, maxval=0.999)) / n
        for n, k in zip(counts, jax.random.split(key), strict=True)
    ]


def _weigh(evidence: Evidence, gamma: Array, factor: Array, peak: Array, tail: Array) -> Samples:
    """Weights for likelihood × `factor`, of draws from the mixture of `peak` and `tail`."""
    share = len(gamma) // 4 / len(gamma)
    proposal = jnp.logaddexp(peak + np.log1p(-share), tail + np.log(share))
    return Samples(
        gamma, jax.nn.softmax(evidence.log_likelihood(gamma) + factor - proposal, axis=0)
    )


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
