"""Weights on encoded features, restated for one of a feature's own units and for one sd of it."""

from collections.abc import Callable

import pandas as pd
import xarray as xr

from bayesirl.data.features import feature_sds, feature_units
from bayesirl.data.network import RoadNetwork

STATISTICS = "mean", "sd", "lower", "upper"
COLUMNS = [f"{statistic}_per_{per}" for per in ("unit", "sd") for statistic in STATISTICS]


def no_effects() -> pd.DataFrame:
    return pd.DataFrame(columns=COLUMNS, dtype=float)


def effects(
    tree: xr.DataTree, summary: Callable[[str], pd.DataFrame], scales: pd.DataFrame
) -> pd.DataFrame:
    """See `Run.effects`."""
    tables = [no_effects()]
    for name, values in tree["posterior"].data_vars.items():
        if values.ndim == 3 and (dimension := str(values.dims[2])).endswith("feature"):
            weights = summary(str(name))
            own = scales.reindex([(dimension, feature) for feature in weights.index])
            per_unit = weights.div(own["unit"].to_numpy(), axis=0).add_suffix("_per_unit")
            per_sd = weights.mul(own["sd"].to_numpy(), axis=0).add_suffix("_per_sd")
            tables.append(pd.concat([per_unit, per_sd], axis=1).add_prefix(f"{name}: ", axis=0))
    return pd.concat(tables).rename_axis("effect")


def scale_table(rows: list[tuple[str, str, float, float]]) -> pd.DataFrame:
    """See `Run.feature_scales`."""
    types = {"dimension": "str", "feature": "str", "unit": float, "sd": float}
    return pd.DataFrame(rows, columns=[*types]).astype(types).set_index(["dimension", "feature"])


def route_scales(network: RoadNetwork) -> pd.DataFrame:
    units, sds = feature_units(network), feature_sds(network)
    return scale_table(
        [(kind, name, units[kind][name], sds[kind][name]) for kind in units for name in units[kind]]
    )
