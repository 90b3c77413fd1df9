"""What one trace shows of a model, and what a fit cannot honour in it."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Unit, biject_to, constraints
from numpyro.primitives import Messenger

from bayesirl.errors import InputError


@dataclass(eq=False)
class Sites:
    """The names and shapes of a model's sites, and its hints to inference.

    Attributes:
        observed: The sites of the likelihood.
        factors: Factors, and observed sites with `infer={"prior": True}`. They count as prior.
        informed: The observed sites whose distributions offer a fast curvature.
        kinds: The class of each observed site's distribution.
        dims: The plate, or a name of its own, for each axis of a site's value.
        shapes: The shape of each latent or deterministic site.
        observations: How many numbers are observed in all.
        offsets: From `infer={"start_offset": x}`: the search for the mode first holds the site
            this far above its prior mean, on the unconstrained scale.
        familiar: From `infer={"familiar": True}`: sites whose shape and modes the tests of a
            Gaussian are to pass over.
        scale_of: From `numpyro.param(..., scale_of=site)`: the param is the sd of that site, which
            is Gaussian around zero, so that MacKay's rule can set it.
        constraints: Of each param.
        free_shapes: The shape of each latent site on the unconstrained scale.
        term_dims, source_dims: The `term_dim` and `source_dim` of observed sites that have them.
    """

    observed: list[str] = field(default_factory=list)
    factors: list[str] = field(default_factory=list)
    informed: list[str] = field(default_factory=list)
    kinds: dict[str, type] = field(default_factory=dict)
    dims: dict[str, list[str]] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    observations: int = 0
    offsets: dict[str, float] = field(default_factory=dict)
    familiar: list[str] = field(default_factory=list)
    scale_of: dict[str, str] = field(default_factory=dict)
    constraints: dict[str, Any] = field(default_factory=dict)
    free_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    term_dims: dict[str, str] = field(default_factory=dict)
    source_dims: dict[str, str] = field(default_factory=dict)

    @cached_property
    def positions(self) -> dict[str, np.ndarray]:
        """Where each latent site is in the unconstrained vector."""
        ends = np.cumsum([*map(math.prod, self.free_shapes.values())])
        return dict(zip(self.free_shapes, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))

    def unravel(self, z: Array) -> dict[str, Array]:
        """From the unconstrained vector to the sites."""
        parts = jax.lax.split(jnp.asarray(z), [*map(len, self.positions.values())])
        each = zip(self.free_shapes.items(), parts, strict=True)
        return {name: part.reshape(shape) for (name, shape), part in each}

    @property
    def smooth(self) -> bool:
        """Whether every observed site has a fast curvature, and a likelihood without kinks."""
        has = (n in self.informed and getattr(k, "smooth", False) for n, k in self.kinds.items())
        return bool(self.informed) and all(has)

    def note(self, name: str, site: dict[str, Any]) -> None:
        if site["type"] == "param":
            self.constraints[name] = site["kwargs"].get("constraint", constraints.real)
            if "scale_of" in site["kwargs"]:
                self.scale_of[name] = site["kwargs"]["scale_of"]
        elif site["type"] == "sample" and site["is_observed"]:
            self.observations += jnp.size(site["value"])
            if isinstance(site["fn"], Unit) or site["infer"].get("prior"):
                self.factors.append(name)
                return
            self.observed.append(name)
            self.kinds[name], self.dims[name] = type(site["fn"]), _dims(site)
            for own, dims in ("term_dim", self.term_dims), ("source_dim", self.source_dims):
                if dim := getattr(site["fn"], own, None):
                    dims[name] = dim
            if hasattr(site["fn"], "information") and site["scale"] is None:
                self.informed.append(name)
        elif site["type"] in ("sample", "deterministic"):
            self.dims[name], self.shapes[name] = _dims(site), jnp.shape(site["value"])
            if site.get("infer", {}).get("familiar"):
                self.familiar.append(name)
            if "start_offset" in site.get("infer", {}):
                self.offsets[name] = site["infer"]["start_offset"]

    @property
    def tested(self) -> np.ndarray:
        """[parameters], False for those of the `familiar` sites."""
        each = self.positions.items()
        return np.concatenate([np.full(len(at), name not in self.familiar) for name, at in each])

    def holding(self, mask: np.ndarray) -> list[str]:
        """The latent sites that hold any of these elements of the unconstrained vector."""
        return [name for name, positions in self.positions.items() if mask[positions].any()]


def unconstrained(trace: dict[str, Any]) -> dict[str, Array]:
    return {
        name: biject_to(site["fn"].support).inv(site["value"])
        for name, site in trace.items()
        if site["type"] == "sample" and not site["is_observed"]
    }


def _dims(site: dict[str, Any]) -> list[str]:
    """Plates count from the right of a batch. A deterministic site's is the shortest that fits."""
    shape, frames = jnp.shape(site["value"]), site["cond_indep_stack"]
    batches = [len(shape) - site["fn"].event_dim] if "fn" in site else range(len(shape) + 1)
    for batch in batches:
        if all(batch + f.dim >= 0 and shape[batch + f.dim] == f.size for f in frames):
            plates = {batch + frame.dim: frame.name for frame in frames}
            break
    else:
        plates = {}
    others = (f"{site['name']}_dim_{i}" for i in range(len(shape)))
    return [plates.get(axis) or next(others) for axis in range(len(shape))]


class Guard(Messenger):
    """Raises an `InputError` that names the site, for whatever has no smooth, fixed density."""

    def __init__(self) -> None:
        super().__init__()
        self._kinds: dict[str, str] = {}

    def process_message(self, message: dict[str, Any]) -> None:
        kind, name = message["type"], message.get("name")
        if kind == "plate":
            if message["args"][1] not in (None, message["args"][0]):
                raise InputError(f"the plate {name!r} is subsampled, and a fit needs all of it")
            # A trace would let it overwrite a site of the same name. Its frames keep the name.
            message["name"] = f"{name} (plate)"
        if kind not in ("sample", "deterministic", "param"):
            return
        if not isinstance(name, str) or not name:
            raise InputError(f"a site's name must be text, not {name!r}")
        if name in self._kinds and {kind, self._kinds[name]} != {"param"}:
            raise InputError(f"the model has two sites named {name!r}")
        self._kinds[name] = kind
        if kind == "sample" and not message["is_observed"] and message["fn"].support.is_discrete:
            raise InputError(
                f"the site {name!r} is discrete and is not observed, and a fit needs gradients; "
                "pass its observations, or sum it out, for instance with a mixture distribution"
            )
        if kind == "deterministic" or message.get("is_observed"):
            try:
                message["value"] = jnp.asarray(message["value"])
            except TypeError, ValueError:
                raise InputError(f"the site {name!r} is not an array of numbers") from None

    def postprocess_message(self, message: dict[str, Any]) -> None:
        # A Flax wrapper asks for a key only on the first call, which is seeded.
        kind = message["type"]
        if kind == "mutable" or (kind == "prng_key" and message["value"] is None):
            raise InputError(f"a model that uses `numpyro.{kind}` has no fixed density to fit")
