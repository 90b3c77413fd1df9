"""A NumPyro model with its data, as a function of one unconstrained vector."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_mean
from numpyro.infer.util import constrain_fn, potential_energy

from bayesirl.errors import InputError


class Target:
    """The posterior of `model(*args)`, which has one observed site.

    Everything here is traced or compiled: running a model eagerly compiles it one operation at a
    time, which takes longer than most fits.

    Attributes:
        start: The prior's mean, as an unconstrained vector.
        observed: The name of the observed site.
        dims: The plates around each latent or deterministic site.
        scales: The current value of each `numpyro.param`.
    """

    def __init__(self, model: Callable[..., Any], *args: Any) -> None:
        self.scales: dict[str, np.ndarray] = {}
        self.model = handlers.substitute(partial(model, *args), data=self.scales)
        self.dims: dict[str, list[str]] = {}
        observed: list[str] = []

        def at_prior_mean() -> tuple[dict[str, Array], dict[str, Array]]:
            seeded = handlers.substitute(handlers.seed(self.model, 0), substitute_fn=init_to_mean)
            values, scales = {}, {}
            for name, site in handlers.trace(seeded).get_trace().items():
                if site["type"] == "param":
                    scales[name] = site["value"]
                elif site["type"] == "sample" and site["is_observed"]:
                    observed.append(name)
                elif site["type"] in ("sample", "deterministic"):
                    frames = sorted(site["cond_indep_stack"], key=lambda frame: frame.dim)
                    self.dims[name] = [frame.name for frame in frames]
                    if site["type"] == "sample":
                        values[name] = biject_to(site["fn"].support).inv(site["value"])
            return values, scales

        # A prior with heavy tails has no mean.
        values, scales = jax.tree.map(_finite, jax.jit(at_prior_mean)())
        self.scales.update(scales)
        if len(observed) != 1:
            raise InputError(f"the model needs exactly one observed site, and has {observed}")
        self.observed = observed[0]
        flat, self.unravel = ravel_pytree(values)
        self.start = np.asarray(flat)
        ends = np.cumsum([value.size for value in values.values()])
        self.positions = dict(zip(values, np.split(np.arange(len(flat)), ends[:-1]), strict=True))

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`jax.jit` for a function that runs the model, which follows later changes to `scales`."""

        @jax.jit
        def with_scales(scales: dict[str, Array], *args: Any) -> Any:
            with handlers.substitute(data=scales):
                return function(*args)

        return lambda *args: with_scales(self.scales, *args)

    def potential(self, z: Array) -> Array:
        """The negative log density."""
        return potential_energy(self.model, (), {}, self.unravel(z))

    def prior_potential(self, z: Array) -> Array:
        prior = handlers.block(self.model, hide=[self.observed])
        return potential_energy(prior, (), {}, self.unravel(z))

    @cached_property
    def value_and_grad(self) -> Callable[[Any], tuple[Array, Array]]:
        return self.compile(jax.value_and_grad(self.potential))

    def sites(self, z: Array) -> dict[str, Array]:
        """The value of every latent and deterministic site."""
        return constrain_fn(self.model, (), {}, self.unravel(z), return_deterministic=True)

    def likelihood(self, z: Array) -> Any:
        """The distribution of the observed site."""
        model = handlers.substitute(self.model, data=self.sites(z))
        return handlers.trace(model).get_trace()[self.observed]["fn"]


def _finite(value: Array) -> np.ndarray:
    return np.nan_to_num(np.asarray(value, float), posinf=0, neginf=0)
