"""Whether rankings went as a run says that they would."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesirl.data.implied_pairs import implied_pairs
from bayesirl.data.rankings import Rankings, pair_weight
from bayesirl.decisions.pairs import CANDIDATES, Gaps, gaps_between
from bayesirl.models.reward_network import Belief

log = logging.getLogger(__name__)

# A check fails at a p-value under this, if the fault is also large enough to matter.
RARE = 1e-3
LEAST_GAP, LEAST_DISPERSION = 0.02, 1.5
# The log Bayes factor for a curve at which a linear reward fails.
CURVED = 7.0
# A pair counts as repeated from this many rankings.
REPEATS = 5


def rare_ties(rankings: int) -> float:
    """A tie threshold for a run that saw no ties in this many rankings."""
    log.warning("the run saw no ties, so it gives them the rule of succession's small chance")
    return 2 / (rankings + 2)


def predicted_pairs(belief: Belief, posterior: Any, rankings: Rankings) -> pd.DataFrame:
    """`judged_pairs` under a reward."""

    def gaps(spans: np.ndarray, first: np.ndarray, second: np.ndarray) -> Gaps:
        return gaps_between(belief, belief.network.sums(rankings.episodes, spans), first, second)

    return judged_pairs(gaps, belief.threshold, posterior, rankings)


def judged_pairs(
    gaps: Callable[..., Gaps], shared_threshold: float, posterior: Any, rankings: Rankings
) -> pd.DataFrame:
    """A sample of the pairs within some rankings, each with its favourite.

    `stated` is the chance that the favourite wins and `loses` that it loses; `sure` is `stated`
    without the posterior's variance. `worth` is how much of an independent ranking the pair is.

    Args:
        gaps: From the distinct spans, and the positions of each pair's two among them.
    """
    first, second = implied_pairs(rankings)
    kept = np.random.default_rng(0).permutation(len(first))[:CANDIDATES]
    sampled, first, second = len(kept) / len(first), first[kept], second[kept]
    spans, item = np.unique(rankings.spans, axis=0, return_inverse=True)
    ranking = rankings.ranking[first]
    lead, noise, unknown = gaps(spans, item[first], item[second])

    def of_rater(name: str, default: float) -> np.ndarray:
        if name not in posterior:
            return np.full(len(lead), default)
        known = posterior[name].mean(["chain", "draw"]).to_series()
        raters = np.take(rankings.raters or [""] * len(rankings), ranking)
        return known.reindex(raters).fillna(known.mean()).to_numpy()

    alpha, threshold = of_rater("rater_alpha", 1.0), of_rater("rater_threshold", shared_threshold)
    lead, noise, unknown = alpha * lead, alpha**2 * noise, alpha**2 * unknown
    nodes, weights = np.polynomial.hermite_e.hermegauss(31)

    def chance(lead: np.ndarray, variance: np.ndarray) -> np.ndarray:
        leads = lead[:, None] + np.sqrt(variance)[:, None] * nodes
        return special.expit(leads - threshold[:, None]) @ weights / weights.sum()

    side, result = np.where(lead < 0, -1, 1), np.sign(rankings.rank[second] - rankings.rank[first])
    worth = rankings.weights[ranking] * pair_weight(rankings.sizes[ranking] - 1)
    return pd.DataFrame(
        {
            "pair": np.minimum(item[first], item[second]) * len(spans)
            + np.maximum(item[first], item[second]),
            "stated": chance(abs(lead), noise + unknown),
            "sure": chance(abs(lead), noise + 0 * unknown),
            "loses": chance(-abs(lead), noise + unknown),
            "result": side * result,
            # With no favourite, either side stands in for one half of the time.
            "observed": np.where(lead == 0, abs(result) / 2, side * result > 0),
            "favours_lower": side * np.sign(item[second] - item[first]),
            "worth": 1 / (1 + sampled * (1 / worth - 1)),
        }
    )


def calibration(pairs: pd.DataFrame, bins: int = 10) -> pd.DataFrame:
    """`RankRun.calibration`, from `predicted_pairs`."""
    groups = pairs.groupby((pairs["stated"].round(6).rank(method="min") - 1) * bins // len(pairs))
    table = groups[["stated", "observed", "sure"]].mean().assign(pairs=groups.size())
    # Pairs that share a score or a list are spread over the bins, so fewer of them meet in each.
    shared = 1 + (1 / groups["worth"].mean() - 1) * np.sqrt(groups.size() / len(pairs))
    se = np.sqrt(table["stated"] * (1 - table["stated"]) * shared / table["pairs"])
    return table.assign(se=se).reset_index(drop=True)


def repeated_pairs(pairs: pd.DataFrame) -> dict[str, float] | None:
    """Pearson's test of the pairs that met often, which fails on a cycle such as A ≻ B ≻ C ≻ A."""
    pairs = pairs.copy()
    margin = pairs["stated"] - pairs["loses"]
    pairs["excess"] = (pairs["result"] - margin) * pairs["favours_lower"]
    pairs["variance"] = pairs["stated"] + pairs["loses"] - margin**2
    groups = pairs.groupby("pair")
    totals = groups[["excess", "variance"]].sum()[groups.size() >= REPEATS]
    # Pearson's approximation needs a few upsets to be expected.
    if (totals := totals[totals["variance"] > 2]).empty:
        return None
    dispersion = (totals["excess"] ** 2 / totals["variance"]).mean()
    freedom = max(len(totals) * pairs["worth"].mean(), 1)
    p_value = special.chdtrc(freedom, dispersion * freedom)
    return {"pairs": len(totals), "dispersion": dispersion, "p_value": p_value}


