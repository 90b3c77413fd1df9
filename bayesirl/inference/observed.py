"""An observed site, with a generic default for each thing that its distribution may do itself.

Any NumPyro distribution can be observed. One may also have these, which docs/models.md describes:

- `pointwise(value, key)` and `term_dim`, for the terms that cross-validation leaves out;
- `weighted(weights)`, to leave some of those terms out of a fit;
- `sources(value)` and `source_dim`, for the posterior of its sources' reliability;
- `simulate(key)`, for new data that are more than a new value, as whole trips are. It raises
  `NotImplementedError` if it cannot;
- `statistic(value)`, a number for each term that no model enters, of a value or of what `simulate`
  gives. ArviZ's groups hold it in place of the value;
- `guided(amount)`, a likelihood with fewer modes at 1 and itself at 0, for the search to begin on;
- `natural`, `information(value)` and `scaling`, for a fast curvature; and `smooth`, if the
  likelihood has no kinks, for a quicker search by that curvature.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import MaskedDistribution


class Observation(NamedTuple):
    distribution: Any
    value: Array
    scale: Any

    def log_likelihood(self) -> Array:
        return jnp.sum(self._scaled(self.distribution.log_prob(self.value)))

    def pointwise(self, key: Array) -> tuple[Array, dict[str, Array]]:
        """Each term's log-likelihood, held out or not, and any variables for the posterior."""
        distribution = self.distribution
        distribution = distribution.base_dist if isinstance(distribution, HeldOut) else distribution
        if not hasattr(distribution, "pointwise"):
            return self._scaled(distribution.log_prob(self.value)), {}
        terms, variables = distribution.pointwise(self.value, key)
        return self._scaled(terms), variables

    def statistic(self) -> Array:
        statistic = getattr(self.distribution, "statistic", None)
        return statistic(self.value) if statistic else self.value

    def sources(self) -> dict[str, Array]:
        sources = getattr(self.distribution, "sources", None)
        return sources(self.value) if sources else {}

    def _scaled(self, terms: Array) -> Array:
        return terms if self.scale is None else self.scale * terms


class HeldOut(MaskedDistribution):
    """A mask that a fit put on, and that the model did not."""


def weighted(distribution: Any, weights: Array) -> Any:
    """The distribution without the pointwise terms whose weight is 0."""
    if hasattr(distribution, "weighted"):
        return distribution.weighted(weights)
    return HeldOut(distribution, weights > 0)
