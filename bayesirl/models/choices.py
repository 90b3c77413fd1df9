"""Distributions over all the actions of a problem.

A value is the whole array of actions. `log_prob` returns its independent terms, one per group or
per trip, which NumPyro sums; `pointwise` always returns one per trip.
"""

import copy
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from bayesirl.models import choice_information
from bayesirl.models.curves import COARSE, FINE, compiled_curves, option_log_probs, with_stopping
from bayesirl.models.reliability import ANOMALOUS, Integrated, checked_prior, integrate
from bayesirl.planning.problem import Problem
from bayesirl.planning.walks import Walks, extent, walk

# A subclass that replaces any of these is more than its `policy`.
FIXED = "q", "log_prob", "step_log_prob", "option_log_probs", "curves", "own_curves", "integrate"


class Moves(NamedTuple):
    """What an agent makes of each move. Its logit is α·(Q − `style`) + `habit`.

    Attributes:
        reward: [moves], which Q adds up along the best route.
        habit: [moves], a liking that holds however unreliable the agent is.
        style: [moves], the part of the reward that is left to habit when the move is the very
            next one, so that following it is no sign of reliability.
    """

    reward: Array
    habit: Array
    style: Array

    @classmethod
    def of(cls, reward: Array) -> Moves:
        """Rewards alone, as in the paper."""
        return cls(reward, jnp.zeros_like(reward), jnp.zeros_like(reward))


class Scores(NamedTuple):
    """[trips]: the log-probability of each alone, E[α], and the chance that it is anomalous."""

    log_prob: Array
    reliability: Array
    p_anomalous: Array


