"""Variational EM: the paper's Algorithm 1, and a variant with a gradient M-step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesirl.errors import InputError, check_choice, is_number
from bayesirl.inference.information import DENSE_LIMIT, curvature_at
from bayesirl.inference.mode import descend, negligible_gain
from bayesirl.inference.paper import e_step
from bayesirl.inference.paper.bouchard import expected_log_likelihood_bound
from bayesirl.inference.paper.e_step import Evidence, Samples
from bayesirl.inference.paper.policy_walk import policy_walk
from bayesirl.inference.target import Target
from bayesirl.models import reliability
from bayesirl.progress import progress

# Convergence is judged over this many iterations.
WINDOW = 6


@dataclass(frozen=True)
class EM:
    """How to run EM. `EM.paper()` is the method as published.

    Attributes:
        m_step: `gradient` climbs the expected log-likelihood. `policywalk` samples rewards under
            Bouchard's bound on it, and takes their mean.
        corrected: Whether to reweight the mean-field E-step to the exact posterior.
        eta: The E-step raises the likelihood to the power 1/η.
        samples: Importance samples for each group.
        sweeps: PolicyWalk steps for each parameter in each M-step.
        iterations: The most that are run.
    """

    m_step: Literal["gradient", "policywalk"] = "gradient"
    corrected: bool = True
    eta: float = 1.0
    samples: int = 128
    sweeps: int = 6
    iterations: int = 200

    def __post_init__(self) -> None:
        check_choice("m_step", self.m_step, ("gradient", "policywalk"))
        counts = self.samples, self.sweeps, self.iterations
        if not (is_number(self.eta) and all(isinstance(n, int | np.integer) for n in counts)):
            raise InputError(f"EM's eta must be a number, and its counts whole numbers: {self}")
        if not (self.eta > 0 and self.samples >= 32 and min(self.sweeps, self.iterations) >= 1):
            raise InputError("EM needs eta > 0, 32 samples or more, a sweep and an iteration")

    def check_size(self, parameters: int) -> None:
        if self.m_step == "policywalk" and parameters > DENSE_LIMIT:
            raise InputError(
                f"PolicyWalk would take hours or days on {parameters} parameters (the most is "
                f"{DENSE_LIMIT}); use --inference laplace"
            )

    @classmethod
    def paper(cls) -> EM:
        return cls(m_step="policywalk", corrected=False, eta=0.5)

    @property
    def exact(self) -> bool:
        """Whether its fixed point is the mode of the posterior with α integrated out."""
        return self.m_step == "gradient" and self.corrected and self.eta == 1


@dataclass(frozen=True)
class Estimate:
    """EM's rewards, and its history: arrays [iteration] or [iteration, group]."""

    z: np.ndarray
    history: dict[str, np.ndarray]
    converged: bool

    @property
    def diagnostics(self) -> dict[str, float]:
        return {
            "iterations": len(self.history["log_density"]),
            "log_density": self.history["log_density"][-1],
            "least_effective_samples": self.history["effective_samples"][-1].min(),
            "pareto_k": self.history["pareto_k"][-1],
        }

    @property
    def problems(self) -> list[str]:
        found = self.diagnostics
        checks = {
            f"EM was still moving after {found['iterations']} iterations": self.converged,
            "the variational E-step did not settle": (
                self.history["variational_iterations"][-1].max() < e_step.MOST_ITERATIONS
            ),
            f"an E-step had only {found['least_effective_samples']:.0f} effective samples": (
                found["least_effective_samples"] >= 10
            ),
        }
        return [text for text, ok in checks.items() if not ok]


def _choices(target: Target, z: Array) -> Any:
    return target.observations(z)["actions"].distribution


def run_em(target: Target, start: np.ndarray, settings: EM, seed: int) -> Estimate:
    """EM on `rbirl` or `gbirl`."""
    walking = settings.m_step == "policywalk"

    @target.jit
    def expect(target: Target, z: Array, key: Array) -> tuple[Samples, Array]:
        choices = _choices(target, z)
        evidence = Evidence.of(choices, reliability.beta_of(choices.prior), settings.eta)
        fitted = e_step.mean_field(evidence, key, settings.samples)
        if not settings.corrected:
            return fitted.samples, fitted.iterations
        return e_step.corrected(evidence, fitted, key, settings.samples), fitted.iterations

    key, log_density = jax.random.key(seed), target.jit(lambda target, z: -target.potential(z))
    maximise = _walk(target, settings.sweeps, key) if walking else _climb(target)
    z, factor, estimates, rows = start, 1.0, [], []
    with progress("EM", unit="iteration") as bar:
        for _ in range(settings.iterations):
            samples, updates = expect(z, key)
            new = maximise(z, samples)
            # EM moves slowly along the ridge between β and the rewards' size, so double the step
            # while the log density improves.
            if settings.exact and log_density(z + 2 * factor * (new - z)) > log_density(new):
                new, factor = z + 2 * factor * (new - z), 2 * factor
            else:
                factor = max(factor / 4, 1)
            z = new
            estimates.append(z)
            rows.append(_record(samples, updates) | {"log_density": float(log_density(z))})
            bar.update()
            if converged := _level([row["log_density"] for row in rows], len(z), walking):
                break
    history = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Estimate(np.mean(estimates[-WINDOW:], axis=0) if walking else z, history, converged)


