"""Pairs of episodes: how a run expects them to go, and which are most worth asking about."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.linalg import blas
from scipy.special import expit

from bayesirl.data.episodes import Episodes
from bayesirl.data.rankings import Rankings
from bayesirl.data.tables import read_table
from bayesirl.errors import InputError
from bayesirl.models.preferences import returns
from bayesirl.models.reward_network import Belief, RewardNetwork
from bayesirl.models.waves import BANDS, frequencies, wave_network

# Beyond this many pairs, a random sample of them is considered.
CANDIDATES = 50_000
# Suggestions allow for this many unseen curves, which together have this share of the returns' sd.
CURVES, CURVED_SHARE = 50, 0.5


class Gaps(NamedTuple):
    """First less second, for each pair: the mean return, and its two variances."""

    lead: np.ndarray
    noise: Any
    posterior_variance: np.ndarray


def gaps_between(belief: Belief, sums: np.ndarray, first: np.ndarray, second: np.ndarray) -> Gaps:
    """For pairs of the rows of `sums`."""
    basis, variance = belief.head.split(sums)
    mean, variance = returns(basis @ belief.head.mean, variance, belief.likelihood)
    noise = 0 if variance is None else variance[first] + variance[second]
    # A point estimate has no covariance.
    spread, posterior_variance = basis @ np.nan_to_num(belief.head.covariance), []
    for a, b in np.array_split(np.stack([first, second]), len(first) // 2048 + 1, axis=1):
        posterior_variance.append(np.abs(np.vecdot(spread[a] - spread[b], basis[a] - basis[b])))
    return Gaps(mean[first] - mean[second], noise, np.concatenate(posterior_variance))


def suggest(
    belief: Belief,
    fitted: Rankings,
    may_curve: bool,
    episodes: Episodes,
    count: int,
    among: Any,
    seed: int,
) -> pd.DataFrame:
    """See `RankRun.suggest`. A linear reward `may_curve` if more rankings would make it."""
    if count < 1:
        raise InputError(f"there must be at least one pair to suggest, not {count}")
    ids = np.array(episodes.ids, object)
    first, second = _candidates(episodes, among, np.random.default_rng(seed))
    starts = fitted.first_item[:-1][fitted.sizes == 2]
    names = np.array(fitted.episodes.ids, object)[
        fitted.episode[np.column_stack([starts, starts + 1])]
    ]
    asked = set(map(frozenset, names))
    fresh = [frozenset(pair) not in asked for pair in zip(ids[first], ids[second], strict=True)]
    if not any(fresh):
        raise InputError("there is no pair of these episodes that has not been ranked")
    first, second = first[fresh], second[fresh]

    sums = belief.network.sums(episodes, episodes.spans)
    gaps, (basis, _) = gaps_between(belief, sums, first, second), belief.head.split(sums)
    chance = expit(
        (gaps.lead - belief.threshold) * _flattening(gaps.noise + gaps.posterior_variance)
    )
    covariance = belief.head.covariance
    if may_curve:
        # The best pairs for a linear reward are a few extreme ones, which would never show a curve.
        waves, unknown = _unseen_curves(
            belief.network, len(fitted), episodes, np.std(basis @ belief.head.mean)
        )
        basis, covariance = np.hstack([waves, basis]), linalg.block_diag(unknown, covariance)
        apart = waves[first] - waves[second]
        gaps = gaps._replace(
            posterior_variance=gaps.posterior_variance + np.vecdot(apart @ unknown, apart)
        )
    spread = np.transpose(np.linalg.qr(basis - basis.mean(0), mode="r"))
    picks = _most_telling(basis[first] - basis[second], gaps, covariance, spread)
    chosen, gain = map(np.array, zip(*islice(picks, count), strict=True))
    columns = {"first": ids[first[chosen]], "second": ids[second[chosen]]}
    return pd.DataFrame(columns | {"p_first": chance[chosen], "gain": gain})


def _unseen_curves(
    network: RewardNetwork, fitted: int, episodes: Episodes, sd: float
) -> tuple[np.ndarray, np.ndarray]:
    """[episodes, n] and its weights' covariance, for curves that a linear fit may have missed.

    Their prior is a share of the returns' `sd`, and the `fitted` rankings count as random pairs.
    """
    encoder, total = network.encoder, episodes.first_step[-1]
    steps = np.arange(total, step=-(-total // 4096))
    sample = encoder(encoder.checked(episodes), steps)[0].astype(float)
    frequency, band, _ = frequencies(sample)
    network = wave_network(encoder, network.module.length, frequency, sample)
    waves = network.basis(episodes, episodes.spans, False)[:, : len(band)] / np.take(BANDS, band)
    _, sizes, directions = np.linalg.svd(waves / len(waves) ** 0.5, full_matrices=False)
    # On an indicator of each item, any wave is linear.
    kept = sizes[:CURVES] > 1e-3
    sizes, waves = sizes[:CURVES][kept], waves @ directions[:CURVES][kept].T
    prior = (CURVED_SHARE * sd) ** 2 / max(sizes @ sizes, 1e-300)
    # A pair's gap has twice an episode's variance, and its answer a Fisher information near 0.15.
    learned = 0.3 * fitted * sizes**2
    return waves, np.diag(prior / (1 + prior * learned))


def _most_telling(
    apart: np.ndarray, gaps: Gaps, covariance: np.ndarray, spread: np.ndarray
) -> Iterator[tuple[int, float]]:
    """Each pair in turn that takes most from the variance of weights @ `spread`, and that share.

    The pairs with the most information about the weights would be a poor choice: they are of a few
    extreme episodes, and can teach an MLP less than random pairs do.
    """
    lead, noise, posterior_variance = gaps
    reach = apart @ (covariance @ spread)
    total = max(np.sum(covariance @ spread * spread), 1e-300)
    taken = np.zeros(len(apart), bool)
    while not taken.all():
        both = _flattening(noise + posterior_variance)
        # An answer's Fisher information about the lead, averaged over the lead's posterior.
        precision = _flattening(noise) * both * expit(both * lead) * expit(-both * lead)
        weight = precision / (1 + precision * posterior_variance)
        gain = np.where(taken, -1, weight * np.vecdot(reach, reach) / total)
        yield (best := int(gain.argmax())), gain[best]
        # The posterior as that answer will leave it, so that the next pair asks something else.
        step = covariance @ apart[best] * weight[best] ** 0.5
        covariance, moved = covariance - np.outer(step, step), apart @ step
        reach = blas.dger(-1, step @ spread, moved, a=reach.T, overwrite_a=True).T  # In place.
        posterior_variance, taken[best] = np.maximum(posterior_variance - moved**2, 0), True


def _flattening(variance: Any) -> Any:
    """E[sigmoid(x)] is close to the sigmoid of this times the mean of a Gaussian x."""
    return (1 + np.pi * variance / 8) ** -0.5


def _candidates(episodes: Episodes, among: Any, rng: np.random.Generator) -> np.ndarray:
    """[2, pairs], positions of distinct pairs of distinct episodes."""
    size = len(episodes)
    if among is not None:
        table = read_table(among, ("first", "second"), "the candidates")
        index = pd.Index(episodes.ids)
        pairs = np.array([index.get_indexer(table.ids(side)) for side in ("first", "second")])
        for side, positions in zip(("first", "second"), pairs, strict=True):
            table.refuse(positions < 0, side, "is not among the episodes")
    elif size * (size - 1) <= 2 * CANDIDATES:
        pairs = np.array(np.triu_indices(size, 1))
    else:
        pairs = rng.integers(size, size=(2, CANDIDATES))
    pairs = pairs[:, np.unique(np.sort(pairs, axis=0), axis=1, return_index=True)[1]]
    return pairs[:, pairs[0] != pairs[1]]
