"""The E-step beside NUTS and quadrature."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from jax import Array
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

from bayesirl.inference.paper import e_step
from bayesirl.inference.paper.e_step import Evidence, Samples
from bayesirl.models.choices import RobustChoices
from bayesirl.models.curves import option_log_probs

QUANTITIES = {"alpha": lambda gamma: jnp.exp(-(gamma**2)), "gamma_squared": jnp.square}
REPEATS = 32
MOST_SAMPLES = 2000


def compare_e_step(
    choices: RobustChoices, beta: float, eta: float, groups: int, draws: int, seed: int
) -> pd.DataFrame:
    """E[α] and E[γ²] by every method, for some groups from the least reliable to the most.

    See `Run.check_e_step` for the columns.
    """
    problem = choices.problem
    evidence, steps = Evidence.of(choices, beta, eta), _fine_steps(choices)
    order = np.argsort(choices.expected_alpha(jnp.asarray(problem.actions)), kind="stable")
    # Bad groups are rare, so they are picked more densely.
    chosen = order[np.unique((np.linspace(0, 1, groups) ** 3 * (len(order) - 1)).astype(int))]
    chosen = np.sort(order if len(order) <= groups else chosen)
    evidence = replace(evidence, curves=evidence.curves[chosen])

    def both_e_steps(key: Array) -> tuple[Samples, Samples]:
        fitted = e_step.mean_field(evidence, key)
        return fitted.samples, e_step.corrected(evidence, fitted, jax.random.fold_in(key, 1))

    nuts_key, *keys = jax.random.split(jax.random.key(seed), REPEATS + 1)
    mean_field, corrected = zip(*map(both_e_steps, keys), strict=True)
    repeats = {"mean_field": mean_field, "corrected": corrected}
    chains = _nuts(choices, evidence, chosen, draws, nuts_key)
    exact, fixed_point = e_step.quadrature(evidence, steps), _fixed_point(evidence, steps)

    tables = {}
    for quantity, function in QUANTITIES.items():
        values = np.asarray(function(chains))
        columns = {
            "quadrature": exact.mean(function),
            "nuts": values.mean((0, 1)),
            "nuts_se": values.std((0, 1)) / np.sqrt(effective_sample_size(values)),
            "mean_field_exact": fixed_point.mean(function),
        }
        for name, runs in repeats.items():
            estimates = np.array([samples.mean(function) for samples in runs])
            columns[name] = estimates.mean(0)
            columns[f"{name}_se"] = estimates.std(0, ddof=1) / np.sqrt(REPEATS)
        index = pd.Index(np.asarray(problem.group_ids)[chosen], name=problem.per)
        tables[quantity] = pd.DataFrame({n: np.asarray(x) for n, x in columns.items()}, index)
    table = pd.concat(tables, names=["quantity"])
    error = np.hypot(table["corrected_se"], table["nuts_se"])
    table["z"] = (table["corrected"] - table["nuts"]) / error
    table["bias"] = table["mean_field_exact"] - table["quadrature"]
    return table


def samples_needed(
    choices: RobustChoices, beta: float, eta: float, error: float, seed: int
) -> np.ndarray:
    """[groups], the draws after which the paper's estimate of q₁'s E[γ²] stays within `error`."""

    @jax.jit
    def count(evidence: Evidence, key: Array) -> Array:
        exact = _fixed_point(evidence, _fine_steps(choices)).mean(jnp.square)
        found = e_step.published_estimates(evidence, evidence.beta / exact**0.5, key, MOST_SAMPLES)
        draws = jnp.arange(1, MOST_SAMPLES + 1)[:, None]
        return (draws * (jnp.abs(found / exact - 1) > error)).max(0)

    return np.minimum(
        count(Evidence.of(choices, beta, eta), jax.random.key(seed)) + 1, MOST_SAMPLES
    )


def _fine_steps(choices: RobustChoices) -> int:
    """Sets a quadrature that is fine enough to judge the samplers by."""
    return max(4 * int(choices.problem.group_steps.max()), 400)


def _fixed_point(evidence: Evidence, steps: int) -> Samples:
    """q₁ at the mean-field fixed point, with quadrature in place of sampling."""
    if not evidence.sparse:
        return e_step.quadrature(evidence, steps)

    def update(_: int, precision: Array) -> Array:
        return evidence.beta / jnp.sqrt(
            e_step.quadrature(evidence, steps, precision).mean(jnp.square)
        )

    precision = jax.lax.fori_loop(0, 100, update, jnp.ones(len(evidence.curves)))
    return e_step.quadrature(evidence, steps, precision)


def _nuts(
    choices: RobustChoices, evidence: Evidence, chosen: np.ndarray, draws: int, key: Array
) -> Array:
    """|γ| [chain, draw, group], from the steps themselves and not from interpolated curves."""
    problem = choices.problem
    steps = np.flatnonzero(np.isin(problem.group, chosen))
    decision, group = problem.planner.decision[steps], np.searchsorted(chosen, problem.group[steps])
    q, options = choices.q[decision], problem.planner.options[decision]

    def model() -> None:
        gamma = numpyro.sample("gamma", evidence.prior.expand([len(chosen)]))
        log_probs = option_log_probs(
            q, choices.moves.habit, options, jnp.exp(-(gamma**2))[group, None]
        )
        chosen_log_probs = log_probs[np.arange(len(steps)), problem.actions[steps]]
        numpyro.factor("actions", chosen_log_probs.sum() / evidence.eta)

    mcmc = MCMC(
        NUTS(model, target_accept_prob=0.9),
        num_warmup=500,
        num_samples=draws // 2,
        num_chains=2,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(key)
    return mcmc.get_samples(group_by_chain=True)["gamma"]
