"""From a posterior to the kind of run that suits its model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array

from bayesirl.data.network import RoadNetwork
from bayesirl.data.terms import term_table
from bayesirl.errors import InputError
from bayesirl.inference.draws import over_draws
from bayesirl.inference.posterior import Posterior
from bayesirl.inference.target import Target
from bayesirl.models.behaviour_paths import log_weights
from bayesirl.models.behaviours import Behaviours
from bayesirl.models.choices import Choices, Scores
from bayesirl.models.own_prior import shown_names
from bayesirl.models.pace import Pace, delays
from bayesirl.models.path_likelihood import Behaviour, chance_name
from bayesirl.planning.problem import Problem
from bayesirl.runs import mixture_scoring, scoring, storage
from bayesirl.runs.mixture_run import MixtureRun
from bayesirl.runs.model_run import ModelRun
from bayesirl.runs.posterior_tree import posterior_tree
from bayesirl.runs.route_run import RouteRun
from bayesirl.runs.run import Run
from bayesirl.runs.scoring import Scorer
from bayesirl.runs.tree import Coords, by_site
from bayesirl.runs.trip_runs import MDPRun

# Scores and reliabilities are averages over this many draws.
SCORING_DRAWS = 200


def _evidence(target: Target) -> list[Any]:
    """The arguments that bring their own labels, as a `Problem` and `Comparisons` do."""
    arguments = *target.call.args, *target.call.kwargs.values()
    return [
        one for one in arguments if hasattr(type(one), "coords") and hasattr(type(one), "terms")
    ]


def coordinates(target: Target, given: Coords) -> dict[str, Sequence[Any]]:
    """The labels that the model's arguments bring, and those that the user gave."""
    sizes = {
        dim: size
        for site, shape in target.sites.shapes.items()
        for dim, size in zip(target.sites.dims[site], shape, strict=True)
    }
    known = {dim for dims in target.sites.dims.values() for dim in dims}
    for dim, labels in given.items():
        if dim not in known or sizes.get(dim, len(labels)) != len(labels):
            has = f"has {sizes[dim]} elements" if dim in known else f"is not among {sorted(known)}"
            raise InputError(f"`coords` has {len(labels)} labels for {dim!r}, which {has}")
    brought = {dim: labels for one in _evidence(target) for dim, labels in one.coords.items()}
    return brought | {dim: list(labels) for dim, labels in given.items()}


def estimate_site(problem: Problem) -> str:
    return "cost" if isinstance(problem.env, RoadNetwork) else "reward"


def problem_of(target: Target) -> Problem | None:
    """The problem, if a run of trips can hold all that the model does."""
    evidence, kinds = _evidence(target), list(target.sites.kinds.values())
    if len(evidence) != 1 or not isinstance(problem := evidence[0], Problem) or len(kinds) != 1:
        return None
    shape = target.sites.shapes.get(estimate_site(problem))
    if shape is None or (isinstance(problem.env, RoadNetwork) and shape != (problem.env.n_links,)):
        return None
    return problem if kinds[0] is Behaviours or scoring.can_keep(kinds[0]) else None


def run_of(
    posterior: Posterior,
    problem: Problem | None,
    coords: Coords,
    settings: dict[str, Any],
    seed: int,
) -> Run:
    target = posterior.target
    if problem and isinstance(problem.env, RoadNetwork):
        target.sites.dims["cost"] = ["link"]
    shown = shown_names(target.sites.shapes)
    tree = posterior_tree(posterior, coords, seed, shown, exact=_is_own(settings))
    scales = {name: v for name, v in target.params.items() if isinstance(v, np.ndarray | Array)}
    info: dict[str, Any] = {
        "settings": settings,
        "seed": seed,
        "scales": {n: v for n, v in scales.items() if v.size <= 100},
    }
    if problem and Behaviours in target.sites.kinds.values():
        return _mixture_run(posterior, problem, tree, info)
    if problem and (run := _trip_run(posterior, problem, tree, info)):
        return run

    tables, info["sources"], info["terms"] = {}, {}, {}
    for i, (site, table) in enumerate(_sources(posterior, coords).items()):
        name = f"{table.index.name}s"
        info["sources"][site] = name = f"{name}-{i}" if name in tables else name
        tables[name] = table
    for i, (site, table) in enumerate(_terms(target, tree).items()):
        info["terms"][site], tables[f"terms-{i}"] = f"terms-{i}", table
    return ModelRun.create(tree, tables, posterior, kind="model", **info)


def _is_own(settings: dict[str, Any]) -> bool:
    """Whether the model is the user's, whose draws are never rounded."""
    return "function" in settings


@cache
def _kept_moves(model: str) -> Callable[[Target, Array], dict[str, Array]]:
    def kept(target: Target, z: Array) -> dict[str, Array]:
        ((choices, _, _),) = target.observations(z).values()
        return scoring.kept(choices, model)

    return kept


def _scores(target: Target, z: Array) -> Scores:
    ((choices, actions, _),) = target.observations(z).values()
    return choices.scores(actions)


