"""Large arrays of draws are rounded and compressed, and a loaded run unpacks them when asked."""

import copy
import shutil
import subprocess
import sys

import arviz_stats
import cloudpickle
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayesirl as bi
from bayesirl.runs import netcdf
from bayesirl.runs.tree import group, rounded


@given(st.integers(0, 99), st.floats(-8, 8), st.floats(-1000, 1000))
def test_rounding_moves_a_draw_by_a_small_share_of_its_sd(seed, log_sd, mean):
    sd = 10**log_sd
    draws = (sd * np.random.default_rng(seed).normal(mean, 1, (1, 1000, 100))).astype("f4")
    error = (rounded(draws) - draws) / sd
    assert 0 < error.std() < 0.025 and np.abs(error).max() < 0.08
    assert np.abs(error.mean(1)).max() < 0.2 / 1000**0.5


def test_rounding_keeps_signs_constants_infinities_and_small_arrays():
    draws = np.random.default_rng(0).lognormal(0, 3, (1, 1000, 100)).astype("f4")
    draws[..., 0], draws[0, ::3, 1], draws[0, 5, 2] = 0.1, -np.inf, np.nan
    found = rounded(draws)
    assert (found[..., 3:] > 0).all() and (found[..., 0] == draws[..., 0]).all()
    np.testing.assert_array_equal(np.isfinite(found), np.isfinite(draws))
    np.testing.assert_array_equal(rounded(draws[..., :50]), draws[..., :50])


def test_loo_is_as_it_was_and_the_file_is_under_two_fifths_of_the_draws(tmp_path):
    rng = np.random.default_rng(0)
    y, mean = rng.normal(size=200), rng.normal(0, 0.2, (1, 1000, 1))
    terms = (-((y - mean) ** 2) / 2).astype("f4")
    exact, packed = (
        xr.DataTree.from_dict(
            {"posterior": group({"mean": mean}, {}, {}), "log_likelihood": group({"y": a}, {}, {})}
        )
        for a in (terms, rounded(terms, tail=True))
    )
    one, other = (arviz_stats.loo(tree, pointwise=True, reff=1.0) for tree in (exact, packed))
    assert other.elpd == pytest.approx(one.elpd, abs=0.05)
    assert np.abs(other.pareto_k - one.pareto_k).max() < 0.03
    netcdf.write(packed, tmp_path / "tree.nc")
    assert (tmp_path / "tree.nc").stat().st_size < 0.4 * terms.nbytes


def test_a_loaded_run_is_lazy_and_outlives_its_folder(city_run, tmp_path):
    city_run.save(tmp_path / "run")
    run = bi.load(tmp_path / "run")
    shutil.rmtree(tmp_path / "run")
    assert not run.tree["posterior"]["cost"].variable._in_memory
    for other in cloudpickle.loads(cloudpickle.dumps(run)), copy.deepcopy(run), run:
        xr.testing.assert_equal(other.tree["posterior"], city_run.tree["posterior"])
    run.save(tmp_path / "again")
    xr.testing.assert_equal(bi.load(tmp_path / "again").tree["moves"], city_run.tree["moves"])


def test_a_process_that_never_frees_a_loaded_run_exits_cleanly(city_run, tmp_path):
    city_run.save(tmp_path / "run")
    code = "import gc, bayesirl as bi; run = [bi.load('run')]; run.append(run); gc.freeze()"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0
