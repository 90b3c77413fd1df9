"""Priors over rewards.

Each is a callable that samples its sites and returns `Moves`. Any function of a `Problem` that
does the same can stand in for one. Costs are in units of log-odds
for a fully reliable agent, and pass through softplus: unlike exp, it leaves the log-likelihood
nearly quadratic, which both NUTS and the Gaussian approximation need.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from jax.nn import softplus
from jax.scipy.special import log_ndtr
from jax.scipy.stats import norm
from jax.typing import ArrayLike
from numpyro.distributions.constraints import positive

from bayesirl.data.features import junction_features, link_features, turn_features
from bayesirl.data.mdp import TabularMDP
from bayesirl.data.network import RoadNetwork
from bayesirl.errors import InputError, check_choice, is_number
from bayesirl.models.choices import Moves
from bayesirl.planning.problem import Problem

RewardPrior = Callable[[Problem], Moves]
# Of the bend that keeps `AdditiveCosts` positive.
SHARPNESS = 4
# Trips show only α·cost, and cannot show how reliable the most reliable of their drivers are. The
# recorded costs carry that uncertainty as one factor, whose log has this mean and sd. The mean
# offsets how far costs come out too high in generated cities, whose drivers are all alike.
SCALE_PRIOR = -0.07, 0.13
USUAL_TURN_COSTS = {"left": 0.7, "right": 0.7, "u_turn": 2.5}


def _normal(name: str, plate: str, size: int, mean: ArrayLike, sd: ArrayLike) -> Array:
    with numpyro.plate(plate, size):
        return numpyro.sample(name, dist.Normal(mean, sd))


def _effect(
    name: str, plate: str, features: pd.DataFrame, sd: float, mean: ArrayLike = 0.0
) -> Array:
    if features.empty:
        return jnp.zeros(len(features))
    return features.to_numpy() @ _normal(name, plate, features.shape[1], mean, sd)


def usual_turn_costs(features: pd.DataFrame) -> np.ndarray:
    """A prior mean for the weight of each feature."""
    return np.array([USUAL_TURN_COSTS.get(name, 0.0) for name in features])


def _record(name: str, plate: str, value: Array) -> Array:
    with numpyro.plate(plate, len(value)):
        return numpyro.deterministic(name, value)


def _check_sd(name: str, sd: float, zero: bool = False) -> None:
    if isinstance(sd, Array):
        return  # A prior of the user's may pass a site of its own.
    if not (is_number(sd) and (0 < sd < np.inf or (zero and sd == 0))):
        raise InputError(f"{name} must be a positive number{' or 0' * zero}, not {sd!r}")


def _network(problem: Problem) -> RoadNetwork:
    if not isinstance(problem.env, RoadNetwork):
        raise InputError("this prior is for road networks; use TabularRewards for an MDP")
    return problem.env


def _shrunken(name: str, plate: str, sd: float | None, relative: np.ndarray) -> Array:
    """Effects around zero. Without an `sd`, the parameter `<name>_sd` is there to be tuned."""
    if not isinstance(sd, jax.core.Tracer) and sd == 0:
        return jnp.zeros(len(relative))
    if sd is None:
        sd = numpyro.param(f"{name}_sd", 0.7, constraint=positive, scale_of=name)
    return _normal(name, plate, len(relative), 0.0, sd * relative)


@dataclass(frozen=True)
class _Effects:
    """What the priors that are built on features share.

    Attributes:
        link_sd: The prior sd of the effect of a link of typical length; 0 leaves the effects out.
            By default a fit sets it by maximising the marginal likelihood.
        turn_sd: The same for turns.
    """

    link_sd: float | None = None
    turn_sd: float | None = None

    def __post_init__(self) -> None:
        for name, sd in ("link_sd", self.link_sd), ("turn_sd", self.turn_sd):
            if sd is not None:
                _check_sd(name, sd, zero=True)

    def _links(self, network: RoadNetwork, typical_rate: float) -> Array:
        rate = numpyro.sample("rate", dist.Normal(typical_rate, 2.0))
        rate += _effect("link_weight", "link_feature", link_features(network), 0.7)
        link = network.lengths * rate + numpyro.sample("junction", dist.Normal(0.0, 1.0))
        return link + _shrunken("link_effect", "link", self.link_sd, link_spread(network))


@dataclass(frozen=True)
class AdditiveCosts(_Effects):
    """As `FeatureCosts`, with a turn's cost added to that of the link that it enters.

    The sum may be negative, which soft values allow and RBIRL does not. It predicts better.
    """

    def __call__(self, problem: Problem) -> Moves:
        network = _network(problem)
        link = softplus(SHARPNESS * self._links(network, 1.0)) / SHARPNESS
        kinds = turn_features(network)
        _record("cost", "link", link * numpyro.sample("cost_scale", dist.LogNormal(*SCALE_PRIOR)))
        turn = _shrunken("turn_effect", "turn", self.turn_sd, np.ones(network.n_turns))
        turn += _effect("turn_weight", "turn_feature", kinds, 1.5, usual_turn_costs(kinds))
        if "u_turn" in kinds:  # One is made partway along a link, and saves some of its length.
            longer = kinds["u_turn"].to_numpy() * (network.lengths[network.to_link] - 1)
            turn -= longer * numpyro.sample("u_turn_saving", dist.Normal(0.0, 1.0))
        # Dense trips show each junction for itself, and there these terms let bad trips pass.
        if not len(problem.records.busy_turns):
            turn += _effect("junction_weight", "junction_term", junction_features(network), 0.5)
        return Moves.of(-link[network.to_link] - turn)


@dataclass(frozen=True)
class FeatureCosts(_Effects):
    """Costs from link and turn features, with shrunken link and turn effects.

    A link's cost is softplus(length·(rate + features) + junction + link effect), with length in
    typical links. A move's cost adds its turn's features and effect inside the softplus.

    Attributes:
        habits: Whether drivers have likings for kinds of turn, and for stopping on arrival, that
            hold however unreliable they are.
    """

    habits: bool = True

    def __call__(self, problem: Problem) -> Moves:
        network = _network(problem)
        link, kinds = self._links(network, 2.0), turn_features(network)
        _record("cost", "link", softplus(link))

        turn = _shrunken("turn_effect", "turn", self.turn_sd, np.ones(network.n_turns))
        plain = link[network.to_link] + turn
        reward = -softplus(plain + _effect("turn_weight", "turn_feature", kinds, 1.5))
        if not self.habits:
            return Moves.of(reward)
        habit = _effect("turn_habit", "turn_feature", kinds, 2.0)
        habit -= numpyro.sample("stop_habit", dist.Normal(4.0, 2.0))
        return Moves(reward, habit, style=reward + softplus(plain))


def link_spread(network: RoadNetwork) -> np.ndarray:
    """Variance adds up along a link, on top of some for its junction."""
    return np.sqrt(0.25 + 0.75 * network.lengths)


@dataclass(frozen=True)
class LinkCosts:
    """The paper's reward: one cost for each link, here centred on a multiple of its length.

    Attributes:
        typical: The prior's centre for a link of typical length.
        sd: The prior sd for such a link.
    """

    typical: float = 3.0
    sd: float = 1.5

    def __post_init__(self) -> None:
        _check_sd("sd", self.sd)
        if not (isinstance(self.typical, Array) or is_number(self.typical)):
            raise InputError(f"typical must be a number, not {self.typical!r}")

    def __call__(self, problem: Problem) -> Moves:
        network = _network(problem)
        mean, sd = self.typical * network.lengths, self.sd * link_spread(network)
        cost = softplus(_normal("raw_cost", "link", network.n_links, mean, sd))
        return Moves.of(-_record("cost", "link", cost)[network.to_link])


class _SoftlyPositive(dist.Distribution):
    """N(loc, scale²) cut off at zero, plus N(0, 1).

    Under softplus a plain Gaussian leaves a wide, flat foot at zero cost, which NUTS crosses
    slowly. A half-normal has next to no curvature there, which the Gaussian approximation needs.
    """

    support = dist.constraints.real
    pytree_data_fields = ("loc", "scale")

    def __init__(self, loc: float, scale: float) -> None:
        self.loc, self.scale = loc, scale
        super().__init__(validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        cut, noise = jax.random.split(key)
        positive = dist.TruncatedNormal(self.loc, self.scale, low=0.0).sample(cut, sample_shape)
        return positive + jax.random.normal(noise, sample_shape)

    def log_prob(self, value: Array) -> Array:
        sd = (self.scale**2 + 1) ** 0.5
        kept = log_ndtr((self.loc + value * self.scale**2) / (sd * self.scale))
        return norm.logpdf(value, self.loc, sd) + kept - log_ndtr(self.loc / self.scale)

    @property
    def mean(self) -> Array:
        ratio = self.loc / self.scale
        return self.loc + self.scale * norm.pdf(ratio) / norm.cdf(ratio)


@dataclass(frozen=True)
class TabularRewards:
    """Independent rewards in a tabular MDP, of either sign.

    Without discounting, a reward that could be collected for ever must be negative, and has about
    the mean and sd of the negative half of the same Gaussian.

    Attributes:
        sd: The prior sd. By default it is `START_SD`, which a fit lowers if the trips favour that.
        on: Whether a reward is for entering a `state` or for taking an `action` in a state.
    """

    START_SD: ClassVar[float] = 10.0

    sd: float | None = None
    on: Literal["state", "action"] = "state"

    def __post_init__(self) -> None:
        if self.sd is not None:
            _check_sd("sd", self.sd)
        check_choice("on", self.on, ("state", "action"))

    def __call__(self, problem: Problem) -> Moves:
        mdp = problem.env
        if not isinstance(mdp, TabularMDP):
            raise InputError("this prior is for tabular MDPs; use FeatureCosts for a road network")
        sd = self.START_SD if self.sd is None else self.sd
        negative = mdp.repeatable.ravel() if mdp.discount == 1 else np.zeros(mdp.allowed.size, bool)
        if self.on == "state":
            negative = mdp.transitions.T @ negative > 0
        plate = "state" if self.on == "state" else "move"
        reward = jnp.zeros(len(negative))
        if size := int(negative.sum()):
            with numpyro.plate(f"costly_{plate}", size):
                raw = numpyro.sample("raw_cost", _SoftlyPositive(5.0, 7.0))
                reward = reward.at[negative].set(-sd / 10 * softplus(raw))
        if size := int((~negative).sum()):
            reward = reward.at[~negative].set(_normal("gain", f"free_{plate}", size, 0.0, sd))
        _record("reward", plate, reward)
        if self.on == "state":
            step = mdp.transitions.tocoo()
            reward = jnp.zeros(mdp.allowed.size).at[step.row].add(step.data * reward[step.col])
        return Moves.of(reward)


BUILT_IN = AdditiveCosts, FeatureCosts, LinkCosts, TabularRewards
SCALE = "reward_scale"


def with_scale(prior: TabularRewards) -> RewardPrior:
    """With its sd as a param, which can change without compiling again."""
    return lambda problem: replace(prior, sd=numpyro.param(SCALE, prior.START_SD))(problem)


def default_rewards(problem: Problem) -> RewardPrior:
    return FeatureCosts() if isinstance(problem.env, RoadNetwork) else TabularRewards()