class Choices(dist.Distribution):
    """Choices by `policy` on the optimal Q-values, for a known α (one, or one per group).

    Attributes:
        weight: [trips], 0 for each trip that a fit holds out; or None.
    """

    support = dist.constraints.independent(dist.constraints.nonnegative_integer, 1)
    pytree_data_fields: tuple[str, ...] = ("moves", "alpha", "weight")
    pytree_aux_fields: tuple[str, ...] = ("problem",)
    term_dim = "trip"
    needs = "every reward must be finite, and a turn's may not be positive"

    def __init__(self, problem: Problem, moves: Moves, alpha: ArrayLike = 1.0) -> None:
        self.problem, self.moves, self.alpha = problem, moves, alpha
        self.weight: Array | None = None
        super().__init__(event_shape=problem.actions.shape, validate_args=False)

    def policy(self, q: Array, options: np.ndarray, alpha: ArrayLike) -> Array:
        """The log-probability of each option [..., width], and −∞ where `options` is −1.

        Another likelihood is a subclass with another `policy`. All else follows from it. Whole
        trips are simulated in compiled code, where `options` is a JAX array too.
        """
        return option_log_probs(q, self.moves.habit, options, alpha)

    @classmethod
    def follows_policy(cls) -> bool:
        """Whether its `policy` says all that there is to say of each choice."""
        base = RobustChoices if issubclass(cls, RobustChoices) else Choices
        return cls._inherits(base, *FIXED)

    @classmethod
    def has_kernels(cls, problem: Problem) -> bool:
        """Whether the compiled kernels give its choices their probabilities."""
        return problem.compiled and cls._inherits(Choices, "policy", "q", "option_log_probs")

    @classmethod
    def _inherits(cls, base: type, *names: str) -> bool:
        return all(getattr(cls, name, None) is getattr(base, name, None) for name in names)

    @property
    def q(self) -> Array:
        """[decisions, width], what α scales. Planning waits until here, so a prior is cheap."""
        planner = self.problem.planner
        return (
            planner.q_values(self.moves.reward) - with_stopping(self.moves.style)[planner.options]
        )

    def option_log_probs(self, alpha: ArrayLike) -> Array:
        """[steps, width], for one α or one per group."""
        planner = self.problem.planner
        if jnp.ndim(alpha) == 0:
            return self.policy(self.q, planner.options, alpha)[planner.decision]
        q, options = self.q[planner.decision], planner.options[planner.decision]
        return self.policy(q, options, jnp.asarray(alpha)[self.problem.group, None])

    def step_log_prob(self, actions: Array) -> Array:
        return self.option_log_probs(self.alpha)[np.arange(len(actions)), actions]

    def log_prob(self, value: Array) -> Array:
        terms = self._by_trip(self.step_log_prob(value))
        return terms if self.weight is None else self.weight * terms

    def weighted(self, weight: Array | None) -> Self:
        other = copy.copy(self)
        other.weight = weight
        return other

    def pointwise(self, actions: Array, key: Array) -> tuple[Array, dict[str, Array]]:
        return self.weighted(None).log_prob(actions), {}

    @property
    def source_dim(self) -> str:
        return self.problem.per

    def sources(self, actions: Array) -> dict[str, Array]:
        if jnp.ndim(self.alpha) == 0:
            return {}
        alpha = jnp.asarray(self.alpha)
        return {"reliability": alpha, "p_anomalous": 1.0 * (alpha < ANOMALOUS)}

    def scores(self, actions: Array, eta: float = 1.0) -> Scores:
        """With one α for all, a trip's reliability is the mean likelihood of its actions."""
        if sources := self.sources(actions):
            return Scores(self.log_prob(actions), *map(self._for_trips, sources.values()))
        likelihood = self._mean_by_trip(jnp.exp(self.step_log_prob(actions)))
        return Scores(self.log_prob(actions), likelihood, jnp.nan * likelihood)

    @property
    def natural(self) -> Array:
        return jnp.concatenate(self.moves)

    @property
    def scaling(self) -> Array:
        """The direction in which α scales the `natural` parameters."""
        return jnp.concatenate(self.moves._replace(habit=0 * self.moves.habit))

    def information(self, actions: Array) -> Partial:
        problem, alpha = self.problem, self.expected_alpha(actions)
        weight = jnp.ones(problem.n_trips) if self.weight is None else self.weight
        if self.has_kernels(problem):
            sums = choice_information.compiled_sums(problem, *self.moves, alpha, weight)
        else:
            sums = choice_information.sums(problem, self.option_log_probs(alpha), alpha, weight)
        return Partial(partial(choice_information.root, problem), self.moves.reward, *sums)

    def expected_alpha(self, actions: Array) -> Array:
        """[groups], given the actions."""
        return jnp.broadcast_to(self.alpha, self.problem.n_groups)

    def sample_alpha(self, key: Array) -> ArrayLike:
        return self.alpha

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """New actions at the same decisions."""

        def one(keys: Array) -> Array:
            log_probs = self.option_log_probs(self.sample_alpha(keys[0]))
            return jax.random.categorical(keys[1], log_probs)

        draws = jax.lax.map(one, jax.random.split(key, (int(np.prod(sample_shape)), 2)))
        return draws.reshape(*sample_shape, -1)

    def new_alpha(self, key: Array, size: int) -> Array:
        """For sources that are like those of the problem."""
        return jax.random.choice(key, jnp.atleast_1d(self.alpha), (size,))

    def simulate(self, key: Array) -> Walks:
        """New whole trips, from where the problem's began."""
        if not self.follows_policy():
            raise NotImplementedError(f"{type(self).__name__} changes more than the `policy`")
        problem, (key, own) = self.problem, jax.random.split(key)
        each = jnp.broadcast_to(self.sample_alpha(own), problem.n_groups)

        def policy(key: Array, q: Array, options: Array, trip: Array) -> Array:
            alpha = (
                self.new_alpha(key, len(trip))
                if problem.per == "action"
                else each[jnp.take(problem.group_of_trip, trip)]
            )
            q -= with_stopping(self.moves.style)[options]
            return self.policy(q, options, alpha[:, None])  # type: ignore[arg-type]

        try:
            return walk(problem, jnp.asarray(self.moves.reward, float), policy, key)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise NotImplementedError("its `policy` must use `jax.numpy` on `options`") from error

    def statistic(self, value: Array | Walks) -> Array:
        """[trips], the links of each or the distinct states that it acts in."""
        return extent(self.problem, value)

    def _by_trip(self, per_step: Array) -> Array:
        return jax.ops.segment_sum(per_step, self.problem.trip, self.problem.n_trips)

    def _mean_by_trip(self, per_step: Array) -> Array:
        problem = self.problem
        # Of a trip that is all gap, only the stop is known.
        counted = np.where(problem.trip_steps[problem.trip] > 0, problem.is_step, 1)
        return self._by_trip(per_step * counted) / np.maximum(problem.trip_steps, 1)

    def _for_trips(self, per_group: Array) -> Array:
        if self.problem.per == "action":
            return self._mean_by_trip(per_group)
        return per_group[self.problem.group_of_trip]


