"""The distribution of whole paths under a mixture of behaviours, on soft values."""

import copy
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.nn import logsumexp
from jax.tree_util import Partial

from bayesirl.errors import InputError
from bayesirl.models import behaviour_paths
from bayesirl.models.behaviour_paths import LAPSES, ONSET, Behaviour, each_exit, log_weights
from bayesirl.planning.legs import Legs
from bayesirl.planning.problem import Problem
from bayesirl.planning.walks import Walks, cut_at, extent

DIRECT = "direct"
# The log of an impossibility. It is finite, so that gradients are.
NEVER = -1e9


def chance_name(behaviour: str) -> str:
    return f"p_{behaviour}"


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
        costs: [rows, turns], of any sign. Routes are planned on the first row.
        log_share: [behaviours], up to a constant.
        behaviours: Those that are not named `direct` are anomalous.
    """

    support = dist.constraints.independent(dist.constraints.nonnegative_integer, 1)
    pytree_data_fields = ("costs", "log_share", "weight")
    pytree_aux_fields = ("problem", "behaviours")
    term_dim = source_dim = "trip"
    smooth = True
    needs = "every cost must be finite, and the value must be the problem's own actions"

    def __init__(
        self,
        problem: Problem,
        costs: Array,
        log_share: Array,
        behaviours: tuple[Behaviour, ...],
    ) -> None:
        self.problem, self.behaviours = problem, tuple(behaviours)
        self.costs, self.log_share = costs, jax.nn.log_softmax(log_share)
        self.weight: Array | None = None
        super().__init__(event_shape=problem.actions.shape, validate_args=False)

    def evidence(self) -> Evidence:
        legs, size = self.problem.legs, self.problem.n_trips
        weights = log_weights(self.problem.env, self.costs)
        straying = {
            r for one in self.behaviours if one.strays for r in (one.setting_out, one.costs)
        }
        values = legs.values(tuple(row in straying for row in range(len(weights))))(weights)
        ends = jnp.stack([z[: len(legs.trip)] for z in values], 1)
        taken = weights.T[legs.turn]
        direct = _sums(taken, legs.turn_trip, size) - _sums(ends, legs.trip, size)
        via = {row: values[row][len(legs.trip) :].reshape(2, -1) for row in straying}
        each, waypoint = direct.T[np.array([one.costs for one in self.behaviours])], jnp.empty(0)

        detours = [i for i, one in enumerate(self.behaviours) if one.waypoint is not None]
        if detours:
            base, trip = min(straying), legs.trip[legs.leg]
            so_far = {r: _so_far(legs, taken[:, r] - taken[:, base]) for r in straying - {base}}
            # The less that a direct trip uses a link, the better that link explains a detour.
            there = {r: so_far.get(r, 0) - via[r][0] for r in straying}
            onward = {r: ends[legs.leg, r] - so_far.get(r, 0) - via[r][1] for r in straying}
            chosen = (self.behaviours[i] for i in detours)
            unusual = jnp.stack([there[one.setting_out] + onward[one.costs] for one in chosen], 1)
            total = _log_sums(unusual, trip, size)
            each = each.at[np.array(detours)].add(total.T - np.log(legs.trips.network.n_links))
            waypoint = jnp.exp(unusual - total[trip]).T
        for i, (_, row, _, lapse) in enumerate(self.behaviours):
            if lapse is not None:
                honest = taken[:, row] + jnp.diff(via[row][1])[legs.onto - 1]
                idle = each_exit(self.problem.env, weights[lapse])[legs.turn]
                total = _log_sums(_lapses(legs, idle - honest), legs.turn_trip, size)
                each = each.at[i].add(logsumexp(total, 1))
        return Evidence(each + self.log_share[:, None], waypoint)

    def _labelled(self, joint: Array) -> Array:
        """Without the behaviours that a trip's label rules out."""
        if (bad := self.problem.legs.trips.bad) is None:
            return joint
        direct = np.array([[one.name == DIRECT] for one in self.behaviours])
        return joint + np.where(bad == direct, NEVER, 0)

    def _terms(self, value: Array, joint: Array) -> Array:
        if jnp.shape(value) != self.event_shape:
            raise InputError("to score other trips, lay them out with `Problem.of`")
        return logsumexp(joint, 0) + jnp.where((value == self.problem.actions).all(), 0, jnp.nan)

    def log_prob(self, value: Array) -> Array:
        terms = self._terms(value, self._labelled(self.evidence().joint))
        return terms if self.weight is None else self.weight * terms

    def weighted(self, weight: Array | None) -> Self:
        other = copy.copy(self)
        other.weight = weight
        return other

    def pointwise(self, actions: Any, key: Array | None = None) -> tuple[Array, dict[str, Array]]:
        """Of the paths alone, so that runs with and without labels compare; and each trip's chance
        of each name of behaviour."""
        joint, names = self.evidence().joint, np.array([one.name for one in self.behaviours])
        chance = jax.nn.softmax(self._labelled(joint), 0)
        found = {chance_name(name): chance[names == name].sum(0) for name in names.tolist()}
        return self._terms(actions, joint), found

    def sources(self, actions: Array) -> dict[str, Array]:
        direct = self.pointwise(actions)[1].get(chance_name(DIRECT), np.zeros(self.problem.n_trips))
        return {"reliability": direct, "p_anomalous": 1 - direct}

    def simulate(self, key: Array) -> Walks:
        """New whole trips, between the ends of the problem's."""
        size, room = self.problem.n_trips, cut_at(self.problem)
        kinds = ((size, room), "i4"), ((size,), "i4"), ((size,), "i4"), ((size,), bool)

        def draw(*inputs: Array) -> tuple[np.ndarray, ...]:
            weights, log_share, seed = map(np.asarray, inputs)
            arrays = weights.astype(float), log_share.astype(float), int(seed)
            return behaviour_paths.new_trips(self.problem, self.behaviours, *arrays)[:-1]

        weights, seed = log_weights(self.problem.env, self.costs), jax.random.bits(key, (), "u4")
        inputs = weights.astype("f4"), self.log_share.astype("f4"), seed
        shapes = tuple(jax.ShapeDtypeStruct(*kind) for kind in kinds)
        found = jax.pure_callback(draw, shapes, *inputs, vmap_method="sequential")
        return Walks(self.problem, *found)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """The `moves` of `simulate`. Whole trips have no actions at the problem's decisions."""
        keys = jax.random.split(key, int(np.prod(sample_shape)))
        moves = jax.lax.map(lambda key: self.simulate(key).moves, keys)
        return moves.reshape(*sample_shape, *moves.shape[1:])

    def statistic(self, value: Array | Walks) -> Array:
        """[trips], the links of each."""
        return extent(self.problem, value)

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
        return Partial(
            root,
            weights,
            self.log_share,
            jax.nn.softmax(self._labelled(joint), 0),
            waypoint,
            weight,
        )


