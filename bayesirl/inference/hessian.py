"""The curvature of the posterior over a reward's last layer."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesirl.inference.curvature import CorrectedCurvature, DenseCurvature
from bayesirl.inference.target import Target


class LastLayerHessian:
    """The Hessian of `last_layer`.

    Rankings are independent given each α, so in the items' returns it is block-diagonal, and one
    product for each slot of a ranking finds all the blocks at once.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        # The mode is a good centre for these, but overstates a tie threshold or a β.
        self.weights = np.isin(np.arange(len(target.start)), target.positions["weight"])

        def information(z: Array) -> Array:
            items, ranks = target.args
            ranked = target.likelihood(z)
            alpha, slots = ranked.expected_alpha(ranks), items.slots
            slope = jax.grad(lambda mean: -items.weight * ranked.given(alpha, ranks, mean).sum())
            column = np.concatenate([np.tile(np.arange(p.shape[1]), len(p)) for p in slots.present])

            def product(slot: Array) -> list[Array]:
                return slots.split(jax.jvp(slope, (ranked.expected,), (1.0 * (column == slot),))[1])

            blocks = jax.lax.map(product, jnp.arange(column.max() + 1))
            bases = jax.vmap(slots.split, 1, 2)(items.basis)
            return sum(
                jnp.einsum("jri,rip,rjq->pq", block[: basis.shape[1]], basis, basis)
                for block, basis in zip(blocks, bases, strict=True)
            )  # type: ignore[return-value]

        self._information = target.compile(information)

    def __call__(self, z: np.ndarray) -> DenseCurvature:
        """The curvature in the weights, and the prior's alone in the other sites."""
        precision, weight = np.diag(self.target.prior_precision(z)), self.target.positions["weight"]
        precision[np.ix_(weight, weight)] += self._information(z)
        return DenseCurvature(precision)

    def marginal(self, z: np.ndarray) -> DenseCurvature | CorrectedCurvature:
        """With the curvature measured along the other sites and the weights' overall size."""
        if (weights := self.weights).all():
            return self(z)
        directions = np.vstack([np.eye(len(z))[~weights], *[z * weights] * bool(z[weights].any())])
        return CorrectedCurvature(
            self(z),
            directions,
            lambda step: np.asarray(self.target.value_and_grad(z + step)[1]),
            self.target.prior_precision(z),
        )
