"""The paper's variational family q₁(γ)·q₂(λ) as a NumPyro guide."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import erfcx
from numpyro.distributions import constraints

from bayesirl.inference.paper.e_step import Evidence
from bayesirl.models.reliability import sample_scale_mixture


class InverseGaussian(dist.Distribution):
    """The inverse Gaussian with mean `loc` and shape `concentration`."""

    arg_constraints: ClassVar = {"loc": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    reparametrized_params: ClassVar = ["loc", "concentration"]

    def __init__(self, loc: Array | float, concentration: Array | float) -> None:
        self.loc, self.concentration = jnp.broadcast_arrays(loc * 1.0, concentration * 1.0)
        super().__init__(self.loc.shape)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Michael, Schucany and Haas's (1976) method, differentiated implicitly through the CDF."""
        fixed = InverseGaussian(*jax.lax.stop_gradient((self.loc, self.concentration)))
        normal, uniform = jax.random.split(key)
        half = jax.random.normal(normal, self.shape(sample_shape)) ** 2
        half *= fixed.loc / (2 * fixed.concentration)
        root = 1 + half + jnp.sqrt(half * (2 + half))
        smaller = jax.random.uniform(uniform, root.shape) < root / (1 + root)
        x = fixed.loc * jnp.where(smaller, 1 / root, root)
        cdf = self.cdf(x)
        return x - (cdf - jax.lax.stop_gradient(cdf)) / jnp.exp(fixed.log_prob(x))

    def log_prob(self, value: Array) -> Array:
        deviation = self.concentration * (value / self.loc - 1) ** 2 / value
        return (jnp.log(self.concentration / (2 * np.pi)) - 3 * jnp.log(value) - deviation) / 2

    def cdf(self, value: Array) -> Array:
        below, above = (
            jnp.sqrt(self.concentration / value) * (value / self.loc + s) for s in (-1, 1)
        )
        return jax.scipy.special.ndtr(below) + jnp.exp(-(below**2) / 2) * erfcx(above / 2**0.5) / 2

    @property
    def mean(self) -> Array:
        return self.loc

    @property
    def variance(self) -> Array:
        return self.loc**3 / self.concentration


class GridDensity(dist.Distribution):
    """A density that is constant between `edges` [cells + 1], with `logits` [..., cells]."""

    arg_constraints: ClassVar = {"logits": constraints.real_vector}
    support = constraints.positive
    reparametrized_params: ClassVar = ["logits"]
    pytree_data_fields = ("edges",)

    def __init__(self, edges: Array, logits: Array) -> None:
        self.edges, self.logits = edges, jax.nn.log_softmax(logits)
        super().__init__(logits.shape[:-1])

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        mass = jnp.cumsum(jnp.exp(self.logits), -1)
        cdf = jnp.concatenate([jnp.zeros_like(mass[..., :1]), mass], -1)
        uniform = jax.random.uniform(key, self.shape(sample_shape), minval=1e-6, maxval=1 - 1e-6)
        return jnp.vectorize(jnp.interp, signature="(),(n),(n)->()")(uniform, cdf, self.edges)

    def log_prob(self, value: Array) -> Array:
        density = self.logits - jnp.log(jnp.diff(self.edges))
        # Interpolating between midpoints gives the slope that the ELBO's gradient needs.
        middle = (self.edges[1:] + self.edges[:-1]) / 2
        return jnp.vectorize(jnp.interp, signature="(),(n),(n)->()")(value, middle, density)


def reliability_model(evidence: Evidence) -> None:
    """τ and γ for fixed rewards: `rbirl_mixture` conditioned on its other sites, and tempered."""
    gamma, _ = sample_scale_mixture(evidence.beta, len(evidence.curves))
    numpyro.factor("actions", evidence.log_likelihood(gamma).sum())


def mean_field_guide(evidence: Evidence, precision: Array | None = None) -> Callable[..., None]:
    """A guide for the sites `tau` and `gamma`, of `reliability_model` or of `rbirl_mixture`.

    Both factors have the forms that Equations 7 and 9 derive, and each has one parameter for E[λ],
    so SVI climbs to the fixed point that `mean_field` iterates to. Pass that as `precision` to
    start there.
    """
    start = jnp.ones(len(evidence.curves)) if precision is None else precision
    edges = 30 * jnp.linspace(0, 1, 1025) ** 3
    middle = (edges[1:] + edges[:-1]) / 2
    log_mass = evidence.log_likelihood(middle[:, None]).T + jnp.log(jnp.diff(edges))

    def guide(*_: Any, **__: Any) -> None:
        in_q1 = numpyro.param("q1_precision", start, constraint=constraints.positive)
        in_q2 = numpyro.param("q2_mean", start, constraint=constraints.positive)
        q1 = GridDensity(edges, log_mass - jnp.outer(in_q1, middle**2) / 2)
        q2 = InverseGaussian(in_q2, evidence.beta**2)
        with numpyro.plate("source", len(start)):
            numpyro.sample(
                "tau", dist.TransformedDistribution(q2, dist.transforms.PowerTransform(-1.0))
            )
            numpyro.sample("gamma", q1)

    return guide
