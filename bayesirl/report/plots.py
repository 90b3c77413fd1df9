"""Plots of a run's findings. Each draws on some axes, or on new ones, and returns them."""

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesirl.errors import InputError, check_choice
from bayesirl.report.subjects import WithEffects, WithReturns

Z_90 = 1.645
PER = {"sd": "standard deviation of the feature", "unit": "unit of the feature"}
LABELS = {"mean": "μ", "noise_sd": "noise sd", "posterior_sd": "posterior sd"}


def new_axes() -> Axes:
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def plot_effects(
    run: WithEffects, axes: Axes | None = None, most: int = 30, per: Literal["sd", "unit"] = "sd"
) -> Axes:
    """The `run.effects` that are largest per sd, with 90% intervals, per `sd` or per `unit`."""
    check_choice("per", per, PER)
    if (effects := run.effects.dropna(subset=f"mean_per_{per}")).empty:
        raise InputError("this run has no weights on features of known scale; see `run.summary`")
    size = effects["mean_per_sd"].abs().rank(method="first", ascending=False, na_option="bottom")
    effects = effects[size <= most]
    axes, rows = axes or new_axes(), np.arange(len(effects))
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.hlines(rows, effects[f"lower_per_{per}"], effects[f"upper_per_{per}"], linewidth=2)
    axes.plot(effects[f"mean_per_{per}"], rows, "o", markersize=4)
    return _labelled(axes, effects.index, f"log-odds per {PER[per]}, with 90% intervals")


def plot_intervals(summary: pd.DataFrame, axes: Axes | None = None, most: int = 30) -> Axes:
    """Draw rows of a `run.summary`. If there are too many, they are spread evenly by their mean."""
    if len(summary) > most:
        rows = np.linspace(0, len(summary) - 1, most).round().astype(int)
        summary = summary.sort_values("mean", ascending=False).iloc[rows]
    axes, rows = axes or new_axes(), np.arange(len(summary))
    axes.hlines(rows, summary["lower"], summary["upper"], linewidth=2)
    axes.plot(summary["mean"], rows, "o", markersize=4)
    return _labelled(axes, summary.index, "posterior mean, with its 90% interval")


def plot_reliability(table: pd.DataFrame, axes: Axes | None = None, most: int = 30) -> Axes:
    """The least reliable of `run.trips`, `run.drivers` or `run.raters`, beside the median."""
    axes, worst = axes or new_axes(), table["reliability"].nsmallest(most)
    axes.barh(np.arange(len(worst)), worst, color=np.where(worst < 0.5, "#c0392b", "C0"))
    axes.axvline(table["reliability"].median(), color="black", linewidth=1, linestyle=":")
    axes.set_xlim(0, 1)
    return _labelled(axes, worst.index, "reliability; the median of all is dotted")


def plot_predictive_check(check: pd.DataFrame, axes: Axes | None = None) -> Axes:
    """Draw `run.predictive_check()`."""
    axes, x = axes or new_axes(), np.arange(len(check))
    label, sets = "model, 99%", check.index.unique("choices")
    axes.vlines(x, check["lower"], check["upper"], color="#9ecae1", linewidth=10, label=label)
    axes.plot(x, check["mean"], "_", color="C0", markersize=10)
    for outside, style, label in (False, "ko", "observed"), (True, "rD", "observed, outside"):
        if (rows := check["outside"] == outside).any():
            axes.plot(x[rows], check["observed"][rows], style, markersize=4, label=label)
    axes.set_xticks(x, [f"{100 * edge:g}" for _, edge in check.index], fontsize="small")
    places = x.reshape(len(sets), -1)
    for start in places[1:, 0]:
        axes.axvline(start - 0.5, color="grey", linewidth=0.8)
    top = axes.secondary_xaxis("top")
    top.set_xticks(places.mean(1), sets, fontsize="small")
    top.tick_params(length=0)
    top.set_xlabel("choices in a trip")
    axes.set_yscale("symlog", linthresh=1, linscale=0.3)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="made by a reliable agent under this % of the time", ylabel="count")
    axes.set(
        xlim=(-0.5, len(x) - 0.5), ylim=(-0.3, 4 * check[["observed", "upper"]].max(axis=None))
    )
    axes.legend(framealpha=1, edgecolor="none", loc="upper center", ncols=3, fontsize="small")
    return axes


