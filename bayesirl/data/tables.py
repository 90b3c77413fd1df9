"""Read and write tables, keeping ids as text and remembering the row each value came from."""

import csv
import gzip
import os
import re
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from bayesirl.errors import InputError

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
MISSING = ("", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null")
TOTAL = r"(grand )?(totals?|sum):?"
HEADER_WITHIN = 50  # lines


@dataclass(frozen=True, eq=False)
class Table:
    """A table with tidy column names, whose columns are converted when they are asked for.

    Attributes:
        name: What messages call it: the file's path, if it has one.
        frame: The cells, indexed by position. Those of a text file are all stripped strings.
        rows: What the user calls each row: a line of the file, or a DataFrame's label.
        delimiter: That of a text file, which hints at its decimal mark.
        unit: What messages call a row.
    """

    name: str
    frame: pd.DataFrame
    rows: np.ndarray
    delimiter: str | None = None
    unit: str = "row"

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, column: str) -> bool:
        return column in self.frame.columns

    def take(self, positions: np.ndarray) -> "Table":
        """The rows at these positions, or under this mask."""
        frame = self.frame.iloc[positions].reset_index(drop=True)
        return replace(self, frame=frame, rows=self.rows[positions])

    def error(self, cause: str, position: int | np.integer | None = None) -> InputError:
        """An error about the whole table, or about the row at this position."""
        place = "" if position is None else f", {self.unit} {self.rows[position]}"
        return InputError(f"{self.name}{place}: {cause}")

    def refuse(self, bad: np.ndarray | pd.Series, column: str, cause: str) -> None:
        """Raise "<column> '<value>' <cause>" at the first row that is `bad`, if any is."""
        if bad.any():
            at = np.argmax(np.asarray(bad))
            value = as_text(self.frame[column].iloc[[at]]).iloc[0]
            subject = f"{column} {value[:60]!r}" if value else column
            raise self.error(f"{subject} {cause}", at)

    def find(self, *names: str) -> str:
        """The first of these columns that the table has; it must have one."""
        for name in names:
            if name in self:
                return name
        found = ", ".join(map(repr, self.frame.columns[:20]))[:300]
        raise self.error(f"no column named {' or '.join(map(repr, names))}; found {found}")

    def text(self, column: str) -> pd.Series:
        """A column as text, with "" for a blank."""
        values = self.frame[self.find(column)]
        return values if self.delimiter else as_text(values)

    def ids(self, column: str, *, blank: bool = False, unique: bool = False) -> pd.Series:
        """A column of ids as text, by default with repeats but without blanks."""
        ids, values = self.text(column), self.frame[column]
        if values.dtype.kind == "f":
            exact = 2.0 ** (24 if values.dtype.itemsize == 4 else 53)
            self.refuse(values.abs().fillna(0) > exact, column, "lost digits as a float; use text")
        self.refuse(ids.str.contains("\n", regex=False), column, "spans lines; check the quotes")
        if not blank:
            self.refuse(ids == "", column, "is blank")
            self.refuse(ids == "-", column, "is not an id; remove any row of units")
        if unique and (again := ids.duplicated()).any():
            first = self.rows[np.argmax(ids == ids[again].iloc[0])]
            self.refuse(again, column, f"is already used by {self.unit} {first}")
        return ids

    def numbers(self, column: str, *, missing: bool = False) -> np.ndarray:
        """A column of finite floats, with NaN for a missing one if those are allowed."""
        values, stray = self.try_numbers(column)
        self.refuse(stray, column, "is not a plain, finite number (no units or thousands marks)")
        if not missing:
            self.refuse(np.isnan(values), column, "is missing")
        return values

    def try_numbers(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """A column's finite numbers (NaN elsewhere), and which other cells are not just missing."""
        cells = self.frame[self.find(column)]
        stray = np.zeros(len(self), bool)
        if cells.dtype.kind in "biuf":
            values = cells.to_numpy(float, na_value=np.nan)
        else:
            text = self._with_decimal_points(column)
            try:
                values = pa.array(text).cast(pa.float64()).to_numpy()
            except pa.ArrowInvalid:
                truth = {"true": "1", "false": "0"}
                text = text.str.lower().str.replace("−", "-").replace(truth)
                plain = text.str.fullmatch(NUMBER)
                stray = ~(plain | text.isin(MISSING)).to_numpy()
                values = text.where(plain).astype(float).to_numpy()
        return np.where(np.isinf(values), np.nan, values), stray | np.isinf(values)

    def _with_decimal_points(self, column: str) -> pd.Series:
        """Turn decimal commas into points, refusing marks that may as well separate thousands."""
        text = self.text(column)
        usual = "," if self.delimiter == ";" else "."
        if usual == "." and not text.str.contains(",", regex=False).any():
            return text
        marked = {m: text.str.fullmatch(rf"[-+−]?\d*[{m}]\d+(?:[eE][-+]?\d+)?") for m in ".,"}
        mark = "," if marked[","].sum() > marked["."].sum() else "."
        grouped = text[marked[mark]].str.fullmatch(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
        if mark != usual and grouped.all():
            cause = f"is ambiguous; write numbers with {usual!r} for decimals and no thousands mark"
            self.refuse(marked[mark], column, cause)
        # Swapping the marks leaves any value with the column's other mark unreadable.
        return text if mark == "." else text.str.replace(".", "_").str.replace(",", ".")


def as_text(values: pd.Series) -> pd.Series:
    """Any column as stripped text: 7 and 7.0 are "7", and a missing value is ""."""

    def spell(value: Any) -> str:
        whole = isinstance(value, float | np.floating) and value.is_integer()
        return str(int(value) if whole else value)

    if isinstance(values.dtype, pd.StringDtype):
        return values.astype("str").fillna("").str.strip()
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, pa.ArrowException):  # Lists cannot be hashed.
        codes, distinct = pd.factorize(values.astype(object).map(spell, na_action="ignore"))
    spelled = pd.array([*(spell(value).strip() for value in distinct), ""], dtype="str")
    return pd.Series(spelled.take(codes), values.index, name=values.name)


def read_table(source: Source, expect: Collection[str] = (), name: str = "table") -> Table:
    """Read a DataFrame, a Parquet file, or delimited UTF-8 text that may be gzipped.

    Column names are put in lower case, with underscores for spaces. Blank rows are dropped, and
    a table with no others is an error.

    Args:
        source: The table or its path.
        expect: Column names that tell the header from any title above it. None is required.
        name: What messages call a DataFrame.
    """
    if isinstance(source, pd.DataFrame):
        labelled = source.index.dtype.kind in "iu" and source.index.name is None
        rows = source.index.to_numpy() if labelled else np.arange(len(source))
        table = Table(name, source, rows)
    elif not isinstance(source, str | os.PathLike):
        raise InputError(f"{name}: expected a path or a DataFrame, not {type(source).__name__}")
    elif Path(source).suffix.lower() in (".parquet", ".pq"):
        try:
            frame = pd.read_parquet(Path(source), dtype_backend="numpy_nullable")
        except (OSError, pa.ArrowException) as error:
            cause = error if Path(source).exists() else "no such file"
            raise InputError(f"{source}: cannot be read as Parquet: {cause}") from None
        table = Table(str(source), frame, np.arange(len(frame)) + 1)
    else:
        table = _parse(read_text(source), str(source), expect)
    return _tidy(table)


def read_text(path: str | os.PathLike[str]) -> str:
    """The text of a UTF-8 file, unzipped if its name ends in .gz."""
    opener: Any = gzip.open if Path(path).suffix.lower() == ".gz" else open
    try:
        with opener(Path(path).expanduser(), "rt", encoding="utf-8-sig") as file:
            return file.read()
    except UnicodeDecodeError as error:
        row = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, row {row}: not UTF-8 text; save it as UTF-8 (CSV)") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read: {cause}") from None


