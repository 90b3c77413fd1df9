"""The default model of trips on roads, as a plain NumPyro model."""

from dataclasses import replace
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.nn import softplus
from scipy import special

from bayesirl.models.behaviour_paths import Behaviour, each_exit
from bayesirl.models.behaviours import DIRECT, Behaviours
from bayesirl.models.rewards import AdditiveCosts, FeatureCosts, RewardPrior, usual_turn_costs
from bayesirl.planning.problem import Problem

# Besides the fully reliable driver there are types with their own likings at busy junctions. Each
# scales the costs by an α of over `LOOSEST`, since a looser type would take in the bad trips.
TYPES, LOOSEST = np.array([3.0, 2.0, 0.0]), 0.5
# The sd of their likings. It is not tuned: the curvature takes each trip's type as known, and by it
# the likings would seem too small to keep.
TYPE_SD = 0.45
# The allowance for what nobody foresaw: a fixed share of trips, which scale the costs by this.
ERRATIC_SHARE, ERRATIC = 0.01, 0.6
# The log-odds of each bad behaviour against a direct trip are N(`RARE`, `RARE_SD`²).
RARE, RARE_SD = -5.0, 1.5


def mixture(
    problem: Problem, actions: Array | None = None, *, rewards: RewardPrior | None = None
) -> None:
    """Each trip is direct, a detour by a waypoint, wandering, or otherwise bad.

    Without `actions` it simulates whole trips, as the turns of each followed by −1s.
    """
    legs, network = problem.legs, problem.legs.trips.network
    if type(rewards) is FeatureCosts:  # Its habits are for what α does not scale.
        rewards = replace(rewards, habits=False)
    reward, habit, style = (rewards or AdditiveCosts())(problem)
    ordinary = style - reward - habit
    costs = [ordinary, *_types(ordinary, legs.busy_turns)]
    direct, (features, kinds) = len(costs), legs.features

    # Detours that follow other costs than the honest ones have their own, so as not to drag those.
    scale = np.where(features.columns.isin(["length", "junction"]), 1.0, 0.5)
    centre = 1.5 * (features.columns == "length") + 0.5 * (features.columns == "junction")
    with numpyro.plate("term", features.shape[1]):
        costs.append(
            features.to_numpy() @ numpyro.sample("detour_weight", dist.Normal(centre, scale))
        )
    costs[-1] += ordinary * numpyro.sample("detour_scale", dist.Normal(0.0, 0.5))
    with numpyro.plate("kind", kinds.shape[1]):
        liking = kinds.to_numpy() @ numpyro.sample(
            "wander_habit", dist.Normal(-usual_turn_costs(kinds), 0.7)
        )
    ending = softplus(numpyro.sample("wander_ending", dist.Normal(-2.0, 0.5)))
    costs.append(ending - each_exit(network, liking))
    costs.append(ERRATIC * ordinary)

    bad = (
        *(
            Behaviour("detour", onward, waypoint=there)
            for there, onward in product((0, direct), repeat=2)
        ),
        Behaviour("wander", direct + 1),
        Behaviour("other", 0, lapse=direct + 1),
    )
    with numpyro.plate("anomaly", len(bad)):
        odds = numpyro.sample("anomaly_odds", dist.Normal(RARE, RARE_SD))
    erratic = jax.nn.logsumexp(jnp.append(0, odds)) + special.logit(ERRATIC_SHARE)
    log_share = jnp.hstack([np.full(direct, -np.log(direct)), odds, erratic])
    honest = (Behaviour(DIRECT, row) for row in range(direct))
    behaviours = *honest, *bad, Behaviour("other", direct + 2)
    paths = Behaviours(problem, jnp.stack(costs), log_share, behaviours)
    numpyro.sample("actions", paths, obs=actions)


def _types(ordinary: Array, busy: np.ndarray) -> list[Array]:
    if not len(busy):
        return []
    with numpyro.plate("driver_type", len(TYPES)):
        level = jax.nn.sigmoid(numpyro.sample("type_level", dist.Normal(TYPES, 1.0)))
        scale = numpyro.deterministic("type_scale", LOOSEST + (1 - LOOSEST) * level)
    with numpyro.plate("driver_type", len(TYPES), dim=-2), numpyro.plate("busy_turn", len(busy)):
        effect = numpyro.sample("type_effect", dist.Normal(0.0, TYPE_SD))
    return list((scale[:, None] * ordinary).at[:, busy].add(effect, unique_indices=True))
