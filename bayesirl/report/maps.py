"""Maps of a routes run. Each draws on some axes, or on new ones, and returns them."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from scipy import optimize

from bayesirl.data.network import ends_of
from bayesirl.decisions.best_route import Route
from bayesirl.errors import check_choice
from bayesirl.report.layout import by_link
from bayesirl.report.plots import new_axes
from bayesirl.report.subjects import WithRoads

# Each layer's label and colour map.
PREFERENCE = "preference"
LAYERS: dict[str, tuple[str, Any]] = {
    PREFERENCE: (
        "avoided beyond its length",
        LinearSegmentedColormap.from_list("", ["#0b4fa8", "#b9bec6", "#c4170c"]),
    ),
    "rate": ("cost per typical length", "viridis_r"),
    "cost": ("cost", "viridis_r"),
    "uncertainty": ("uncertainty: sd ÷ cost", "plasma_r"),
}
# A choice is odd if a reliable driver would make it less often than this.
ODD, MOST_ODD = 0.2, 4


def layers(run: WithRoads) -> pd.DataFrame:
    """What links can be coloured by. A very short link's cost is mostly that of its junction."""
    costs = run.costs.clip(lower=1e-6)
    rate = costs["mean"] / np.maximum(run.network.lengths, 0.25)
    # Every link has a junction, so what is usual for a length is more than a multiple of it.
    terms = np.column_stack([np.ones(len(costs)), run.network.lengths])
    weight = 1 / (run.network.lengths + 1)
    fitted = optimize.nnls(terms * weight[:, None], costs["mean"].fillna(0) * weight)[0]
    columns = {PREFERENCE: costs["mean"] / (terms @ fitted).clip(1e-6), "rate": rate}
    return pd.DataFrame(
        columns | {"cost": costs["mean"], "uncertainty": costs["sd"] / costs["mean"]}
    )


def scale(values: pd.Series) -> LogNorm:
    low, high = values.quantile([0.03, 0.97]).fillna(1)
    if values.name == PREFERENCE:  # So that grey is as usual, and a trifle is not a strong colour.
        high = max((high / low) ** 0.5, 1.25)
        low = 1 / high
    return LogNorm(low, max(high, 1.01 * low), clip=True)


def odd_turns(choices: pd.DataFrame) -> pd.DataFrame:
    """The least likely few of one trip's rows from `RouteRun.explain`, in driving order."""
    return choices[choices["probability"] < ODD].nsmallest(MOST_ODD, "probability").sort_index()


def plot_network(
    run: WithRoads,
    colour: Literal["rate", "cost", "uncertainty", "preference"] = "rate",
    axes: Axes | None = None,
) -> Axes:
    """Links by their cost per length, their cost, its uncertainty, or how far they are avoided.

    Each is drawn a little to its right, so that both directions of a street show. A network
    without coordinates is drawn as a schematic.
    """
    check_choice("colour", colour, LAYERS)
    axes, values, (label, colours) = axes or new_axes(), layers(run)[colour], LAYERS[colour]
    width = np.clip(50 / run.network.n_links**0.5, 0.3, 3)
    lines = LineCollection(
        by_link(_to_the_right(run.lines)), array=values, cmap=colours, norm=scale(values), lw=width
    )
    axes.add_collection(lines)
    bar = axes.figure.colorbar(lines, ax=axes, label=label, shrink=0.8, format="%.2g")
    bar.set_ticks([*np.geomspace(*lines.get_clim(), 4)])
    bar.minorticks_off()
    return _framed(axes, run.lines)


def plot_route(run: WithRoads, *routes: Route, axes: Axes | None = None) -> Axes:
    """Routes from `RouteRun.plan`."""
    axes = axes or new_axes()
    paths = [run.network.links.index.get_indexer(route.links) for route in routes]
    for i, (route, path) in enumerate(zip(routes, paths, strict=True)):
        label = f"mean cost {route.costs.mean():.1f}, sd {route.costs.std():.1f}"
        _draw(axes, run, path, f"C{i}", max(5 - 2.5 * i, 1.5), label)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), frameon=False, fontsize="small")
    return _among_streets(axes, run, np.concatenate(paths))


