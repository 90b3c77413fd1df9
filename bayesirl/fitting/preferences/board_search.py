"""The Gaussian approximation of a leaderboard, with each rater counted as one source."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax import Array
from scipy import sparse, special

from bayesirl.fitting.preferences.raters import DISSENT, like_votes
from bayesirl.inference.laplace import Approximation, approximate
from bayesirl.inference.mode import find_mode
from bayesirl.inference.strategy import Method
from bayesirl.inference.target import Target
from bayesirl.models.comparisons import Comparisons
from bayesirl.models.rank_information import SlotDerivatives
from bayesirl.models.ranked import Ranked, Raters

# A learned sd is drawn toward where it began. So the search begins again from one that has fallen
# below this share of that, and votes that are pure noise do not seem to tell the items apart.
FALLEN, MOST_SEARCHES = 0.7, 6
# Between two opposite camps, equal scores are a saddle that a search could not leave.
JITTER = 0.1


def board_method(inference: str | None, draws: int | None, seed: int) -> Method:
    search = partial(_search, at_mode=inference == "mode")
    return Method(inference, draws, seed, search=search, familiar=True)


def raters_at(target: Target, z: np.ndarray) -> Raters:
    return jax.device_get(target.jit(_raters)(z))


def _raters(target: Target, z: Array) -> Raters:
    ranked, ranks, _ = target.observations(z)["ranks"]
    return ranked.integrate(ranks)


def _known_alpha(target: Target, z: Array) -> Ranked:
    ranked, ranks, _ = target.observations(z)["ranks"]
    return ranked.at_alpha(ranked.expected_alpha(ranks))


def _search(target: Target, seed: int, at_mode: bool) -> Approximation:
    scores, rated = target.sites.positions["log_worth"], bool(target.args[0].counts)

    def starting(target: Target, values: np.ndarray) -> Target:
        start = target.start.copy()
        start[scores] = values
        return replace(target, start=start)

    if rated:
        jitter = np.random.default_rng(0).normal(0, JITTER, len(scores))
        target, z = _consensus(starting(target, jitter))
        target = starting(target, z[scores])
    for _ in range(MOST_SEARCHES):
        began, found = target.params.get("score_sd", 0), approximate(target, seed, at_mode)
        target, z = found.target, found.gaussian.centre
        # Raters can be contrary, so the opposite board is a mode too.
        opposite = z.copy()
        opposite[scores] *= -1
        turn = rated and target.value_and_grad(opposite)[0] < target.value_and_grad(z)[0] - 1e-3
        if not turn and target.params.get("score_sd", 0) >= FALLEN * began:
            break
        target = starting(target, (opposite if turn else z)[scores])
    return found


def _consensus(target: Target) -> tuple[Target, np.ndarray]:
    """The target with weights on its rankings, and a point to start from.

    As in `raters.consensus`, a first fit gives every rater a like vote, and a busy rater whose
    votes pull away from it by n times what chance would has their count divided by n.
    """
    comparisons: Comparisons = target.args[0]
    rankings, rater = comparisons.rankings, comparisons.rater
    given = np.asarray(target.inputs.weights.get("ranks", np.ones(len(rankings))))
    vote = like_votes(np.bincount(rater, given * rankings.weights * (rankings.sizes - 1)))

    def weighted(share: np.ndarray) -> Target:
        return target.with_inputs(weights={"ranks": jax.device_put(given * share[rater])})

    if vote.min() == 1:
        return weighted(vote), target.start
    mode = find_mode(weighted(vote), rough=True, tune=False)
    return weighted(np.maximum(vote, 1 / _dissent(mode.target, mode.z, vote))), mode.z


def _dissent(target: Target, z: np.ndarray, vote: np.ndarray) -> np.ndarray:
    """[raters], χ² per degree of freedom of the items' surplus wins with each, or 1 if that is low.

    The variance of a surplus is its sampling variance, plus that from the item's uncertain score.
    """
    comparisons, ranks = target.args
    found = SlotDerivatives.of(target.jit(_known_alpha)(z), ranks)
    filled = ranks > 0
    cell = comparisons.layout.slots.rater[found.ranking][filled], comparisons.item[filled]
    both = sparse.csr_array(((found.slope + 1j * found.diagonal)[filled], cell)).tocoo()
    (rater, item), surplus, bend = both.coords, both.data.real, np.maximum(both.data.imag, 0)
    score_variance = 1 / (np.bincount(item, bend) + 1)[item]
    # Pearson's approximation needs an upset or so to be expected.
    variance = np.where(bend > 0, vote[rater] * bend + bend**2 * score_variance, 1)
    counted = bend > vote[rater] / 2
    squares, freedom = (
        np.bincount(rater, counted * x, len(vote)) for x in (surplus**2 / variance, 1.0)
    )
    freedom = np.maximum(freedom - 1, 1)
    # Among many busy raters, some would seem to dissent by chance.
    rare = special.chdtrc(freedom, squares) < DISSENT / np.sum(vote < 1)
    return np.where(rare, squares / freedom, 1)
