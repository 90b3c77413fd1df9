"""Figure 4 of the RBIRL paper on any trips, and a sweep of the share that are bad."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesirl.data.times import DAY
from bayesirl.data.trips import Trips
from bayesirl.envs.simulate import TripSimulator
from bayesirl.errors import ConvergenceWarning, InputError
from bayesirl.experiments.methods import METHODS, checked, style
from bayesirl.experiments.metrics import auc
from bayesirl.experiments.runner import Cell, run_cells
from bayesirl.experiments.summary import account, read_result, write_result
from bayesirl.fitting.fit_trips import fit_routes
from bayesirl.inference.paper.em import EM
from bayesirl.planning.problem import Problem
from bayesirl.planning.roads import length_ratio
from bayesirl.runs.mixture_run import MixtureRun
from bayesirl.runs.scoring import Scorer
from bayesirl.runs.storage import to_tables

COMPARED = "mixture", "rbirl", "birl", "rbirl-paper", "gbirl-paper", "birl-paper"
HELD_OUT, PLANTED, SUBSETS = 0.15, 0.1, 4
SHARES = 0.0, 0.1, 0.2, 0.3, 0.4
BETAS_SQUARED = 0.5, 1.0, 1.5, 2.0, 3.0, 4.0
LEAST_TRIPS = 100
# The paper's E-step, with an M-step that takes seconds where PolicyWalk takes many minutes.
CLIMBING = replace(EM.paper(), m_step="gradient")


class Setting(NamedTuple):
    """One fit: `subset` 0 is all the training trips, and `beta_squared` 0 is the method's own."""

    method: str
    share: float = PLANTED
    subset: int = 0
    beta_squared: float = 0.0


def run(
    out: Path,
    trips: Trips,
    methods: Sequence[str] = COMPARED,
    sample: int = 3000,
    policy_walk: bool = False,
    seed: int = 0,
    scheduler: str | None = None,
    workers: int | None = None,
    shares: Sequence[float] | None = None,
) -> str:
    """Write the tables and plots to a folder, and return the tables.

    Args:
        trips: Bad ones are planted among them, unless some are labelled `bad`. Those then take the
            place of planted ones. No fit sees a label.
        sample: The most trips to use. 15% of them are held out, with none bad.
        shares: Of bad trips. A tenth is always among them.
        policy_walk: Whether the paper's methods use its PolicyWalk, or a gradient M-step.
    """
    trips.check_usable()
    known, shares = None, shares or SHARES
    if trips.bad is not None:
        bad, trips = trips.bad, replace(trips, bad=None)
        known, trips = (trips.take(np.flatnonzero(bad == label)) for label in (1, 0))
        if len(known) < (
            needed := round(max(PLANTED, *shares) * (1 - HELD_OUT) * min(len(trips), sample))
        ):
            raise InputError(f"the experiment needs {needed} trips labelled bad, not {len(known)}")
    if min(len(trips), sample) < LEAST_TRIPS:
        raise InputError(f"the experiment needs {LEAST_TRIPS} trips, not {min(len(trips), sample)}")
    methods, order = checked(methods), np.random.default_rng(seed).permutation(len(trips))[:sample]
    held, real = map(trips.take, np.split(order, [round(HELD_OUT * len(order))]))
    settings = [
        Setting(method, share) for share in sorted({PLANTED, *shares}) for method in methods
    ]
    settings += [Setting(method, subset=i + 1) for i in range(SUBSETS) for method in methods]
    if "rbirl-paper" in methods:
        settings += [Setting("rbirl-paper", beta_squared=b) for b in BETAS_SQUARED]
    root = f"cells/routes-{_digest(trips.take(order), known)}/seed-{seed}"
    cells = [
        Cell(
            f"{root}/{'-'.join(map(str, s))}" + "-walk" * (policy_walk and _uses_em(s.method)),
            partial(
                _fit, real=real, held=held, known=known, setting=s, walk=policy_walk, seed=seed
            ),
        )
        for s in settings
    ]
    run_cells(cells, out, scheduler, workers)

    results = pd.DataFrame(settings).join(pd.DataFrame([read_result(out / c.name) for c in cells]))
    results.drop(columns="nll").round(4).to_csv(out / "results.csv", index=False)
    plot(results).savefig(out / "routes.png", dpi=80)
    swept, subsets, betas = _parts(results)
    main = swept[swept["share"] == PLANTED].set_index("method")
    tables = {
        "With 10% bad": main[["median_nll", "mean_nll", "log_prob", "log_prob_se", "auc"]],
        "Held-out log_prob by the share that is bad": _wide(swept, "share", "log_prob"),
        "AUC by the share that is bad": _wide(swept[swept["share"] > 0], "share", "auc"),
        "AUC on four subsets": _wide(subsets, "subset", "auc"),
    } | ({"AUC by β²": _wide(betas, "beta_squared", "auc")} if len(betas) else {})
    return account({k: t.round(3) for k, t in tables.items()}, results, list(Setting._fields))


def _uses_em(method: str) -> bool:
    return "preset" in METHODS[method] and "inference" not in METHODS[method]


def _digest(trips: Trips, known: Trips | None) -> str:
    tables = [*(to_tables(trips) | {"visits": trips.to_frame()}).values()]
    tables += [] if known is None else [known.to_frame()]
    return hashlib.sha256("".join(table.to_csv() for table in tables).encode()).hexdigest()[:10]


