"""Fit a leaderboard to votes."""

import logging
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse
from scipy.sparse import csgraph

from bayesirl.compiling import tracing
from bayesirl.data.episodes import Episodes
from bayesirl.data.implied_pairs import implied_pairs
from bayesirl.data.rankings import Rankings
from bayesirl.data.read_rankings import read_rankings
from bayesirl.errors import InputError, check_choice, check_sampling, is_number
from bayesirl.fitting.memory import refuse_beyond_memory
from bayesirl.fitting.preferences import raters as votes
from bayesirl.fitting.preferences.board_search import board_method, raters_at
from bayesirl.forking import exclusive
from bayesirl.inference.information import DENSE_LIMIT
from bayesirl.inference.posterior import Posterior
from bayesirl.inference.strategy import infer
from bayesirl.inference.target import Target
from bayesirl.models.comparisons import Comparisons
from bayesirl.runs import rank_checks, ranking_tables
from bayesirl.runs.leaderboard_run import FLAT, LeaderboardRun, board_call
from bayesirl.runs.posterior_tree import posterior_tree

log = logging.getLogger(__name__)

# Beyond this many draws times rankings, a run keeps no pointwise log-likelihood.
MOST_TERMS = 50_000_000
# Each draw of the raters' α is a pass over the votes, so with very many the default is fewer.
MANY_VOTES, FEWER_DRAWS = 200_000, 400


@exclusive
def fit_leaderboard(
    rankings: Any,
    *,
    prior_sd: float | None = None,
    raters: bool = True,
    label_one: Literal["first", "second"] | None = None,
    inference: Literal["laplace", "mode", "nuts"] | None = None,
    draws: int | None = None,
    seed: int = 0,
) -> LeaderboardRun:
    """Score and rank items that have no features, and learn how far to trust each rater.

    Args:
        rankings: From `read_rankings`, or anything that it reads.
        prior_sd: Of the scores. By default it is set by maximising the marginal likelihood. `inf`
            is flat, and makes `mode` the default inference, so that scores are those of maximum
            likelihood.
        raters: Whether to give raters, if the rankings name several, a reliability and a tie
            threshold of their own.
        label_one: The side that won a pair whose `winner` is the number 1.
        inference: As for `fit`.
        draws: How many posterior draws to keep. The default depends on the size.
        seed: The same seed gives the same run.

    Raises:
        InputError: For unusable input. A fit that does not converge warns instead, and says so in
            `converged` and in its files.
    """
    check_choice("inference", inference, ("laplace", "mode", "nuts", None))
    check_choice("raters", raters, (True, False))
    check_sampling(draws, seed)
    if prior_sd is not None and not (is_number(prior_sd) and prior_sd > 0):
        raise InputError(f"the prior sd must be a positive number, not {prior_sd!r}")
    prior_sd = prior_sd and min(float(prior_sd), FLAT)
    inference = inference or ("mode" if prior_sd == FLAT else None)
    rankings = _without_features(read_rankings(rankings, label_one=label_one))
    comparisons = Comparisons.of(rankings, raters)
    items, rated = _items(rankings, prior_sd == FLAT), comparisons.raters

    with tracing(own=False):
        target = Target.of(board_call(comparisons, prior_sd))
        method = board_method(inference, draws, seed)
        draws = method.draws_for(target.size)
        if method.draws is None and len(rankings) > MANY_VOTES and inference != "nuts":
            draws = min(draws, FEWER_DRAWS)
        _check_memory(comparisons, target, draws)
        posterior = _centred(infer(target, replace(method, draws=draws)))
        small = posterior.z[..., 0].size * len(rankings) <= MOST_TERMS
        tree = posterior_tree(posterior, comparisons.coords, seed, pointwise=small)
        found = raters_at(posterior.target, posterior.z.mean((0, 1))) if len(rated) else None

    tables = ranking_tables.to_tables(rankings) | {"episodes": items}
    split, notes = votes.unknown_sign(found, rated), _groups(items)
    if found:
        tables["raters"] = _raters(tree, comparisons, posterior.target.inputs.weights["ranks"])
        notes += [] if split else votes.dissenters(tables["raters"])
    for note in notes:
        log.warning(note)
    info: dict[str, Any] = {
        "kind": "leaderboard",
        "settings": {
            "model": "leaderboard",
            "inference": posterior.method,
            "asked": {"inference": inference, "raters": raters},
            "prior_sd": prior_sd,
        },
        "seed": seed,
        "scales": posterior.target.params,
        "notes": notes,
        "shared_labels": rankings.label is not None,
    }
    pairs = LeaderboardRun(tree, info, tables).predicted_pairs(rankings)
    info["repeated_pairs"] = rank_checks.repeated_pairs(pairs)
    tables["calibration"] = rank_checks.calibration(pairs)
    posterior = replace(posterior, problems=split + posterior.problems)
    return LeaderboardRun.create(tree, tables, posterior, **info)


