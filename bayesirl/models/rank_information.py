"""The first two derivatives of the log-likelihood of rankings, with each α taken as known.

Rankings are then independent, so in the slots' returns the Hessian is block-diagonal, and one
difference of the gradient for each slot of a ranking finds all the blocks at once.
"""

import copy
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy import sparse

# For differences of the gradient, in quantities that are all on a scale of about 1.
STEP = 1e-5


@jax.jit
def likelihood(ranked: Any, ranks: Array) -> tuple[Array, Any, Any]:
    """A `Ranked`'s log-likelihood, its gradient in the `fields`, and the posterior of any raters.

    This is most of what a fit of a reward compiles, and every form of the reward shares it.
    """

    def total(values: dict[str, Any]) -> tuple[Array, Any]:
        moved = copy.copy(ranked)
        vars(moved).update(values)
        if hasattr(moved, "integrate"):
            return (raters := moved.integrate(ranks)).log_evidence.sum(), raters
        return moved.log_prob(ranks).sum(), None

    (value, raters), gradient = jax.value_and_grad(total, has_aux=True)(fields(ranked))
    return value, gradient, raters


def fields(ranked: Any) -> dict[str, Any]:
    """Those that a model's sites set."""
    names = "expected", "noise", "threshold", "prior"
    return {name: getattr(ranked, name) for name in names if hasattr(ranked, name)}


class SlotDerivatives(NamedTuple):
    """Of the weighted log-likelihood. Second derivatives have their sign changed.

    Attributes:
        ranking: [slots], the one that each belongs to.
        column: [slots], the place of each within it.
        slope: [slots], in the mean return.
        blocks: [width, slots], in that and in the return of each column of the same ranking.
        ties: The first and second derivatives [rankings] in each one's threshold, and that in the
            threshold and a return [slots], with the threshold in units of itself; or None.
    """

    ranking: np.ndarray
    column: np.ndarray
    slope: np.ndarray
    blocks: np.ndarray
    ties: tuple[np.ndarray, np.ndarray, np.ndarray] | None

    @classmethod
    def of(cls, ranked: Any, ranks: Array) -> SlotDerivatives:
        """For a `Ranked` of known α, outside JAX. `ties` needs a threshold for each ranking."""
        shapes = [block.shape for block in ranked.slots.present]
        column = np.concatenate([np.tile(np.arange(width), size) for size, width in shapes])
        ranked, ranks = jax.device_put((ranked, ranks))

        def gradient(**changes: np.ndarray) -> dict[str, Any]:
            moved = copy.copy(ranked)
            vars(moved).update(jax.device_put(changes))
            return jax.device_get(likelihood(moved, ranks)[1])

        here, mean, ties = gradient(), np.asarray(ranked.expected), None
        slope, columns = here["expected"], range(column.max() + 1)
        moved = [gradient(expected=mean + STEP * (column == j))["expected"] for j in columns]
        if np.ndim(ranked.threshold):
            threshold = np.asarray(ranked.threshold)
            after = gradient(threshold=threshold * (1 + STEP))
            second = threshold * (here["threshold"] - after["threshold"]) / STEP
            ties = threshold * here["threshold"], second, (slope - after["expected"]) / STEP
        return cls(np.cumsum(column == 0) - 1, column, slope, (slope - moved) / STEP, ties)

    @property
    def diagonal(self) -> np.ndarray:
        return self.blocks[self.column, np.arange(len(self.column))]

    def entries(self, upper: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values in the blocks, or above their diagonals, and the two slots of each."""
        limit = self.column if upper else np.bincount(self.ranking)[self.ranking]
        place, slot = np.nonzero(np.arange(len(self.blocks))[:, None] < limit)
        return self.blocks[place, slot], slot, slot - self.column[slot] + place


def root(ranked: Any, ranks: Array, item: np.ndarray, natural: np.ndarray) -> sparse.csr_array:
    """S, where SᵀS is the information about the items' returns and then the raters' thresholds.

    Each ranking has a row for its threshold, as in a step of Cholesky's method. What is left does
    not change with a shift of the returns, so it is a sum over pairs of items of w·(eₐ − e_b)².
    """
    found, size, rows = SlotDerivatives.of(ranked, ranks), len(natural), []
    bend, one, other = found.entries(upper=True)
    weight, rater = -bend, ranked.slots.rater
    if found.ties:
        (_, second, across), starts = found.ties, np.flatnonzero(found.column == 0)
        # A list with ties need not be log-concave. Its row may take no more than the block's trace.
        squares, trace = np.add.reduceat([across**2, abs(found.diagonal)], starts, 1)
        pivot = np.sqrt(np.maximum(second, squares / (trace + STEP)) + STEP**2)
        across = across / pivot[found.ranking]
        weight += across[one] * across[other]
        own = pivot / np.maximum(ranked.threshold, STEP), size - 1 - rater.max() + rater
        arrays = np.insert(across, starts, own[0]), np.insert(item, starts, own[1])
        first = np.append(starts + np.arange(len(starts)), len(arrays[0]))
        rows.append(sparse.csr_array((*arrays, first), (len(starts), size)))
    # That row is all there is to an untied pair, but for the error of the differences.
    kept = abs(weight) > 10 * STEP * abs(bend)
    ends = np.sort([item[one[kept]], item[other[kept]]], axis=0)
    edges = sparse.csr_array((weight[kept], tuple(ends)), (size, size)).tocoo()
    values = np.sqrt(np.maximum(edges.data, 0))[:, None] * [1, -1]
    arrays = values.ravel(), np.column_stack(edges.coords).ravel()
    rows.append(sparse.csr_array((*arrays, 2 * np.arange(len(values) + 1)), (len(values), size)))
    return sparse.vstack(rows, "csr", np.float32)
