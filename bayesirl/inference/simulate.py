"""New observations from a model that was given its real ones."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import handlers
from numpyro.distributions import MaskedDistribution
from numpyro.primitives import Messenger

from bayesirl.inference.observed import Observation
from bayesirl.inference.target import Target


class Unobserved(Messenger):
    """Has these sites sampled, in the shape of their observations."""

    def __init__(self, fn: Any, sites: Collection[str]) -> None:
        super().__init__(fn)
        self.sites = sites

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "sample" and message["name"] in self.sites and message["is_observed"]:
            distribution, shape = message["fn"], jnp.shape(message["value"])
            batch = shape[: len(shape) - distribution.event_dim]
            batch = jnp.broadcast_shapes(batch, distribution.batch_shape)
            if batch != distribution.batch_shape:
                message["fn"] = distribution.expand(batch)
            message["value"], message["is_observed"] = None, False


class Obstacles(NamedTuple):
    """Why some sites cannot be drawn forwards, by their names.

    `weighted` sites can be, but their observations do not each count once.
    """

    prior: dict[str, str]
    observed: dict[str, str]
    weighted: list[str]


def obstacles(target: Target) -> Obstacles:
    """Found by tracing, with nothing compiled."""
    sites = target.sites
    found = Obstacles({name: f"{name!r} is a factor" for name in sites.factors}, {}, [])

    def probe(z: Array, key: Array) -> None:
        trace = target.trace_at(target.values(z))
        for name in sites.positions:
            if trace[name]["scale"] is not None or _mask(trace[name]["fn"]) is not None:
                found.prior[name] = f"the density of {name!r} is scaled or masked"
            elif why := _refusal(name, trace[name]["fn"].sample, key):
                found.prior[name] = why
        for name in sites.observed:
            distribution = trace[name]["fn"]
            if why := _refusal(name, getattr(distribution, "simulate", distribution.sample), key):
                found.observed[name] = why
            if trace[name]["scale"] is not None:
                found.weighted.append(name)

    jax.eval_shape(probe, target.start, jax.random.key(0))
    return found


def _mask(distribution: Any) -> Any:
    if isinstance(distribution, MaskedDistribution):
        return distribution._mask
    return _mask(distribution.base_dist) if hasattr(distribution, "base_dist") else None


def _refusal(name: str, sample: Callable[[Array], Any], key: Array) -> str:
    try:
        sample(key)
    except NotImplementedError as error:
        return f"{name!r} cannot be sampled ({str(error) or 'it is improper, or has no `sample`'})"
    return ""


def forward(
    target: Target, latent: Mapping[str, Array], sites: Collection[str], key: Array
) -> tuple[dict[str, Array], dict[str, Observation]]:
    """Run the model with new values at these observed `sites`, and at the latent ones not given.

    Returns every latent and deterministic value, and the new observations.
    """
    keys = jax.random.split(key, 1 + len(sites))
    model = handlers.substitute(Unobserved(target.model, sites), data=dict(latent))
    trace, new = handlers.trace(handlers.seed(model, keys[0])).get_trace(), {}
    values = {name: trace[name]["value"] for name in target.sites.shapes}
    for name, own in zip(sites, keys[1:], strict=True):
        distribution, value = trace[name]["fn"], trace[name]["value"]
        if hasattr(distribution, "simulate"):
            value = distribution.simulate(own)
        elif (mask := _mask(distribution)) is not None:
            # What a mask hides is a placeholder, which a check must find on both sides.
            shown = jnp.expand_dims(mask, range(-distribution.event_dim, 0))
            value = jnp.where(shown, value, target.observations_at(values)[name].value)
        new[name] = Observation(distribution, value, None)
    return values, new


def log_prior(target: Target, latent: Mapping[str, Array]) -> dict[str, Array]:
    """The log density of each latent site on its own scale, and of each factor."""
    trace, found = target.trace_at(latent), {}
    for name in *target.sites.positions, *target.sites.factors:
        site = trace[name]
        scale = 1.0 if site["scale"] is None else site["scale"]
        found[name] = scale * site["fn"].log_prob(site["value"])
    return found
