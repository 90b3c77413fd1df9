"""A user's own guide, fitted by NumPyro's SVI and tested by importance sampling."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from arviz_stats.base import array_stats
from jax import Array
from numpyro import handlers
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.util import log_density

from bayesirl.errors import InputError
from bayesirl.inference.posterior import Posterior
from bayesirl.inference.sites import Guard, unconstrained
from bayesirl.inference.target import Target
from bayesirl.progress import progress

# Adam's step is divided by ten each time that a round of steps no longer lowers the loss.
RATES, STEPS, MOST_ROUNDS, PARTICLES = (0.05, 0.005, 0.0005), 500, 200, 4
# Yao and others (2018): beyond this k̂, a guide is too far from the posterior to be corrected.
MOST_PARETO_K = 0.7
# Log weights that vary less have no tail to speak of, whatever its shape.
EVEN_WEIGHTS = 0.25
CHECKED_DRAWS = 1000
# The least share of the posterior's variance that a guide may have in any direction.
LEAST_SHARE = 0.5


def from_guide(target: Target, guide: Callable[..., Any], draws: int, seed: int) -> Posterior:
    """`guide` takes the model's arguments, or is a class of NumPyro's automatic guides."""
    model, args, kwargs, _ = target.call
    guide = guide(model) if isinstance(guide, type) else guide
    key = jax.random.key(seed)

    def proposal() -> None:
        with Guard():
            guide(*args, **kwargs)

    # The model's params are SVI's to set.
    free = target.with_inputs(params={})
    adam = optax.inject_hyperparams(optax.adam)(RATES[0])
    svi = SVI(free.model, proposal, adam, Trace_ELBO(PARTICLES))
    state = svi.init(key)
    _check_covers(target, handlers.trace(handlers.seed(proposal, key)).get_trace())
    steps = jax.jit(
        lambda state: jax.lax.scan(lambda s, _: svi.stable_update(s), state, length=STEPS)
    )
    rates, before, rounds = list(RATES), np.inf, 0
    with progress("SVI", unit="round") as bar:
        while rates and rounds < MOST_ROUNDS:
            hyperparameters = state.optim_state[1][1].hyperparams
            hyperparameters["learning_rate"] = jax.numpy.asarray(rates[0], float)
            state, losses = steps(state)
            loss, rounds = np.median(losses), rounds + 1
            if not loss < before - np.std(np.diff(losses)) / STEPS**0.5:
                rates.pop(0)
            before = loss
            bar.update()
    params = jax.device_get(svi.get_params(state))
    target = target.with_params({name: params[name] for name in target.params if name in params})

    def draw(target: Target, key: Array) -> tuple[Array, Array]:
        log_q, trace = log_density(handlers.seed(proposal, key), (), {}, params)
        values = {name: trace[name]["value"] for name in target.sites.positions}
        z = jax.flatten_util.ravel_pytree(unconstrained(target.trace_at(values)))[0]
        return z, log_density(target.model, (), {}, values)[0] - log_q

    keys = jax.random.split(jax.random.fold_in(key, 1), max(draws, CHECKED_DRAWS))
    z, log_weights = jax.device_get(target.jit(lambda t: jax.lax.map(lambda k: draw(t, k), keys))())
    problems, diagnostics = _judge(z, log_weights)
    problems = problems or _too_narrow(target, z[:CHECKED_DRAWS])
    problems += ["SVI's loss was still falling at its end"] * bool(rates)
    diagnostics |= {"elbo": float(log_weights.mean()), "steps": rounds * STEPS}
    return Posterior(target, "svi", z[None, :draws], problems, diagnostics)


def _check_covers(target: Target, trace: dict[str, Any]) -> None:
    if missing := [name for name in target.sites.positions if name not in trace]:
        raise InputError(f"the guide does not sample the site {missing[0]!r}")


def _judge(z: np.ndarray, log_weights: np.ndarray) -> tuple[list[str], dict[str, float]]:
    if not np.isfinite(log_weights).all():
        return ["the guide has draws at which the model's density is not finite"], {}
    if not np.ptp(z, axis=0).all():
        return ["the guide is a point estimate, and so has no intervals"], {}
    if log_weights.std() < EVEN_WEIGHTS:
        return [], {"log_weight_sd": float(log_weights.std())}
    # ArviZ takes negated log weights.
    k = float(array_stats.psislw(-log_weights)[1])
    far = [
        f"the guide is far from the posterior: its Pareto k̂ is {k:.2f}, not under {MOST_PARETO_K}"
    ]
    return far * (not k < MOST_PARETO_K), {"pareto_k": k, "log_weight_sd": float(log_weights.std())}


def _too_narrow(target: Target, z: np.ndarray) -> list[str]:
    """k̂ misses a direction that no draw goes far along. Stein's identity does not: over exact
    draws, the covariance of z with the potential's gradient is the identity matrix."""
    if target.size > len(z) / 4:
        return []
    gradients = np.array([target.value_and_grad(row)[1] for row in z])
    share = np.linalg.eigvals(np.nan_to_num((z - z.mean(0)).T @ gradients / len(z))).real.min()
    # Marchenko and Pastur's edge, to which the least eigenvalue falls by chance.
    if share > LEAST_SHARE * (1 - (target.size / len(z)) ** 0.5) ** 2:
        return []
    return [
        f"in some direction the guide has about {max(share, 0):.0%} of the posterior's variance"
    ]
