"""K-fold cross-validation: which observations each fold holds out, and the verdict."""

from numbers import Integral

import loky
import numpy as np
import pandas as pd

from bayesirl.errors import InputError, check_choice
from bayesirl.fitting.refits import HeldOut, refitter
from bayesirl.progress import progress
from bayesirl.runs.rank_run import RankRun
from bayesirl.runs.run import Run
from bayesirl.workers import LocalWorkers


def cross_validate(
    runs: dict[str, Run],
    terms: dict[str, pd.DataFrame],
    folds: int,
    by: str | None,
    workers: int | None,
    seed: int,
) -> pd.DataFrame:
    """See `compare`. `terms` are those of each run, indexed by site and term."""
    by = by or _default_unit(list(runs.values()))
    units = _units(next(iter(terms.values())), by)
    count = units["unit"].max() + 1
    if not (isinstance(folds, Integral) and 2 <= folds <= count):
        raise InputError(f"the folds must number from 2 to {count}, one for each {by or 'term'}")
    rng = np.random.default_rng(seed)
    units["fold"] = (rng.permutation(count) % folds)[units["unit"]]
    # A ranking is left out with any of its episodes, and is scored with one of them.
    scored_in = units.sample(frac=1, random_state=rng).groupby("key")["fold"].first()

    jobs = []
    workers = min(workers or loky.cpu_count(), folds * len(runs))
    for name, run in runs.items():
        keys, refit = terms[name]["key"][~terms[name].index.duplicated()], refitter(name, run)
        held = [keys.isin(units["key"][units["fold"] == fold]) for fold in range(folds)]
        plans = [HeldOut(h, keys.map(scored_in) == fold) for fold, h in enumerate(held)]
        # A worker compiles a model once for all its folds.
        parts = min(-(-workers // len(runs)), folds)
        jobs += [(name, keys, refit, plans[part::parts]) for part in range(parts)]

    elpd = pd.DataFrame(0.0, scored_in.index, list(runs))
    failed = dict.fromkeys(runs, 0)
    with progress("refitting", folds * len(runs), "fold") as bar, LocalWorkers(workers) as pool:
        futures = [pool.submit(refit, plans) for _, _, refit, plans in jobs]
        for (name, keys, _, plans), future in zip(jobs, futures, strict=True):
            for plan, (log_prob, converged) in zip(plans, future.result(), strict=True):
                elpd.loc[keys[plan.scored], name] = log_prob
                failed[name] += not converged
                bar.update()

    behind = elpd.rsub(elpd[elpd.sum().idxmax()], axis=0)
    warning = {
        name: f"{n} of its {folds} refits did not converge" if n else ""
        for name, n in failed.items()
    }
    return pd.DataFrame(
        {
            "elpd": elpd.sum(skipna=False),
            "se": _standard_error(elpd, units),
            "elpd_diff": behind.sum(skipna=False),
            "dse": _standard_error(behind, units),
            "warning": warning,
        }
    )


def _default_unit(runs: list[Run]) -> str | None:
    """Rewards are for new episodes, unless their features only tell the episodes apart."""
    rewards = [run for run in runs if isinstance(run, RankRun)]
    if any(run.info.get("shared_labels") or run.info["snippets"] for run in rewards):
        return "episode"
    general = [len(run.info["encoder"]["amounts"]) < len(run.returns) - 1 for run in rewards]
    return "episode" if len(rewards) == len(runs) and all(general) else None


def _units(terms: pd.DataFrame, by: str | None) -> pd.DataFrame:
    """The `key` of each term beside each `unit` that holds it. Without one, it is its own."""
    check_choice("by", by, [*terms.columns.difference(["id", "key"]), None])
    own = "term " + terms["key"].astype("str")
    labels = own if by is None else terms[by].astype("str").where(terms[by].notna(), own)
    units = pd.DataFrame(
        {"key": terms["key"].to_numpy(), "unit": pd.factorize(labels, sort=True)[0]}
    )
    return units.drop_duplicates().sort_values(["key", "unit"])


def _standard_error(values: pd.DataFrame, units: pd.DataFrame) -> pd.Series:
    """Of each column's sum, where terms that share a unit may be dependent.

    A term in several units is counted once (Cameron, Gelbach and Miller, 2011).
    """
    rows = (values - values.mean()).loc[units["key"]]
    count = units["unit"].nunique()
    by_unit = (rows.groupby(units["unit"].to_numpy()).sum() ** 2).sum()
    alone = ((values - values.mean()) ** 2).sum()
    variance = by_unit - (rows**2).sum() + alone
    # With several units to a term that can fall below zero by chance.
    least = alone if len(rows) > len(values) else 0
    return np.sqrt(np.maximum(variance, least) * count / (count - 1))