def column_name(header: object) -> str:
    """A header as the readers know it: `From Link` is `from_link`."""
    return "_".join(str(header).lower().split())


def _find_header(text: str, expect: Collection[str]) -> tuple[int, str, list[str]]:
    """The line, delimiter and cells that hold most of the expected names; the first, if tied."""
    candidates = []
    for number, line in enumerate(text[: 2**22].split("\n", HEADER_WITHIN)[:HEADER_WITHIN]):
        for delimiter in ",;\t|":
            with suppress(csv.Error):  # A cell too long to be a name.
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                names = {column_name(cell) for cell in cells} - {""}
                score = len(names & set(expect)), min(len(names), 2), -number, len(cells)
                candidates.append((score, (number, delimiter, cells)))
    return max(candidates, key=lambda candidate: candidate[0], default=(0, (0, ",", [])))[1]


def _parse(text: str, name: str, expect: Collection[str]) -> Table:
    if "\0" in text:
        raise InputError(f"{name}: not UTF-8 text; save it as UTF-8 (CSV)")
    start, delimiter, header = _find_header(text, expect)
    if not "".join(header).strip():
        raise InputError(f"{name}: no header row; the file is empty or is not a table")
    # The blank row added here goes missing if a quote is left open.
    body = ("".join(text.split("\n", start + 1)[start + 1 :]) + "\n\n").encode()
    odd: list[Any] = []

    def skip_if_blank(row: Any) -> str:
        odd.append(row)
        return "error" if row.text.replace(delimiter, "").strip() else "skip"

    keys = [str(i) for i in range(len(header))]
    try:
        cells = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=keys, use_threads=False, block_size=2**26),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip_if_blank,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_string())),
        ).to_pandas()
    except pa.ArrowInvalid as error:
        if not odd or "columns" not in str(error):
            raise InputError(f"{name}: cannot be read as a table; check the quotes") from None
        row = odd[-1]
        offset = (b"\n" + body).find(f"\n{row.text.rstrip(chr(10))}\n".encode())
        line = start + 2 + body.count(b"\n", 0, offset)
        raise InputError(
            f"{name}, row {line}: {row.actual_columns} cell(s), but the header has "
            f"{len(header)}; look for a missing or extra {delimiter!r}, or an unclosed quote"
        ) from None

    rows = np.delete(np.arange(len(cells) + len(odd)), [row.number - 1 for row in odd]) + start + 2
    if body.count(b"\n") != len(cells) + len(odd):  # Some quoted cells span lines.
        breaks = np.sum([cells[key].str.count("\n") for key in keys], axis=0)
        rows += np.cumsum(breaks) - breaks
    if (cells.iloc[-1] != "").any():
        raise InputError(f"{name}, row {rows[-1]}: a quote is opened and never closed")
    cells = cells.apply(lambda column: column.str.strip())
    # Files joined end to end repeat their header.
    keep = (cells != [cell.strip() for cell in header]).any(axis=1).to_numpy()
    return Table(name, cells.set_axis(header, axis=1), rows, delimiter).take(keep)


