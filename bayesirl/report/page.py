"""A run as one offline HTML page. Its templates read whatever they need of the run."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from bayesirl.report import maps, plots
from bayesirl.report.layout import by_link

SHOWN, DRAWN, SHADES = 15, 6, 32
PLOTTED, MOST_ROWS = 8, 200


def trips_report(run: Any) -> str:
    outputs = run.outputs()
    noun, drivers = "cost" if "costs" in outputs else "reward", outputs.get("drivers")
    # A fit that failed must still be saved, with its verdict.
    usable = np.isfinite(run.moves).all() and run.trips["reliability"].notna().all()
    check = run.predictive_check() if usable else None
    return _render(
        "trips.html",
        run,
        noun=noun,
        estimates=outputs[f"{noun}s"],
        rejected=outputs.get("rejected", pd.DataFrame()),
        roads=_roads(run) if usable and noun == "cost" else None,
        shares=outputs.get("behaviours"),
        metres=outputs.get("metres"),
        drivers=drivers,
        drivers_plot=_rows(plots.plot_reliability, drivers) if usable else None,
        check=check,
        check_plot=None if check is None else _picture(partial(plots.plot_predictive_check, check)),
    )


def ranks_report(run: Any) -> str:
    field, calibration, raters = map(run.tables.get, ("field", "calibration", "raters"))
    pictures = {}
    if np.isfinite(run.returns["mean"]).all():
        pictures["returns"] = _rows(plots.plot_returns, run, len(run.returns))
        pictures["raters"] = _rows(plots.plot_reliability, raters)
        if field is not None:
            colours = [name for name in plots.LABELS if field[name].fillna(0).any()]
            panels = [partial(plots.plot_reward_field, field, name) for name in colours]
            pictures["field"] = _picture(*panels, width=3.4 * len(panels), height=3)
        if calibration is not None:
            pictures["calibration"] = _picture(
                partial(plots.plot_calibration, calibration), width=4.5
            )
    return _render("ranks.html", run, doubted=_doubted(run), raters=raters, pictures=pictures)


def _doubted(run: Any) -> pd.DataFrame:
    log_likelihood = run.tree["log_likelihood"]["ranks"].astype(float).mean(["chain", "draw"])
    least = np.argsort(log_likelihood.values, kind="stable")[:SHOWN]
    doubted = run.tables["rankings"].iloc[least].filter(["rater"])
    doubted.insert(0, "order", [*map(run.rankings.describe, least)])
    return doubted.assign(log_likelihood=log_likelihood.values[least])


def leaderboard_report(run: Any) -> str:
    board, raters = run.board, run.tables.get("raters")
    return _render(
        "leaderboard.html",
        run,
        board=board,
        most=MOST_ROWS,
        matches=run.head_to_head(board.index[:PLOTTED]),
        raters=raters,
        doubted=_doubted(run) if "log_likelihood" in run.tree else None,
        raters_plot=_rows(plots.plot_reliability, raters),
        calibration=_picture(partial(plots.plot_calibration, run.tables["calibration"]), width=4.5),
    )


def model_report(run: Any) -> str:
    arrays = [
        str(name) for name, v in run.tree["posterior"].data_vars.items() if v.ndim > 2 and v.size
    ]
    terms = run.tree["log_likelihood"].data_vars if "log_likelihood" in run.tree else {}
    means = [pd.Series(dtype=float)]
    for name, values in terms.items():
        mean = values.mean(["chain", "draw"])
        least = mean.to_series().nsmallest(SHOWN) if mean.ndim else pd.Series([float(mean)], [""])
        means.append(least.set_axis([f"{name} {label}" for label in least.index]))
    surprising = pd.concat(means).nsmallest(SHOWN).rename_axis("observation")
    return _render(
        "model.html",
        run,
        summary=run.summary(),
        most=MOST_ROWS,
        observed={name: values[0, 0].size for name, values in terms.items()},
        variables={
            name: _rows(plots.plot_intervals, run.summary(name)) for name in arrays[:PLOTTED]
        },
        reliabilities={site: _rows(plots.plot_reliability, t) for site, t in run.sources.items()},
        surprising=surprising.to_frame("log_likelihood"),
    )


def _roads(run: Any) -> dict[str, Any]:
    worst = run.trips.nsmallest(DRAWN, "reliability")
    choices, links = run.explain(*worst.index), run.network.links
    names = links["name"].fillna("") if "name" in links else pd.Series("", links.index)
    names = names.astype("str").str.replace(r"^\['|'\]$", "", regex=True).str.replace("', '", ", ")
    driven = np.bincount(np.concatenate([*map(np.unique, run.data)]), minlength=len(links))
    return {
        "map": _map(run, names, driven),
        "schematic": run.network.points is None,
        "driven": np.mean(driven > 0),
        "names": names,
        "trips": [
            {
                "id": trip,
                "scores": scores,
                "picture": _picture(partial(maps.plot_trip, run, trip, choices=choices), width=3.8),
                "turns": maps.odd_turns(choices.loc[trip]),
            }
            for trip, scores in worst.iterrows()
        ],
    }


def _map(run: Any, names: pd.Series, driven: np.ndarray) -> dict[str, Any]:
    """What the page's script draws: the links that have a place, within a square of a million."""
    placed = np.isfinite(run.layout).all((1, 2))
    points = run.lines[placed[run.lines.index]]
    points = points - points.min()
    points = (1e6 * points / points.to_numpy().max(initial=1e-12)).astype(int)
    layers = {}
    for name, values in maps.layers(run).items():
        (label, colours), scale = maps.LAYERS[str(name)], maps.scale(values)
        palette = mpl.colormaps[colours](np.linspace(0.08, 1, SHADES))
        layers[name] = {
            "label": label,
            "palette": [*map(mpl.colors.to_hex, palette)],
            "limits": [f"{limit:.2g}" for limit in (scale.vmin, scale.vmax)],
            "shade": (scale(values[placed].values) * (SHADES - 1)).filled(0).astype(int).tolist(),
        }
    return {
        "lines": [line.tolist() for line in by_link(points) if len(line)],
        "id": names.index[placed].tolist(),
        "name": names[placed].tolist(),
        "trips": driven[placed].tolist(),
        "cost": run.costs.loc[placed, ["mean", "lower", "upper"]].round(3).values.tolist(),
        "layers": layers,
    }


