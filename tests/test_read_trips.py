from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesirl.data.read_network import read_network
from bayesirl.data.read_trips import read_trips
from bayesirl.errors import InputError

# A ring a,b,c,d; a long chord e beside b,c; a loop o; parallel links p,q; an island z.
ROADS = ["aAB1", "bBC1", "cCD1", "dDA1", "eBD5", "oCC1", "pDE2", "qDE1", "rEF1", "zYZ1"]
NETWORK = read_network(pd.DataFrame(map(list, ROADS), columns=["link", "u", "v", "length"]))


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "trips.csv").write_text(text, encoding="utf-8")
        return read_trips(tmp_path / "trips.csv", NETWORK, **options)

    return read


def outcomes(trips):
    """Each trip's links as one word, or why it was rejected."""
    links = trips.network.links.index
    return {i: "".join(links[p]) for i, p in zip(trips.ids, trips, strict=True)} | trips.rejected


@pytest.mark.parametrize(
    ("kind", "given", "plain", "filled"),
    [
        ("link", "aabbbc", "abc", None),
        ("link", "booc", "booc", None),
        ("link", "abcdab", "abcdab", None),
        ("link", "abcda", "abcda", None),
        ("link", "aac", "position 3: gap: no turn from 'a' to 'c'", "abc"),
        ("link", "acr", "position 2: gap: no turn from 'a' to 'c'", "abcqr"),
        (
            "link",
            "abz",
            "position 3: gap: no turn from 'b' to 'z'",
            "position 3: 'z' is unreachable from 'b'",
        ),
        ("link", "a?b", "position 2: unknown link '?'", None),
        ("link", "a", "position 1: only one link", None),
        ("link", "aa", "position 1: only one link", None),
        ("link", " ", "no links", None),
        ("node", "AABCD", "abc", None),
        ("node", "BCCD", "boc", None),
        ("node", "ACD", "position 2: gap: no link leads from node 'A' to 'C'", "abc"),
        ("node", "CF", "position 2: gap: no link leads from node 'C' to 'F'", "cqr"),
        (
            "node",
            "ABZ",
            "position 3: gap: no link leads from node 'B' to 'Z'",
            "position 3: 'Z' is unreachable from 'B'",
        ),
        (
            "node",
            "CDE",
            "position 3: ambiguous: parallel links 'p', 'q' lead from node 'D' to 'E'",
            None,
        ),
        ("node", "A?", "position 2: unknown node '?'", None),
        ("node", "AB", "position 2: only one link", None),
        ("node", "A", "position 1: only one node", None),
    ],
)
@pytest.mark.parametrize("layout", ["rows", "text", "lists"])
def test_each_trip_is_read_or_rejected_on_its_own(kind, given, plain, filled, layout):
    good, whole = ("ab", "path") if kind == "link" else ("ABC", "nodes")
    frame = pd.DataFrame({"trip": ["2", "1", "0"], whole: map(list, [good, given, good])})
    if layout == "rows":
        frame = frame.explode(whole).rename(columns={whole: kind})
    elif layout == "text":
        frame[whole] = frame[whole].str.join(",")
    for fill_gaps, expected in [(False, plain), (True, filled or plain)]:
        trips = read_trips(frame, NETWORK, fill_gaps=fill_gaps)
        assert outcomes(trips) == {"2": "ab", "1": expected, "0": "ab"}
        assert trips.input_order == ["2", "1", "0"]


@pytest.mark.parametrize("fill_gaps", [False, True])
@pytest.mark.parametrize("column", ["link", "path", "node", "nodes"])
def test_every_trip_may_be_rejected(read, column, fill_gaps):
    trips = read(f"trip,{column},driver\n1,?,x\n2,,y\n", fill_gaps=fill_gaps)
    assert (trips.ids, trips.paths, list(trips.rejected)) == ([], [], ["1", "2"])


def test_interleaved_trips_keep_their_ids_and_a_blank_link_is_not_skipped(read):
    trips = read("trip,link\n007,a\n7,b\nNA,a\n007,b\nNA,b\n7,c\nNA,\n")
    assert outcomes(trips) == {"007": "ab", "7": "bc", "NA": "position 3: blank link"}


def test_a_long_gap_is_filled():
    network = read_network(nx.path_graph(100, nx.DiGraph))
    frame = pd.DataFrame({"trip": 1, "link": ["0-1-0", "98-99-0"]})
    np.testing.assert_array_equal(read_trips(frame, network, fill_gaps=True).paths, [range(99)])