def miscalibrated(table: pd.DataFrame) -> pd.Series:
    """Which bins of a calibration on the fitted rankings are too far from their stated chance."""
    stated, observed = table["stated"], table["observed"]
    trials = stated * (1 - stated) / table["se"] ** 2
    # In-sample fit is optimistic, by about twice what posterior variance takes off a probability.
    flattered = (stated + 2 * (table.get("sure", stated) - stated)).clip(upper=1)
    wins, losses = observed * trials, (1 - observed) * trials
    too_few = (special.betainc(losses, wins + 1, 1 - stated) < RARE) & (
        stated - observed > LEAST_GAP
    )
    too_many = special.betainc(wins, losses + 1, flattered) < RARE
    # Favourites that win more in every bin show only that the prior keeps the scale cautious.
    cautious = (observed > stated - table["se"]).all()
    return too_few | too_many & (observed - flattered > LEAST_GAP) & (not cautious)


def misfits(info: dict[str, Any], table: pd.DataFrame | None) -> list[str] | None:
    """See `Run.misfits`. The `table` is that of `calibration`."""
    if table is None or table["se"].isna().any():
        return None
    found, settings = [], info["settings"]
    curves = info.get("log_bayes_factors", {}).get("curves", 0)
    if settings.get("reward") == "linear" and curves > CURVED:
        found.append(
            f"The rankings show a reward that is not linear (a log Bayes factor of {curves:.0f}). "
            "Fit again with --reward smooth."
        )
    repeated = info.get("repeated_pairs")
    if repeated and repeated["p_value"] < RARE and repeated["dispersion"] > LEAST_DISPERSION:
        found.append(
            f"The {repeated['pairs']} pairs that met often stray from its predictions with "
            f"{repeated['dispersion']:.1f} times the variance of chance. Add the features that "
            "tell those episodes apart; if preferences run in circles, no reward fits them."
        )
    if (bad := miscalibrated(table)).any():
        worst = table.loc[((table["observed"] - table["stated"]) / table["se"])[bad].abs().idxmax()]
        found.append(
            f"Where it gives the favourite {worst['stated']:.1%}, the favourite won "
            f"{worst['observed']:.1%} of {worst['pairs']:.0f} pairs, so its probabilities are off. "
            "Its order of the episodes may still hold: measure that with `ranks evaluate` on other "
            "rankings. Look for mistakes among the least believed ones, and name any raters."
        )
    return found