def _without_features(rankings: Rankings) -> Rankings:
    """Of only those episodes that are ranked."""
    if rankings.window is not None:
        raise InputError("a leaderboard ranks whole episodes, and these rankings are of snippets")
    ranked, episode = np.unique(rankings.episode, return_inverse=True)
    episodes = Episodes.featureless([rankings.episodes.ids[i] for i in ranked])
    return replace(rankings, episodes=episodes, episode=episode)


def _items(rankings: Rankings, flat: bool) -> pd.DataFrame:
    """Each one's `votes`, and the `group` of those that any chain of votes links it to."""
    ids, (one, other) = pd.Index(rankings.episodes.ids, name="episode"), implied_pairs(rankings)
    one, other = np.append(one, other), np.append(other, one)
    kept = rankings.rank[one] <= rankings.rank[other]
    ends = rankings.episode[one[kept]], rankings.episode[other[kept]]
    not_beaten = sparse.csr_array((np.ones(kept.sum()), ends), (len(ids), len(ids)))
    count, part = csgraph.connected_components(not_beaten, connection="strong")
    # Otherwise the likelihood has no maximum (Ford, 1957).
    if flat and count > 1:
        raise InputError(
            "a flat prior gives no finite scores here, because no chain of wins and ties leads "
            f"both ways between the rest and {votes.named(ids[part != np.bincount(part).argmax()])}"
            "; leave out --prior-sd, or give a finite one"
        )
    group = csgraph.connected_components(not_beaten, directed=False)[1]
    by_size = np.argsort(np.argsort(-np.bincount(group), kind="stable"))
    return pd.DataFrame({"votes": np.bincount(rankings.episode), "group": 1 + by_size[group]}, ids)


def _groups(items: pd.DataFrame) -> list[str]:
    if (count := items["group"].max()) == 1:
        return []
    return [
        f"The items fall into {count} groups that no vote links, so ranks across groups rest on "
        f"the prior alone. Outside the largest are {votes.named(items.index[items['group'] > 1])}."
    ]


def _check_memory(comparisons: Comparisons, target: Target, draws: int) -> None:
    sizes, slots = comparisons.rankings.sizes, len(comparisons.ranks)
    # A list with ties compares every pair in it, and raters do so at each α.
    terms = (sizes[sizes > 2] ** (1 + comparisons.rankings.has_ties)).sum()
    matrices = 50 * target.size**2 * (target.size <= DENSE_LIMIT)
    lists = terms * (2500 if comparisons.counts else 100) + 30 * (sizes.max() - 2) * slots
    refuse_beyond_memory(
        {
            "fit a sample of the votes": 7e8 + 600 * slots + matrices,
            "use --no-raters, or shorter lists": lists,
            "lower --draws": 50 * draws * (target.size + len(comparisons.raters)),
        }
    )


def _centred(posterior: Posterior) -> Posterior:
    """A Gaussian's draws are given its own mean, so that scores have no Monte Carlo error."""
    if posterior.gaussian is None:
        return posterior
    return replace(posterior, z=posterior.z - posterior.z.mean(1) + posterior.gaussian.centre)


def _raters(tree: xr.DataTree, comparisons: Comparisons, weights: Any) -> pd.DataFrame:
    count = np.bincount(comparisons.rater)
    shares = np.bincount(comparisons.rater, weights) / count
    return votes.rater_table(tree, shares).assign(votes=count)