def test_a_banned_turn_is_a_gap():
    turns = pd.DataFrame(pairwise("abcd"), columns=["from_link", "to_link"])
    network = read_network(NETWORK.links, turns=turns)
    trips = read_trips(pd.DataFrame({"trip": [1], "nodes": ["A B D"]}), network)
    assert trips.rejected == {"1": "position 3: gap: no turn from 'a' to 'e'"}
    bare = read_network(NETWORK.links[[]], turns=turns)
    with pytest.raises(InputError, match="given as nodes, but"):
        read_trips(pd.DataFrame({"trip": [1], "nodes": ["A B D"]}), bare)


@pytest.mark.parametrize("path", ["a b c", "a;b;c", "a|b|c", "a, b, c", "['a', 'b', 'c']"])
def test_paths_may_be_delimited_in_many_ways(read, path):
    assert outcomes(read(f'trip,path\n1,"{path}"\n')) == {"1": "abc"}


def test_a_mark_inside_an_id_does_not_split_it():
    links = pd.DataFrame({"link": ["High St", "a|b"], "u": [1, 2], "v": [2, 3]})
    trips = read_trips(pd.DataFrame({"trip": [1], "path": ["High St, a|b"]}), read_network(links))
    np.testing.assert_array_equal(trips.paths, [[0, 1]])


def test_fmm_output_where_a_failed_match_is_numbered_zero(read):
    trips = read("id;opath;cpath;mgeom\n0;;;LINESTRING()\n0;a,a,c;a,b,c;LINESTRING(0 0,1 1)\n")
    assert outcomes(trips) == {"0": "abc", "0 (row 2)": "no links"}


def test_two_paths_with_one_id_are_not_joined(read):
    assert outcomes(read("trip,path\n1,a b\n1,c d\n")) == {"1": "several rows have this id"}


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("seq", ["2", "10", "100"]),
        ("step", ["-1", "0", "1"]),
        ("time", ["999999999", "1000000000", "1000000000.5"]),
        ("time", ["9:59:00", "10:00:00", "10:00:01"]),
        ("time", ["23:59", "00:01", "00:02"]),
        ("time", ["11:59 AM", "12:01 PM", "1:00 PM"]),
        ("timestamp", ["2024-03-01T10:00+02:00", "2024-03-01T08:30Z", "2024-03-01 09:00:00Z"]),
        ("timestamp", ["31.01.2024 23:59", "01.02.2024 00:01", "01.02.2024 00:02"]),
        ("timestamp", ["1/2/2024 9:59", "1/2/2024 10:00", "1/2/2024 10:01"]),
        ("time", ["2024-03-05 08:15:59 UTC", "2024-03-05 08:16:00 UTC", "2024-03-05 09:00:00 UTC"]),
        ("time", ["29 Feb 2024 23:59", "1 Mar 2024 00:01", "March 1, 2024 1:00 PM"]),
        ("time", ["12/31/24 11:59:59.5 PM", "12/31/24 11:59:59.75 PM", "1/1/25 12:00:00 AM"]),
        ("time", ["2024/01/31 23:59", "2024/02/01 0:01", "2024/02/01 0:02"]),
        ("time", [f"Tue Mar 05 {clock} CET 2024" for clock in ("9:59:00", "10:00:00", "10:01:00")]),
        ("time", ["2024-10-27 02:59:00+02", "2024-10-27 02:00:00+01", "2024-10-27 02:01:00+01"]),
    ],
)
def test_shuffled_rows_are_sorted(read, column, values):
    first, second, third = values
    trips = read(f"trip;link;{column}\n1;c;{third}\n1;a;{first}\n1;b;{second}\n")
    assert outcomes(trips) == {"1": "abc"}


@pytest.mark.parametrize("column", ["seq", "time"])
def test_an_order_column_that_is_constant_in_a_trip_is_harmless(read, column):
    trips = read(f"trip,link,{column}\n1,a,01/02/24\n1,b,01/02/24\n2,b,\n2,c,\n3,c,5\n3,d,5\n")
    assert outcomes(trips) == {"1": "ab", "2": "bc", "3": "cd"}


def test_a_date_and_a_time_sort_together(read):
    trips = read("trip,link,date,time\n1,b,2024-01-02,00:01\n1,a,2024-01-01,23:59\n")
    assert outcomes(trips) == {"1": "ab"}