def _render(template: str, run: Any, **content: Any) -> str:
    loader = PackageLoader("bayesirl.report")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["cell"] = _cell
    effects, posterior = run.effects.dropna(), run.tree["posterior"].data_vars
    scalars = [str(name) for name, values in posterior.items() if values.ndim == 2]
    return environment.get_template(template).render(
        run=run,
        shown=SHOWN,
        effects=effects,
        effects_plot=_rows(plots.plot_effects, run, len(effects)),
        parameters=pd.concat([pd.DataFrame(), *map(run.summary, scalars)]).rename_axis("parameter"),
        chains=_chains(run) if run.tree["posterior"].sizes["chain"] > 1 else None,
        **content,
    )


def _chains(run: Any) -> str:
    """ArviZ's traces of the few shared parameters, or else of the first of the rest."""
    import arviz_plots
    from matplotlib import pyplot

    posterior = run.tree["posterior"].to_dataset()
    posterior = posterior[[name for name in posterior if posterior[name].size]]
    first = {dim: 0 for dim in posterior.dims if dim not in ("chain", "draw")}
    chosen = posterior.isel(first, drop=True)[
        sorted(posterior, key=lambda n: posterior[n].size)[:6]
    ]
    shape = {"figsize": (10, 2 * -(-len(chosen) // 3)), "layout": "constrained"}
    with pyplot.ioff():
        tree = run.tree.from_dict({"posterior": chosen})
        drawn = arviz_plots.plot_trace(tree, backend="matplotlib", col_wrap=3, figure_kwargs=shape)
    pyplot.close(figure := drawn.viz["figure"].item())
    return _embedded(figure, "png")


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _rows(plot: Callable[..., Any], subject: Any, rows: int | None = None) -> str | None:
    """A plot that has a line for each row, if there are any."""
    if subject is None or not (rows := len(subject) if rows is None else rows):
        return None
    return _picture(partial(plot, subject), width=7, height=0.8 + 0.19 * min(rows, 30))


def _picture(*panels: Callable[..., Any], width: float = 6, height: float = 3.4) -> str:
    figure = Figure((width, height), layout="constrained")
    for draw, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        draw(axes=axes)
    return _embedded(figure, "svg")


def _embedded(figure: Figure, kind: str) -> str:
    """A data URL. In an SVG text stays text, so the browser finds a font for any script."""
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type")) if kind == "svg" else None
        figure.savefig(file := io.BytesIO(), format=kind, dpi=110, metadata=metadata)
    media = "svg+xml" if kind == "svg" else kind
    return f"data:image/{media};base64,{base64.b64encode(file.getvalue()).decode()}"
