import gzip
import io
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesirl.data.ids import find_ids
from bayesirl.data.tables import read_table, write_table
from bayesirl.errors import InputError

CLEAN = "link,length\n007,1.5\nNA,1200.25\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, ("link", "length"))

    return read


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (CLEAN, [2, 3]),
        (CLEAN.strip(), [2, 3]),
        ("\ufeff" + CLEAN, [2, 3]),
        (CLEAN.replace("\n", "\r\n"), [2, 3]),
        (CLEAN.replace("\n", "\r"), [2, 3]),
        (CLEAN.replace(",", "\t"), [2, 3]),
        (CLEAN.replace(",", ";"), [2, 3]),
        (CLEAN.replace(",", ";").replace(".", ","), [2, 3]),
        (CLEAN.replace(",", "\t").replace(".", ","), [2, 3]),
        (CLEAN.replace("\n", ",,\n"), [2, 3]),
        (' Link , LENGTH\n 007 , 1.5\n"NA","1200.25"\n', [2, 3]),
        ('link,length\n007,"1,5"\nNA,"1200,25"\n', [2, 3]),
        ("Link\nExported on Monday, 3 May\n\n" + CLEAN, [5, 6]),
        ("sep=,\n" + CLEAN, [3, 4]),
        ("\nlink,length\n\n007,1.5\n,\n  \n,,,\nNA,1200.25\n\n", [4, 8]),
        (",link,length\n0,007,1.5\n1,NA,1200.25\n", [2, 3]),
        ("link,length\n007,1.5\nlink,length\nNA,1200.25\n", [2, 4]),
    ],
)
def test_spreadsheet_forms_give_the_clean_result(read, content, rows):
    table = read(content)
    assert list(table.frame) == ["link", "length"]
    assert list(table.ids("link")) == ["007", "NA"]
    assert list(table.numbers("length")) == [1.5, 1200.25]
    assert list(table.rows) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "t.csv: no header row"),
        ("link,length\n\n", "t.csv: there are no rows"),
        ("link,length\na,1\n\nb,1,5\n", "t.csv, row 4: 3 cell\\(s\\), but the header has 2"),
        ("link,length\na,1,5\nb,2,5\n", "row 2: 3 cell"),
        ("link,length\na,1\nb\n", "row 3: 1 cell"),
        ('link,length\na,1\n"b,2\nc,3\n', "row 3: .* unclosed quote"),
        ('link,length\na,1\nb,"2\nc,3\n', "row 3: a quote is opened and never closed"),
        ('link,length\n"a,1\n"b,2\n', "row 2: link .* spans lines"),
        ('link,length,note\na,1,"x\ny"\nb,far,\n', "row 4: length 'far' is not a plain"),
        ("link,length,Length\na,1,2\n", "two columns are named 'length'"),
        ("link,length,\na,1,\nb,1,5\n", "row 3: column 3 has a value but no name"),
        ("edge,length\na,1\n", "no column named 'link'; found 'edge', 'length'"),
        ("link,length\n,1\n", "row 2: link is blank"),
        ("link,length\na,1\nb,1\na,1\n", "row 4: link 'a' is already used by row 2"),
        ("link,length\na,1\nb,NA\n", "row 3: length 'NA' is missing"),
        ("link,length\na,inf\n", "row 2: length 'inf' is not a plain, finite number"),
        ('link,length\na,5\nb,"1,234"\n', "row 3: length '1,234' is ambiguous"),
        ("link\tlength\na\t1,234\n", "row 2: length '1,234' is ambiguous"),
        ("link;length\na;5\nb;1.234\n", "row 3: length '1.234' is ambiguous"),
        ("link;length\na;2,5\nb;1.234\n", "row 3: length '1.234' is ambiguous"),
        ('link,length\na,2.5\nb,"1,234"\n', "row 3: length '1,234' is not a plain"),
        ("link,length\na,1\né,2\n".encode("cp1252"), "row 3: not UTF-8 text; save it as UTF-8"),
        ("link,length\n1.23457E+15,1\n", "row 2: link .* lost digits in a spreadsheet"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (CLEAN.encode("utf-16-le"), "save it as UTF-8"),
    ],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        table = read(content)
        table.ids("link", unique=True)
        table.numbers("length")


def test_numbers_as_they_are_typed(read):
    table = read("link;length\na;1,234\nb;−2\nc;1,5E+3\nd;\ne;#N/A\nf;TRUE\ng;+,5\n")
    expected = [1.234, -2, 1500, np.nan, np.nan, 1, 0.5]
    np.testing.assert_array_equal(table.numbers("length", missing=True), expected)


def test_gzip_and_parquet(read):
    assert list(read(gzip.compress(CLEAN.encode()), "t.csv.gz").ids("link")) == ["007", "NA"]
    frame = pd.DataFrame({"Link": pd.array([2**60 + 1, None], "Int64"), "length": [1.5, 2]})
    table = read(frame.to_parquet(), "t.parquet")
    assert list(table.ids("link", blank=True)) == [str(2**60 + 1), ""]
    assert list(table.numbers("length")) == [1.5, 2]


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.xlsx"])
def test_unreadable_files(read, tmp_path, name):
    with pytest.raises(InputError, match=f"{name}: cannot be read.*o such file"):
        read_table(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}: cannot be read"):
        read(CLEAN, name)


