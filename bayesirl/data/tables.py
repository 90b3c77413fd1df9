"""Read and write tables, keeping ids as text and remembering the row each value came from."""

import logging
import os
import re
import secrets
import shutil
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesirl.data.cells import column_name, read_delimited, read_workbook, stem
from bayesirl.data.ids import one_spelling
from bayesirl.errors import InputError

log = logging.getLogger(__name__)

type Source = str | os.PathLike[str] | pd.DataFrame

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
MISSING = ("", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null")
TOTAL = r"(grand )?(totals?|sum):?"
FORMULA = r"\s*[-+=@]"
# Routing tools name a street's other direction -12#0 or -E3, which can call and fetch nothing.
SIGNED_ID = r"-[\w#.:-]*"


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

    def take(self, positions: np.ndarray) -> Table:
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

    def recognise(self, *names: str, **synonyms: Collection[str]) -> Table:
        """Rename the columns that stand for these ones, unless the table has them already.

        `recognise("trip", driver=["taxi"])` takes `trip_id` or `TripID` for `trip`; and for
        `driver` it takes `driver_id`, or failing that `taxi` or `taxi_id`.
        """
        wanted, renamed = dict.fromkeys(names, ()) | synonyms, {}
        for name, others in wanted.items():
            free = [c for c in self.frame.columns if c not in wanted and c not in renamed]
            found = [c for word in (name, *others) for c in free if stem(c) == stem(word)]
            if found and name not in self:
                renamed[found[0]] = name
                log.info("%s: reading %r as %r", self.name, found[0], name)
        return replace(self, frame=self.frame.rename(columns=renamed))

    def log_ignored(self, used: Collection[str]) -> None:
        """Name every other column, since its owner may think that the model sees it."""
        if ignored := [repr(column) for column in self.frame.columns if column not in used]:
            log.warning("%s: ignoring the column(s) %s", self.name, ", ".join(ignored))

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
        # Most ids recur, and searching each once is much quicker.
        distinct = pd.Series(ids.unique())
        if distinct.str.contains("\n", regex=False).any():
            self.refuse(ids.str.contains("\n"), column, "spans lines; check the quotes")
        if self.delimiter and distinct.str.contains(r"^'|E\+").any():
            rounded = ids.str.fullmatch(r"\d\.\d+E\+[1-9]\d")
            self.refuse(rounded, column, "lost digits in a spreadsheet; format the column as text")
            ids = ids.str.replace(f"^'({FORMULA})", r"\1", regex=True)  # Undo `write_table`.
        ids = one_spelling(ids)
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
    except TypeError, pa.ArrowException:  # Lists cannot be hashed.
        codes, distinct = pd.factorize(values.astype(object).map(spell, na_action="ignore"))
    spelled = pd.array([*(spell(value).strip() for value in distinct), ""], dtype="str")
    return pd.Series(spelled.take(codes), values.index, name=values.name)


def read_table(source: Source, expect: Collection[str] = (), name: str = "table") -> Table:
    """Read a DataFrame, a Parquet file, an .xlsx workbook, or delimited UTF-8 text (or .gz).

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
    elif Path(source).suffix.lower() in (".xlsx", ".xlsm"):
        table = Table(str(source), *read_workbook(source, expect))
    else:
        table = Table(str(source), *read_delimited(source, expect))
    return _tidy(table)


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
        formula = text.str.match(FORMULA) & ~text.str.fullmatch(f"{NUMBER}|{SIGNED_ID}")
        # A bare carriage return is not quoted, and would start a row of its own.
        return text.mask(formula, "'" + text).str.replace(r"\r\n?", "\n", regex=True)

    safe = pd.DataFrame({i: defuse(cells) for i, (_, cells) in enumerate(frame.items())})
    header = list(defuse(pd.Series(frame.columns, dtype=object)))
    safe.to_csv(target, header=header, index=False, lineterminator="\n")


def check_target(path: Path, overwrite: bool, inputs: Collection[Path | None]) -> None:
    """Refuse a file that cannot be written, or whose replacement would lose something."""
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: cannot write a file there")
    if path.suffix.lower() in (".xlsx", ".xlsm", ".gpx"):
        raise InputError(f"{path}: name a .csv or a .parquet file")
    if path.exists() and any(one and one.exists() and path.samefile(one) for one in inputs):
        raise InputError(f"{path} is one of the inputs; name another file")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists; use --overwrite to replace it")


def save_table(frame: pd.DataFrame, path: Path) -> None:
    """As Parquet or CSV, by its name. The file appears whole or not at all."""
    path = path.resolve()
    new = path.with_name(f".{secrets.token_hex(4)}-{path.name}")
    try:
        new.touch()
        if path.exists():
            shutil.copymode(path, new)
        if path.suffix.lower() in (".parquet", ".pq"):
            frame.to_parquet(new, index=False)
        else:
            write_table(frame, new)
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)
