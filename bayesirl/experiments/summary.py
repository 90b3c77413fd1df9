"""What the experiments' tables and plots share."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import stats


def write_result(out: Path, result: Mapping[str, Any]) -> None:
    text = json.dumps(result, indent=2, default=lambda value: value.tolist())
    (out / "result.json").write_text(text, encoding="utf-8")


def read_result(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "result.json").read_text(encoding="utf-8"))


def half_width(values: pd.Series) -> float:
    """Of the 90% Student-t interval for the mean over seeds."""
    return stats.t.ppf(0.95, values.count() - 1) * values.sem()


def interval(values: pd.Series, digits: int = 0) -> str:
    if len(values := values.dropna()) < 2:
        return "".join(f"{value:.{digits}f}" for value in values)
    return f"{values.mean():.{digits}f} ± {half_width(values):.{digits}f}"


def account(tables: dict[str, pd.DataFrame], results: pd.DataFrame, keys: list[str]) -> str:
    """Titled tables as text, and then the `keys` of any fit that did not converge."""
    if len(failed := results[results["converged"].eq(False)]):
        tables = tables | {"These fits did NOT converge": failed[keys]}
    return "\n\n".join(f"{title}:\n{table.to_string()}" for title, table in tables.items())
