"""The reward field: what a reward says of each step, in the plane that best spreads the steps."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse.linalg import svds
from scipy.spatial import KDTree

from bayesirl.data.episodes import Episodes
from bayesirl.errors import InputError
from bayesirl.runs.rank_run import RankRun

COMPONENTS = 20
NEIGHBOURS = 10


def reward_field(
    run: RankRun,
    episodes: Episodes,
    scores: ArrayLike | None = None,
    steps: int = 3000,
    seed: int = 0,
) -> pd.DataFrame:
    """A sample of steps: two principal components, and `mean`, `noise_sd` and `posterior_sd`.

    Given a score for each episode, `overlap` is the sd of the ranks of the ten nearest steps of
    other episodes, in 20 components, over the sd of all ranks: near 0 where one rank has the place
    to itself, and near 1 where all go.
    """
    rng, total = np.random.default_rng(seed), episodes.first_step[-1]
    chosen = np.sort(rng.choice(total, min(steps, total), replace=False))
    rows = np.concatenate([*run.network.per_step(episodes, chosen)])
    field = pd.DataFrame(run.head.moments(rows), columns=["mean", "noise_sd", "posterior_sd"])
    encoder = run.network.encoder
    features, frames = encoder(encoder.checked(episodes), chosen)
    x = features if frames is None else np.asarray(frames).reshape(len(chosen), -1)
    place = _components(x - x.mean(0), rng)
    episode = np.searchsorted(episodes.first_step, chosen, side="right") - 1
    field = field.assign(episode=np.take(episodes.ids, episode), pc1=place[:, 0], pc2=place[:, 1])
    if scores is None:
        return field
    if np.shape(scores) != (len(episodes),) or not np.ptp(np.asarray(scores)[episode]):
        raise InputError(
            f"overlap needs a score for each of {len(episodes)} episodes, not all equal"
        )
    rank, overlap = pd.Series(scores).rank().to_numpy()[episode], np.empty(len(chosen))
    for own in np.unique(episode)[:, None] == episode:
        count = min(NEIGHBOURS, (~own).sum())
        _, nearest = KDTree(place[~own]).query(place[own], range(1, count + 1))
        overlap[own] = rank[~own][nearest].std(1) / rank.std()
    return field.assign(overlap=overlap)


def _components(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The leading principal components of centred rows, and at least two."""
    if min(x.shape) > 10 * COMPONENTS:
        left, sizes, _ = svds(x, COMPONENTS, rng=rng)
    else:
        left, sizes, _ = np.linalg.svd(x, full_matrices=False)
    place = (left * sizes)[:, np.argsort(-sizes)[:COMPONENTS]]
    return np.pad(place, ((0, 0), (0, max(2 - place.shape[1], 0))))
