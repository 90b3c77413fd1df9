import sys

import geopandas
import pytest
from shapely import LineString, Point

import bayesirl as bi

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
        "ends": "'u' or 'source'",
        "points": "feature 0: .* not one line",
        "alone": r"\.dbf",
    }
    for name, message in (messages | {"junk": "cannot be read", "none": "no such file"}).items():
        with pytest.raises(bi.InputError, match=message):
            bi.read_network(tmp_path / f"{name}.shp")
    monkeypatch.setitem(sys.modules, "geopandas", None)
    with pytest.raises(bi.InputError, match=r"\.\[geo\]"):
        bi.read_network(tmp_path / "ends.shp")
