"""Runs on the same data, ranked by cross-validation."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayesirl.errors import InputError, check_sampling
from bayesirl.fitting.folds import cross_validate
from bayesirl.runs.loading import load
from bayesirl.runs.rank_run import RankRun
from bayesirl.runs.run import Run
from bayesirl.runs.tree import by_site

Runs = Run | str | os.PathLike[str]
# Pareto smoothing fits the largest fifth of the weights, and needs five of them.
LEAST_DRAWS = 25
USE_FOLDS = "use --folds"


def compare(
    runs: Mapping[str, Runs] | Sequence[Runs],
    folds: int | None = None,
    by: str | None = None,
    episodes: Any = None,
    workers: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Rank runs by ArviZ's PSIS-LOO (Vehtari, Gelman and Gabry, 2017), or by refitting them.

    Args:
        runs: Runs or their folders, in a list or by name.
        folds: Refit each run this many times, each without a share of the data.
        by: What those shares are made of: `trip`, `driver`, `ranking`, `episode`, `rater`, or one
            of a model's plates.
        episodes: For refitting ranks runs that do not hold their episodes.
        workers: How many processes refit at once. By default there is one for each core.
        seed: For dealing the folds.

    Returns:
        The best run first. `elpd` is the sum over observations of the log-probability of each when
        it is held out, and `elpd_diff` its distance below the best. `se` and the paired `dse` are
        their standard errors. `reliable` has its reason in `warning` where it is false. LOO adds
        `p_loo`, the effective number of parameters; `high_k`, the count of terms whose Pareto k̂ is
        too high for them to be trusted; and the stacking `weight`.

    Raises:
        InputError: If the runs were fitted to different data, or LOO has no posterior.
    """
    if not isinstance(runs, Mapping):
        names = [f"run {i + 1}" if isinstance(r, Run) else str(r) for i, r in enumerate(runs)]
        runs = dict(zip(names, runs, strict=True))
    if len(runs) < 2:
        raise InputError("a comparison needs two different runs or more")
    if folds is None and not (by is None and episodes is None and workers is None):
        raise InputError("--by, --episodes and --workers need --folds")
    check_sampling(None, seed)
    fits = {name: run if isinstance(run, Run) else load(run) for name, run in runs.items()}
    for name, run in fits.items():
        if isinstance(run, RankRun) and episodes is not None:
            fits[name] = run.with_episodes(episodes)
    terms = {name: _terms(name, run) for name, run in fits.items()}
    _check_same_data(fits, terms)
    if folds is None:
        table = _by_loo(fits, terms)
    else:
        table = cross_validate(fits, terms, folds, by, workers, seed)
    table.insert(len(table.columns) - 1, "reliable", table["warning"] == "")
    table = table.sort_values("elpd_diff", kind="stable")
    table.insert(0, "rank", np.arange(len(table)) + 1)
    return table.rename_axis("run")


def _terms(name: str, run: Run) -> pd.DataFrame:
    """The `term_table`s of all its observed sites, end to end."""
    if not (tables := run.terms()):
        raise InputError(f"{name} has no observed site")
    return pd.concat(tables, names=["site", "term"])


def _check_same_data(runs: Mapping[str, Run], terms: dict[str, pd.DataFrame]) -> None:
    (first, ours), *others = terms.items()
    for name, theirs in others:
        odd = [
            one["id"][~one["key"].isin(other["key"])]
            for one, other in ((ours, theirs), (theirs, ours))
        ]
        if len(ids := pd.concat(odd).unique()) or len(ours) != len(theirs):
            kinds = [runs[one].info["kind"] for one in (name, first)]
            if kinds[0] != kinds[1] and len(odd[0]) == len(ours):
                raise InputError(
                    f"{name} is a {kinds[0]} run, and {first} a {kinds[1]} run of other data"
                )
            raise InputError(
                f"{first} and {name} were fitted to different data: {len(ids)} observation(s) "
                f"differ or are in only one, such as {[*ids, ''][0]!r}"
            )


