"""Fit the built-in models to trips."""

from __future__ import annotations

import hashlib
import logging
import pickle
import reprlib
from collections.abc import Callable, Hashable
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

import xarray as xr

from bayesirl.cluster import Cluster, connected
from bayesirl.data.cells import column_name
from bayesirl.data.groups import grouped
from bayesirl.data.labels import Labels, with_labels
from bayesirl.data.mdp import Demonstrations
from bayesirl.data.network import RoadNetwork
from bayesirl.data.read_network import read_network
from bayesirl.data.read_trips import on_network
from bayesirl.data.tables import Source
from bayesirl.data.trip_columns import METER_OFF, METERS, VACANT, fit_for_learning
from bayesirl.data.trips import Trips
from bayesirl.errors import InputError, check_beta, check_choice, check_sampling
from bayesirl.fitting.fit import fit_call
from bayesirl.fitting.group_search import from_shared_costs
from bayesirl.fitting.memory import check_planning, estimate, refuse_beyond_memory
from bayesirl.fitting.results import estimate_site, problem_of
from bayesirl.fitting.reward_scale import lower_scale
from bayesirl.forking import exclusive
from bayesirl.inference.paper.em import EM
from bayesirl.inference.paper.search import EMSearch
from bayesirl.inference.strategy import Method
from bayesirl.inference.target import Call, Target
from bayesirl.models.demonstrations import Beta
from bayesirl.models.rewards import (
    BUILT_IN,
    AdditiveCosts,
    FeatureCosts,
    LinkCosts,
    RewardPrior,
    TabularRewards,
    default_rewards,
)
from bayesirl.planning.problem import Per, Problem
from bayesirl.runs import storage, trip_model
from bayesirl.runs.route_run import RouteRun
from bayesirl.runs.trip_runs import MDPRun

if TYPE_CHECKING:
    import networkx as nx

log = logging.getLogger(__name__)

# Code that is compiled for more steps than this is not kept, since it holds on to their trips.
MOST_KEPT = 1_000_000

Model = Literal["mixture", "rbirl", "gbirl", "birl"] | Callable[..., None]
Inference = Literal["laplace", "mode", "nuts", "em"] | EM
PAPER_BETA = 1.5**0.5
RBIRL_PRIORS = FeatureCosts, LinkCosts


