"""Flax modules for a Gaussian reward.

A *trunk* maps a batch of steps to hidden features [steps, n]. Any `flax.linen.Module` that does so
can stand in for those here. It is given the frames if the episodes have any, and else the features.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

# A Gaussian process's knots divide this many sds either side of an input's mean into equal parts.
KNOT_RANGE = 3.0

# The sd of an item's return, over the softplus of its steps' noise head.
NOISE_SCALE = 3


class Steps(NamedTuple):
    """Normalised features [steps, n], and frames [steps, height, width, channels] if any."""

    features: ArrayLike
    frames: ArrayLike | None = None


class Linear(nn.Module):
    """No hidden features: μ is linear in the inputs."""

    def __call__(self, x: Array) -> Array:
        return x.reshape(len(x), -1)[:, : 0 if x.ndim == 2 else None]


class Quadratic(nn.Module):
    """The squares of the inputs at these positions, standardised as for a Gaussian input."""

    squared: tuple[int, ...] = ()

    def __call__(self, x: Array) -> Array:
        return (x.reshape(len(x), -1)[:, np.array(self.squared, int)] ** 2 - 1) / 2**0.5


class Smooth(nn.Module):
    """Waves over the inputs, less their linear part (Rahimi and Recht's Fourier features, 2007).

    Gaussian weights on these make μ a Gaussian process. A fit sets the waves without training.
    """

    waves: int = 128

    @nn.compact
    def __call__(self, x: Array) -> Array:
        zeros, inputs = nn.initializers.zeros, x.shape[1]
        phase = x @ self.param("frequency", zeros, (inputs, self.waves))
        trend = self.param("trend", zeros, (inputs + 1, 2 * self.waves))
        return jnp.hstack([jnp.cos(phase), jnp.sin(phase)]) - x @ trend[:-1] - trend[-1]


class GP(nn.Module):
    """Squares, hinges and waves of the inputs. With Gaussian weights, μ is a Gaussian process.

    Nothing in it is trained, so the posterior of those weights is that of the whole reward.

    Attributes:
        squared: The positions of the inputs that have squares and hinges.
        knots: At how many places the slope in each of those may change. The hinges open outward,
            so those beyond the data leave the fit alone, and add variance that grows with distance.
        components: If it is given frames, how many of their principal components are its inputs.
    """

    squared: tuple[int, ...] = ()
    components: int = 0
    waves: int = 128
    knots: int = 0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        zeros, x = nn.initializers.zeros, x.reshape(len(x), -1)
        if self.components:
            projection = self.param("projection", zeros, (x.shape[1], self.components))
            x = (x - self.param("centre", zeros, x.shape[1:])) @ projection
        phase = x @ self.param("frequency", zeros, (x.shape[1], self.waves))
        knots = np.linspace(-KNOT_RANGE, KNOT_RANGE, self.knots + 2, dtype=np.float32)[1:-1]
        past = x[:, np.array(self.squared, int), None] - knots
        hinges = nn.relu(jnp.where(knots < 0, -past, past)).reshape(len(x), -1)
        parts = x[:, : self.components], Quadratic(self.squared)(x), hinges
        return jnp.hstack([*parts, jnp.cos(phase), jnp.sin(phase)])


class MLP(nn.Module):
    """Dense layers. `activation` names a function of `flax.linen`."""

    hidden: tuple[int, ...] = (64, 64)
    activation: str = "silu"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = x.reshape(len(x), -1)
        for width in self.hidden:
            x = getattr(nn, self.activation)(
                nn.Dense(width, bias_init=nn.initializers.normal(0.3))(x)
            )
        return x


class CNN(nn.Module):
    """Strided convolutions and a dense layer, of about the size that T-REX uses for Atari."""

    channels: int = 16
    hidden: int = 64

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for kernel, stride in (7, 3), (5, 2), (3, 2):
            stride = stride if min(x.shape[1:3]) > 6 * stride else 1
            x = nn.leaky_relu(nn.Conv(self.channels, (kernel, kernel), stride)(x))
        return nn.leaky_relu(nn.Dense(self.hidden)(x.reshape(len(x), -1)))


TRUNKS: dict[str, type[nn.Module]] = {
    "linear": Linear,
    "quadratic": Quadratic,
    "smooth": Smooth,
    "gp": GP,
    "mlp": MLP,
    "cnn": CNN,
}


def noise_sd(spread: Array, length: float) -> Array:
    """σ of a step, from the output of its head."""
    return NOISE_SCALE * nn.softplus(spread) * length**-0.5


class GaussianReward(nn.Module):
    """R ~ N(μ, σ²) for each step, from two linear heads on a trunk's features and the inputs.

    Attributes:
        length: The typical number of steps in an item. It scales the heads so that returns start
            near 0 ± 2, and learn at the same pace, whatever that is. Noise that started much
            smaller would have too weak a gradient to be learned before training stops.
    """

    trunk: nn.Module
    length: float = 1.0

    @nn.compact
    def __call__(self, steps: Steps) -> tuple[Array, Array, Array]:
        """The basis [steps, n] of the heads, μ [steps] and σ [steps]."""
        features = jnp.asarray(steps.features)
        hidden = self.trunk(features if steps.frames is None else steps.frames)
        basis = jnp.concatenate([hidden.reshape(len(features), -1), features], axis=1)
        mean, spread = nn.Dense(2, kernel_init=nn.initializers.zeros, name="heads")(basis).T
        return basis, mean * self._mean_scale, noise_sd(spread, self.length)

    @property
    def _mean_scale(self) -> float:
        return self.length**-0.75

    @nn.nowrap
    def mean_head(self, weights: Any) -> tuple[np.ndarray, float]:
        """μ's slopes on the basis, and its constant."""
        kernel, bias = (
            np.asarray(weights["params"]["heads"][k], float) for k in ("kernel", "bias")
        )
        return kernel[:, 0] * self._mean_scale, bias[0] * self._mean_scale