def _record(samples: Samples, updates: Array) -> dict:
    effective = np.asarray(samples.effective_size)
    # Fitting k̂ to every group would take longer than the iteration did.
    worst = np.argsort(effective)[:100]
    return {
        "reliability": np.asarray(samples.moments()[0], np.float32),
        "effective_samples": effective.astype(np.float32),
        "variational_iterations": np.asarray(updates, np.int16),
        "pareto_k": np.nanmax(Samples(*(x[:, worst] for x in samples)).pareto_k(), initial=-np.inf),
    }


def _level(log_density: list[float], parameters: int, noisy: bool) -> bool:
    """Whether the last iterations went nowhere, or for a random walk, went both ways."""
    if len(log_density) <= WINDOW:
        return False
    changes = np.diff(log_density[-WINDOW - 1 :])
    if noisy:
        return bool(abs(changes.sum()) < np.abs(changes).sum() / 4)
    return bool(np.abs(changes).sum() < WINDOW * negligible_gain(parameters))


MStep = Callable[[np.ndarray, Samples], np.ndarray]


def _pool(samples: Samples) -> Samples:
    """Two weighted points with the count, Σ|γ| and Σγ² of all groups: all that β depends on."""
    first, second = samples.mean(lambda g: g).sum(), samples.mean(jnp.square).sum()
    weight = first**2 / second
    return Samples(
        jnp.array([1e-12, second / first]), jnp.array([samples.gamma.shape[1] - weight, weight])
    )


def _climb(target: Target) -> MStep:
    def potential(target: Target, z: Array, knot_weights: Array, pooled: Samples) -> Array:
        choices = _choices(target, z)
        expected = (knot_weights * choices.curves(choices.problem.actions)).sum()
        return target.prior_potential(z) - expected - pooled.mean(choices.prior.log_prob)

    @target.jit
    def weigh_knots(target: Target, z: Array, samples: Samples) -> Array:
        # The expectation is linear in the curves, so its gradient is each knot's weight.
        evidence = Evidence.of(_choices(target, z), 1.0)
        return jax.grad(lambda c: samples.mean(replace(evidence, curves=c).log_likelihood).sum())(
            jnp.zeros_like(evidence.curves)
        )

    value_and_grad = target.jit(jax.value_and_grad(potential, 1))

    def maximise(z: np.ndarray, samples: Samples) -> np.ndarray:
        weights, pooled = weigh_knots(z, samples), _pool(samples)
        curvature = curvature_at(target, z)
        z, value, _ = descend(lambda z: value_and_grad(z, weights, pooled), z, curvature, 15)
        if np.isnan(value):
            raise FloatingPointError("the expected log-likelihood is not finite")
        return z

    return maximise


def _walk(target: Target, sweeps: int, key: Array) -> MStep:
    def potential(target: Target, moments: tuple[Array, Array], pooled: Samples, z: Array) -> Array:
        choices = _choices(target, z)
        bound = expected_log_likelihood_bound(choices, *moments)
        return target.prior_potential(z) - bound - pooled.mean(choices.prior.log_prob)

    @target.jit
    def walk(
        target: Target, key: Array, z: Array, axes: Array, samples: Samples
    ) -> tuple[Array, Array]:
        bounded = partial(potential, target, samples.moments(), _pool(samples))
        return policy_walk(bounded, key, z, axes, sweeps)

    position, spacing = None, 1.5

    def maximise(z: np.ndarray, samples: Samples) -> np.ndarray:
        nonlocal key, position, spacing
        key, step_key = jax.random.split(key)
        # A grid along the parameters' own axes has the same target, but hardly mixes.
        axes = spacing * curvature_at(target, z).unwhiten(np.eye(len(z)))
        positions, accepted = walk(step_key, z if position is None else position, axes, samples)
        position, spacing = positions[-1], spacing * np.exp(2 * (float(accepted.mean()) - 0.44))
        return np.mean(np.asarray(positions), axis=0)

    return maximise
