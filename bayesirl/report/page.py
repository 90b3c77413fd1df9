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

from bayesirl.report import plots
from bayesirl.report.findings import DRIVERS, Findings
from bayesirl.report.road_data import road_data

SHOWN, STREETS = 15, 8
PLOTTED, MOST_ROWS = 8, 200


def trips_report(run: Any) -> str:
    outputs = run.outputs()
    noun, drivers = "cost" if "costs" in outputs else "reward", outputs.get("drivers")
    # A fit that failed must still be saved, with its verdict.
    usable = np.isfinite(run.moves).all() and run.trips["reliability"].notna().all()
    check = run.predictive_check() if usable else None
    roads = _roads(run, outputs) if usable and noun == "cost" else {}
    return _render(
        "routes.html" if roads else "trips.html",
        run,
        noun=noun,
        estimates=outputs[f"{noun}s"],
        rejected=outputs.get("rejected", pd.DataFrame()),
        **roads,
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


def _roads(run: Any, outputs: dict[str, pd.DataFrame]) -> dict[str, Any]:
    """What the part for a manager reads."""
    fleet, fixes = Findings(run), outputs.get("fixes")
    driven = np.bincount(np.concatenate([*map(np.unique, run.data)]), minlength=run.network.n_links)
    return {
        "fleet": fleet,
        "drawing": road_data(run, fleet, driven),
        "covered": np.mean(driven > 0),
        "avoided": run.by_street.avoided(STREETS),
        "favoured": run.by_street.favoured(STREETS),
        "differences": run.by_street.by_group(STREETS // 2),
        "fixes": None if fixes is None else fixes["fixes"],
        "most_drivers": DRIVERS,
        "mostly_unexplained": run.mostly_unexplained,
    }


def templates() -> Environment:
    loader = PackageLoader("bayesirl.report")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["cell"] = _cell
    return environment


def _render(template: str, run: Any, **content: Any) -> str:
    effects, posterior = run.effects.dropna(), run.tree["posterior"].data_vars
    scalars = [str(name) for name, values in posterior.items() if values.ndim == 2]
    return (
        templates()
        .get_template(template)
        .render(
            run=run,
            shown=SHOWN,
            effects=effects,
            effects_plot=_rows(plots.plot_effects, run, len(effects)),
            parameters=pd.concat([pd.DataFrame(), *map(run.summary, scalars)]).rename_axis(
                "parameter"
            ),
            chains=_chains(run) if run.tree["posterior"].sizes["chain"] > 1 else None,
            **content,
        )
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
    return embedded(figure, "png")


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
    return embedded(figure, "svg")


def embedded(figure: Figure, kind: str) -> str:
    """A data URL. In an SVG text stays text, so the browser finds a font for any script."""
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type")) if kind == "svg" else None
        figure.savefig(file := io.BytesIO(), format=kind, dpi=110, metadata=metadata)
    media = "svg+xml" if kind == "svg" else kind
    return f"data:image/{media};base64,{base64.b64encode(file.getvalue()).decode()}"
