"""The built-in models of trips, as a run's settings describe them."""

from collections.abc import Callable
from dataclasses import asdict, is_dataclass
from functools import partial
from typing import Any

import numpy as np
import numpyro.distributions as dist

from bayesirl.models.demonstrations import Beta, birl, gbirl, rbirl
from bayesirl.models.own_prior import guarded
from bayesirl.models.rewards import BUILT_IN, RewardPrior, with_scale
from bayesirl.models.road_mixture import mixture

MODELS: dict[str, Any] = {"mixture": mixture, "rbirl": rbirl, "gbirl": gbirl, "birl": birl}
PRIORS: dict[str, Any] = {prior.__name__: prior for prior in BUILT_IN}


def configured(name: str, rewards: RewardPrior, beta: Beta, scaled: bool) -> Callable[..., None]:
    """A `scaled` prior has its sd as a param."""
    prior = rewards if type(rewards) in BUILT_IN else guarded(rewards)
    options = {} if name in ("birl", "mixture") else {"beta": beta}
    return partial(MODELS[name], rewards=with_scale(prior) if scaled else prior, **options)  # type: ignore[arg-type]


def describe(rewards: RewardPrior, beta: Beta) -> dict[str, Any]:
    """`rewards` is for people. The priors have a `family` of None if only code can say more."""
    family = type(rewards).__name__ if type(rewards) in BUILT_IN else None
    return {
        "rewards": repr(rewards)
        if is_dataclass(rewards)
        else getattr(rewards, "__name__", "custom"),
        "reward_prior": {"family": family} | (asdict(rewards) if family else {}),  # type: ignore[call-overload]
        "beta": None if beta is None or callable(beta) else float(beta),
        "beta_prior": _described(beta) if isinstance(beta, dist.Distribution) else None,
    }


def _described(prior: dist.Distribution) -> dict[str, Any]:
    if (name := type(prior).__name__) not in SIMPLE or type(prior) is not getattr(dist, name):
        return {"family": None}
    return {"family": name} | {
        k: np.asarray(getattr(prior, k)).item() for k in prior.arg_constraints
    }


SIMPLE = "LogNormal", "Gamma", "Exponential", "HalfNormal", "HalfCauchy", "Uniform", "Weibull"


def rebuilt(
    info: dict[str, Any], rewards: RewardPrior | None = None, beta: Beta = None
) -> Callable[..., None] | None:
    """A run's model, with any priors of the user's own given back; None if one is missing."""
    settings = info["settings"]
    if settings["model"] not in MODELS:
        return None
    options, prior = dict(settings["reward_prior"]), dict(settings["beta_prior"] or {})
    if rewards is None and (family := options.pop("family")):
        rewards = PRIORS[family](**options)
    if beta is None and (family := prior.pop("family", None)):
        beta = getattr(dist, family)(**prior)
    if rewards is None or (beta is None and settings["beta_prior"]):
        return None
    beta = settings["beta"] if beta is None else beta
    return configured(settings["model"], rewards, beta, settings["learns_scale"])
