"""A NumPyro model with its data, as a function of one unconstrained vector."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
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

    Use the methods inside a function given to `compile`: running a model eagerly compiles it one
    operation at a time, which takes longer than most fits.

    Attributes:
        start: The prior's mean, as an unconstrained vector.
        positions: Where each latent site is in that vector.
        observed: The name of the observed site.
        dims: The plates around each latent or deterministic site.
        scales: The current value of each `numpyro.param`.
        tunable: Those that a fit sets: the ones named `<site>_sd`.
    """

    def __init__(self, model: Callable[..., Any], *args: Any) -> None:
        self._model, self._traced = model, threading.local()
        self.scales: dict[str, np.ndarray] = {}
        self.dims: dict[str, list[str]] = {}
        self.rebind(*args)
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
        values, self.scales = jax.tree.map(_finite, self.compile(at_prior_mean)())
        if len(observed) != 1:
            raise InputError(f"the model needs exactly one observed site, and has {observed}")
        self.observed = observed[0]
        flat, self.unravel = ravel_pytree(values)
        self.start = np.asarray(flat)
        ends = np.cumsum([value.size for value in values.values()])
        self.positions = dict(zip(values, np.split(np.arange(len(flat)), ends[:-1]), strict=True))
        self.tunable = [f"{name}_sd" for name in values if f"{name}_sd" in self.scales]

    def rebind(self, *args: Any) -> None:
        """Swap in other arguments whose arrays have the same shapes, without recompiling."""
        self._leaves, self._structure = jax.tree.flatten(args)
        arrays = {i: x for i, x in enumerate(self._leaves) if isinstance(x, np.ndarray | Array)}
        self._arrays = jax.device_put(arrays)

    @property
    def args(self) -> tuple[Any, ...]:
        arrays = getattr(self._traced, "arrays", self._arrays)
        return jax.tree.unflatten(
            self._structure, (dict(enumerate(self._leaves)) | arrays).values()
        )

    def model(self) -> None:
        with handlers.substitute(data=getattr(self._traced, "scales", self.scales)):
            self._model(*self.args)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`jax.jit`, with the data and `scales` as inputs and not as constants."""

        @jax.jit
        def compiled(scales: dict[str, Array], arrays: dict[int, Array], *args: Any) -> Any:
            vars(self._traced).update(scales=scales, arrays=arrays)
            try:
                return function(*args)
            finally:
                vars(self._traced).clear()

        return lambda *args: compiled(self.scales, self._arrays, *args)

    def potential(self, z: Array) -> Array:
        """The negative log density."""
        return potential_energy(self.model, (), {}, self.unravel(z))

    def prior_potential(self, z: Array) -> Array:
        prior = handlers.block(self.model, hide=[self.observed])
        return potential_energy(prior, (), {}, self.unravel(z))

    def sites(self, z: Array) -> dict[str, Array]:
        """The value of every latent and deterministic site."""
        return constrain_fn(self.model, (), {}, self.unravel(z), return_deterministic=True)

    def likelihood(self, z: Array) -> Any:
        """The distribution of the observed site."""
        model = handlers.substitute(self.model, data=self.sites(z))
        return handlers.trace(model).get_trace()[self.observed]["fn"]

    @cached_property
    def value_and_grad(self) -> Callable[[Any], tuple[Array, Array]]:
        """The compiled potential and its gradient."""
        return self.compile(jax.value_and_grad(self.potential))

    @cached_property
    def _prior_times_ones(self) -> Callable[[Any], Array]:
        slope = jax.grad(self.prior_potential)
        return self.compile(lambda z: jax.jvp(slope, (z,), (jnp.ones_like(z),))[1])

    def prior_precision(self, z: np.ndarray) -> np.ndarray:
        """The diagonal of the prior's curvature, for parameters whose priors are independent."""
        return np.asarray(self._prior_times_ones(z))

    def mean_value_and_grad(self, points: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = zip(*map(self.value_and_grad, points), strict=True)
        return float(np.mean(values)), np.mean(gradients, axis=0)


def _finite(value: Array) -> np.ndarray:
    return np.nan_to_num(np.asarray(value, float), posinf=0, neginf=0)
