import json
import sys

import geopandas
import networkx as nx
import pandas as pd
import pytest
from shapely import LineString, Point

import bayesirl as bi
from bayesirl.data.features import link_features, turn_features

# A thousandth of a degree of latitude at 41° north, from the WGS 84 table.
METRES = 111.05
LINES = [[(-8, 41), (-8, 41.001)], [(-8, 41.001), (-8, 41.003), (-8, 41.002)]]


def roads(**columns):
    columns = columns or {"id": [0, 1], "source": [7975286429, 5], "target": [5, 6]}
    return geopandas.GeoDataFrame(columns, geometry=[*map(LineString, LINES)], crs=4326)


@pytest.mark.parametrize(("name", "crs"), [("a.shp", 4326), ("a.shp", 3857), ("a.gpkg", 4326)])
def test_fmms_network_and_matches_load_as_they_are(name, crs, tmp_path):
    roads().to_crs(crs).to_file(tmp_path / name)
    network = bi.read_network(tmp_path / name)
    assert network.links[["u", "v"]].values.tolist() == [["7975286429", "5"], ["5", "6"]]
    assert list(network.links["length"]) == pytest.approx([METRES, 3 * METRES], rel=1e-3)
    assert list(network.nodes.loc["6"]) == pytest.approx([-8, 41.002])
    (tmp_path / "matched.csv").write_text("id;opath;cpath\n4;0,0,1;0,1\n")
    assert bi.read_trips(tmp_path / "matched.csv", network).paths[0].tolist() == [0, 1]


def test_osmnxs_edges_keep_their_names_and_lengths(tmp_path):
    roads(u=[1, 2], v=[2, 3], key=0, length=[5, 6], name="成都").to_file(tmp_path / "a.shp")
    links = bi.read_network(tmp_path / "a.shp").links
    assert links["length"].to_dict() == {"1-2-0": 5, "2-3-0": 6} and set(links["name"]) == {"成都"}


def test_faults_are_named(tmp_path, monkeypatch):
    roads(id=[0, 1]).to_file(tmp_path / "ends.shp")
    roads().set_geometry([Point(0, 0)] * 2, crs=4326).to_file(tmp_path / "points.shp")
    roads().to_file(tmp_path / "alone.shp")
    (tmp_path / "alone.dbf").unlink()
    (tmp_path / "junk.shp").write_text("junk")
    messages = {
        "ends": "no column named 'u'",
        "points": "needs lines, not Point",
        "alone": r"\.dbf",
    }
    for name, message in (messages | {"junk": "cannot be read", "none": "no such file"}).items():
        with pytest.raises(bi.InputError, match=message):
            bi.read_network(tmp_path / f"{name}.shp")
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    with pytest.raises(bi.InputError, match=r"\.\[geo\]"):
        bi.read_network(tmp_path / "ends.shp")


def test_osmnxs_geopackage_is_the_network_of_its_graph(tmp_path):
    """It saves a street once, with `u` and `v` in either order and a clashing key increased."""
    xy = {1: (-8, 41), 2: (-8, 41.001), 3: (-8.001, 41.001)}
    bend = LineString([xy[3], (-8.0005, 41.002), xy[2]])
    edges = [(1, 2, False), (2, 1, False), (2, 3, True), (3, 2, True)]
    graph = nx.MultiDiGraph(crs="epsg:4326")
    graph.add_nodes_from((node, {"x": x, "y": y}) for node, (x, y) in xy.items())
    for u, v, oneway in edges:
        graph.add_edge(u, v, oneway=oneway, length=u + v, reversed=u > v, bearing=u * 50)
    graph[3][2][0]["geometry"] = bend
    lines = [LineString([xy[2], xy[1]]), LineString([xy[2], xy[3]]), bend]
    columns = {"u": [1, 2, 2], "v": [2, 3, 3], "key": [0, 1, 0], "from": [2, 2, 3], "to": [1, 3, 2]}
    columns |= {"oneway": [False, True, True], "length": [3, 5, 5], "bearing": [100, 100, 150]}
    path = tmp_path / "graph.gpkg"
    points = geopandas.GeoDataFrame({"osmid": [*xy]}, geometry=[*map(Point, xy.values())], crs=4326)
    points.to_file(path, layer="nodes")
    geopandas.GeoDataFrame(columns, geometry=lines, crs=4326).to_file(path, layer="edges")

    def described(network):
        ids = network.links.index
        turns = turn_features(network).set_axis(ids[network.from_link] + ids[network.to_link])
        return network.links.sort_index(), turns.sort_index(), network.nodes.sort_index()

    saved, given = bi.read_network(path), bi.read_network(graph)
    for found, expected in zip(described(saved), described(given), strict=True):
        pd.testing.assert_frame_equal(found, expected, check_like=True)
    assert list(link_features(saved)) == ["oneway"]


@pytest.mark.parametrize("ids", [[70, 8], ["w7", "-12#0"]])
def test_a_features_own_id_names_its_link(ids, tmp_path):
    found = json.loads(roads(u=[1, 2], v=[2, 3]).to_json())
    for feature, name in zip(found["features"], ids, strict=True):
        feature["id"] = name
    (tmp_path / "a.geojson").write_text(json.dumps(found))
    assert list(bi.read_network(tmp_path / "a.geojson").links.index) == [*map(str, ids)]


def test_a_geopackages_fid_names_its_links_and_long_numbers_keep_their_digits(tmp_path):
    ways = pd.array([2**53 + 1, None], "Int64")
    roads(fid=[8, 70], u=[1, 2], v=[2, 3], way_id=ways).to_file(tmp_path / "a.gpkg")
    links = bi.read_network(tmp_path / "a.gpkg").links
    assert links["way_id"].fillna("").to_dict() == {"8": "9007199254740993", "70": ""}


def test_a_shapefile_without_a_code_page_is_latin_1(tmp_path):
    roads(id=[0, 1], u=[1, 2], v=[2, 3], name="Rué").to_file(tmp_path / "a.shp", encoding="latin1")
    (tmp_path / "a.cpg").unlink()
    assert set(bi.read_network(tmp_path / "a.shp").links["name"]) == {"Rué"}