@exclusive
def fit_routes(
    network: RoadNetwork | Source | nx.Graph,
    trips: Trips | Source,
    *,
    model: Model | None = None,
    inference: Inference | None = None,
    preset: Literal["paper"] | None = None,
    per: Per | None = None,
    rewards: RewardPrior | None = None,
    beta: Beta = None,
    labels: Labels | None = None,
    draws: int | None = None,
    fill_gaps: bool = False,
    by: str | None = None,
    keep_vacant: bool = False,
    scheduler: str | None = None,
    seed: int = 0,
) -> RouteRun:
    """Learn road costs from trips, and how far to trust each trip.

    Args:
        network: From `read_network`, or anything that it reads.
        trips: From `read_trips`, or anything that it reads, GPS fixes too.
        model: The mixture of behaviours, RBIRL, one of its baselines, or a NumPyro model of a
            `Problem` and its actions. By default it is the mixture, or RBIRL if any option is
            given that only RBIRL has: EM, `preset`, `per`, `beta`, `FeatureCosts` or `LinkCosts`.
        inference: As for `fit`. `em` is variational EM, and an `EM` sets it up.
        preset: `paper` takes the defaults of `inference`, `rewards` and `beta` from the paper.
        per: Whether each action, trip or driver has a reliability of its own.
        rewards: The prior on rewards, which must record the site `cost`. By default it is
            `AdditiveCosts()` for the mixture, and else `FeatureCosts()`.
        beta: A value of β or a prior on it. By default it is learned.
        labels: For the mixture, a table `trip,label` or a dict that calls some trips good or bad.
        draws: How many posterior draws to keep: 1,000, or fewer on a large network. NUTS takes more
            if its diagnostics need them.
        fill_gaps: Whether to join links that do not meet by the shortest path.
        by: For the mixture, a column of the trips whose groups have costs of their own; or
            `period`, for periods of the day and week.
        keep_vacant: Whether to fit the trips that a taxi made with its meter off.
        scheduler: The address of a Dask scheduler, for matching and the mixture's likelihood.
        seed: The same seed gives the same run.

    Raises:
        InputError: For unusable input. A fit that does not converge warns instead, and says so in
            `converged` and in its files.
    """
    network = network if isinstance(network, RoadNetwork) else read_network(network)
    trips = on_network(trips, network, fill_gaps, by=by, scheduler=scheduler)
    trips.check_usable()
    # Grouping by the meter asks about the trips on both sides of it.
    trips = fit_for_learning(
        trips, keep_vacant or (by is not None and column_name(by) in (*METERS, METER_OFF))
    )
    if not len(trips) and trips.rejected:
        raise InputError(
            f"no trip is left to fit: {', or '.join(sorted(set(trips.rejected.values()))[:2])}"
            + "; --keep-vacant fits those without a fare" * (VACANT in trips.rejected.values())
        )
    trips = trips if by is None else grouped(trips, by)
    if left_out := len(trips.rejected):
        log.warning(
            "%d of %d trips were left out; rejected.csv says why", left_out, left_out + len(trips)
        )
    trips = trips if labels is None else with_labels(trips, labels)
    em = isinstance(inference, EM) or str(inference) == "em"
    if model is None:
        given = any(option is not None for option in (preset, per, beta))
        of_rbirl = em or given or type(rewards) in RBIRL_PRIORS
        model = "rbirl" if of_rbirl else "mixture"
    if model == "mixture":
        if em or preset or str(per) not in ("None", "trip"):
            raise InputError("EM, `preset` and `per` are for RBIRL and its baselines")
        rewards = rewards or AdditiveCosts()
    elif not callable(model) and (labels is not None or type(rewards) is AdditiveCosts):
        raise InputError("`labels` and `AdditiveCosts` are for the mixture, which is the default")
    elif not callable(model) and (by is not None or scheduler is not None):
        raise InputError("`by` and `scheduler` are for the mixture, which is the default")
    rewards = LinkCosts() if preset and rewards is None else rewards
    by = None if trips.groups is None else column_name(by or "group")
    options = _Options(model, inference, preset, rewards, beta, draws, seed, by)
    if not callable(model) and (rewards is None or type(rewards) in BUILT_IN):
        # Before the trips are laid out, which can itself be too much.
        kept = Method(inference, draws).draws_for(network.n_links + network.n_turns)  # type: ignore[arg-type]
        kernels = model != "mixture" and str(per) != "action"
        refuse_beyond_memory(estimate(trips, kept, kernels))
    with connected(scheduler) as cluster:
        return _fit(trips, "trip" if per is None else per, options, cluster)


@exclusive
def fit_mdp(
    demonstrations: Demonstrations,
    *,
    model: Model = "rbirl",
    inference: Inference | None = None,
    preset: Literal["paper"] | None = None,
    per: Per = "trip",
    rewards: RewardPrior | None = None,
    beta: Beta = None,
    draws: int | None = None,
    seed: int = 0,
) -> MDPRun:
    """Learn the rewards of a tabular MDP, as `fit_routes` does for roads.

    `rewards` is by default `TabularRewards()`, and must record the site `reward`.
    """
    if not isinstance(demonstrations, Demonstrations):
        raise InputError(
            "fit_mdp needs `Demonstrations(mdp, states, actions)`, not "
            f"{type(demonstrations).__name__}; fit_routes takes trips on roads, and fit_ranks "
            "takes ranked episodes"
        )
    options = _Options(model, inference, preset, rewards, beta, draws, seed)
    check_planning(demonstrations.mdp)
    return _fit(demonstrations, per, options)