@pytest.mark.parametrize("dtype", [int, float, object, "Int64", "Float64", "category", "str"])
def test_whole_numbers_in_a_frame_are_ids_without_a_point(dtype):
    frame = pd.DataFrame({"link": pd.Series([7, 7975286429]).astype(dtype)})
    assert list(read_table(frame).ids("link")) == ["7", "7975286429"]


def test_ids_rounded_by_a_float_are_refused():
    frame = pd.DataFrame({"link": np.float32([7, 7975286429])}, index=[10, 20])
    with pytest.raises(InputError, match=r"links, row 20: link .* lost digits"):
        read_table(frame, name="links").ids("link")


def test_a_frame_is_left_alone_and_its_named_index_is_a_column():
    frame = pd.DataFrame({"Travel Time": ["3.0", 2]}, index=pd.Index([7.0, "x"], name="Link"))
    before = frame.copy()
    table = read_table(frame)
    assert list(table.ids("link")) == ["7", "x"]
    assert list(table.numbers("travel_time")) == [3, 2]
    pd.testing.assert_frame_equal(frame, before)


def test_formulas_are_written_as_text():
    ids = [
        "=1+1",
        "@x",
        "+a",
        "-f(1)",
        "-1+2",
        "-5",
        "-12#0",
        "-E3",
        "-1.5e3",
        "007",
        "<b>x</b>",
        "a=b",
        None,
    ]
    out = io.StringIO()
    write_table(pd.DataFrame({"=id": ids, "x": -0.5}), out)
    expected = ["'" + text for text in ids[:5]] + ids[5:-1] + [""]
    assert out.getvalue().splitlines() == ["'=id,x"] + [f"{text},-0.5" for text in expected]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.text('07.,;"#NAeé路 =@+', min_size=1).map(str.strip).filter(bool),
            st.floats(allow_nan=False, allow_infinity=False),
        ),
        min_size=1,
    )
)
def test_what_is_written_is_read_back_exactly(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round.csv"
    write_table(pd.DataFrame(rows, columns=["link", "length"]), path)
    table = read_table(path, ["link"])
    assert list(zip(table.ids("link"), table.numbers("length"), strict=True)) == rows


def test_readers_import_neither_jax_nor_networkx():
    code = (
        "import sys, bayesirl.data.read_network, bayesirl.data.read_trips;"
        "assert not {'jax', 'networkx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_row_of_totals_is_refused_and_an_id_of_that_name_is_not(tmp_path):
    (file := tmp_path / "links.csv").write_text("link;length\na;1,5\nb;2\nTotal;3,5\n")
    with pytest.raises(InputError, match="row 4: this is a row of totals"):
        read_table(file)
    file.write_text("link;length\na;1,5\nb;2\nTotal;4\n")
    assert len(read_table(file)) == 3


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_gives_the_sheet_with_the_expected_columns(tmp_path):
    links = [["Roads"], [], ["Link", "Length"], ["007", 1.5], [], ["NA", 1.234], [7, None]]
    path = workbook(tmp_path / "t.xlsx", notes=[["by", "me"]], empty=[], links=links)
    table = read_table(path, ("link", "length"))
    assert list(table.ids("link")) == ["007", "NA", "7"]
    np.testing.assert_array_equal(table.numbers("length", missing=True), [1.5, 1.234, np.nan])
    assert list(table.rows) == [4, 6, 7]
    with pytest.raises(InputError, match="sheets 'old' and 'new' could both be the table"):
        read_table(workbook(path, old=links, new=links), ["link"])
    with pytest.raises(InputError, match=r"row 2: link .* lost digits"):
        read_table(workbook(path, links=[["link"], [2**53 + 1]])).ids("link")


def test_ids_that_look_alike_are_one_id_spelled_as_at_first():
    typed = ["Jose\u0301", "Ana Ruiz", "Ana\xa0Ruiz", "Jos\xe9", "Ana Ruiz\u200b", "Jose"]
    ids = read_table(pd.DataFrame({"rater": typed})).ids("rater")
    assert list(ids) == [typed[i] for i in (0, 1, 1, 0, 1, 5)]
    assert list(find_ids(["Ana\xa0Ruiz", "Jos\xe9"], typed)) == [1, 0, 0, 1, 0, -1]
    assert list(find_ids(["7", "007"], ["００７"])) == [1]


@pytest.mark.parametrize("header", ["driver_id", "DriverID", "Driver Id", "id_driver", "taxi_id"])
def test_columns_are_recognised_or_named_as_ignored(read, caplog, header):
    table = read(f"link_id,link,{header},speed\n1,a,x,3\n").recognise("link", driver=["taxi"])
    assert (table.ids("link")[0], table.ids("driver")[0]) == ("a", "x")
    table.log_ignored(["link", "driver"])
    assert "ignoring the column(s) 'link_id', 'speed'" in caplog.text
