"""The distribution of whole paths under a mixture of behaviours, on soft values."""

import copy
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.nn import logsumexp
from jax.tree_util import Partial

from bayesirl.errors import InputError
from bayesirl.models import behaviour_paths
from bayesirl.models.behaviour_paths import Behaviour, log_weights
from bayesirl.models.choices import Scores
from bayesirl.planning.problem import Problem
from bayesirl.planning.walks import Walks, extent

DIRECT, OTHER = "direct", "other"
# The chance that a trip is bad in some way that its route does not show.
UNSEEN = 0.01


class Evidence(NamedTuple):
    """What each behaviour makes of each trip.

    Attributes:
        joint: [behaviours, trips], the log of its share times the path's probability.
        waypoint: [behaviours with one, visits], the chance that the waypoint is there, if so.
    """

    joint: Array
    waypoint: Array


class Behaviours(dist.Distribution):
    """Each trip follows one of some behaviours, given its first and last link.

    Under a behaviour a path's probability is in proportion to exp(−its cost): the recursive logit
    of Fosgerau, Frejinger and Karlström (2013). A value is `problem.actions`.

    Args:
        reward: [turns], minus the costs that routes are planned on.
        costs: [rows, turns], those that the behaviours act on. They may have any sign.
        log_share: [behaviours], up to a constant.
        behaviours: Those that are not named `direct` are anomalous.
    """

    support = dist.constraints.independent(dist.constraints.nonnegative_integer, 1)
    pytree_data_fields = ("reward", "costs", "log_share", "weight")
    pytree_aux_fields = ("problem", "behaviours")
    term_dim = source_dim = "trip"
    needs = "every cost must be finite, and the value must be the problem's own actions"

    def __init__(
        self,
        problem: Problem,
        reward: Array,
        costs: Array,
        log_share: Array,
        behaviours: tuple[Behaviour, ...],
    ) -> None:
        self.problem, self.behaviours = problem, tuple(behaviours)
        self.reward, self.costs, self.log_share = reward, costs, jax.nn.log_softmax(log_share)
        self.weight: Array | None = None
        super().__init__(event_shape=problem.actions.shape, validate_args=False)

    def evidence(self) -> Evidence:
        legs, size = self.problem.legs, self.problem.n_trips
        weights = log_weights(self.problem.env, self.costs)
        turning = {one.costs for one in self.behaviours if one.waypoint}
        values = legs.values(tuple(row in turning for row in range(len(weights))))(weights)
        ends = jnp.stack([z[: len(legs.trip)] for z in values], 1)
        direct = _sums(weights.T[legs.turn], legs.turn_trip, size) - _sums(ends, legs.trip, size)

        each, waypoints, trip = [], [], legs.trip[legs.leg]
        for one in self.behaviours:
            each.append(direct[:, one.costs])
            if one.waypoint:
                there, onward = values[one.costs][len(legs.trip) :].reshape(2, -1)
                # The less that a direct trip uses a link, the better that link explains a detour.
                unusual = ends[legs.leg, one.costs] - there - onward
                most = jax.lax.stop_gradient(jax.ops.segment_max(unusual, trip, size, True))
                odds = jnp.exp(unusual - most[trip])
                total = _sums(odds, trip, size)
                each[-1] += most + jnp.log(total / self.problem.env.n_links)
                waypoints.append(odds / total[trip])
        joint = jnp.stack(each) + self.log_share[:, None] + self._known()
        return Evidence(joint, jnp.array(waypoints))

    def _known(self) -> np.ndarray | float:
        return 0.0

    def log_prob(self, value: Array) -> Array:
        if jnp.shape(value) != self.event_shape:
            raise InputError("to score other trips, lay them out with `Problem.of`")
        terms = logsumexp(self.evidence().joint, 0)
        terms += jnp.where((value == self.problem.actions).all(), 0, jnp.nan)
        return terms if self.weight is None else self.weight * terms

    def weighted(self, weight: Array | None) -> Self:
        other = copy.copy(self)
        other.weight = weight
        return other

    def pointwise(self, actions: Array, key: Array) -> tuple[Array, dict[str, Array]]:
        return self.weighted(None).log_prob(actions), {}

    @property
    def natural(self) -> Array:
        return jnp.append(self.costs, self.log_share)

    @property
    def scaling(self) -> Array:
        return jnp.append(self.costs, 0 * self.log_share)

    def information(self, actions: Array) -> Partial:
        joint, waypoint = self.evidence()
        weight = jnp.ones(self.problem.n_trips) if self.weight is None else self.weight
        root = partial(behaviour_paths.information, self.problem, self.behaviours)
        weights = log_weights(self.problem.env, self.costs)
        return Partial(root, weights, self.log_share, jax.nn.softmax(joint, 0), waypoint, weight)


def _sums(values: Array, owner: np.ndarray, size: int) -> Array:
    return jax.ops.segment_sum(values, owner, size, indices_are_sorted=True)