class RobustChoices(Choices):
    """`Choices` with each group's α = exp(−γ²) integrated out against any `prior` on |γ|.

    `fine` makes the integral good to about 1e-8 rather than 1e-4, at a few times the cost.
    """

    pytree_data_fields = ("prior",)
    pytree_aux_fields = ("knots", "fine")

    def __init__(
        self, problem: Problem, moves: Moves, prior: dist.Distribution, fine: bool = False
    ) -> None:
        super().__init__(problem, moves)
        self.prior, self.fine = checked_prior(prior), fine
        # The error adds up over a group's steps. With few decisions, fine knots cost nothing.
        cheap = len(problem.planner.options) < 1000
        self.knots = FINE if fine or cheap or problem.group_steps.mean() > 300 else COARSE

    def curves(self, actions: Array) -> Array:
        """[groups, knots], each group's log-likelihood as a function of α."""
        return self.by_group(self.own_curves(actions))

    def own_curves(self, actions: Array) -> Array:
        """The curves before any trips are held out, or pooled by driver."""
        problem, (reward, habit, style) = self.problem, self.moves
        if self.has_kernels(problem):
            q = problem.planner.q_values(reward)
            return compiled_curves(problem, q, habit, style, actions, self.knots)
        planner, alpha = problem.planner, self.knots.alpha[:, None, None]
        table = jnp.broadcast_to(
            self.policy(self.q, planner.options, alpha), (len(alpha), *planner.options.shape)
        )
        return jax.ops.segment_sum(
            table[:, planner.decision, actions].T, problem.unit, problem.n_units
        )

    def by_group(self, curves: Array) -> Array:
        problem = self.problem
        if self.weight is not None:
            curves *= self.weight[problem.trip if problem.per == "action" else slice(None), None]
        if problem.per != "driver":
            return curves
        return jax.ops.segment_sum(curves, problem.group_of_trip, problem.n_groups)

    def integrate(self, curves: Array, steps: np.ndarray, key: Array | None = None) -> Integrated:
        """Integrate α out of curves that each sum this many steps."""
        steps = 4 * steps if self.fine else steps
        return integrate(curves, self.knots.basis, steps, self.prior, key)

    def log_prob(self, value: Array) -> Array:
        terms = self.integrate(self.curves(value), self.problem.group_steps).log_evidence
        return self._by_trip(terms) if self.problem.per == "action" else terms

    def pointwise(self, actions: Array, key: Array) -> tuple[Array, dict[str, Array]]:
        """Each trip given the others that were fitted, which matters where it shares a driver."""
        if self.problem.per != "driver":
            return super().pointwise(actions, key)
        own, driver = self.own_curves(actions), self.problem.group_of_trip
        others = self.by_group(own)[driver] - (
            own if self.weight is None else self.weight[:, None] * own
        )
        steps = self.problem.group_steps[driver]
        with_it, without = (self.integrate(c, steps).log_evidence for c in (others + own, others))
        return with_it - without, {}

    def sources(self, actions: Array) -> dict[str, Array]:
        found = self.integrate(self.curves(actions), self.problem.group_steps)
        return {"reliability": found.reliability, "p_anomalous": found.p_anomalous}

    def scores(self, actions: Array, eta: float = 1.0) -> Scores:
        """Reliabilities come from the likelihood to the power 1/η."""
        problem, own = self.problem, self.own_curves(actions)
        alone = pooled = self.integrate(self.by_group(own) / eta, problem.group_steps)
        if problem.per == "driver" or eta != 1:
            alone = self.integrate(own, np.bincount(problem.unit, minlength=problem.n_units))
        log_prob = alone.log_evidence
        return Scores(
            self._by_trip(log_prob) if problem.per == "action" else log_prob,
            *map(self._for_trips, (pooled.reliability, pooled.p_anomalous)),
        )

    def expected_alpha(self, actions: Array) -> Array:
        return self.sources(actions)["reliability"]

    def sample_alpha(self, key: Array) -> Array:
        return self.new_alpha(key, self.problem.n_groups)

    def new_alpha(self, key: Array, size: int) -> Array:
        return jnp.exp(-(self.prior.sample(key, (size,)) ** 2))