@dataclass
class _Options:
    model: Model
    inference: Inference | None
    preset: str | None
    rewards: RewardPrior | None
    beta: Beta
    draws: int | None
    seed: int
    by: str | None = None

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, ("paper", None))
        check_sampling(self.draws, self.seed)
        if not isinstance(self.inference, EM):
            check_choice("inference", self.inference, ("laplace", "mode", "nuts", "em", None))
        if self.inference == "em" or (self.preset and self.inference is None):
            self.inference = EM.paper() if self.preset else EM()
        if callable(self.model):
            if self.preset or self.rewards or self.beta or isinstance(self.inference, EM):
                raise InputError(
                    "`preset`, `rewards`, `beta` and EM are for the built-in models; a model of "
                    "your own states its priors itself"
                )
            return

        check_choice("model", self.model, trip_model.MODELS)
        check_beta(self.beta, self.model)
        if isinstance(self.rewards, type) or not (self.rewards is None or callable(self.rewards)):
            raise InputError(
                "`rewards` must be a prior, such as `FeatureCosts()` or `TabularRewards()`, or a "
                f"function of the problem that returns `Moves`, not {reprlib.repr(self.rewards)}"
            )
        if self.model == "birl" and isinstance(self.inference, EM):
            log.warning("BIRL has nothing for EM to infer, so the default inference is used")
            self.inference = None
        if self.preset and self.beta is None and self.model != "birl":
            self.beta = PAPER_BETA

    def settings(self, rewards: RewardPrior) -> dict[str, Any]:
        em = self.inference if isinstance(self.inference, EM) else None
        unset = type(rewards) is TabularRewards and rewards.sd is None
        robust = self.model != "birl" and not self.preset
        return {
            "model": self.model,
            "preset": self.preset,
            **trip_model.describe(rewards, self.beta),
            "learns_scale": unset and robust and self.inference in ("laplace", "nuts", None),
            "eta": em.eta if em else 1.0,
            "em": asdict(em) if em else None,
        } | ({"by": self.by} if self.by else {})


def method_for(settings: dict[str, Any], inference: Any, draws: int | None, seed: int) -> Method:
    """How a model of trips with these recorded settings is fitted."""
    method = Method(inference, draws, seed)
    if settings["model"] not in trip_model.MODELS:
        return method
    method = replace(method, familiar=settings["reward_prior"]["family"] is not None)
    if settings.get("by") and method.familiar:
        return replace(method, search=partial(from_shared_costs, at_mode=inference == "mode"))
    if settings["em"]:
        em = EM(**settings["em"])
        return replace(method, inference="em", search=EMSearch(em), biased=not em.exact)
    return replace(method, search=lower_scale if settings["learns_scale"] else None)


def _fit(
    trips: Trips | Demonstrations, per: Per, options: _Options, cluster: Cluster | None = None
) -> Any:
    problem, model, settings = Problem.of(trips, per, cluster=cluster), options.model, None
    method = Method(options.inference, options.draws, options.seed)  # type: ignore[arg-type]
    if not callable(model):
        rewards = options.rewards or default_rewards(problem)
        settings = options.settings(rewards)
        model = trip_model.configured(model, rewards, options.beta, settings["learns_scale"])
        method = method_for(settings, options.inference, options.draws, options.seed)
    call, key = Call(model, (problem, problem.actions), traced=True), _model_key(problem, settings)
    run = fit_call(call, method, settings=settings, check=partial(_check, problem), model_key=key)
    if options.by:  # A model of the user's has no other settings.
        run.info["settings"]["by"] = options.by
    if isinstance(method.search, EMSearch):
        run.tree["em"] = _history(method.search.history, problem)
    return run


def _model_key(problem: Problem, settings: dict[str, Any] | None) -> Hashable:
    """The trips are laid out within compiled code, so only equal ones can share it."""
    if not settings or settings["em"] or trip_model.rebuilt({"settings": settings}) is None:
        return None
    if problem.cluster or len(problem.actions) > MOST_KEPT:
        return None
    content = pickle.dumps(storage.to_tables(problem.data))
    return repr(settings), problem.per, hashlib.sha256(content).digest()


def _check(problem: Problem, target: Target) -> None:
    shapes, site = target.sites.shapes, estimate_site(problem)
    if site not in shapes:
        raise InputError(f"the prior on rewards must record a site named {site!r}")
    if isinstance(network := problem.env, RoadNetwork):
        if shapes[site] != (network.n_links,):
            raise InputError(
                f"the site {site!r} needs one number for each of the {network.n_links} links, and "
                f"has shape {shapes[site]}"
            )
        used = {dim for dims in target.sites.dims.values() for dim in dims}
        features = (problem.coords[d] for d in ("link_feature", "turn_feature") if d in used)
        log.info(
            "features: %s", ", ".join(filter(None, chain([network.measure], *features))) or "none"
        )
    if not problem_of(target):
        raise InputError(
            "the model must observe one site, of `Behaviours`, or of `Choices` or a subclass that "
            "changes only its `policy`; `bi.fit` takes any other"
        )


def _history(arrays: dict[str, Any], problem: Problem) -> xr.Dataset:
    dims = "iteration", problem.per
    history = xr.Dataset({name: (dims[: a.ndim], a) for name, a in arrays.items()})
    iterations = range(1, history.sizes["iteration"] + 1)
    return history.assign_coords({"iteration": iterations, problem.per: problem.group_ids})
