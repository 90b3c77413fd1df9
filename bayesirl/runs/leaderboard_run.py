"""Runs fitted to votes between items that have no features."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import expit

from bayesirl.data.episodes import Episodes
from bayesirl.data.ids import find_ids
from bayesirl.data.implied_pairs import pair_accuracy
from bayesirl.data.rankings import Rankings
from bayesirl.data.read_rankings import read_items, read_rankings
from bayesirl.decisions.pairs import CANDIDATES, Gaps
from bayesirl.errors import InputError
from bayesirl.inference.target import Call
from bayesirl.models import reliability
from bayesirl.models.board import leaderboard
from bayesirl.models.comparisons import Comparisons
from bayesirl.models.ranked import Ranked, new_raters
from bayesirl.runs import rank_checks, ranking_tables
from bayesirl.runs.effects import no_effects
from bayesirl.runs.run import Run

# A prior sd that is as good as flat.
FLAT = 1e3
# Predictions average over about this many draws.
SCORING_DRAWS = 1000
# `head_to_head` takes this many of the best items unless it is given others, and at most that many.
BEST, MOST_MATCHED = 100, 1000


def board_call(comparisons: Comparisons, prior_sd: float | None) -> Call:
    model = partial(leaderboard, prior_sd=prior_sd)
    return Call(model, (comparisons, comparisons.ranks), traced=True)


@dataclass(frozen=True, eq=False, repr=False)
class LeaderboardRun(Run):
    """What `fit_leaderboard` returns."""

    @cached_property
    def rankings(self) -> Rankings:
        """Those that were fitted."""
        episodes = Episodes.featureless(list(self.tables["episodes"].index))
        return ranking_tables.from_tables(self.tables, episodes)

    @property
    def board(self) -> pd.DataFrame:
        """The items, best first, with 90% intervals on each one's `rank` and on its score.

        Scores are log-odds about their mean. `p_best` is the chance of having the highest.
        `group`, if there are several, numbers the sets of items that votes link.
        """
        items, scores = self.tables["episodes"], self.summary("score")
        ranks = 1 + np.argsort(np.argsort(-self._draws("score"), 1), 1)
        lower, upper = np.quantile(ranks, [0.05, 0.95], 0, method="inverted_cdf")
        columns = {
            "rank": scores["mean"].round(4).rank(method="min", ascending=False).to_numpy(int),
            "rank_lower": lower,
            "rank_upper": upper,
            **{name: values.to_numpy() for name, values in scores.items()},
            "p_best": (ranks == 1).mean(0),
        }
        items = items if items["group"].max() > 1 else items.drop(columns="group")
        return pd.DataFrame(columns, items.index).join(items).sort_values("rank", kind="stable")

    @property
    def raters(self) -> pd.DataFrame:
        """As `RankRun.raters`, with the number of each one's `votes`."""
        if "raters" not in self.tables:
            raise InputError("this run has no raters")
        return self.tables["raters"].copy()

    @property
    def effects(self) -> pd.DataFrame:
        return no_effects()

    def head_to_head(self, items: Iterable[str] | None = None) -> pd.DataFrame:
        """For each `first` and `second` among some items, by default the best hundred.

        `p_win`, `p_tie` and `p_loss` are for the first in one vote, by a reliable rater with the
        typical tie threshold. `p_better` is the chance that its score is the higher.
        """
        ids = self.board.index[:BEST] if items is None else pd.Index([*items], dtype="str").unique()
        if isinstance(items, str) or not 2 <= len(ids) <= MOST_MATCHED:
            raise InputError(f"give a list of 2 to {MOST_MATCHED:,} different items")
        if (unknown := find_ids(self.tables["episodes"].index, ids) < 0).any():
            raise InputError(f"{ids[unknown][0]!r} is not on this leaderboard")
        scores = self._scores(ids)
        threshold = self._thinned("threshold")[:, None] if self._saw_ties else 0.0
        leads = (own[:, None] - scores for own in scores.T)
        found = [(expit(lead - threshold).mean(0), (lead > 0).mean(0)) for lead in leads]
        win, better = np.swapaxes(found, 0, 1)
        tie = (1 - win - win.T) * self._saw_ties
        columns = {"p_win": win, "p_tie": tie, "p_loss": win.T, "p_better": better}
        index = pd.MultiIndex.from_product([ids, ids], names=["first", "second"])
        table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
        return table[~np.eye(len(ids), dtype=bool).ravel()]

    def score(self, episodes: Any, per_step: bool = False) -> pd.DataFrame:
        """As `RankRun.score`, for a table with the column `episode`. An unseen one has the prior.

        An item is one step, and has no noise.
        """
        ids = pd.Index(read_items(episodes).ids, dtype="str", name="episode")
        known = np.vstack([self.summary("score")[["mean", "sd"]], [0.0, self._prior_sd]])
        mean, sd = known[find_ids(self.tables["episodes"].index, ids)].T
        table = pd.DataFrame({"mean": mean, "noise_sd": 0.0, "posterior_sd": sd}, ids)
        return table.assign(step=0).set_index("step", append=True) if per_step else table

    def evaluate(self, episodes: Any, rankings: Any, label_one: Any = None) -> dict[str, Any]:
        """As `RankRun.evaluate`. With None for `episodes`, the rankings may name any."""
        episodes = None if episodes is None else read_items(episodes)
        rankings = read_rankings(rankings, episodes, label_one=label_one)
        mean = self.score(rankings.episodes)["mean"].to_numpy()
        return {
            "accuracy": pair_accuracy(rankings, mean[rankings.episode]),
            "log_prob": float(self.log_prob(rankings).mean()),
            "rankings": len(rankings),
        }

    def log_prob(self, rankings: Rankings) -> pd.Series:
        """Of each ranking, averaged over the posterior. Unseen items and raters have the prior."""
        comparisons = Comparisons.of(rankings)
        layout, ranked = comparisons.layout, np.unique(rankings.episode)
        scores = self._scores([rankings.episodes.ids[i] for i in ranked])
        rater, ids = pd.factorize(pd.Series(rankings.raters or [""] * len(rankings)))
        alpha, threshold = self._of_raters(ids, len(scores))
        if threshold is None and rankings.has_ties:
            threshold = np.full(alpha.shape, rank_checks.rare_ties(len(self.tables["rankings"])))

        @jax.jit
        def one(draw: Any, slots: Any, item: Any, ranks: Any) -> jax.Array:
            alpha, threshold = jax.tree.map(lambda each: each[slots.rater], draw[1:])
            return Ranked(slots, draw[0][item], None, threshold).given(alpha, ranks)

        total = np.full(len(rankings), -np.inf)
        with jax.enable_x64():
            slots = layout.slots._replace(rater=rater[layout.ranking])
            votes = jax.device_put((slots, comparisons.item, layout.ranks))
            for i, values in enumerate(scores):
                draw = values, alpha[i], None if threshold is None else threshold[i]
                total = np.logaddexp(total, np.asarray(one(draw, *votes)))
        total = total[np.argsort(layout.ranking)] - np.log(len(scores))
        return pd.Series(total, pd.Index(rankings.ids, name="ranking"), name="log_prob")

    def predicted_pairs(self, rankings: Rankings) -> pd.DataFrame:
        """`rank_checks.judged_pairs` under one posterior draw, which is calibrated on the votes
        that were fitted. With few votes for each item or rater, a mean gives their outcomes away.
        """
        scores = self._scores(rankings.episodes.ids)[0]
        rankings = rankings.take(np.random.default_rng(0).permutation(len(rankings))[:CANDIDATES])

        def gaps(spans: np.ndarray, first: np.ndarray, second: np.ndarray) -> Gaps:
            own = scores[spans[:, 0]]
            return Gaps(own[first] - own[second], 0.0, np.zeros(len(first)))

        draw = self.tree["posterior"].isel(chain=[0], draw=[0])
        threshold = self._draws("threshold")[0] if self._saw_ties else 0.0
        return rank_checks.judged_pairs(gaps, threshold, draw, rankings)

    def misfits(self) -> list[str] | None:
        return rank_checks.misfits(self.info, self.tables["calibration"])

    def terms(self) -> dict[str, pd.DataFrame]:
        return {"ranks": self.rankings.terms}

    def model_call(self, purpose: str) -> Call:
        settings = self.info["settings"]
        return self.call or board_call(
            Comparisons.of(self.rankings, settings["asked"]["raters"]), settings["prior_sd"]
        )

    def outputs(self) -> dict[str, pd.DataFrame]:
        raters = {"raters": self.tables["raters"]} if "raters" in self.tables else {}
        return {"leaderboard": self.board, "head_to_head": self.head_to_head(), **raters}

    def report(self) -> str:
        from bayesirl.report.page import leaderboard_report  # Matplotlib is slow to import.

        return leaderboard_report(self)

    @property
    def _saw_ties(self) -> bool:
        return "threshold" in self.tree["posterior"]

    @property
    def _prior_sd(self) -> float:
        """A flat prior predicts nothing, so the spread of the board stands in for it."""
        sd = self.info["settings"]["prior_sd"] or self.info["scales"]["score_sd"]
        return float(self._draws("score").std() if sd == FLAT else sd)

    def _draws(self, name: str) -> np.ndarray:
        values = self.tree["posterior"].dataset[name].values
        return values.reshape(-1, *values.shape[2:]).astype(float)

    def _thinned(self, name: str) -> np.ndarray:
        values = self._draws(name)
        return values[:: max(len(values) // SCORING_DRAWS, 1)]

    def _scores(self, ids: Iterable[str]) -> np.ndarray:
        """[draws, items]."""
        known = find_ids(self.tables["episodes"].index, ids)
        scores = self._thinned("score")[:, known]
        shape = len(scores), int(np.sum(known < 0))
        scores[:, known < 0] = np.random.default_rng(0).normal(0, self._prior_sd, shape)
        return scores

    def _of_raters(self, ids: pd.Index, draws: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Their α and tie thresholds, each [draws, raters]."""
        alpha = np.ones((draws, len(ids)))
        shared = self._thinned("threshold")[:, None] if self._saw_ties else None
        threshold = None if shared is None else shared * alpha
        if "raters" not in self.tables:
            return alpha, threshold
        known = find_ids(self.tables["raters"].index, ids)
        alpha, count = self._thinned("rater_alpha")[:, known], int(np.sum(new := known < 0))
        if count:
            keys, beta = jax.random.split(jax.random.key(0), draws), self._thinned("beta")
            each = jax.vmap(lambda key, beta: new_raters(key, reliability.laplace(beta), count))
            alpha[:, new] = jax.jit(each)(keys, beta)
        if sd := self.info["scales"].get("tie_habit_sd"):
            threshold = self._thinned("rater_threshold")[:, known]
            threshold[:, new] = np.random.default_rng(1).lognormal(0, sd, (draws, count))
            threshold[:, new] *= shared
        return alpha, threshold