def _tidy(table: Table) -> Table:
    """Name the columns, and drop blank rows and the columns that carry nothing."""
    frame = table.frame.set_axis([column_name(header) for header in table.frame.columns], axis=1)
    levels = [n for n in frame.index.names if n is not None and column_name(n) not in frame]
    frame = frame.reset_index(levels).rename(columns=column_name) if levels else frame
    filled = (frame != "" if table.delimiter else frame.notna()).to_numpy(bool)
    unnamed = np.array([bool(re.fullmatch(r"(unnamed:_\d+)?", n)) for n in frame.columns], bool)
    # An unnamed first column is the row numbers that pandas and R write.
    for i in np.flatnonzero(unnamed & filled.any(axis=0)):
        if i > 0:
            raise table.error(f"column {i + 1} has a value but no name", filled[:, i].argmax())
    frame = frame.loc[:, ~unnamed]
    if frame.columns.has_duplicates:
        raise table.error(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    table = replace(table, frame=frame).take(filled[:, ~unnamed].any(axis=1))
    if not len(table):
        raise table.error("there are no rows of data")
    _refuse_totals(table)
    return table


def _refuse_totals(table: Table) -> None:
    """A last row that is called a total, and adds up, would otherwise be a link or an episode."""
    last = table.frame.iloc[-1].dropna()
    if len(table) > 2 and any(re.fullmatch(TOTAL, str(cell), re.I) for cell in last):
        for column in last.index:
            *rest, total = table.try_numbers(column)[0]
            if total and np.isclose(np.nansum(rest), total, rtol=1e-3):
                raise table.error("this is a row of totals; remove it", len(table) - 1)


def write_table(frame: pd.DataFrame, target: str | os.PathLike[str] | IO[str]) -> None:
    """Write CSV without the index, with an apostrophe before text that would run as a formula."""

    def defuse(cells: pd.Series) -> pd.Series:
        if cells.dtype.kind in "biufmM":
            return cells
        text = cells.astype("str")
        formula = text.str.match(r"\s*[-+=@]") & ~text.str.fullmatch(NUMBER)
        # A bare carriage return is not quoted, and would start a row of its own.
        return text.mask(formula, "'" + text).str.replace(r"\r\n?", "\n", regex=True)

    safe = pd.DataFrame({i: defuse(cells) for i, (_, cells) in enumerate(frame.items())})
    header = list(defuse(pd.Series(frame.columns, dtype=object)))
    safe.to_csv(target, header=header, index=False, lineterminator="\n")
