"""New observations from a model that was given its real ones."""

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
from numpyro.primitives import Messenger


class Unobserved(Messenger):
    """Has these sites sampled, in the shape of their observations."""

    def __init__(self, fn: Any, sites: Collection[str]) -> None:
        super().__init__(fn)
        self.sites = sites

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "sample" and message["name"] in self.sites and message["is_observed"]:
            distribution, shape = message["fn"], jnp.shape(message["value"])
            batch = shape[: len(shape) - distribution.event_dim]
            if (
                batch := jnp.broadcast_shapes(batch, distribution.batch_shape)
            ) != distribution.batch_shape:
                message["fn"] = distribution.expand(batch)
            message["value"], message["is_observed"] = None, False
