import json
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from helpers import network_of, trips_of

import bayesirl as bi
from bayesirl.envs import Trips
from bayesirl.results.trips import RouteRun


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_saved_run_opens_whole(city, city_run, tmp_path):
    city_run.save(tmp_path / "new/run")
    loaded = bi.load(tmp_path / "new/run")
    xr.testing.assert_equal(loaded.tree, city_run.tree)
    assert loaded.info == city_run.info
    pd.testing.assert_frame_equal(loaded.network.links, city[0].links)
    pd.testing.assert_frame_equal(loaded.data.to_frame(), city[2].to_frame())
    pd.testing.assert_frame_equal(loaded.score(city[2]), city_run.score(city[2]))
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again/costs.csv").read_bytes() == (
        tmp_path / "new/run/costs.csv"
    ).read_bytes()


def test_nothing_is_replaced_unasked(city_run, tmp_path):
    run, other = tmp_path / "run", tmp_path / "other"
    city_run.save(run)
    with pytest.raises(bi.InputError, match="--overwrite"):
        city_run.save(run)
    city_run.save(run, overwrite=True)
    other.mkdir()
    for folder in run, other:
        (folder / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    for path, message in (
        (run, "notes.txt"),
        (other, "nor a run"),
        (other / "notes.txt", "is a file"),
    ):
        with pytest.raises(bi.InputError, match=message):
            city_run.save(path, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
@pytest.mark.parametrize("stage", ["writing", "swapping"])
def test_a_failed_save_leaves_the_earlier_run_intact(
    city_run, tmp_path, monkeypatch, failure, stage
):
    city_run.save(tmp_path / "run")
    before = contents(tmp_path)

    def fail(*_):
        raise failure

    def rename(source, target):
        new_run = source.name.startswith(".run") and source.suffix != ".old"
        return fail() if new_run else source.replace(target)

    monkeypatch.setattr(
        *((RouteRun, "report", fail) if stage == "writing" else (Path, "rename", rename))
    )
    with pytest.raises(type(failure)):
        city_run.save(tmp_path / "run", overwrite=True)
    assert contents(tmp_path) == before


def test_a_damaged_or_newer_run_is_named(city_run, tmp_path):
    with pytest.raises(bi.InputError, match="not a run"):
        bi.load(tmp_path)
    city_run.save(tmp_path)
    (tmp_path / "posterior.nc").write_bytes(b"junk")
    with pytest.raises(bi.InputError, match="damaged"):
        bi.load(tmp_path)
    info = json.loads((tmp_path / "run.json").read_text(encoding="utf-8"))
    (tmp_path / "run.json").write_text(json.dumps(info | {"format_version": 99}))
    with pytest.raises(bi.InputError, match="format 99"):
        bi.load(tmp_path)


def test_ids_stay_text_in_every_file(tmp_path):
    network = network_of("007:S>A 7:A>B NA:A>B =1+1:B>E")
    paths = trips_of(network, "007 7 =1+1", "007 NA =1+1").paths
    trips = Trips(network, ["<b>x</b>", "成都"], paths, rejected={"@a": "<i>why</i>"})
    bi.fit_routes(network, trips, draws=20).save(tmp_path)
    costs = pd.read_csv(tmp_path / "costs.csv", dtype=str, keep_default_na=False)
    assert list(costs["link"]) == ["007", "7", "NA", "'=1+1"]
    loaded = bi.load(tmp_path)
    assert list(loaded.costs.index) == ["007", "7", "NA", "=1+1"]
    assert list(loaded.tree["log_likelihood"]["trip"].values) == ["<b>x</b>", "成都"]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "<b>x" not in page and "<i>why" not in page