def _by_loo(runs: dict[str, Run], terms: dict[str, pd.DataFrame]) -> pd.DataFrame:
    found = {}
    for name, run in runs.items():
        keys = terms[name]["key"][~terms[name].index.duplicated()]
        found[name] = leave_one_out(
            _log_likelihood(name, run)[..., np.argsort(keys, kind="stable")]
        )
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        compared = azs.compare(found, round_to="none")
    high = {name: int((~(one.pareto_k <= one.good_k)).sum()) for name, one in found.items()}
    table = compared[["elpd", "se", "elpd_diff", "dse", "p", "weight"]].astype(float)
    table = table.rename(columns={"p": "p_loo"}).assign(elpd_diff=table["elpd_diff"].abs())
    table.insert(5, "high_k", pd.Series(high))
    doubts = {
        name: _doubts(runs[name], high[name], one.n_data_points) for name, one in found.items()
    }
    return table.assign(warning=pd.Series(doubts))


def _log_likelihood(name: str, run: Run) -> np.ndarray:
    """[chain, draw, terms], in the order of `Run.terms`."""
    if isinstance(run, RankRun):
        run.check_posterior(f"{name}: LOO")
        if run.info["snippets"]:
            raise InputError(
                f"{name} was fitted to snippets, which share their labels, so leaving one out "
                f"tests nothing; {USE_FOLDS}"
            )
    if "log_likelihood" not in run.tree:
        raise InputError(f"{name} was too large to keep what LOO needs; {USE_FOLDS}")
    sites = by_site(run.tree["log_likelihood"]).values()
    values = np.concatenate([v.values.reshape(*v.shape[:2], -1) for v in sites], -1, dtype=float)
    if not np.isfinite(values).all():
        raise InputError(f"{name} has draws with no finite likelihood")
    if (draws := values[..., 0].size) < LEAST_DRAWS:
        raise InputError(f"{name} has {draws} draws, and LOO needs at least {LEAST_DRAWS}")
    return values


def leave_one_out(log_likelihood: np.ndarray) -> Any:
    """ArviZ's pointwise `ELPDData`, from [chain, draw, terms]."""
    terms = xr.DataArray(log_likelihood, dims=("chain", "draw", "term"))
    terms = terms.assign_coords({dim: np.arange(size) for dim, size in terms.sizes.items()})
    # A trip with no real choice has the same likelihood in every draw, and ArviZ would find no
    # tail to fit. Its weights are not smoothed.
    draws = np.sort(log_likelihood.reshape(-1, terms.shape[-1]), axis=0)
    varies = np.ptp(draws[: max(int(min(len(draws) / 5, 3 * len(draws) ** 0.5)), 1)], 0) > 1e-5
    log_weights = -terms - special.logsumexp(-log_likelihood, (0, 1))
    k = xr.zeros_like(terms[0, 0].drop_vars(["chain", "draw"]))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        if varies.any():
            smoothed, k[varies] = terms[..., varies].azstats.psislw(r_eff=1.0)
            log_weights[..., varies] = smoothed.transpose(*terms.dims)
        tree = xr.DataTree.from_dict({"log_likelihood": terms.to_dataset(name="terms")})
        return azs.loo(tree, pointwise=True, reff=1.0, log_weights=log_weights, pareto_k=k)


def _doubts(run: Run, high: int, terms: int) -> str:
    found = [f"Pareto k̂ is too high for {high} of {terms} terms"] * bool(high)
    if isinstance(run, RankRun) and run.has_hidden_layers:
        found.append("its hidden layers saw the rankings that are left out, so elpd runs high")
    if run.info.get("shared_labels"):
        found.append("its pairs share their scores, so leaving one out tests little")
    failed = ["the fit did not converge"] * (not run.converged)
    return "; ".join(failed + found + [USE_FOLDS] * bool(found))
