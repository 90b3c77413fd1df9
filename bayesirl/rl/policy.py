"""A stochastic policy for continuous or discrete actions, and its file."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import flax.linen as nn
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from gymnasium.vector import VectorEnv
from jax import Array

from bayesirl.compiling import brief_jit
from bayesirl.envs.tasks import NARROWEST, check_actions, read_ram
from bayesirl.errors import InputError

# Channels, kernel and stride, from Mnih and others (2015).
CONVOLUTIONS = (32, 8, 4), (64, 4, 2), (64, 3, 1)
# The bytes in an Atari's memory.
RAM = 128


class Network(nn.Module):
    """Tanh layers for a vector, or convolutions and ReLU layers for frames, channels first."""

    hidden: tuple[int, ...]
    outputs: int
    last_scale: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        init, activation, names = nn.initializers.orthogonal(2**0.5), nn.tanh, map(str, range(99))
        if x.ndim == 4:
            x, activation = jnp.moveaxis(x, 1, -1), nn.relu
            for channels, kernel, stride in CONVOLUTIONS:
                shape = channels, (kernel, kernel), stride, "VALID"
                x = nn.relu(nn.Conv(*shape, kernel_init=init, name=next(names))(x))
        x = x.reshape(len(x), -1)
        for width in self.hidden:
            x = activation(nn.Dense(width, kernel_init=init, name=next(names))(x))
        last = nn.initializers.orthogonal(self.last_scale)
        return nn.Dense(self.outputs, kernel_init=last, name=next(names))(x)


def initial_layers(key: Array, shape: tuple[int, ...], outputs: int, scale: float) -> Any:
    network = Network((256,) if len(shape) == 3 else (64, 64), outputs, scale)
    return brief_jit(network.init)(key, np.zeros((1, *shape), np.float32))["params"]


def apply_layers(layers: Any, x: Array) -> Array:
    """The `Network` that has these weights, on a batch."""
    kernels = (layers[str(i)]["kernel"] for i in range(len(layers)))
    *hidden, outputs = (kernel.shape[1] for kernel in kernels if kernel.ndim == 2)
    return Network(tuple(hidden), outputs).apply({"params": layers}, x)  # type: ignore[return-value]


class Scaler(NamedTuple):
    """Standardises observations, and clips them to ±`clip`."""

    mean: Any
    sd: Any
    clip: Any = 10.0

    def __call__(self, observations: Array) -> Array:
        return jnp.clip((observations - self.mean) / self.sd, -self.clip, self.clip)


class Actor(NamedTuple):
    """The weights that are learned. `log_sd` is None for discrete actions."""

    layers: Any
    log_sd: Array | None

    def __call__(self, x: Array) -> dist.Distribution:
        out = apply_layers(self.layers, x)
        if self.log_sd is None:
            return dist.CategoricalLogits(out, validate_args=False)
        return dist.Normal(out, jnp.exp(self.log_sd), validate_args=False).to_event(1)

    def floored(self, sd: float) -> Actor:
        if self.log_sd is None:
            return self
        return self._replace(log_sd=self.log_sd.clip(min=np.log(sd)))


def new_actor(key: Array, shape: tuple[int, ...], actions: gym.Space, sd: float) -> Actor:
    """For inputs of this shape. Its actions are close to even, or to 0 ± `sd`."""
    if len(shape) != 1 and not (len(shape) == 3 and min(shape[1:]) >= NARROWEST):
        raise InputError(
            "observations must be Discrete, or a Box of vectors or of frames with channels first, "
            f"and these have shape {shape}"
        )
    outputs, discrete = action_count(actions), isinstance(actions, gym.spaces.Discrete)
    log_sd = None if discrete else jnp.full(outputs, np.log(sd), np.float32)
    return Actor(initial_layers(key, shape, outputs, 0.01), log_sd)


@jax.jit
def _sample(actor: Actor, scaler: Scaler, observations: Array, seed: Array) -> Array:
    return actor(scaler(observations)).sample(jax.random.key(seed))


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A Gaussian over actions, with ±1 standing for their bounds, or a categorical.

    Attributes:
        ram: Whether it looks at an Atari's memory, in place of the observation.
    """

    actor: Actor
    scaler: Scaler
    ram: bool = False

    def sees(self, env: VectorEnv, observations: Any) -> np.ndarray:
        if self.ram:
            return read_ram(env, whole=len(self.scaler.mean) == RAM)
        return to_inputs(observations, env.single_observation_space)

    def sample(self, seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw for each row of `seen`, which `to_actions` fits to an action space."""
        seed = rng.integers(2**32, dtype=np.uint32)
        return np.asarray(_sample(self.actor, self.scaler, seen, seed))

    def noisier(self, sd: float) -> Policy:
        """This policy with another sd for its continuous actions."""
        if self.actor.log_sd is None or not sd > 0:
            raise InputError("noise needs continuous actions and a positive sd")
        log_sd = jnp.full_like(self.actor.log_sd, np.log(sd))
        return replace(self, actor=self.actor._replace(log_sd=log_sd))

    def exploring(self, sd: float) -> Policy:
        """This policy with at least this sd for any continuous actions."""
        return replace(self, actor=self.actor.floored(sd))

    def first_inputs(self, count: int) -> Policy:
        """This policy for observations that stop short, with zeros in place of the rest."""
        mean, sd, clip = self.scaler
        first, rest = self.actor.layers["0"], self.scaler(np.zeros_like(mean))[count:]
        first = {
            "kernel": first["kernel"][:count],
            "bias": first["bias"] + rest @ first["kernel"][count:],
        }
        actor = self.actor._replace(layers=self.actor.layers | {"0": first})
        return replace(self, actor=actor, scaler=Scaler(mean[:count], sd[:count], clip))

    def check(self, env: VectorEnv, observations: Any) -> None:
        """Refuse an environment that this policy was not made for."""
        space, layers = env.single_action_space, self.actor.layers
        mine = np.shape(self.scaler.mean), len(layers[str(len(layers) - 1)]["bias"])
        theirs = np.shape(self.sees(env, observations))[1:], action_count(space)
        if mine != theirs or (self.actor.log_sd is None) != isinstance(space, gym.spaces.Discrete):
            raise InputError(
                f"the policy takes observations of shape {mine[0]} and has {mine[1]} outputs, but "
                f"the environment has observations of shape {theirs[0]} and actions in {space}"
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an npz file of plain arrays."""
        arrays = {"obs_mean": self.scaler.mean, "obs_var": np.square(self.scaler.sd)}
        arrays |= {"epsilon": 0.0, "clip_obs": self.scaler.clip, "ram": self.ram}
        arrays |= {} if self.actor.log_sd is None else {"log_std": self.actor.log_sd}
        for name, layer in self.actor.layers.items():
            arrays |= {f"W{name}": layer["kernel"], f"b{name}": layer["bias"]}
        with Path(path).expanduser().open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Policy:
        """Read what `save` writes."""
        try:
            with Path(path).expanduser().open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
                arrays = {name: jnp.asarray(saved[name], np.float32) for name in saved}
            layers = {
                str(i): {"kernel": arrays[f"W{i}"], "bias": arrays[f"b{i}"]}
                for i in range(max(sum(name.startswith("W") for name in arrays), 1))
            }
            sd = jnp.sqrt(arrays["obs_var"] + arrays["epsilon"])
            scaler = Scaler(arrays["obs_mean"], sd, arrays["clip_obs"])
        except KeyError as error:
            raise InputError(f"{path} is not a policy: it has no array {error}") from None
        except (OSError, ValueError, TypeError, BadZipFile) as error:
            raise InputError(f"{path} cannot be read as a policy: {error}") from None
        return cls(Actor(layers, arrays.get("log_std")), scaler, bool(arrays.get("ram", False)))


def action_count(space: Any) -> int:
    check_actions(space)
    return int(space.n) if isinstance(space, gym.spaces.Discrete) else space.low.size


def to_inputs(observations: Any, space: gym.Space) -> np.ndarray:
    """A code becomes indicators."""
    if isinstance(space, gym.spaces.Discrete):
        return (observations[:, None] - space.start == np.arange(space.n)).astype(np.float32)
    if not isinstance(space, gym.spaces.Box):
        raise InputError(f"observations must be Discrete or a Box, not {space}; flatten them")
    return observations


def to_actions(draws: np.ndarray, space: Any) -> np.ndarray:
    if isinstance(space, gym.spaces.Discrete):
        return draws.astype(space.dtype) + space.start
    middle, reach = _middle_and_reach(space)
    actions = np.clip(middle + reach * draws.reshape(-1, *space.shape), space.low, space.high)
    return (actions if space.dtype.kind == "f" else actions.round()).astype(space.dtype)


def to_draws(actions: np.ndarray, space: Any) -> np.ndarray:
    """The inverse of `to_actions`."""
    if isinstance(space, gym.spaces.Discrete):
        return (actions - space.start).astype(np.int32)
    middle, reach = _middle_and_reach(space)
    draws = (actions - middle) / np.where(reach > 0, reach, 1)
    return draws.reshape(len(actions), -1).astype(np.float32)


def _middle_and_reach(space: gym.spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """An action that lacks a bound is in its own units, from 0 or from the bound that it has."""
    bounded, near = space.bounded_below & space.bounded_above, np.clip(0, space.low, space.high)
    low, high = np.where(bounded, space.low, near - 1.0), np.where(bounded, space.high, near + 1.0)
    return low / 2 + high / 2, high / 2 - low / 2
