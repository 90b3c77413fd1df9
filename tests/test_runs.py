import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import network_of, trips_of

import bayesirl as bi
from bayesirl.cli.common import finish
from bayesirl.envs import Trips
from bayesirl.runs.folder import writing
from bayesirl.runs.route_run import RouteRun

FORMAT_1 = Path(__file__).parent / "saved/format-1"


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


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved")
    bi.load(FORMAT_1 / "mdp").save(path)
    return path


@pytest.fixture
def run(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "run")


def edit_info(folder, edit):
    info = json.loads((folder / "run.json").read_bytes())
    edit(info)
    (folder / "run.json").write_text(json.dumps(info))


KILLED = """
import os, pathlib, shutil, sys
from bayesirl.runs import folder
path, left, rename = sys.argv[1], int(sys.argv[2]), pathlib.Path.rename
def dying(source, target):
    global left
    left or os._exit(9)
    rename(source, target)
    left -= 1
    left or os._exit(9)
pathlib.Path.rename = dying
with folder.writing(path, folder.read_info(path) | {"seed": 7}, overwrite=True) as new:
    shutil.copytree(path, new, dirs_exist_ok=True)
"""


@pytest.mark.parametrize(("renames", "seed"), [(0, 0), (1, 7), (2, 7)])
def test_a_killed_save_leaves_the_old_run_or_the_new(run, renames, seed):
    killed = subprocess.run([sys.executable, "-c", KILLED, run, str(renames)], check=False)
    assert killed.returncode == 9 and run.exists() == (renames != 1)
    assert bi.load(run).info["seed"] == seed and (run / "report.html").exists()
    # What the kill left behind does not bring back a run that is deleted.
    shutil.rmtree(run)
    with pytest.raises(bi.InputError, match="not a run"):
        bi.load(run)


@pytest.mark.parametrize("mode", [0o700, 0o2770])
def test_a_folder_keeps_its_mode_even_while_it_is_written(run, mode):
    run.chmod(mode)
    with writing(run, {}, overwrite=True) as new:
        assert stat.S_IMODE(new.stat().st_mode) == mode
    assert stat.S_IMODE(run.stat().st_mode) == mode


@pytest.mark.parametrize("taker", ["out", "out/run", "out/run/notes.txt"])
def test_a_fit_is_kept_when_its_folder_has_been_taken(saved, tmp_path, taker):
    (tmp_path / taker).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / taker).write_text("mine")
    fitted = bi.load(saved)
    with pytest.raises(bi.InputError, match="The fit is kept in") as error:
        finish(fitted, tmp_path / "out/run", overwrite=True)
    xr.testing.assert_equal(bi.load(str(error.value).split("kept in ")[1]).tree, fitted.tree)
    assert (tmp_path / taker).read_text() == "mine"


@pytest.mark.parametrize("name", ["posterior.nc", "data/visits.parquet"])
def test_a_changed_or_missing_file_is_named(run, name):
    whole = (run / name).read_bytes()
    for place in np.random.default_rng(0).integers(len(whole), size=10):
        (run / name).write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(bi.InputError, match=f"damaged.*{name}: its checksum"):
            bi.load(run)
    (run / name).unlink()
    with pytest.raises(bi.InputError, match=f"{name}: it is missing"):
        bi.load(run)


def test_a_damaged_posterior_of_format_1_is_named(tmp_path):
    file = shutil.copytree(FORMAT_1 / "mdp", tmp_path / "run") / "posterior.nc"
    whole, tree = file.read_bytes(), bi.load(file.parent).tree
    without_moves = bytes(tree.drop_nodes("moves").to_netcdf(engine="h5netcdf"))
    for damaged in b"", whole[:5000], whole.replace(b"OHDR", b"junk"), without_moves:
        file.write_bytes(damaged)
        with pytest.raises(bi.InputError, match=r"damaged.*cannot read posterior\.nc"):
            bi.load(file.parent)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda info: info.update(format_version=99), "format 99"),
        (lambda info: info.update(kind=["x"]), "unknown kind"),
        (lambda info: info.update(files=None), "no usable files"),
        (lambda info: info.pop("convergence"), "no usable convergence"),
        (lambda info: info["settings"].pop("per"), "no usable settings.per"),
        (lambda info: info["files"].remove("data/states.parquet"), "does not list data/states"),
        (dict.clear, "not written by bayesirl"),
    ],
)
def test_a_damaged_or_newer_run_json_is_named(run, edit, message):
    edit_info(run, edit)
    with pytest.raises(bi.InputError, match=message):
        bi.load(run)


def test_a_run_opens_without_the_files_that_are_for_people(run):
    (run / "report.html").unlink()
    (run / "trips.csv").write_text("edited")
    assert len(bi.load(run).trips) == 6


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    package = Path(bi.__file__).parent
    shutil.copytree(package, tmp_path / "bayesirl", ignore=shutil.ignore_patterns("__pycache__"))
    # Files where folders should be, since root can write whatever the modes say.
    for name in "bayesirl/kernels/__pycache__", "home":
        (tmp_path / name).touch()
    home = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    code = """
import numpy as np
from bayesirl.kernels import products, shortest_paths, softmax
assert products.lower_times.stats.cache_path is None
assert list(products.lower_times(np.ones((2, 2)), np.array([1.0, 2.0]))) == [1, 3]
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | home, check=True)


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
