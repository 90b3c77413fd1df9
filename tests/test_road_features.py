import networkx as nx
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely

from bayesirl.data.features import feature_sds, feature_units, link_features, turn_features
from bayesirl.data.read_network import read_network
from bayesirl.errors import InputError
from bayesirl.report.export import new_graph, to_geojson


def ring(size, **attributes):
    ends = {"u": np.arange(size), "v": (np.arange(size) + 1) % size}
    return pd.DataFrame({"link": [f"e{i}" for i in range(size)], **ends, **attributes})


def test_units_turn_a_step_of_a_feature_into_one_of_its_attribute():
    speed, toll = np.tile([30, 50, 80, 50], 25), np.arange(100) == 1
    network = read_network(ring(100, speed=speed, toll=toll, kind=list("abaa") * 25))
    features, units = link_features(network), feature_units(network)["link_feature"]
    step = (features.iloc[1] - features.iloc[0]) * pd.Series(units)
    assert step.to_dict() == pytest.approx({"speed": 20, "toll": 1, "kind=b": 1})
    sds = feature_sds(network)["link_feature"]
    assert (sds["speed"], sds["kind=b"]) == pytest.approx((1, (0.25 * 0.75 * 100 / 99) ** 0.5))


def test_a_category_is_the_same_in_any_letter_case():
    kinds = ["Primary", "primary", "primary", None, *["local"] * 4]
    features = link_features(read_network(ring(8, highway=kinds)))
    assert features.to_dict("list") == {"highway=primary": [1, 1, 1, 0, 0, 0, 0, 0]}


# `in` sets out east and arrives heading north. `on` leaves north and ends far to the west, and
# `back` is a crescent that leaves to the east and ends where `in` began.
BENDS = {
    "in": ("A", "B", [(0, 0), (90, 0), (100, 10), (100, 20)]),
    "on": ("B", "C", [(100, 20), (100.2, 20), (100, 40), (0, 40)]),
    "back": ("B", "A", [(100, 20), (130, 20), (130, -30), (0, -30), (0, 0)]),
}
NODES = pd.DataFrame({"node": list("ABC"), "x": [0, 100, 0], "y": [0, 20, 40]})


def bends(spell=lambda line: line.wkt):
    rows = [(k, u, v, spell(shapely.LineString(line))) for k, (u, v, line) in BENDS.items()]
    return pd.DataFrame(rows, columns=["link", "u", "v", "geometry"])


@pytest.mark.parametrize("nodes", [None, NODES], ids=["alone", "with nodes"])
@pytest.mark.parametrize(
    "spell",
    [
        lambda line: line.wkt,
        lambda line: line,
        lambda line: line.wkb,
        lambda line: line.wkb_hex,
        lambda line: shapely.force_3d(shapely.MultiLineString([line])).wkt,
        lambda line: (line.reverse() if len(line.coords) == 4 and line.length < 121 else line).wkt,
    ],
)
def test_turns_are_judged_by_headings_at_the_junction(spell, nodes):
    table = bends(spell)
    network = read_network(pd.concat([table, table[1:2].assign(link="on2")]), nodes=nodes)
    features = turn_features(network)
    assert features[:2].to_dict("list") == {"right": [0, 1]}
    assert network.links["length"]["back"] == 240


def test_lines_are_exported_in_degrees_and_a_two_way_street_is_drawn_both_ways(tmp_path):
    graph = nx.MultiDiGraph(crs="EPSG:32629")
    line = [(500_000 + x, 4_500_000 + y) for x, y in BENDS["in"][2]]
    graph.add_edge("A", "B", geometry=shapely.LineString(line).wkt, oneway="no")
    nx.write_graphml(graph, tmp_path / "g.graphml")
    network = read_network(tmp_path / "g.graphml")
    features = to_geojson(network, network.links[[]])["features"]
    there, back = (np.array(feature["geometry"]["coordinates"]) for feature in features)
    assert there[0, 0] == pytest.approx(-9)  # The zone's central meridian.
    np.testing.assert_allclose(np.transpose(pyproj.Proj(32629)(*there.T)), line, atol=1e-3, rtol=0)
    np.testing.assert_array_equal(back, there[::-1])
    nx.write_graphml(new_graph(network, network.links[[]]), tmp_path / "out.graphml")
    np.testing.assert_allclose(read_network(tmp_path / "out.graphml").points, network.points)


