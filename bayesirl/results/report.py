"""A run as one offline HTML page."""

from typing import TYPE_CHECKING, Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

if TYPE_CHECKING:
    from bayesirl.results.ranks import RankRun
    from bayesirl.results.run import Run
    from bayesirl.results.trips import TripRun

SHOWN = 15


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def render(template: str, run: "Run", **content: Any) -> str:
    loader = PackageLoader("bayesirl.results")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["cell"] = _cell
    return environment.get_template(template).render(run=run, **content)


def shared_parameters(run: "Run") -> pd.DataFrame:
    """The summary of every variable that has a single value, or one for each feature."""
    tables = []
    for name, values in run.tree["posterior"].data_vars.items():
        if all(str(dim).endswith("feature") for dim in values.dims[2:]) and values.ndim <= 3:
            table = run.summary(str(name))
            tables.append(table if values.ndim == 2 else table.add_prefix(f"{name}: ", axis=0))
    return pd.concat(tables).rename_axis("parameter") if tables else pd.DataFrame()


def trips_report(run: "TripRun") -> str:
    outputs = run.outputs()
    estimates = outputs["costs" if "costs" in outputs else "rewards"]
    drivers = outputs.get("drivers")
    return render(
        "trips.html",
        run,
        trips=run.trips,
        suspicious=run.trips.nsmallest(SHOWN, "reliability"),
        drivers=None if drivers is None else drivers.nsmallest(SHOWN, "reliability"),
        rejected=outputs.get("rejected", pd.DataFrame()),
        parameters=shared_parameters(run),
        noun="cost" if "costs" in outputs else "reward",
        estimates=estimates.nlargest(SHOWN, "mean"),
        shown=SHOWN,
    )


def ranks_report(run: "RankRun") -> str:
    log_likelihood = run.tree["log_likelihood"]["ranks"].mean(["chain", "draw"]).to_numpy()
    parameters = shared_parameters(run)
    if run.info["settings"]["reward"] not in ("linear", "quadratic"):
        parameters = parameters[~parameters.index.str.startswith("weight: ")]
    return render(
        "ranks.html",
        run,
        rankings=run.tables["rankings"].assign(log_likelihood=log_likelihood.astype(float)),
        raters=run.tables.get("raters"),
        parameters=parameters,
        shown=SHOWN,
    )
