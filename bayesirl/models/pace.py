"""A trip's pace as evidence, against what is usual on its roads at its hour.

It is weighed after the routes are fitted, so that a wrong duration can never move a cost.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse.linalg import lsqr

from bayesirl.data.features import link_features
from bayesirl.data.trip_columns import POOR
from bayesirl.data.trips import Trips

FOLDS, FEWEST = 5, 30
# Prior sds of effects on the log of a duration, in sds of its noise.
SHARED, ROAD, HOUR, DATED_HOUR, ROAD_BY_PERIOD, JAM = 5.0, 0.3, 1.0, 0.25, 0.2, 1.2
PERIOD = 3
# A log duration counts as no farther than this from the median pace, so a wild one drags nothing.
WILD = 2.0
# Slowness counts up to so many sds, and multiplies the odds against a trip by this at most.
MOST_SDS, MOST_ODDS = 4.0, 10.0


class Pace(NamedTuple):
    """The log-odds against a trip rise by `slope` for each `spread` of delay, less a `base`.

    They rise by `most` at most, which is too little to flag a trip whose route speaks for it.
    """

    spread: float
    slope: float
    base: float
    most: float

    @classmethod
    def learned(cls, delay: np.ndarray, log_odds: np.ndarray) -> Pace:
        """Pace counts only as far as the trips with odd routes are also slow.

        Args:
            delay: From `delays`.
            log_odds: That each trip's route is anomalous.
        """
        delay, log_odds = delay[known := np.isfinite(delay)], log_odds[known].clip(-30, 30)
        if len(delay) < FEWEST or not (spread := 1.48 * np.median(abs(delay))) > 1e-3:
            return cls(1.0, 0.0, 0.0, 0.0)
        from scipy import optimize  # It is slow to import, and scoring does not need it.

        slow, prior = _slowness(delay, spread), special.logit(special.expit(log_odds).mean())

        def loss(x: np.ndarray) -> float:
            change = x[0] * slow - x[1]
            fit = np.logaddexp(0, log_odds + change) - np.logaddexp(0, prior + change)
            return x @ x / 2 - fit.sum()

        slope = optimize.minimize(loss, np.zeros(2), bounds=[(0, 3), (None, None)]).x[0]
        # So that pace moves suspicion between trips, and adds none in all.
        base = np.log(np.exp(slope * slow).mean())
        return cls(*map(float, (spread, slope, base, np.clip(-prior, 0, np.log(MOST_ODDS)))))

    def log_ratio(self, delay: np.ndarray) -> np.ndarray:
        change = self.slope * _slowness(delay, self.spread) - self.base
        return np.where(np.isnan(delay), 0, change).clip(-np.log(MOST_ODDS), self.most)


def _slowness(delay: np.ndarray, spread: float) -> np.ndarray:
    """Being quick counts for little."""
    return np.logaddexp(0, (np.nan_to_num(delay) / spread).clip(-MOST_SDS, MOST_SDS) - 1)


def delays(trips: Trips, others: Trips | None = None) -> np.ndarray:
    """The log of each trip's duration over the usual one for its route and time, or NaN.

    What is usual comes from a ridge regression on these trips and the `others`, cross-fitted so
    that no trip is its own yardstick.
    """
    found = np.full(len(trips), np.nan)
    if trips.times is None:
        return found
    both = [one for one in (trips, others) if one is not None and one.times is not None]
    paths = [path for one in both for path in one]
    times = np.vstack([one.times for one in both if one.times is not None])
    # The length of a poor match is a guess.
    poor = [np.zeros(len(one), bool) if one.quality is None else one.quality < POOR for one in both]
    timed = np.flatnonzero(np.isfinite(times[:, 1]) & ~np.concatenate(poor))
    if len(timed) < FEWEST:
        return found
    paths, times = [paths[i] for i in timed], times[timed]
    design, length = _design(trips, paths, times[:, 0])
    pace = np.log(times[:, 1] / length)
    pace = (pace - np.median(pace)).clip(-WILD, WILD)
    # By content, so that a trip has one fold wherever it appears and however often.
    key = pd.DataFrame(times).assign(link=[path[0] for path in paths], length=length)
    fold = pd.util.hash_pandas_object(key, index=False).to_numpy() % FOLDS
    residual, distinct = np.empty(len(pace)), ~key.duplicated().to_numpy()
    for held in fold == np.arange(FOLDS)[:, None]:
        kept = distinct & ~held
        effects = lsqr(design[kept], pace[kept], damp=1.0, atol=1e-4, btol=1e-4)[0]
        residual[held] = pace[held] - design[held] @ effects
    found[timed[timed < len(trips)]] = residual[timed < len(trips)]
    return found


def _design(
    trips: Trips, paths: list[np.ndarray], departure: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """A column for each effect, scaled by its prior sd; and each trip's length."""
    network, link, size = trips.network, np.concatenate(paths), len(paths)
    trip = np.repeat(np.arange(size), [*map(len, paths)])
    # A junction takes time too, and a trip covers only part of its first and last links.
    at_end = (np.diff(trip, prepend=-1) != 0) | (np.diff(trip, append=-1) != 0)
    part = (network.lengths[link] + 0.3) * np.where(at_end, 0.5, 1)
    length = np.bincount(trip, part)
    share, dated = part / length[trip], np.isfinite(departure)
    hour = np.nan_to_num(departure // 3600).astype(int)

    def effects(row: np.ndarray, keys: np.ndarray, values: np.ndarray) -> sparse.csr_array:
        codes, distinct = pd.factorize(keys)
        return sparse.csr_array((values, (row, codes)), (size, len(distinct)))

    def on_roads(when: np.ndarray) -> sparse.csr_array:
        return effects(trip, when[trip] * network.n_links + link, share**0.5 * dated[trip])

    shares = sparse.csr_array((share, (trip, link)), (size, network.n_links))
    shared = np.ones(size), np.log(length / np.median(length))
    blocks = (
        SHARED * sparse.csr_array(np.column_stack(shared)),
        sparse.csr_array(shares @ link_features(network).to_numpy()),
        ROAD * effects(trip, link, share**0.5),
        HOUR * effects(np.arange(size), hour % 24, 1.0 * dated),
        DATED_HOUR * effects(np.arange(size), hour, 1.0 * dated),
        ROAD_BY_PERIOD * on_roads(hour % 24 // PERIOD),
        JAM * on_roads(hour),
    )
    return sparse.hstack(blocks, format="csr"), length