def test_lines_in_other_coordinates_than_the_nodes_are_not_mixed_with_them(caplog):
    network = read_network(bends(), nodes=NODES.assign(x=NODES["x"] + 5e5))
    assert network.shapes is None and "far from the links' lines" in caplog.text


@pytest.mark.parametrize("count", [1, 5, 60, 120])
@pytest.mark.parametrize("wild", [1e6, -999, 9999, 123456.7])
def test_wild_cells_leave_the_other_links_features_alone(wild, count, caplog):
    if count > 100 and wild == 123456.7:
        count = 90  # A value that is no known code and fills most rows is not the odd one.
    speed = np.random.default_rng(0).uniform(20, 110, 200)
    rows = np.arange(200) < count
    clean = link_features(read_network(ring(200, speed=np.where(rows, np.nan, speed))))
    found = link_features(read_network(ring(200, speed=np.where(rows, wild, speed))))
    pd.testing.assert_series_equal(found.pop("speed"), clean["speed"])
    assert [list(marks) for _, marks in found.items()] == [list(rows)] * (count > 1)
    assert f"row 0: speed {wild:g} is far from the rest" in caplog.text


@pytest.mark.parametrize(("code", "count"), [(-999, 1), (-999, 20), (999, 20)])
def test_a_code_is_found_among_numbers_of_its_own_size(code, count):
    height, rows = np.random.default_rng(0).uniform(-300, 1500, 200), np.arange(200) < count
    clean, found = (
        link_features(read_network(ring(200, height=np.where(rows, value, height))))
        for value in (np.nan, code)
    )
    pd.testing.assert_series_equal(found["height"], clean["height"])


def test_heavy_tails_and_rare_indicators_are_not_wild(caplog):
    rng = np.random.default_rng(0)
    columns = {
        "flow": rng.lognormal(5, 2, 2000),
        "toll": rng.lognormal(0, 2, 2000) * (rng.random(2000) < 0.03),
        "ferry": 500.0 * (np.arange(2000) == 7),
        "layer": rng.choice([-1, 0, 1], 2000, p=[0.01, 0.98, 0.01]),
    }
    network = read_network(ring(2000, length=rng.lognormal(4, 1.5, 2000), **columns))
    assert list(link_features(network)) == list(columns) and not caplog.text


@pytest.mark.parametrize(
    ("wild", "count"), [(1e6, 1), (9999, 1), (9999, 30), (-999, 2), (4.2e5, 3)]
)
@pytest.mark.parametrize("column", ["length", "travel_time"])
def test_a_wild_length_is_refused_by_row(column, wild, count):
    lengths = np.random.default_rng(0).uniform(20, 900, 50)
    lengths[4 : 4 + count] = wild
    with pytest.raises(InputError, match=f"row 4: {column} "):
        read_network(ring(50, **{column: lengths}))


def test_a_very_long_link_is_believed_where_the_map_agrees():
    lengths = np.append(np.arange(50, 80), 40_000)
    nodes = pd.DataFrame({"node": range(32), "x": np.append(0, lengths.cumsum()), "y": 0})
    links = ring(31, length=lengths).assign(v=range(1, 32))
    assert read_network(links, nodes=nodes).links["length"].max() == 40_000
    with pytest.raises(InputError, match="row 30: length 40000"):
        read_network(links, nodes=nodes.assign(x=60 * nodes["node"]))


def test_wild_cells_of_turns():
    pairs = {"from_link": [f"e{i}" for i in range(29)], "to_link": [f"e{i + 1}" for i in range(29)]}
    turns = pd.DataFrame(pairs).assign(angle=np.linspace(-3, 3, 29), delay=np.arange(29.0) ** 2)

    def spiked(column, value):
        changed = turns.assign(**{column: turns[column].mask(turns.index == 3, value)})
        return turn_features(read_network(ring(30), turns=changed))

    pd.testing.assert_frame_equal(spiked("delay", 1e6), spiked("delay", np.nan))
    for value in -999, 99:
        with pytest.raises(InputError, match=f"row 3: angle '{value}'"):
            spiked("angle", value)