def _sums(values: Array, owner: np.ndarray, size: int) -> Array:
    return jax.ops.segment_sum(values, owner, size, indices_are_sorted=True)


def _log_sums(terms: Array, owner: np.ndarray, size: int) -> Array:
    """`_sums` of numbers that are held as their logarithms."""
    most = jax.ops.segment_max(jax.lax.stop_gradient(terms), owner, size, True).clip(NEVER)
    return most + jnp.log(_sums(jnp.exp(terms - most[owner]), owner, size) + 1e-30)


def _so_far(legs: Legs, per_turn: Array) -> Array:
    """[visits], the sum over the turns of its leg that led to each."""
    steps = jnp.zeros(len(legs.link)).at[legs.onto].set(per_turn, unique_indices=True)
    # Taking off each leg's total as the next begins keeps one running sum small enough for float32.
    totals = _sums(steps, legs.leg, len(legs.trip))
    return steps.at[np.flatnonzero(np.diff(legs.leg)) + 1].set(-totals[:-1]).cumsum()


def _lapses(legs: Legs, gain: Array) -> Array:
    """[turns, lengths]: the log of each lapse's chance, times its `gain` over its turns."""
    leg, index = legs.leg[legs.onto], np.arange(len(legs.onto))
    before, room = index - np.searchsorted(leg, leg), np.searchsorted(leg, leg, "right") - index
    onset = np.log(ONSET / (before + ONSET) / (before + ONSET + 1))
    windows = {1: gain}

    def window(size: int) -> Array:
        if size not in windows:
            half = size // 2
            windows[size] = window(half) + jnp.roll(window(size - half), -half)
        return windows[size]

    each = (jnp.where(room >= n, window(n) + np.log(p), NEVER) for n, p in LAPSES.items())
    return jnp.stack([*each], 1) + onset[:, None]
