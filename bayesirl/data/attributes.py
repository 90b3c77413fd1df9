"""Read the attributes of links and turns as numbers, categories or labels."""

import ast
import logging
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesirl.data.directions import DIRECTION
from bayesirl.data.features import IDENTIFIER
from bayesirl.data.outliers import wild_values
from bayesirl.data.tables import Table, as_text
from bayesirl.errors import InputError

log = logging.getLogger(__name__)

# Codes that are written in digits, and are no quantity. OSMnx writes `u_original` and the like.
LABEL = re.compile(
    r"(.*_)?(zip|post(al)?)_?(code)?(_.*)?|(u|v|osmid)_original|osm_?(way|node)"
    r"|(link|edge|way|road|route|street|seg(ment)?|node)_?(id|no|nr|num(ber)?|code)"
)
ONLY_TEXT_KEEPS = r"0\d+|-?\d{16,}"
GROUPED_DIGITS = r"[-+]?\d{1,3}(?:[.,'’ \xa0]\d{3})+(?:[.,]\d+)?"

KM_PER_HOUR = {"km/h": 1, "kmh": 1, "kph": 1, "kmph": 1, "mph": 1.609344, "knots": 1.852}
METRES = {"m": 1, "ft": 0.3048, "'": 0.3048}
# OpenStreetMap allows units and words in these tags, as in `25 mph` and `RO:urban`.
FREE_TEXT: dict[str, dict[str, float]] = {
    r"max_?speed([_:].*)?|speed_?limit(_mph|_kp?m?h)?": KM_PER_HOUR,
    r"(est_|max)?width|maxheight": METRES,
    r"lanes([_:](for|back)ward)?": {},
}


def read_attributes(
    table: Table, skip: Collection[str], measures: Collection[str]
) -> dict[str, Any]:
    """Each other column as floats or as text. `measures` must be numbers."""
    columns = (column for column in table.frame.columns if column not in skip)
    return {column: _attribute(table, column, column in measures) for column in columns}


def name_wild_values(table: Table, attributes: pd.DataFrame, rows: np.ndarray) -> None:
    """Say which numbers the features will set apart. `rows` are their positions in the table."""
    for column, values in attributes.select_dtypes(float).items():
        if (wild := wild_values(values.to_numpy())).any():
            cause = (
                f"{column} {values.iloc[wild.argmax()]:g} is far from the rest, or is a code for "
                f"missing; {wild.sum()} such value(s) are kept off the column's scale"
            )
            log.warning("%s", table.error(cause, rows[wild.argmax()]))


def _attribute(table: Table, column: str, is_measure: bool) -> pd.Series:
    cells = table.frame[column]
    if IDENTIFIER.fullmatch(column) or LABEL.fullmatch(column):
        if cells.dtype == object:
            plain = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells]
            cells = pd.Series(plain, dtype=object)
        return _blank_as_missing(as_text(cells))
    units = next((u for tag, u in FREE_TEXT.items() if re.fullmatch(tag, column)), None)
    if cells.dtype.kind in "bf" or (cells.dtype.kind in "iu" and not (cells.abs() > 2**53).any()):
        flat = table
    else:
        # With a row for each element of a list, a tag is judged like any other column.
        cells = _elements(cells, split=units is not None)
        flat = replace(table, frame=cells.to_frame(), rows=table.rows[cells.index])
    if is_measure:
        values = flat.numbers(column, missing=True)
    elif units is not None:
        values = _quantities(flat, column, units)
    elif (found := _numbers_if_mostly(flat, column)) is not None:
        values = found
    else:
        text = _blank_as_missing(flat.text(column).str.normalize("NFC")).sort_values()
        return text[~text.index.duplicated()].sort_index()
    # Sorted, so that rounding cannot depend on a list's order.
    return pd.Series(values, cells.index).sort_values().groupby(level=0).mean()


def _blank_as_missing(text: pd.Series) -> pd.Series:
    return text.mask(text == "")


def _elements(cells: pd.Series, split: bool) -> pd.Series:
    """Spread out lists, real or written as `['a', 'b']`, repeating the index."""

    def parse(cell: Any) -> Any:
        if isinstance(cell, str) and cell.startswith("[") and cell.endswith("]"):
            try:
                return ast.literal_eval(cell)
            except ValueError, SyntaxError, TypeError:
                # Bare words, as in [a, b] or [1, nan].
                return [item.strip(" '\"") for item in cell[1:-1].split(",")]
        return cell

    parsed = pd.Series([parse(cell) for cell in cells.tolist()], dtype=object, name=cells.name)
    text = as_text(parsed.explode())
    if split and text.str.contains("[;|]").any():  # OpenStreetMap's own lists: `30;50`.
        return as_text(text.str.split("[;|]").explode())
    return text


def _quantities(table: Table, column: str, units: dict[str, float]) -> np.ndarray:
    """Numbers in the unit that ends the column's name, or else OpenStreetMap's; NaN for a word."""
    values, stray = table.try_numbers(column)
    if not stray.any():
        return values
    parts = table.text(column)[stray].str.lower().str.extract(r"^(\d+(?:[.,]\d+)?)\s*(\D*)$")
    own = units.get(column.rpartition("_")[2], 1)
    factors = {unit: size / own for unit, size in units.items()} | {"": 1}
    values[stray] = parts[0].str.replace(",", ".").astype(float) * parts[1].map(factors)
    _read_as_missing(table, column, stray & np.isnan(values), "is not a number")
    return values


def _numbers_if_mostly(table: Table, column: str) -> np.ndarray | None:
    """A column's numbers, or None if it is a column of text."""
    values, stray = table.try_numbers(column)
    is_text = table.frame[column].dtype.kind not in "biuf"
    if is_text and _is_code(table.text(column)):
        return None
    if not stray.any():
        return values
    grouped = stray & table.text(column).str.fullmatch(GROUPED_DIGITS).to_numpy()
    if column in DIRECTION or np.isfinite(values).sum() + grouped.sum() < (stray & ~grouped).sum():
        return None
    cause = "is not a plain number, though this is a column of numbers"
    if table.unit == "row":
        table.refuse(stray, column, cause)
    _read_as_missing(table, column, stray, cause)
    return values


def _is_code(text: pd.Series) -> bool:
    """Whether a float would change most values, or any by a leading zero."""
    lost = text[text.str.fullmatch(ONLY_TEXT_KEEPS)]
    return lost.str.startswith("0").any() or 2 * len(lost) > (text != "").sum()


def _read_as_missing(table: Table, column: str, bad: np.ndarray, cause: str) -> None:
    try:
        table.refuse(bad, column, cause)
    except InputError as error:
        log.warning("%s; %d such value(s) read as missing", error, bad.sum())
