"""A run fitted again without some of its observations, which it then predicts."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax import Array

from bayesirl.compiling import tracing
from bayesirl.data.rankings import Rankings
from bayesirl.errors import ConvergenceWarning, InputError
from bayesirl.fitting.fit_ranks import fit_ranks
from bayesirl.fitting.fit_trips import method_for
from bayesirl.fitting.preferences.board_search import board_method
from bayesirl.fitting.preferences.training import Training
from bayesirl.inference.strategy import Method, infer
from bayesirl.inference.target import Call, Target
from bayesirl.runs.rank_run import RankRun
from bayesirl.runs.run import Run

DRAWS = 400
# Each fold's log predictive probability of its scored terms, and whether its fit converged.
Results = list[tuple[np.ndarray, bool]]


class HeldOut(NamedTuple):
    """Masks over a run's terms, indexed by site and term: those left out, and those `scored`."""

    held: pd.Series
    scored: pd.Series


def refitter(name: str, run: Run) -> Callable[[list[HeldOut]], Results]:
    """What another process needs in order to refit the run as it was first fitted."""
    settings, seed = run.info["settings"], run.info["seed"]
    asked = settings["asked"]
    if not isinstance(run, RankRun):
        own = board_method if run.info["kind"] == "leaderboard" else partial(method_for, settings)
        method = own(asked["inference"], None, seed)
        return partial(_with_weights, run.model_call(f"refitting {name}"), method)
    run.check_steps(f"refitting {name}")
    raters = asked["raters"]
    if asked.get("own_rater_prior"):
        model: Any = run.model_call(f"refitting {name}").model
        raters = model.keywords["rater_prior"]
    options = {
        "model": settings["model"],
        "reward": "smooth" if asked["smooth"] else run.network.module.trunk,
        "inference": asked["inference"],
        "preset": settings["preset"],
        "raters": raters,
        "prior_sd": settings["prior_sd"],
        "training": settings["training"] and Training(**settings["training"]),
    }
    return partial(_on_subsets, run.rankings, options | {"draws": DRAWS, "seed": seed})


@contextmanager
def _quietly() -> Iterator[None]:
    logging.getLogger("bayesirl").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


def _with_weights(call: Call, method: Method, plans: list[HeldOut]) -> Results:
    """Terms that are held out get no weight. The shapes stay, and so does the compiled code."""
    results = []
    with _quietly(), tracing(own=False):
        target = Target.of(call)
        shapes = jax.eval_shape(target.jit(_pointwise), target.start, 0)
        method = replace(method, draws=min(method.draws_for(target.size), DRAWS))
        method = replace(method, draws=None) if method.inference == "nuts" else method
        for held, scored in plans:
            sites = held.index.unique("site")
            weights = {s: 1.0 * ~held[s].to_numpy().reshape(shapes[s].shape) for s in sites}
            posterior = infer(target.with_inputs(weights=weights), method)
            draws, total = posterior.thinned(DRAWS), np.full(scored.sum(), -np.inf)
            for i, z in enumerate(draws):
                found = posterior.target.jit(_pointwise)(z, i)
                terms = np.concatenate([np.ravel(np.asarray(found[site])) for site in sites])
                total = np.logaddexp(total, terms[scored.to_numpy()])
            results.append((total - np.log(len(draws)), not posterior.problems))
    return results


def _pointwise(target: Target, z: Array, draw: int) -> dict[str, Array]:
    return target.pointwise(target.values(z), draw)


def _on_subsets(rankings: Rankings, options: dict[str, Any], plans: list[HeldOut]) -> Results:
    """A reward's form and hidden layers are chosen anew, without sight of what is held out."""
    results = []
    for held, scored in plans:
        if held.all():
            raise InputError("a fold would hold out every ranking; use more folds, or --by ranking")
        with _quietly():
            run = fit_ranks(rankings.episodes, rankings.take(np.flatnonzero(~held)), **options)
            tested = np.flatnonzero(scored)
            log_prob = run.log_prob(rankings.take(tested)).to_numpy() if len(tested) else tested
        results.append((log_prob, run.converged))
    return results