def _subset(trips: Trips, subset: int) -> Trips:
    """All for 0. Else a quarter of the days, where those are known, or of the trips."""
    day = np.arange(len(trips)) if trips.times is None else trips.times[:, 0] // DAY
    if not np.isfinite(day).all() or len(np.unique(day % SUBSETS)) < SUBSETS:
        day = np.arange(len(trips))
    return trips.take(np.flatnonzero(day % SUBSETS == subset - 1)) if subset else trips


def _training(
    real: Trips, known: Trips | None, setting: Setting, seed: int
) -> tuple[Trips, np.ndarray]:
    """The trips to fit, and which of them are good."""
    # Planted trips are no shorter than most real ones, so that length alone tells little.
    least, seed = int(np.quantile([len(path) for path in real], 0.1)), seed + setting.subset
    real = _subset(real, setting.subset)
    if known is None:
        simulator = TripSimulator(real.network, min_links=least, seed=seed)
        trips, kinds = simulator.plant(real, setting.share)
        return trips, kinds == "honest"
    known = _subset(known, setting.subset)
    order = np.random.default_rng(seed).permutation(len(known))
    bad = known.take(order[: round(setting.share * len(real))])
    good = real.take(np.arange(len(bad), len(real)))
    times = None if good.times is None or bad.times is None else np.vstack([good.times, bad.times])
    trips = Trips(real.network, [*good.ids, *bad.ids], [*good, *bad], times=times)
    return trips, np.arange(len(trips)) < len(good)


def _fit(
    out: Path,
    *,
    real: Trips,
    held: Trips,
    known: Trips | None,
    setting: Setting,
    walk: bool,
    seed: int,
) -> None:
    trips, good = _training(real, known, setting, seed)
    options: dict[str, Any] = METHODS[setting.method] | {"beta": setting.beta_squared**0.5 or None}
    if _uses_em(setting.method) and not walk:
        options["inference"] = CLIMBING
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = fit_routes(trips.network, trips, draws=100, seed=seed, **options)
    # The paper judges a trip by the mean likelihood of its actions at α = 1, as BIRL does.
    problem = Problem.of(held)
    if isinstance(fitted, MixtureRun):
        taken = fitted._scorer.option_log_probs(problem)[
            np.arange(len(problem.trip)), problem.actions
        ]
        likelihood = (
            pd.Series(np.exp(taken))[problem.is_step].groupby(problem.trip[problem.is_step]).mean()
        )
    else:
        likelihood = Scorer(fitted.tree["moves"].to_dataset(), "birl", 1.0).score(problem)[
            "reliability"
        ]
    nll = -np.log(likelihood)
    log_prob = fitted.score(held)["log_prob"]
    result = {
        "converged": fitted.converged,
        "median_nll": nll.median(),
        "mean_nll": nll.mean(),
        "log_prob": log_prob.mean(),
        "log_prob_se": log_prob.sem(),
        "nll": nll.round(4).tolist(),
    }
    if setting.share:
        result["auc"] = auc(fitted.trips["reliability"], good)
        result["length_ratio_auc"] = auc(-length_ratio(trips), good)
    write_result(out, result)


def _parts(results: pd.DataFrame) -> tuple[pd.DataFrame, ...]:
    subsets, betas = results["subset"] > 0, results["beta_squared"] > 0
    return results[~subsets & ~betas], results[subsets], results[betas]


def _wide(rows: pd.DataFrame, across: str, value: str) -> pd.DataFrame:
    table = rows.set_index(["method", across])[value].unstack(sort=False)
    if value == "auc":
        table.loc["length ratio"] = rows.groupby(across)["length_ratio_auc"].first()
    return table


def plot(results: pd.DataFrame) -> Figure:
    shares, subsets, betas = _parts(results)
    swept = shares["share"].nunique() > 1
    figure = Figure((11, 6 if swept else 3.4), layout="constrained")
    panels = figure.subplot_mosaic("aabbcc;dddeee" if swept else "abc")
    main = shares[shares["share"] == PLANTED]
    bins = np.linspace(0, np.quantile(np.concatenate([*main["nll"]]), 0.99), 25)
    for method, nll in zip(main["method"], main["nll"], strict=True):
        counts = np.histogram(nll, bins)[0]
        panels["a"].plot((bins[1:] + bins[:-1]) / 2, counts / len(nll), **style(method))
    panels["a"].set(title="Figure 4a: held-out trips", xlabel="NLL at α = 1", ylabel="share")
    for name, rows, across, value, title, label in (
        ("b", betas, "beta_squared", "auc", "Figure 4b: AUC", "β²"),
        ("c", subsets, "subset", "auc", "Figure 4c: AUC", "subset"),
        ("d", shares, "share", "log_prob", "Held-out log-probability per trip", "share bad"),
        ("e", shares[shares["share"] > 0], "share", "auc", "AUC", "share bad"),
    )[: len(panels) - 1]:
        for method, values in _wide(rows, across, value).iterrows():
            grey = {"color": "grey", "linestyle": ":", "label": method}
            panels[name].plot(values, marker=".", **(style(method) if method in METHODS else grey))
        panels[name].set(title=title, xlabel=label, xticks=rows[across].unique())
    figure.legend(*panels["c"].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    return figure
