"""The tables and plots of the control experiment."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from bayesirl.experiments.methods import REWARDS
from bayesirl.experiments.summary import account, interval
from bayesirl.report.plots import LABELS, plot_reward_field

BASELINES = ["random", "mean_demonstration", "best_demonstration"]
OF_FITS = ["accuracy", "length_only_accuracy", "snippet_accuracy", "correlation"]
OF_FIELDS = ["noise_overlap", "posterior_overlap"]
COLOURS = {
    "true": "black",
    "t-rex": "C1",
    "published": "C4",
    "gr-irl": "C0",
    "gr-irl-mean": "C2",
    "risk-averse": "C5",
    "t-rex-default": "C3",
}


def write_summary(
    out: Path, results: pd.DataFrame, curves: pd.DataFrame, fields: dict[Any, pd.DataFrame]
) -> str:
    """Write `results.csv`, `curves.csv` and the plots; returns the tables as text."""
    results.round(3).to_csv(out / "results.csv", index=False)
    curves.round(2).to_csv(out / "curves.csv", index=False)
    plot_curves(results, curves).savefig(out / "curves.png", dpi=80)
    if fields:
        plot_fields(fields).savefig(out / "fields.png", dpi=70)
    return tables(results)


def tables(results: pd.DataFrame) -> str:
    each = results.set_index(["task", "seed", "reward"])
    returns = each["return"].unstack(sort=False)
    returns = each.xs("true", level="reward")[BASELINES].join(returns)
    learned = returns.columns.drop([*BASELINES, "true"])
    by_task = returns.groupby("task", sort=False)

    def means(table: pd.DataFrame) -> pd.DataFrame:
        columns = {
            task: rows.agg(interval, digits=int(returns.loc[task].abs().max(axis=None) < 200))
            for task, rows in table.groupby("task", sort=False)
        }
        return pd.DataFrame(columns)

    beaten = returns[learned].gt(returns["best_demonstration"], axis=0)
    fits = results[results["reward"] != "true"]
    # Some rewards share a fit.
    fits = fits.assign(reward=[REWARDS[name][0] for name in fits["reward"]])
    fits = fits.drop_duplicates(["task", "seed", "reward"])
    parts = {
        "True return, with 90% intervals over seeds": means(returns),
        "Median over seeds": by_task.median().T.round(1),
        "Seeds that beat the best demonstration": (
            beaten.groupby("task", sort=False).agg(lambda won: f"{won.sum()} of {len(won)}").T
        ),
        "Gain over the best demonstration, paired by seed": means(
            returns[learned].sub(returns["best_demonstration"], axis=0)
        ),
    }
    if "t-rex" in learned and len(learned) > 1:
        gains = returns[learned.drop("t-rex")].sub(returns["t-rex"], axis=0)
        parts["Gain over T-REX, paired by seed"] = means(gains)
    if {"gr-irl", "gr-irl-mean"} <= set(learned):
        gain = returns[["gr-irl"]].sub(returns["gr-irl-mean"], axis=0)
        parts["Gain from pessimism, paired by seed"] = means(gain)
    if len(fits):
        by_fit = fits.groupby(["task", "reward"], sort=False)[OF_FITS + OF_FIELDS]
        parts["Rewards, on episodes that they were not fitted to"] = by_fit.agg(interval, digits=2)
    return account(parts, results, ["task", "reward", "seed"])


def plot_curves(results: pd.DataFrame, curves: pd.DataFrame) -> Figure:
    """The true return during training: the mean over seeds, and their range."""
    tasks = results.groupby("task", sort=False)
    high = -(-len(tasks) // 4)
    wide = -(-len(tasks) // high)
    figure = Figure((max(3.4 * wide, 7), 0.6 + 2.7 * high), layout="constrained")
    for place, (task, shown) in enumerate(tasks, 1):
        axes = figure.add_subplot(high, wide, place)
        rows = curves[curves["task"] == task]
        for reward, points in rows.groupby("reward", sort=False):
            found = points.groupby("point").agg(
                {"step": "mean", "true_return": ["mean", "min", "max"]}
            )
            x, (mean, low, most) = found["step"]["mean"] / 1e6, found["true_return"].to_numpy().T
            axes.plot(x, mean, color=COLOURS[reward], label=reward)
            axes.fill_between(x, low, most, color=COLOURS[reward], alpha=0.12, linewidth=0)
        for name, style in ("best_demonstration", "--"), ("mean_demonstration", ":"):
            axes.axhline(shown[name].mean(), color="grey", ls=style, label=name.replace("_", " "))
        axes.set(title=task, xlabel="million steps")
    figure.supylabel("true return", fontsize="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def plot_fields(fields: dict[Any, pd.DataFrame]) -> Figure:
    figure = Figure((13, 2.5 * len(fields)), layout="constrained")
    panels = figure.subplots(len(fields), 4, squeeze=False)
    for row, (task, field) in zip(panels, fields.items(), strict=True):
        for axes, colour in zip(row, [*LABELS, "overlap"], strict=True):
            plot_reward_field(field, colour, axes).set(xlabel=None, ylabel=None)
        row[0].set_ylabel(task)
    return figure
