"""The distribution of whole paths under a mixture of behaviours, on soft values."""

import copy
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.nn import logsumexp
from jax.tree_util import Partial
from jax.typing import ArrayLike

from bayesirl.errors import InputError
from bayesirl.kernels import bridge
from bayesirl.models import plain_paths
from bayesirl.models.behaviour_paths import draw_trips, tables_of
from bayesirl.models.path_information import information
from bayesirl.models.path_likelihood import (
    DIRECT,
    NEVER,
    WANDER,
    Behaviour,
    chance_name,
    chances_by_name,
)
from bayesirl.models.split_likelihood import SplitLikelihood
from bayesirl.planning.problem import Problem
from bayesirl.planning.walks import Walks, cut_at, extent

# The search begins by taking trips as direct or as wandering beyond these ratios to the shortest.
SHORT, LONG = 1.3, 3.0


class Behaviours(dist.Distribution):
    """Each trip follows one of some behaviours, given its first and last link.

    Under a behaviour a path's probability is in proportion to exp(−its cost): the recursive logit
    of Fosgerau, Frejinger and Karlström (2013). A value is `problem.actions`.

    Args:
        costs: [rows, turns], of any sign. Routes are planned on the first row.
        log_share: [behaviours], up to a constant.
        behaviours: Those that are not named `direct` are anomalous.
        shift: [groups, turns], what each of the trips' `groups` adds to every row of the costs,
            but for rows by which a behaviour wanders.
    """

    support = dist.constraints.independent(dist.constraints.nonnegative_integer, 1)
    pytree_data_fields = ("costs", "log_share", "shift", "weight", "guidance")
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
        shift: Array | None = None,
    ) -> None:
        self.problem, self.behaviours = problem, tuple(behaviours)
        self.costs, self.log_share = jnp.asarray(costs, float), jax.nn.log_softmax(log_share)
        self.shift = self.costs[:0] if shift is None else jnp.asarray(shift, float)
        self.weight: Array | None = None
        self.guidance: ArrayLike | None = None
        super().__init__(event_shape=problem.actions.shape, validate_args=False)

    @property
    def _likelihood(self) -> SplitLikelihood:
        return SplitLikelihood.of(self.problem.records, self.behaviours, len(self.costs))

    def tables(self) -> Array:
        """As its likelihood takes them."""
        groups = list(self.problem.records.members)
        return tables_of(self.problem.env, self.behaviours, self.costs, self.shift, groups)

    def joint(self) -> Array:
        """[behaviours, trips], the log of each one's share times the path's probability."""
        likelihood, tables = self._likelihood, self.tables()
        if self.problem.compiled:
            paths = bridge.differentiable(
                bridge.filling(lambda tables: likelihood.log_probs(tables, False)),
                bridge.filling(likelihood.gradient),
                (len(self.behaviours), self.problem.n_trips),
                tables,
                before_gradient=bridge.filling(lambda tables: likelihood.log_probs(tables, True)),
            )
        else:
            parts = map(plain_paths.log_probs, likelihood.parts, tables, strict=True)
            paths = jnp.hstack([*parts])[:, np.argsort(np.concatenate(likelihood.members))]
        return paths + self.log_share[:, None]

    def guided(self, amount: ArrayLike) -> Self:
        """Unguided, the search can take honest trips for wandering, and long walks for direct."""
        other = copy.copy(self)
        other.guidance = amount
        return other

    @property
    def _ruled_out(self) -> ArrayLike:
        """[behaviours, trips], `NEVER` for those that a label contradicts, or a trip's length."""
        records, names = self.problem.records, np.array([[one.name] for one in self.behaviours])
        bad = np.nan if records.trips.bad is None else records.trips.bad
        labelled = NEVER * (bad == (names == DIRECT))
        if self.guidance is None or not {DIRECT, WANDER} <= set(names.flat):
            return labelled
        ratio = np.where(np.isnan(bad), records.length_ratio, np.nan)
        unlikely = (ratio < SHORT) & (names != DIRECT) | (ratio > LONG) & (names != WANDER)
        return labelled + self.guidance * NEVER * unlikely

    def _terms(self, value: Array, joint: Array) -> Array:
        if jnp.shape(value) != self.event_shape:
            raise InputError("to score other trips, lay them out with `Problem.of`")
        return logsumexp(joint, 0) + jnp.where((value == self.problem.actions).all(), 0, jnp.nan)

    def log_prob(self, value: Array) -> Array:
        terms = self._terms(value, self.joint() + self._ruled_out)
        return terms if self.weight is None else self.weight * terms

    def weighted(self, weight: Array | None) -> Self:
        other = copy.copy(self)
        other.weight = weight
        return other

    def pointwise(self, actions: Any, key: Array | None = None) -> tuple[Array, dict[str, Array]]:
        """Of the paths alone, so that runs with and without labels compare; and each trip's chance
        of each name of behaviour."""
        chance = jax.nn.softmax((joint := self.joint()) + self._ruled_out, 0)
        return self._terms(actions, joint), chances_by_name(self.behaviours, chance)

    def sources(self, actions: Array) -> dict[str, Array]:
        direct = self.pointwise(actions)[1].get(
            chance_name(DIRECT), jnp.zeros(self.problem.n_trips)
        )
        return {"reliability": direct, "p_anomalous": 1 - direct}

    def simulate(self, key: Array) -> Walks:
        """New whole trips, between the ends of the problem's."""
        size, room = self.problem.n_trips, cut_at(self.problem)
        kinds = ((size, room), "i4"), ((size,), "i4"), ((size,), "i4"), ((size,), bool)

        def draw(*inputs: Array) -> tuple[np.ndarray, ...]:
            weights, log_share, seed = map(np.asarray, inputs)
            arrays = weights.astype(float), log_share.astype(float), int(seed)
            return new_trips(self.problem, self.behaviours, *arrays)[:-1]

        weights, seed = self.tables()[:, : len(self.costs)], jax.random.bits(key, (), "u4")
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
        return jnp.concatenate([self.costs.ravel(), self.shift.ravel(), self.log_share])

    @property
    def scaling(self) -> Array:
        return jnp.concatenate([self.costs.ravel(), self.shift.ravel(), 0 * self.log_share])

    def information(self, actions: Array) -> Partial:
        weight = jnp.ones(self.problem.n_trips) if self.weight is None else self.weight
        root = partial(information, self._likelihood, len(self.shift))
        return Partial(root, self._ruled_out, self.tables(), self.log_share, weight)


