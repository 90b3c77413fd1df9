"""A NumPyro model with its data, as pure functions of one unconstrained vector."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from numbers import Number
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions import ExpandedDistribution, LogNormal, Normal, biject_to
from numpyro.infer import init_to_mean, init_to_sample
from numpyro.infer.util import potential_energy
from numpyro.primitives import Messenger

from bayesirl.compiling import brief_jit
from bayesirl.errors import InputError
from bayesirl.inference.observed import Observation, weighted
from bayesirl.inference.sites import Guard, Sites, unconstrained

# Parameters and observations.
SMALL = 500, 5000
# Compiled code holds on to the arguments that are not traced, so it is kept for few models.
KEPT_MODELS = 8


class Call(NamedTuple):
    """A model and its arguments.

    Attributes:
        traced: Whether the arrays among the arguments are inputs of compiled code. Otherwise they
            are its constants, so that the model can do with them all that stock NumPyro allows.
    """

    model: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = {}
    traced: bool = False


class Inputs(NamedTuple):
    """What can change without compiling again.

    Attributes:
        params: The value of each `numpyro.param`.
        arrays: The traced arguments, by their place among the leaves of them all.
        values: In place of the observations of these sites.
        weights: Of the pointwise terms of these sites: 0 to hold one out, and else 1.
        starting: 1 during the first guess at the mode, and else 0.
    """

    params: dict[str, Any]
    arrays: dict[int, Array]
    values: dict[str, Array]
    weights: dict[str, Array]
    starting: float = 0.0


@dataclass(frozen=True, eq=False)
class Target:
    """The posterior of a model. A changed one shares its compiled code with the original.

    Call the methods through `jit`: running a model eagerly compiles it one operation at a time,
    which takes longer than most fits.

    Attributes:
        start: The prior's mean, as an unconstrained vector.
    """

    call: Call
    sites: Sites
    inputs: Inputs
    start: np.ndarray
    _compiled: dict[Any, Callable[..., Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, call: Call, model_key: Hashable = None) -> Target:
        """Calls with one `model_key` share compiled code, if their arrays have the same shapes.

        The key must stand for the model and for every argument that is not an array or a number.
        """
        blank = cls(call, Sites(), Inputs({}, _arrays(call), {}, {}), np.empty(0))
        if model_key is not None:
            sites, compiled = _shared((model_key, *_signature(call.args)))
            blank = replace(blank, sites=sites, _compiled=compiled)
        sites = blank.sites
        values, params = jax.tree.map(_finite, blank.jit(_at_prior_mean, brief=True)())
        if not sum(value.size for value in values.values()):
            fixed = f", only the params {[*params]}" if params else ""
            raise InputError(f"the model has no `numpyro.sample` site to infer{fixed}")
        sites.free_shapes = {name: value.shape for name, value in values.items()}
        start = np.concatenate([value.ravel() for value in values.values()])
        return replace(blank, start=start).with_params(params)

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def small(self) -> bool:
        """Whether all but its gradient runs in less time than optimising that code would take."""
        if self.sites.smooth:  # Its search is short, and its observations are left to a kernel.
            return self.size <= SMALL[1]
        return self.size <= SMALL[0] and self.sites.observations <= SMALL[1]

    @property
    def params(self) -> dict[str, Any]:
        return self.inputs.params

    @property
    def args(self) -> tuple[Any, ...]:
        if not self.call.traced:
            return self.call.args
        leaves, structure = jax.tree.flatten(self.call.args)
        return jax.tree.unflatten(
            structure, (dict(enumerate(leaves)) | self.inputs.arrays).values()
        )

    def with_inputs(self, **changes: Any) -> Target:
        return replace(self, inputs=self.inputs._replace(**changes))

    def with_params(self, params: Mapping[str, Any]) -> Target:
        return self.with_inputs(params={**self.params, **params})

    def with_args(self, *args: Any) -> Target:
        """With arguments that differ only in the numbers within their traced arrays."""
        call = self.call._replace(args=args)
        return replace(self, call=call).with_inputs(arrays=_arrays(call))

    def jit(self, function: Callable[..., Any], brief: bool = False) -> Callable[..., Any]:
        """`function(target, *args)`, compiled once, as a function of `args`.

        A `brief` function runs too few times to be worth optimising.
        """
        if function not in self._compiled:
            args = self.with_inputs(arrays=dict.fromkeys(self.inputs.arrays, 0)).args
            call = self.call._replace(args=args)
            shell = replace(self, call=call, inputs=Inputs({}, {}, {}, {}), _compiled={})
            self._compiled[function] = (brief_jit if brief else jax.jit)(
                lambda inputs, *args: function(replace(shell, inputs=inputs), *args)
            )
        return partial(self._compiled[function], self.inputs)

    def model(self) -> None:
        with handlers.substitute(data=self.params), _Observing(self.inputs), Guard():
            self.call.model(*self.args, **self.call.kwargs)

    def trace_from(self, key: Array | int, strategy: Callable[..., Any]) -> dict[str, Any]:
        seeded = handlers.substitute(handlers.seed(self.model, key), substitute_fn=strategy)
        return handlers.trace(seeded).get_trace()

    def trace_at(self, values: Mapping[str, Array]) -> dict[str, Any]:
        """At these values of the latent sites."""
        latent = {name: values[name] for name in self.sites.positions}
        return handlers.trace(handlers.substitute(self.model, data=latent)).get_trace()

    def prior_draw(self, key: Array) -> Array:
        """It ignores any factors, and draws an improper site near 0."""
        return ravel_pytree(unconstrained(self.trace_from(key, init_to_sample)))[0]

    def potential(self, z: Array) -> Array:
        """The negative log density."""
        return potential_energy(self.model, (), {}, self.sites.unravel(z))

    def prior_potential(self, z: Array) -> Array:
        prior = handlers.block(self.model, hide=self.sites.observed)
        return potential_energy(prior, (), {}, self.sites.unravel(z))

    def values(self, z: Array) -> dict[str, Array]:
        """Of every latent and deterministic site."""
        return self.evaluate(z)[0]

    def observations(self, z: Array) -> dict[str, Observation]:
        return self.evaluate(z)[1]

    def evaluate(self, z: Array) -> tuple[dict[str, Array], dict[str, Observation]]:
        """The `values` and the `observations`, from one trace of the model."""
        free = self.sites.unravel(z)

        def constrained(site: dict[str, Any]) -> Array | None:
            is_latent = site["type"] == "sample" and site["name"] in free
            return biject_to(site["fn"].support)(free[site["name"]]) if is_latent else None

        model = handlers.substitute(self.model, substitute_fn=constrained)
        trace = handlers.trace(model).get_trace()
        return {name: trace[name]["value"] for name in self.sites.shapes}, self._observed_in(trace)

    def observations_at(self, values: Mapping[str, Array]) -> dict[str, Observation]:
        return self._observed_in(self.trace_at(values))

    def _observed_in(self, trace: dict[str, Any]) -> dict[str, Observation]:
        return {
            name: Observation(trace[name]["fn"], trace[name]["value"], trace[name]["scale"])
            for name in self.sites.observed
        }

    def pointwise(self, values: Mapping[str, Array], draw: int) -> dict[str, Array]:
        """Each observed site's log-likelihood terms. `draw` seeds what a distribution samples."""
        key = jax.random.fold_in(jax.random.key(0), draw)
        return {site: one.pointwise(key)[0] for site, one in self.observations_at(values).items()}

    def value_and_grad(self, z: np.ndarray) -> tuple[Array, Array]:
        """The compiled potential and its gradient."""
        return self.jit(_value_and_grad)(z)

    def prior_precision(self, z: np.ndarray) -> np.ndarray:
        """The diagonal of the prior's curvature, for parameters whose priors are independent."""
        return self.prior_times(z, np.ones(len(z)))

    def prior_times(self, z: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """The prior's curvature times a vector."""
        return np.asarray(self.jit(_prior_times, self.small)(z, vector))


@lru_cache(KEPT_MODELS)
def _shared(key: Hashable) -> tuple[Sites, dict[Any, Callable[..., Any]]]:
    return Sites(), {}


def _signature(args: Any) -> tuple[Hashable, ...]:
    leaves, structure = jax.tree.flatten(args)
    arrays = [(x.shape, x.dtype) if isinstance(x, np.ndarray | Array) else None for x in leaves]
    return structure, *arrays, *(x for x in leaves if isinstance(x, Number))


def _mean(site: dict[str, Any]) -> Array | None:
    """`init_to_mean` also compiles a sampler for each site, in case its mean is not finite."""
    if site["type"] == "sample" and site["value"] is None:
        prior = site["fn"]
        each = prior.base_dist if type(prior) is ExpandedDistribution else prior
        if type(each) in (Normal, LogNormal):
            return jnp.broadcast_to(1.0 * prior.mean, prior.shape(site["kwargs"]["sample_shape"]))
    return init_to_mean(site)


def _at_prior_mean(target: Target) -> tuple[dict[str, Array], dict[str, Any]]:
    trace, sites = target.trace_from(0, _mean), target.sites
    for name, site in () if sites.shapes else trace.items():
        sites.note(name, site)
    return unconstrained(trace), {name: trace[name]["value"] for name in sites.constraints}


def _value_and_grad(target: Target, z: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(target.potential)(z)


def _prior_times(target: Target, z: Array, vector: Array) -> Array:
    return jax.jvp(jax.grad(target.prior_potential), (z,), (vector,))[1]


class _Observing(Messenger):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.inputs = inputs

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "sample" and message["is_observed"]:
            message["value"] = self.inputs.values.get(name := message["name"], message["value"])
            if hasattr(message["fn"], "guided"):
                message["fn"] = message["fn"].guided(self.inputs.starting)
            if name in self.inputs.weights:
                message["fn"] = weighted(message["fn"], self.inputs.weights[name])


def _arrays(call: Call) -> dict[int, Array]:
    leaves = jax.tree.leaves(call.args) if call.traced else []
    return jax.device_put({i: x for i, x in enumerate(leaves) if isinstance(x, np.ndarray | Array)})


def _finite(value: Array) -> np.ndarray:
    """A prior with heavy tails has no mean."""
    return np.nan_to_num(np.asarray(value, float), posinf=0, neginf=0)