def plot_trip(
    run: WithRoads, trip: str, axes: Axes | None = None, choices: pd.DataFrame | None = None
) -> Axes:
    """A fitted trip beside the route expected between its ends, with its oddest turns numbered.

    `choices` is `run.explain(trip)`, if that is at hand.
    """
    axes, network, ends = axes or new_axes(), run.network, run.layout
    choices = (run.explain(trip) if choices is None else choices).loc[str(trip)]
    path = network.links.index.get_indexer(choices["link"])
    expected = run.expected_path(trip)
    _draw(axes, run, expected, "#9ecae1", 6, "expected")
    driven = _draw(axes, run, path, "#c0392b", 1.8, "driven")
    if (guessed := choices["probability"].isna().to_numpy()).any():
        # A filled link is one that was entered by a guess and left by another.
        filled = (guessed & np.append(False, guessed[:-1]))[driven.index]
        points = driven.where(pd.Series(filled, driven.index), axis=0).to_numpy()
        axes.plot(*points.T, color="white", linewidth=2, linestyle=(0, (1, 1)))
        axes.plot([], [], color="#c0392b", linewidth=1.8, linestyle=":", label="filled")
    axes.plot(*ends[path[0], 0], "o", color="black", label="start")
    axes.plot(*ends[path[-1], 1], "s", color="black", label="end")
    badge = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": "#c0392b"}
    for number, position in enumerate(odd_turns(choices).index, 1):
        place = ends[path[position - 1], 1]
        axes.annotate(str(number), place, ha="center", va="center", fontsize=8, bbox=badge)
    axes.legend(
        ncols=5,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        frameon=False,
        fontsize="small",
        columnspacing=0.7,
        handletextpad=0.4,
        handlelength=1,
    )
    return _among_streets(axes, run, np.append(path, expected))


def _draw(
    axes: Axes, run: WithRoads, path: np.ndarray, colour: str, width: float, label: str
) -> pd.DataFrame:
    """Returns the points that it drew, indexed by their link's place in the path."""
    points = run.lines.loc[path]
    step = np.arange(len(path)).repeat(np.bincount(run.lines.index)[path])
    points = _to_the_right(points.set_axis(step))
    axes.plot(
        *points.to_numpy().T, color=colour, linewidth=width, label=label, solid_capstyle="round"
    )
    return points


def _to_the_right(points: pd.DataFrame) -> pd.DataFrame:
    links = points.groupby(level=0)
    ahead, behind = (links.shift(step).to_numpy() for step in (-1, 1))
    xy = points.to_numpy()
    along = np.where(np.isnan(ahead), xy, ahead) - np.where(np.isnan(behind), xy, behind)
    right = along[:, ::-1] * [1, -1] / np.fmax(np.hypot(*along.T), 1e-12)[:, None]
    sizes = np.linalg.norm(np.diff(ends_of(points), axis=1), axis=-1)
    return points + 0.06 * np.median(np.nan_to_num(sizes)) * right


def _among_streets(axes: Axes, run: WithRoads, links: np.ndarray) -> Axes:
    _framed(axes, run.lines.loc[links])
    low, high = axes.viewLim.get_points()
    near = ((run.lines - (low + high) / 2).abs() < (high - low).max()).all(axis=1)
    lines = by_link(run.lines[near.groupby(level=0).transform("any")])
    streets = LineCollection(lines, colors="#d5d9de", linewidths=0.8, zorder=0)
    axes.add_collection(streets, autolim=False)
    return axes


def _framed(axes: Axes, lines: pd.DataFrame) -> Axes:
    points = lines.dropna().to_numpy()
    low, high = (points.min(0), points.max(0)) if len(points) else np.zeros((2, 2))
    extent = (high - low).max() or 1.0
    half = np.maximum((high - low) / 2, 0.35 * extent) + 0.06 * extent
    limits = (low + high)[:, None] / 2 + np.outer(half, [-1, 1])
    axes.set(xlim=limits[0], ylim=limits[1], aspect="equal")
    axes.set_axis_off()
    return axes