def plot_check(check: pd.DataFrame, axes: Axes | None = None) -> Axes:
    """Draw `run.check()`. Each row has a scale of its own, on which its figures are written."""
    axes, rows = axes or new_axes(), np.arange(len(check))
    ends = check[["observed", "lower", "upper"]]
    least, span = ends.min(axis=1), ends.max(axis=1) - ends.min(axis=1)
    at = check[[*ends, "mean"]].sub(least, axis=0).div(span.where(span > 0), axis=0).fillna(0.5)
    axes.hlines(rows, at["lower"], at["upper"], color="#9ecae1", linewidth=8, label="model, 99%")
    axes.plot(at["mean"], rows, "|", color="C0", markersize=8)
    for outside, style, label in (False, "ko", "observed"), (True, "rD", "observed, outside"):
        if (some := check["outside"] == outside).any():
            axes.plot(at["observed"][some], rows[some], style, markersize=5, label=label)
    _labelled(axes, check.index, "").set(xlim=(-0.05, 1.05), xticks=[])
    figures = ends.map(lambda x: f"{x:,.0f}" if abs(x) >= 1000 else f"{x:.3g}").to_numpy()
    right = axes.secondary_yaxis("right")
    right.set_yticks(rows, ["{} ({} to {})".format(*row) for row in figures], fontsize="small")
    for side in axes, right:
        side.tick_params(length=0)
        side.spines[:].set_visible(False)
    axes.legend(
        frameon=False, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, fontsize="small"
    )
    return axes


def plot_returns(run: WithReturns, axes: Axes | None = None, most: int = 30) -> Axes:
    """The returns of episodes spread evenly from the best to the worst, with 90% intervals.

    The thick one is for the mean return, and the thin one adds the noise of one ranking.
    """
    returns = run.returns.sort_values("mean", ascending=False).fillna({"posterior_sd": 0})
    returns = returns.iloc[np.unique(np.linspace(0, len(returns) - 1, most).round().astype(int))]
    axes, rows, mean = axes or new_axes(), np.arange(len(returns)), returns["mean"]
    total = np.hypot(returns["noise_sd"], returns["posterior_sd"])
    for sd, width, label in (total, 0.8, "with noise"), (returns["posterior_sd"], 3, "posterior"):
        axes.hlines(rows, mean - Z_90 * sd, mean + Z_90 * sd, linewidth=width, label=label)
    axes.plot(mean, rows, "o", color="black", markersize=3)
    axes.legend(frameon=False, loc="upper left")
    return _labelled(axes, returns.index, "return in log-odds, with 90% intervals")


def plot_calibration(table: pd.DataFrame, axes: Axes | None = None) -> Axes:
    """Draw `run.calibration(...)`, with bars of two standard errors."""
    axes = axes or new_axes()
    axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
    axes.errorbar(table["stated"], table["observed"], 2 * table["se"], fmt="o", clip_on=True)
    limits = max(table["stated"].min() - 0.15, 0), 1.02
    axes.set(xlabel="stated chance that the favourite wins", ylabel="share that it won")
    axes.set(xlim=limits, ylim=(min(limits[0], table["observed"].min() - 0.02), 1.02))
    return axes


def plot_reward_field(field: pd.DataFrame, colour: str = "mean", axes: Axes | None = None) -> Axes:
    """Draw a `reward_field`, coloured by one of its columns."""
    axes, (low, high) = axes or new_axes(), field[colour].quantile([0.02, 0.98])
    points = axes.scatter(
        field["pc1"],
        field["pc2"],
        c=field[colour],
        s=4 if len(field.drop_duplicates(["pc1", "pc2"])) > 300 else 40,
        rasterized=True,
        linewidths=0,
        cmap="viridis" if colour == "mean" else "magma_r",
        vmin=low,
        vmax=high,
    )
    axes.figure.colorbar(points, ax=axes)
    axes.set(title=LABELS.get(colour, colour), xlabel="first component", xticks=[], yticks=[])
    axes.set_ylabel("second component")
    return axes


def _labelled(axes: Axes, names: pd.Index, unit: str) -> Axes:
    # A name with dollar signs is not a formula.
    labels = [_short(str(name)) for name in names]
    axes.set_yticks(np.arange(len(names)), labels, parse_math=False, fontsize="small")
    axes.set(xlabel=unit, ylim=(len(names) - 0.3, -0.7))
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _short(name: str) -> str:
    name = "".join(c if c.isprintable() else " " for c in name)
    return name if len(name) <= 40 else f"{name[:19]}…{name[-20:]}"
