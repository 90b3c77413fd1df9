"""The default model of trips on roads, as a plain NumPyro model."""

from dataclasses import replace
from itertools import product

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from jax.nn import logsumexp, sigmoid
from numpyro.distributions.constraints import positive
from scipy import special

from bayesirl.data.features import length_features, link_features
from bayesirl.models.behaviour_paths import each_exit
from bayesirl.models.behaviours import Behaviours
from bayesirl.models.path_likelihood import DIRECT, WANDER, Behaviour
from bayesirl.models.rewards import (
    AdditiveCosts,
    FeatureCosts,
    RewardPrior,
    link_spread,
    usual_turn_costs,
)
from bayesirl.planning.problem import Problem
from bayesirl.planning.records import Records

# Besides the fully reliable driver there are types whose α is between `LOOSEST` and 1, at about
# these log-odds of the way. A looser type would take in the bad trips, and so would one with its
# own liking for turning.
TYPES, LOOSEST = np.array([3.0, 2.0, 0.0]), 0.55
# The sds of their likings for single turns and for kinds of road. They are not tuned: the curvature
# takes each trip's type as known, and by it the likings would seem too small to keep.
TYPE_EFFECT_SD, TYPE_WEIGHT_SD = 0.45, 0.3
# The log-odds of each bad behaviour against a direct trip are N(`RARE`, `RARE_SD`²).
RARE, RARE_SD = -5.0, 1.5
# The allowance for what nobody foresaw is a share of trips with this α. No data can shrink it.
ERRATIC_SHARE, ERRATIC = 0.01, 0.6
# A wanderer's cost of going on. With more it would head for its last link, and pass for direct.
MOST_ENDING = 0.35
# Where the search begins for the sds of a group's own weights, and of its own links' effects.
# They stay there if the trips are too few to say, and so must allow for a large difference.
GROUP_WEIGHT_SD, GROUP_EFFECT_SD = 0.1, 0.2
# One that is z sds is multiplied by 1 + `TAIL`·z⁴. Most differences are small, and a jam is not.
TAIL = 0.02


def mixture(
    problem: Problem, actions: Array | None = None, *, rewards: RewardPrior | None = None
) -> None:
    """Each trip is direct, a detour by a waypoint, wandering, or otherwise bad.

    Without `actions` it simulates whole trips, as the turns of each followed by −1s.
    """
    records = problem.records
    if type(rewards) is FeatureCosts:  # Its habits are for what RBIRL's α does not scale.
        rewards = replace(rewards, habits=False)
    reward, habit, style = (rewards or AdditiveCosts())(problem)
    honest = style - reward - habit
    types = [honest, *_types(records, honest)]
    costs = [*types, _detouring(records.features[0], honest), _wandering(records), ERRATIC * honest]
    detouring, wandering, erratic = range(len(types), len(costs))

    # Each leg of a detour is on the honest costs or on the detours' own, so as not to drag those.
    legs_on = product((0, detouring), repeat=2)
    bad = (
        *(Behaviour("detour", onward, waypoint=there) for there, onward in legs_on),
        Behaviour(WANDER, wandering),
        Behaviour("other", 0, lapse=wandering),
    )
    with numpyro.plate("anomaly", len(bad)):
        odds = _latent("anomaly_odds", dist.Normal(RARE, RARE_SD))
    unforeseen = logsumexp(jnp.append(0, odds)) + special.logit(ERRATIC_SHARE)
    log_share = jnp.hstack([np.full(len(types), -np.log(len(types))), odds, unforeseen])
    # The β at which RBIRL expects as many anomalous trips, since there P(α < ½) = exp(−β·√log 2).
    log_bad = logsumexp(log_share[len(types) :]) - logsumexp(log_share)
    numpyro.deterministic("beta", -log_bad / np.log(2) ** 0.5)
    direct = (Behaviour(DIRECT, row) for row in range(len(types)))
    behaviours = *direct, *bad, Behaviour("other", erratic)
    paths = Behaviours(problem, jnp.stack(costs), log_share, behaviours, _shift(records))
    numpyro.sample("actions", paths, obs=actions)


def _latent(name: str, prior: dist.Distribution) -> Array:
    """Types can change places, and a rare behaviour's sites are skewed. Neither harms the costs."""
    return numpyro.sample(name, prior, infer={"familiar": True})


def _types(records: Records, honest: Array) -> list[Array]:
    if not len(busy := records.busy_turns):
        return []
    network = records.trips.network
    with numpyro.plate("driver_type", len(TYPES)):
        level = sigmoid(_latent("type_level", dist.Normal(TYPES, 1.0)))
        alpha = numpyro.deterministic("type_alpha", LOOSEST + (1 - LOOSEST) * level)
    costs = alpha[:, None] * honest
    roads = link_features(network).to_numpy() * network.lengths[:, None]
    with numpyro.plate("driver_type", len(TYPES), dim=-2):
        with numpyro.plate("busy_turn", len(busy)):
            effect = _latent("type_effect", dist.Normal(0.0, TYPE_EFFECT_SD))
        if roads.size:
            with numpyro.plate("link_feature", roads.shape[1]):
                weight = _latent("type_weight", dist.Normal(0.0, TYPE_WEIGHT_SD))
            costs += (weight @ roads.T)[:, network.to_link]
    return list(costs.at[:, busy].add(effect, unique_indices=True))


def _shift(records: Records) -> Array | None:
    """[groups, turns]. Fitted sds pool the groups: where they do not differ, those shrink."""
    if (groups := records.trips.groups) is None:
        return None

    def pooled(name: str, plate: str, start: float, relative: np.ndarray) -> Array:
        sd = numpyro.param(f"{name}_sd", start, constraint=positive, scale_of=name)
        with numpyro.plate(plate, len(relative)):
            raw = numpyro.sample(name, dist.Normal(0.0, sd * relative))
        return raw * (1 + TAIL * (raw / (sd * relative)) ** 4)

    network, features = records.trips.network, records.features[0].to_numpy()
    of_links = length_features(network).to_numpy()
    with numpyro.plate("group", len(groups.categories), dim=-2):
        weight = pooled("group_weight", "term", GROUP_WEIGHT_SD, np.ones(features.shape[1]))
        effect = pooled("group_effect", "link", GROUP_EFFECT_SD, link_spread(network))
        with numpyro.plate("link", network.n_links):
            numpyro.deterministic(
                "group_shift", effect + weight[:, : of_links.shape[1]] @ of_links.T
            )
    return weight @ features.T + effect[:, network.to_link]


def _detouring(features: pd.DataFrame, honest: Array) -> Array:
    """The first two `features` are the length and the junction."""
    mean, sd = np.zeros(features.shape[1]), np.full(features.shape[1], 0.5)
    mean[:2], sd[:2] = (1.5, 0.5), 1.0
    with numpyro.plate("term", len(mean)):
        weight = _latent("detour_weight", dist.Normal(mean, sd))
    scale = _latent("detour_scale", dist.Normal(0.0, 0.5))
    return features.to_numpy() @ weight + scale * honest


def _wandering(records: Records) -> Array:
    """A Markov chain of habits, which may end at any link."""
    kinds, habit = records.features[1], jnp.zeros(0)
    if kinds.size:
        with numpyro.plate("kind", kinds.shape[1]):
            habit = _latent("wander_habit", dist.Normal(-usual_turn_costs(kinds), 0.7))
    ending = MOST_ENDING * sigmoid(_latent("wander_ending", dist.Normal(-0.5, 0.8)))
    return ending - each_exit(records.trips.network, kinds.to_numpy() @ habit)
