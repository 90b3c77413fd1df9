"""Rankings that are not independent, because they share their labels or their episodes.

Pairs made from scores, and snippets, share labels. Their weighted likelihood is a composite one.
Its mode is right, and its spread is put right by counting each label once: Godambe's sandwich,
applied to the draws as by Shaby (2014).
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse, special

from bayesirl.fitting.preferences.last_layer import LastLayer, Mode

# With few labels their spread is poorly known, so the weights' own claim counts as this many.
CLAIM_COUNT = 4
# A dispersion differs from 1 at a p-value under this, if that matters and enough episodes show it.
RARE, LEAST_DISPERSION, LEAST_FREEDOM = 1e-3, 1.25, 10
# The weights of pairs that share labels are only a first guess, which less evidence overturns.
RARE_IF_SHARED = 0.05


def gradient_variance(
    layer: LastLayer, gradients: np.ndarray, rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Of the sum of some rankings' gradients, of which those that share a label are dependent.

    Args:
        gradients: [rankings, n], for these `rows` of the layer's layout.
    """
    rankings = layer.rankings
    if rankings.label is None:
        return layer.discount * gradients.T @ gradients

    def squares(keys: np.ndarray, members: np.ndarray) -> np.ndarray:
        _, keys = np.unique(keys, return_inverse=True)
        shape = keys.max(initial=0) + 1, len(gradients)
        sums = sparse.csr_array((np.ones(len(keys)), (keys, members)), shape) @ gradients
        return sums.T @ sums

    # A ranking has one label, or is a pair with two.
    first = rankings.first_item[layer.layout.ranking[rows]]
    low, high = np.sort([rankings.label[first], rankings.label[first + 1]], axis=0)
    both = np.flatnonzero(low != high)
    by_label = squares(np.append(low, high[both]), np.append(np.arange(len(low)), both))
    # Rankings that share both labels have been counted twice.
    return _apply(by_label - squares((low * (high.max() + 1) + high)[both], both), np.abs)


def sandwich(layer: LastLayer, mode: Mode, covariance: np.ndarray) -> np.ndarray:
    """The matrix that takes offsets of the weights from this covariance to the right one."""
    root = _apply(covariance, np.sqrt)
    basis = mode.items.basis @ root
    claimed = basis.T @ (mode.derivatives.bend @ basis)
    found = gradient_variance(layer, mode.derivatives.slope @ basis)
    # The share of the precision that is the data's. Given the raters' α it can seem to be more.
    cut = _apply(claimed, lambda share: np.maximum(share, 1) ** -0.5)
    claimed, found = cut @ claimed @ cut, cut @ found @ cut
    labels = len(np.unique(np.asarray(layer.rankings.label)))
    # The fit has taken up some of each label's pull. A pair of scores counts for both of them.
    taken = np.trace(claimed) * (2 if layer.rankings.window is None else 1)
    spare = max(labels - taken, labels / 4)
    # The spread's overall size is better known than its shape, and owes less to the claim.
    level = (labels * np.trace(found) / max(np.trace(claimed), 1e-300) + CLAIM_COUNT) / (
        spare + CLAIM_COUNT
    )
    found = (labels * found + CLAIM_COUNT * level * claimed) / (spare + CLAIM_COUNT)
    widening = _apply(np.eye(len(root)) - claimed + found, np.sqrt)
    return root @ widening @ linalg.pinvh(root)


def dispersion(layer: LastLayer, mode: Mode) -> float:
    """How many times chance's variance the episodes' surplus wins have, or 1 if that is not clear.

    Over 1, episodes have merits that their features do not show. The rankings of one episode are
    then partly one observation, and quasi-likelihood (Wedderburn, 1974) discounts them by this.
    """
    if layer.rankings.window is not None:
        return 1.0
    surplus, bend = mode.derivatives.slope.sum(0), mode.derivatives.bend
    pull = bend @ mode.items.basis
    # What the fit has taken up of each surplus is no longer there to vary.
    variance = np.maximum(bend.diagonal() - np.vecdot(pull @ mode.covariance, pull), 1e-12)
    # Episodes that met share one residual, with opposite signs.
    alike = (bend**2).sum(0) / np.maximum(bend.diagonal(), 1e-12) ** 2
    freedom = min(
        variance.sum() ** 2 / (variance**2 @ np.maximum(alike, 1)),
        len(surplus) - 1 - np.sum(mode.items.basis @ mode.covariance * pull),
    )
    ratio = float(surplus @ surplus / variance.sum())
    if freedom < LEAST_FREEDOM or 1 / LEAST_DISPERSION < ratio < LEAST_DISPERSION:
        return 1.0
    rare = RARE if layer.rankings.label is None else RARE_IF_SHARED
    return 1.0 if RARE < special.chdtrc(freedom, ratio * freedom) < 1 - rare else ratio


def _apply(matrix: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A function of a symmetric matrix, whose negative eigenvalues are taken for zeros."""
    values, vectors = linalg.eigh(matrix)
    return (vectors * function(np.maximum(values, 0))) @ vectors.T
