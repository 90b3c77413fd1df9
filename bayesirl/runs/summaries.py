"""Means, sds and central 90% intervals of a posterior's variables."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesirl.errors import check_choice


def of(posterior: xr.Dataset, variable: str) -> pd.DataFrame:
    check_choice("the variable", variable, list(posterior.data_vars))
    values, over = posterior[variable].astype(float), ["chain", "draw"]
    lower, upper = (
        values.quantile(p, over, skipna=False).drop_vars("quantile") for p in (0.05, 0.95)
    )
    columns = {"mean": values.mean(over), "sd": values.std(over), "lower": lower, "upper": upper}
    table = xr.Dataset(columns)
    return (table if table.dims else table.expand_dims(name=[variable])).to_dataframe()


def of_draws(draws: pd.DataFrame) -> pd.DataFrame:
    """The same for a table with a column for each draw."""
    rows = [(row.mean(), row.std(), *np.quantile(row, [0.05, 0.95])) for row in draws.to_numpy()]
    return pd.DataFrame(rows, draws.index, ["mean", "sd", "lower", "upper"], float)


def of_all(posterior: xr.Dataset) -> pd.DataFrame:
    """With rows such as `weight[x]`."""
    tables = []
    for name in map(str, posterior.data_vars):
        table = of(posterior, name)
        if posterior[name].ndim > 2:
            labels = table.index.to_frame().astype("str").to_numpy()
            table.index = pd.Index([f"{name}[{', '.join(label)}]" for label in labels])
        tables.append(table)
    return pd.concat(tables).rename_axis("variable")
