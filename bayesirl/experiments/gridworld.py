"""Figures 1 to 3 of the RBIRL paper, and its claims about the E-step."""

import warnings
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special, stats

from bayesirl.envs.gridworld import GridWorld
from bayesirl.errors import ConvergenceWarning
from bayesirl.experiments.methods import METHODS, checked, style
from bayesirl.experiments.metrics import auc, dcg
from bayesirl.experiments.runner import Cell, run_cells
from bayesirl.experiments.summary import account, half_width, interval, read_result, write_result
from bayesirl.fitting.fit_trips import PAPER_BETA, fit_mdp
from bayesirl.planning.tabular import optimal_q

SIZES = 6, 9, 12
# On a grid the paper's BIRL is the default one.
COMPARED = "rbirl", "gbirl", "birl", "rbirl-paper", "gbirl-paper"
# Each one's label and digits.
METRICS = {
    "mse": ("reward MSE", 1),
    "rescaled_mse": ("MSE after the best multiplier", 1),
    "dcg": ("DCG", 4),
    "ratio": ("reliability ratio", 2),
    "auc": ("AUC", 3),
}


def run(
    out: Path,
    sizes: Sequence[int] = SIZES,
    methods: Sequence[str] = COMPARED,
    seeds: Sequence[int] = range(10),
    trips: int = 500,
    scheduler: str | None = None,
    workers: int | None = None,
) -> str:
    """Run sizes × methods × seeds, write tables and plots to a folder, and return the tables."""
    keys = list(product(seeds, sorted(set(sizes)), checked(methods)))
    cells = [
        Cell(
            f"cells/grid-{size}-{trips}/seed-{seed}/{method}",
            partial(_fit, size=size, trips=trips, method=method, seed=seed),
        )
        for seed, size, method in keys
    ]
    run_cells(cells, out, scheduler, workers)
    results = pd.DataFrame(keys, columns=["seed", "size", "method"])
    results = results.join(pd.DataFrame([read_result(out / cell.name) for cell in cells]))
    results.drop(columns="auc_by_iteration").round(4).to_csv(out / "results.csv", index=False)
    plot(results).savefig(out / "gridworld.png", dpi=80)

    by_size = results.groupby(["size", "method"], sort=False)
    columns = {name: by_size[name].agg(interval, digits) for name, (_, digits) in METRICS.items()}
    tables = {"Means over seeds, with 90% intervals": pd.DataFrame(columns)}
    if {"rbirl", "gbirl"} <= set(methods):
        tables["RBIRL less GBIRL, paired by seed"] = _differences(results)
    if "rbirl-paper" in methods:
        effort = results[results["method"] == "rbirl-paper"].set_index("size")
        effort = effort.filter(regex="^samples|iterations$")
        tables["The paper's E-step"] = effort.groupby("size").agg(interval, 2)
    return account(tables, results, ["size", "method", "seed"])


def _fit(out: Path, *, size: int, trips: int, method: str, seed: int) -> None:
    world = GridWorld(size, seed)
    shown, alpha = world.simulate(trips, seed=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = fit_mdp(shown, draws=200, seed=seed, **METHODS[method])
    inner, good, reliability = ~world.mdp.terminal, alpha > 0.5, fitted.trips["reliability"]
    found, truth = fitted.rewards["mean"].to_numpy()[inner], world.rewards[inner]
    learned = fitted.moves.reward.mean(0).reshape(world.mdp.allowed.shape)
    result: dict[str, Any] = {
        "converged": fitted.converged,
        "mse": np.mean((found - truth) ** 2),
        "rescaled_mse": np.mean((found * (found @ truth) / (found @ found) - truth) ** 2),
        "dcg": dcg(optimal_q(world.mdp)[inner], optimal_q(world.mdp, learned)[inner]),
        "ratio": reliability[good].mean() / reliability[~good].mean(),
        "auc": auc(reliability, good),
        "auc_by_iteration": [],
    }
    if "em" in fitted.tree:
        result["auc_by_iteration"] = [
            auc(row, good) for row in fitted.tree["em"].dataset["reliability"]
        ]
    if method == "rbirl-paper":
        iterations = fitted.tree["em"].dataset["variational_iterations"].values
        result |= {
            "samples_within_10%": fitted.samples_needed(0.1, seed).mean(),
            "samples_within_25%": fitted.samples_needed(0.25, seed).mean(),
            "variational_iterations": iterations.mean(),
            "under_10_iterations": (iterations < 10).mean(),
        }
    write_result(out, result)


def _differences(results: pd.DataFrame) -> pd.DataFrame:
    each = results.set_index(["method", "size", "seed"])[list(METRICS)]
    presets = {"default": "", "paper": "-paper"}
    gains = pd.concat(
        {
            preset: each.loc[f"rbirl{suffix}"] - each.loc[f"gbirl{suffix}"]
            for preset, suffix in presets.items()
            if {f"rbirl{suffix}", f"gbirl{suffix}"} <= set(results["method"])
        },
        names=["preset"],
    ).groupby(["preset", "size"])
    return pd.DataFrame({name: gains[name].agg(interval, d) for name, (_, d) in METRICS.items()})


def plot(results: pd.DataFrame) -> Figure:
    figure = Figure((11, 6), layout="constrained")
    first, *panels, last = figure.subplots(2, 3).flat
    gamma = np.linspace(-4, 4, 401)
    logits = np.exp(-(gamma**2))[:, None] * [0, -4, -8, -12]
    prior = stats.laplace.pdf(gamma, 0, 1 / PAPER_BETA)
    likelihood = special.softmax(logits, 1)[:, 2]
    posterior = prior * likelihood / np.trapezoid(prior * likelihood, gamma)
    for curve, name, line in (
        (prior, "prior", "--"),
        (likelihood, "likelihood", "-."),
        (posterior, "posterior", "-"),
    ):
        first.plot(gamma, curve, line, color="black", linewidth=1, label=name)
    first.set(title="Figure 1: one bad action", xlabel="γ")
    first.legend(frameon=False, fontsize="small")

    for axes, name in zip(panels, ("mse", "dcg", "ratio", "auc"), strict=True):
        for method, rows in results.groupby("method", sort=False):
            found = rows.groupby("size")[name].agg(["mean", half_width])
            axes.errorbar(found.index**2, *found.to_numpy().T, marker=".", **style(method))
        axes.set(title=f"Figure 2: {METRICS[name][0]}", xlabel="states", xticks=found.index**2)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6)

    size = results["size"].max()
    for method, rows in results[results["size"] == size].groupby("method", sort=False):
        # A run that has converged stays where it ended.
        curves = pd.DataFrame([*rows["auc_by_iteration"]]).ffill(axis=1)
        if not curves.empty:
            x, mean, half = curves.columns + 1, curves.mean(), curves.agg(half_width)
            (line,) = last.plot(x, mean, **style(method))
            last.fill_between(x, mean - half, mean + half, color=line.get_color(), alpha=0.12, lw=0)
    last.set(title=f"Figure 3: AUC on {size**2} states", xlabel="EM iteration")
    return figure