def test_times_that_are_durations_do_not_scramble_trips(read, caplog):
    assert outcomes(read("trip,link,time\n1,a,30\n1,b,12\n1,c,20\n")) == {"1": "abc"}
    assert "not sorting by 'time'" in caplog.text


def test_equal_times_keep_file_order_but_equal_sequence_numbers_do_not(read):
    rows = "\n1,c,2\n1,a,1\n1,b,1\n2,a,1\n2,a,1\n2,b,2\n"
    assert outcomes(read("trip,link,time" + rows)) == {"1": "abc", "2": "ab"}
    reason = "position 2: two links have the same sequence number"
    assert outcomes(read("trip,link,seq" + rows)) == {"1": reason, "2": "ab"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "trips.csv: no header row"),
        ("trip,link\n", "trips.csv: there are no rows"),
        ("trip,road\n1,a\n", "no column named 'link' or"),
        ("trip,link\n1,a\n,b\n", "trips.csv, row 3: trip is blank"),
        ("trip,link,seq\n1,a,1\n1,b,\n", "row 3: seq is missing"),
        ("trip,link,seq\n1,a,1\n1,b,two\n", "row 3: seq 'two'"),
        ("trip,link,time\n1,a,2024-01-01\n1,b,noon\n", "row 3: time 'noon' cannot be read"),
        ("trip,link,time\n1,a,01/02/2024\n1,b,02/01/2024\n", "row 2: .* day or month first"),
        ("trip,link,time\n1,a,13/02/2024\n1,b,02/14/2024\n", "row 2: .* cannot be read"),
        ("trip,link,time\n1,a,2024-01-01 08:00\n1,b,08:01\n", "row 3: .* has no date"),
        ("trip,link,time\n1,a,3 Nov 2024 1:59 EDT\n1,b,3 Nov 2024 1:01 EST\n", "row 3: .* zone"),
    ],
)
def test_faults_in_the_table_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_drivers(read):
    trips = read("trip,link,driver\n1,a,\n1,b,007\n2,a,x\n2,b,y\n3,a,\n3,b,\n4,a,\n4,b,\n")
    assert trips.drivers == ["007", "(unknown, trip 3)", "(unknown, trip 4)"]
    assert trips.rejected == {"2": "more than one driver: 'x', 'y'"}
    assert read("trip,link,driver\n1,a,\n1,b,\n").drivers is None
    assert read("trip,path,driver\n1,a,x\n2,a b,y\n").drivers == ["y"]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.integers(2, 30), min_size=1, max_size=5), st.integers(0, 99), st.booleans())
def test_shuffling_numbered_rows_changes_nothing(sizes, seed, timed):
    rng = np.random.default_rng(seed)
    walks = {str(i): ("abocd" * 7)[rng.integers(5) :][:size] for i, size in enumerate(sizes)}
    rows = [(trip, link, i) for trip, walk in walks.items() for i, link in enumerate(walk)]
    frame = pd.DataFrame(rows, columns=["trip", "link", "seq"]).sample(frac=1, random_state=rng)
    if timed:
        frame["time"] = pd.to_datetime(frame.pop("seq"), unit="s")
    trips = read_trips(frame, NETWORK)
    assert outcomes(trips) == walks
    assert trips.input_order == list(frame["trip"].unique())
    assert outcomes(read_trips(trips.to_frame(), NETWORK)) == walks


def test_columns_meant_for_the_model_are_used_or_named(read, caplog):
    trips = read("TripID,link_id,driver_id,taxi\n1,a,x,7\n1,b,x,7\n")
    assert (outcomes(trips), trips.drivers) == ({"1": "ab"}, ["x"])
    assert "ignoring the column(s) 'taxi'" in caplog.text


@pytest.mark.parametrize(
    ("text", "path", "filled"),
    [
        ("trip,nodes\n1,D A C D\n2,A B C\n", "dabc", [0, 1, 1, 0]),
        ("trip,path\n1,d a c d\n2,a b\n", "dabcd", [0, 0, 1, 0, 0]),
    ],
)
def test_filled_links_are_marked_and_counted(read, caplog, text, path, filled):
    trips = read(text, fill_gaps=True)
    assert f"1 gap(s) in 1 trip(s) were filled with {sum(filled)} link(s)" in caplog.text
    for found in trips, trips.take([0, 1]), read_trips(trips.to_frame(), NETWORK):
        assert outcomes(found) == {"1": path, "2": "ab"}
        assert [list(marks) for marks in found.filled] == [filled, [0, 0]]
