"""A rater is one source, however much they label."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import linalg, special

from bayesirl.data.joining import UNNAMED
from bayesirl.fitting.preferences.dependence import gradient_variance
from bayesirl.fitting.preferences.last_layer import LastLayer, Mode, Prior
from bayesirl.models.preferences import Items
from bayesirl.models.ranked import Raters

# A busy rater who dissents counts for at least this many times the typical rater's comparisons.
VOTE = 2
# Dissent is a p-value under this, along at most this many directions of the weights.
DISSENT, DIRECTIONS = 1e-3, 30
# The reward's sign is not known if the other camp has this chance of being right.
EVEN = 0.25
# A rater is named as contrary only at this probability.
SURE = 0.95


def like_votes(counts: np.ndarray) -> np.ndarray:
    """[raters], weights under which nobody counts for much more than the typical rater."""
    most = VOTE * np.quantile(counts[counts > 0], 0.5, method="lower")
    return most / np.maximum(counts, most)


def consensus(layer: LastLayer, items: Items, prior: Prior, near: Mode | None = None) -> Mode:
    """The mode, with each busy rater counted in full only if they agree with the others.

    A first fit gives every rater a like vote. One whose rankings pull away from it, by n times
    what chance would, has their count divided by n.
    """
    slots = layer.layout.slots
    sizes = layer.rankings.sizes[layer.layout.ranking]
    counts = np.bincount(slots.rater, slots.weight * (sizes - 1))
    # Rankings that name no rater are not one voter, whom the named ones must not outnumber.
    counts[np.flatnonzero(layer.raters == UNNAMED)] = 0
    vote = like_votes(counts)

    def weighted(share: np.ndarray) -> Items:
        return items._replace(slots=slots._replace(weight=slots.weight * share[slots.rater]))

    mode = layer.mode(weighted(vote), prior, near)
    found = mode.derivatives.raters
    if layer.guess is not None and not near and found and (found.p_contrary > 0.5).any():
        # From an earlier reward, a rater who corrects it can pass for one who ranks backwards.
        layer.guess = None
        mode = layer.mode(weighted(vote), prior)
    if vote.min() == 1:
        return mode
    share = np.ones(len(vote))
    for rater in np.flatnonzero(vote < 1).tolist():
        share[rater] = max(vote[rater], 1 / _dissent(layer, mode, rater, vote[rater]))
    return layer.mode(weighted(share), prior, mode)


def _dissent(layer: LastLayer, mode: Mode, rater: int, vote: float) -> float:
    """A score test of whether a rater has the shared reward: χ² per degree of freedom, or 1."""
    rows, sd = np.flatnonzero(layer.layout.slots.rater == rater), np.asarray(mode.items.prior_sd)
    gradients = mode.derivatives.slope[rows] @ mode.items.basis * sd
    _, sizes, directions = linalg.svd(gradients, full_matrices=False)
    directions = directions[sizes > 1e-6 * sizes[0]][: min(DIRECTIONS, len(rows) // 5)]
    if not len(directions):
        return 1.0
    gradients, directions = gradients @ directions.T, directions / sd
    variance = gradient_variance(layer, gradients, rows)
    variance += variance @ (directions @ mode.covariance @ directions.T) @ variance / vote**2
    pull = gradients.sum(0) @ linalg.pinvh(variance) @ gradients.sum(0)
    return pull / len(directions) if special.chdtrc(len(directions), pull) < DISSENT else 1.0


def shares(layer: LastLayer, mode: Mode) -> np.ndarray:
    """[raters], how much of a ranking each one's rankings counted for."""
    slots = layer.layout.slots
    given, counted = (np.bincount(slots.rater, s.weight) for s in (slots, mode.items.slots))
    return counted / given


def unknown_sign(raters: Raters | None, ids: pd.Index) -> list[str]:
    """A problem, if as many raters rank one way as the other."""
    if raters is None or not (raters.p_contrary > 0.5).any():
        return []
    # The share of contrary raters is unknown here, so that 51 against 49 is no majority.
    contrary = special.betaincinv(1, 9, (np.arange(200) + 0.5) / 200)[:, None]
    forwards, backwards = np.log1p(-contrary), np.log(contrary)
    kept, flipped = (
        special.logsumexp(np.logaddexp(a + np.asarray(raters.forwards), b).sum(1))
        for a, b in ((forwards, backwards), (backwards, forwards))
    )
    if special.expit(flipped - kept) < EVEN:
        return []
    camps = (named(ids[side]) for side in (raters.forwards > 0, raters.forwards < 0))
    return [
        "the sign of the reward is not known, since the raters are in two even camps that rank "
        "in opposite ways ({}, against {})".format(*camps)
    ]


def rater_table(tree: xr.DataTree, shares: np.ndarray) -> pd.DataFrame:
    names = [n for n in ("reliability", "p_contrary", "rater_threshold") if n in tree["posterior"]]
    found = tree["posterior"].dataset[names].astype(float).mean(["chain", "draw"]).to_dataframe()
    return found.rename(columns={"rater_threshold": "threshold"}).assign(weight=shares)


def dissenters(raters: pd.DataFrame) -> list[str]:
    """Sentences that name the raters of a run's table who disagree with the rest."""
    contrary = raters["p_contrary"] > SURE
    found = {
        "Raters who rank backwards, and whose rankings are read in reverse": contrary,
        "Busy raters whose taste differs from the others', and who count for less": ~contrary
        & (raters["weight"] < 0.999),
    }
    return [f"{text}: {named(raters.index[who])}." for text, who in found.items() if who.any()]


def named(ids: pd.Index) -> str:
    more = f" and {len(ids) - 8} more" if len(ids) > 8 else ""
    return ", ".join(map(repr, ids[:8])) + more
