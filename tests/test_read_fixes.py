"""GPS logs as people have them all give the same trips."""

import json

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely

import bayesirl as bi
from bayesirl.data.groups import periods
from bayesirl.envs import TripSimulator, simulate_gps


@pytest.fixture(scope="module")
def log(town):
    """Its times are those of a summer morning in Porto, which is an hour ahead of UTC."""
    network, simulator = town
    fixes = simulate_gps(TripSimulator(network, simulator.costs, 5, seed=3).trips(4, bad=0)[0])
    fixes["time"] = fixes["time"].dt.round("s") + pd.Timedelta(days=197, hours=7)
    fixes = fixes.round({"lon": 6, "lat": 6}).drop_duplicates(["trip", "time"])
    return network, fixes, bi.match(network, fixes)


def utc(fixes):
    return (fixes["time"] - pd.Timedelta(hours=1)).dt.tz_localize("UTC")


def unix(fixes):
    return (utc(fixes) - pd.Timestamp(0, tz="UTC")).dt.total_seconds().astype(int)


def by_trip(fixes, **columns):
    each = fixes.assign(unix=unix(fixes)).groupby("trip", sort=False)
    return pd.DataFrame(
        [{"trip": trip} | {k: f(own) for k, f in columns.items()} for trip, own in each]
    )


def points(own):
    return own[["lon", "lat"]].values.tolist()


ROWS = {
    "as it is": lambda t: t,
    "unix": lambda t: t.assign(time=unix(t)),
    "milliseconds": lambda t: t.assign(time=unix(t) * 1000),
    "nanoseconds": lambda t: t.assign(time=unix(t) * 10**9),
    "utc": lambda t: t.assign(time=utc(t)),
    "offset": lambda t: t.assign(time=t["time"].dt.strftime("%Y-%m-%dT%H:%M:%S+01:00")),
    "date apart": lambda t: t.assign(
        date=t["time"].dt.strftime("%d/%m/%Y"), time=t["time"].dt.strftime("%X")
    ),
    "other names": lambda t: t.set_axis(["Trip ID", "Timestamp", "Longitude", "Latitude"], axis=1),
    "wkt points": lambda t: t[["trip", "time"]].assign(
        geom=shapely.to_wkt(shapely.points(points(t)))
    ),
    "lists": lambda t: by_trip(
        t, points=lambda o: json.dumps(points(o)), times=lambda o: str(o["unix"].tolist())
    ),
    "triples": lambda t: by_trip(
        t, path=lambda o: str([*o[["lon", "lat", "unix"]].itertuples(False, None)])
    ),
}


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("layout", ROWS)
def test_every_layout_gives_the_same_trips_and_local_times(log, layout, suffix, tmp_path):
    network, fixes, expected = log
    table, file = ROWS[layout](fixes), tmp_path / f"gps{suffix}"
    table.to_csv(file, index=False) if suffix == ".csv" else table.to_parquet(file)
    pd.testing.assert_frame_equal(bi.read_trips(file, network).to_frame(), expected.to_frame())
    assert periods(expected.times[:, 0]).tolist() == ["weekday morning"] * 3 + ["weekday midday"]


def test_a_spreadsheets_file_gpx_and_geopandas_give_the_same(log, tmp_path):
    network, fixes, expected = log
    text = fixes.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    (tmp_path / "gps.csv").write_text("Fleet export\r\n" + text, encoding="utf-8-sig")
    point = '<trkpt lat="{0.lat}" lon="{0.lon}"><time>{0.time:%FT%XZ}</time></trkpt>'

    def joined(own):
        return "".join(map(point.format, own.itertuples()))

    tracks = (
        f"<trk><name>{trip}</name><trkseg>{joined(own)}</trkseg></trk>"
        for trip, own in fixes.assign(time=utc(fixes)).groupby("trip")
    )
    gpx = f'<gpx xmlns="http://www.topografix.com/GPX/1/1">{"".join(tracks)}</gpx>'
    (tmp_path / "gps.GPX").write_text(gpx)
    frame = geopandas.GeoDataFrame(fixes[["trip", "time"]], geometry=shapely.points(points(fixes)))
    frame.to_parquet(tmp_path / "points.parquet")
    for source in *(tmp_path / name for name in ("gps.csv", "gps.GPX", "points.parquet")), frame:
        pd.testing.assert_frame_equal(
            bi.read_trips(source, network).to_frame(), expected.to_frame()
        )
    (tmp_path / "gps.GPX").write_text(gpx[:-9])
    with pytest.raises(bi.InputError, match="cannot be read as GPX"):
        bi.match(network, tmp_path / "gps.GPX")


@pytest.mark.parametrize(
    "cell", [points, lambda o: json.dumps(points(o)), lambda o: shapely.LineString(points(o)).wkt]
)
def test_lines_without_times_are_matched_and_empty_ones_named(log, cell):
    network, fixes, expected = log
    table = by_trip(fixes, POLYLINE=cell, TAXI_ID=lambda o: 7, TIMESTAMP=lambda o: o["unix"].min())
    blank = {list: [], str: "[]"}[type(table["POLYLINE"][0])]
    table = pd.concat(
        [table, pd.DataFrame({"trip": ["e"], "POLYLINE": [blank]})], ignore_index=True
    )
    found = bi.read_trips(table, network)
    assert [*map(list, found)] == [*map(list, expected)] and found.drivers == ["7"] * 4
    assert found.rejected == {"e": "no fixes"} and np.isnan(found.times[:, 1]).all()
    np.testing.assert_allclose(found.times[:, 0], expected.times[:, 0], atol=10)


def test_a_cell_cut_short_or_a_missing_time_is_named(log):
    network, fixes, _ = log
    table = by_trip(
        fixes, points=lambda o: json.dumps(points(o)), times=lambda o: o["unix"].tolist()
    )
    with pytest.raises(bi.InputError, match=r"row 0: points .* cut it short"):
        bi.match(network, table.assign(points=table["points"].str[:70]))
    with pytest.raises(bi.InputError, match="one time for each point"):
        bi.match(network, table.assign(times=table["times"].str[1:]))


def test_times_may_be_absent_relative_or_in_a_zone_that_is_named(log):
    network, fixes, expected = log
    untimed = bi.match(network, fixes.drop(columns="time"))
    assert [*map(list, untimed)] == [*map(list, expected)] and untimed.times is None
    relative = bi.match(network, fixes.assign(time=unix(fixes) - unix(fixes).min()))
    assert np.isnan(relative.times[:, 0]).all() and (relative.times == expected.times)[:, 1].all()
    tokyo = bi.match(network, fixes.assign(time=unix(fixes)), timezone="Asia/Tokyo")
    assert ((tokyo.times - expected.times) == [8 * 3600, 0]).all()
    with pytest.raises(bi.InputError, match="not a time zone"):
        bi.match(network, fixes, timezone="Porto")


def test_drivers_who_number_their_trips_alike_are_kept_apart(log):
    network, fixes, expected = log
    number = fixes["trip"].astype(int)
    found = bi.match(network, fixes.assign(trip=number % 2, driver=np.where(number < 2, "a", "b")))
    assert found.ids == ["a_0", "a_1", "b_0", "b_1"]
    assert [*map(list, found)] == [*map(list, expected)]


def test_matched_trips_are_read_back_whole_even_with_coordinates(log):
    network, _, expected = log
    table = expected.to_frame()
    pd.testing.assert_frame_equal(bi.read_trips(table, network).to_frame(), table)
    assert len(bi.read_trips(table.assign(lon=0.0, lat=0.0), network)) == 4