def _trip_run(
    posterior: Posterior, problem: Problem, tree: xr.DataTree, info: dict[str, Any]
) -> Run | None:
    target, settings, z = posterior.target, info["settings"], posterior.thinned(SCORING_DRAWS)
    (kind,) = target.sites.kinds.values()
    settings |= {"per": problem.per, "eta": settings.get("eta", 1.0)}
    settings["policy"] = None if kind.policy is Choices.policy else kind.__name__  # type: ignore[attr-defined]

    draws = over_draws(target.jit(_kept_moves(settings["model"]), target.small), z, "rewards")
    tree["moves"] = moves = scoring.kept_group(draws, exact=_is_own(settings))
    if settings["model"] in ("birl", *scoring.PRIORS):
        table = Scorer(moves, settings["model"], settings["eta"]).score(problem)
    elif "prior" in moves and moves["prior"].isnull().any():
        del tree["moves"]  # An α over 1 is no reliability.
        return None
    else:
        table = scoring.mean_scores(problem, map(target.jit(_scores), z), len(z))
    run = RouteRun if isinstance(problem.env, RoadNetwork) else MDPRun
    return _created(run, posterior, problem, tree, table.drop(columns="log_prob"), info)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Named:
    """Passes through compiled code untouched."""

    behaviours: tuple[Behaviour, ...]


def _kept_costs(target: Target, z: Array) -> tuple[_Named, dict[str, Array]]:
    """One draw. `reward` is what routes are planned on: the likeliest path has the most."""
    ((paths, _, _),) = target.observations(z).values()
    reward = log_weights(paths.problem.env, paths.costs[0])
    kept = {"reward": reward, "cost": paths.costs, "log_share": paths.log_share}
    return _Named(paths.behaviours), kept | ({"shift": paths.shift} if len(paths.shift) else {})


def _mixture_run(
    posterior: Posterior, problem: Problem, tree: xr.DataTree, info: dict[str, Any]
) -> Run:
    target, z, trips = posterior.target, posterior.thinned(SCORING_DRAWS), problem.records.trips
    named, draws = over_draws(target.jit(_kept_costs, target.small), z, "costs")
    behaviours = named.behaviours
    tree["moves"] = mixture_scoring.kept_group(draws)
    # The tree has these for every draw, from its log-likelihood. They are too many to keep.
    names, found = [chance_name(one.name) for one in behaviours], tree["posterior"].to_dataset()
    rows = {name: found[name].values.reshape(-1, len(trips)) for name in names}
    chances = {
        name: p[:: max(len(p) // SCORING_DRAWS, 1)].mean(0, float) for name, p in rows.items()
    }
    tree["posterior"] = found.drop_vars([*rows, Behaviours.source_dim])

    delay = delays(trips)
    pace = Pace.learned(delay, mixture_scoring.log_odds(chances))
    info["settings"] |= {"per": "trip", "eta": 1.0}
    info |= {"behaviours": [one._asdict() for one in behaviours], "pace": pace._asdict()}
    scorer = mixture_scoring.MixtureScorer(tree["moves"].to_dataset(), behaviours)
    table = mixture_scoring.trip_table(trips, chances, scorer, pace, delay)
    return _created(MixtureRun, posterior, problem, tree, table, info)


def _created(
    kind: type[Run],
    posterior: Posterior,
    problem: Problem,
    tree: xr.DataTree,
    trips: pd.DataFrame,
    info: dict[str, Any],
) -> Run:
    if not all(np.isfinite(terms).all() for terms in tree["log_likelihood"].data_vars.values()):
        posterior.problems.append("some posterior draws give the trips no finite likelihood")
    sizes, roads = tree["posterior"].sizes, isinstance(problem.env, RoadNetwork)
    features = {
        d: problem.coords[d] for d in ("link_feature", "turn_feature") if roads and d in sizes
    }
    tables = storage.to_tables(problem.data) | {"trips": trips}
    name = "routes" if roads else "mdp"
    return kind.create(tree, tables, posterior, kind=name, features=features, **info)


def _sources(posterior: Posterior, coords: Coords) -> dict[str, pd.DataFrame]:
    target, dims = posterior.target, posterior.target.sites.source_dims
    if not any(hasattr(kind, "sources") for kind in target.sites.kinds.values()):
        return {}

    def sources(target: Target, z: Array) -> dict[str, dict[str, Array]]:
        return {site: one.sources() for site, one in target.observations(z).items()}

    draws = over_draws(target.jit(sources), posterior.thinned(SCORING_DRAWS), "reliability")
    tables = {
        site: pd.DataFrame(jax.tree.map(lambda x: x.mean(0, dtype=float), own))
        for site, own in draws.items()
        if own
    }
    return {
        site: table.set_axis(pd.Index(coords.get(dim := dims.get(site, ""), table.index), name=dim))
        for site, table in tables.items()
    }


def _terms(target: Target, tree: xr.DataTree) -> dict[str, pd.DataFrame]:
    """For each observed site, its `term_table`. By default each dimension is a unit."""
    if not target.sites.observed:
        return {}
    brought = {dim: table for one in _evidence(target) for dim, table in one.terms.items()}
    tables, observed = {}, by_site(tree["observed_data"])
    for site, terms in by_site(tree["log_likelihood"]).items():
        dims, size = terms.dims[2:], math.prod(terms.shape[2:])
        if (own := getattr(target.sites.kinds[site], "term_dim", None)) in brought:
            tables[site] = brought[own]
            continue
        values, term = observed[site].values, np.arange(size)
        whole = values.shape[: len(dims)] == terms.shape[2:] or not size
        values = values.reshape(size, -1) if whole else np.full((size, 1), values.sum())
        parts: dict[str, Any] = {
            "term": term.repeat(values.shape[1]),
            "value": values.astype(np.float32).ravel(),
        }
        grids = np.meshgrid(*(terms[dim].values for dim in dims), indexing="ij")
        units = {str(dim): grid.ravel() for dim, grid in zip(dims, grids, strict=True)}
        tables[site] = term_table(term, parts["term"], parts, units)
    return tables