def new_trips(
    problem: Problem,
    behaviours: tuple[Behaviour, ...],
    log_weight: np.ndarray,
    log_share: np.ndarray,
    seed: int,
) -> tuple[np.ndarray, ...]:
    """A trip between the ends of each of a problem's, as the fields of `Walks`; and its behaviour.

    `log_weight` is [groups that have members, rows, turns].
    """
    rng, size, room = np.random.default_rng(seed), problem.n_trips, cut_at(problem)
    network, ends = problem.records.trips.network, problem.records.ends
    moves, which = np.full((size, room), -1, np.int32), np.zeros(size, np.int32)
    usable = np.isfinite(log_weight).all() and np.isfinite(log_share).all()
    for own, weight in (
        zip(problem.records.members.values(), log_weight, strict=True) if usable else ()
    ):
        drawn, which[own] = draw_trips(
            network, behaviours, weight, log_share, ends[:, own], room, rng
        )
        for trip, turns in zip(own, drawn, strict=True):
            moves[trip, : len(turns) + 1] = np.append(turns, network.n_turns)[:room]
    steps = (moves >= 0).sum(1) if usable else np.full(size, -1)
    ended = moves.max(1) == network.n_turns
    place = np.where(ended, ends[1], network.to_link.take(moves[:, -1], mode="clip"))
    return moves, steps.astype(np.int32), place.astype(np.int32), ended, which
