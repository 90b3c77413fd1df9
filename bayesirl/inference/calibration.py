"""Simulation-based calibration (Talts and others, 2018)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from scipy import stats

from bayesirl.compiling import tracing
from bayesirl.errors import InputError, check_choice
from bayesirl.forking import exclusive
from bayesirl.inference.nuts import Sampler
from bayesirl.inference.posterior import ADAPTED_ACCEPTS, TARGET_ACCEPT
from bayesirl.inference.simulate import Unobserved
from bayesirl.inference.sites import unconstrained
from bayesirl.inference.strategy import Attempt, Method, needs_nuts, nuts_frame, try_gaussian
from bayesirl.inference.target import Call, Target
from bayesirl.progress import progress

# The truth's rank among this many draws is 0 to 39, of which 2 to 37 are the central 90%.
DRAWS = 39
# A chain grows by this many times `DRAWS` until it is worth that many independent ones.
THINNING, MOST_BATCHES = 3, 10


@dataclass(frozen=True)
class Calibration:
    """The rank of the truth among posterior draws, which is uniform if the inference is right.

    Attributes:
        ranks: For each variable, [simulations, elements]. `log_likelihood` is among them, because
            a fit that ignored the data would pass on the parameters alone.
    """

    ranks: dict[str, np.ndarray]

    def summary(self) -> pd.DataFrame:
        """Each variable's `coverage` by 90% intervals, and the `p_value` of a test of uniformity.

        The elements of one simulation are dependent, so the χ² test takes one from each, in turn.
        `width_z` uses them all. It is how many standard errors nearer to the middle the truth is
        than it should be: over 3 the intervals are too wide, and under −3 too narrow.
        """
        rows = {}
        for name, ranks in self.ranks.items():
            turn = np.arange(len(ranks))
            counts = np.bincount(ranks[turn, turn % ranks.shape[1]] // 5, minlength=8)
            covered = ((ranks >= 2) & (ranks <= DRAWS - 2)).mean(1)
            inward = (DRAWS + 1) / 4 - np.abs(ranks - DRAWS / 2).mean(1)
            rows[name] = (
                ranks.shape[1],
                covered.mean(),
                stats.sem(covered),
                stats.chisquare(counts)[1],
                inward.mean() / max(stats.sem(inward), 1e-9),
            )
        columns = ["elements", "coverage", "coverage_se", "p_value", "width_z"]
        return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("variable")


@exclusive
def calibrate(
    model: Callable[..., Any],
    /,
    *args: Any,
    inference: Literal["laplace", "nuts"] | Method | None = None,
    simulations: int = 200,
    truth: Callable[..., Any] | None = None,
    seed: int = 0,
    **kwargs: Any,
) -> Calibration:
    """Draw parameters and observations from a model, fit them, and rank the truth, many times.

    The arguments are those of `fit`, and any observations among them give only their shapes. If
    there are none, the model's last site is the observed one. Params keep their starting values.

    Args:
        inference: As for `fit`, whose default chooses between a Gaussian and NUTS each time.
        truth: A model with the same sites to simulate from, to see what a wrong model does.
    """
    if not isinstance(inference, Method):
        check_choice("inference", inference, ("laplace", "nuts", None))
    method = inference if isinstance(inference, Method) else Method(inference)
    rng, rows = np.random.default_rng(seed), []
    with tracing(own=True), progress("calibrating", simulations, "fit") as bar:
        target = _target(Call(model, args, kwargs))
        observed = target.sites.observed
        simulator = Unobserved(partial(truth or model, *args, **kwargs), observed)

        def simulate(target: Target, key: Array) -> tuple[Array, dict[str, Array]]:
            trace = handlers.trace(handlers.seed(simulator, key)).get_trace()
            values = {name: site["value"] for name, site in trace.items()}
            z = ravel_pytree(unconstrained(target.trace_at(values)))[0]
            return z, {name: values[name] for name in observed}

        for key in jax.random.split(jax.random.key(seed), simulations):
            true, values = target.jit(simulate)(key)
            fitted = target.with_inputs(values=values)
            draws = _draws(fitted, replace(method, seed=int(rng.integers(2**31))))
            found = jax.device_get(fitted.jit(_quantities)(np.vstack([true, draws])))
            rows.append({name: _rank(v, rng) for name, v in found.items() if v.size})
            bar.update()
    return Calibration({name: np.array([row[name] for row in rows]) for name in rows[0]})


def _target(call: Call) -> Target:
    """With its params made constants, and with a site that is observed."""

    @jax.jit
    def first_run() -> tuple[dict[str, Any], dict[str, Array]]:
        trace = handlers.trace(handlers.seed(call.model, 0)).get_trace(*call.args, **call.kwargs)
        sampled = [site for site in trace.values() if site["type"] == "sample"]
        unseen = [] if any(site["is_observed"] for site in sampled) else sampled[-1:]
        params = {name: site["value"] for name, site in trace.items() if site["type"] == "param"}
        return params, {site["name"]: site["value"] for site in unseen}

    params, last = first_run()
    model = handlers.substitute(handlers.condition(call.model, last), params)
    target = Target.of(call._replace(model=handlers.block(model, lambda s: s["type"] == "param")))
    if target.sites.factors:
        raise InputError(f"a prior with the factors {target.sites.factors} cannot be simulated")
    return target


def _draws(target: Target, method: Method) -> np.ndarray:
    attempt = try_gaussian(target, method)
    if method.inference == "nuts" or (method.inference is None and needs_nuts(attempt)):
        return _one_chain(attempt, method.seed)
    if not attempt.found:
        raise InputError(f'{attempt.fault}; use inference="nuts"')
    return attempt.found.sample("laplace", DRAWS, method.seed).z[0]


def _one_chain(attempt: Attempt, seed: int) -> np.ndarray:
    if attempt.found and attempt.starts is None:
        sampler = Sampler(attempt.target, TARGET_ACCEPT)
        sampler.start(nuts_frame(attempt.found, seed), 1, seed)
    else:
        sampler = Sampler(attempt.target, ADAPTED_ACCEPTS[0], adapt=True)
        sampler.start_at(np.asarray(attempt.starts)[:1], seed)
    z = np.empty((1, 0, attempt.target.size))
    for _ in range(MOST_BATCHES):
        z = np.concatenate([z, sampler.run(DRAWS * THINNING).z], axis=1)
        with np.errstate(all="ignore"):
            if np.min(array_stats.ess(z, chain_axis=0, draw_axis=1)) > DRAWS:
                break
    return z[0, :: z.shape[1] // DRAWS]


def _quantities(target: Target, z: Array) -> dict[str, Array]:
    def one(z: Array) -> dict[str, Any]:
        fit = sum(seen.log_likelihood() for seen in target.observations(z).values())
        return target.values(z) | {"log_likelihood": fit}

    return jax.lax.map(one, z)


def _rank(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of the first row among the rest, with ties broken at random."""
    below, equal = (values[1:] < values[0]).sum(0), (values[1:] == values[0]).sum(0)
    return np.ravel(below + rng.integers(equal + 1))
