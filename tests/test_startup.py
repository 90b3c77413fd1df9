"""What makes a command start quickly: few imports, and the cache of compiled code."""

import os
import subprocess
import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import command

import bayesirl as bi
from bayesirl import cache

Y = np.array([0.3, 1.9, 1.1, 0.8])


def imported_by(code):
    code += "\nimport sys; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return set(done.stdout.split())


def test_reading_a_routes_run_and_planning_on_it_need_neither_jax_nor_numba(city_run, tmp_path):
    city_run.save(tmp_path / "run")
    first, last = city_run.network.links.index[[0, -1]]
    found = imported_by(
        f"import bayesirl as bi; run = bi.load({str(tmp_path / 'run')!r})\n"
        f"run.costs, run.trips, run.verdict, run.effects, run.plan({first!r}, {last!r}, risk=0.9)"
    )
    assert "bayesirl.decisions.best_route" in found and not found & {"jax", "numba"}


def test_scores_and_flows_of_the_mixture_need_no_jax(fleet):
    found = imported_by(
        f"import bayesirl as bi; run = bi.load({str(fleet.folder / 'run')!r})\n"
        "some = run.data.take(range(5)); run.score(some), run.flows(), run.score_live(some)"
    )
    assert "numba" in found and "jax" not in found


def test_a_fit_to_trips_imports_only_what_it_needs():
    found = imported_by("import bayesirl as bi; bi.fit_routes")
    assert "numpyro" in found and not found & {"arviz_stats", "flax", "optax", "scipy.stats"}


def model(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal()), 1), obs=y)


def fit(y=Y):
    """The draws, and how many functions were compiled and not found in the cache."""
    events = []
    jax.monitoring.register_event_listener(note := lambda name, **_: events.append(name))
    try:
        draws = bi.fit(model, y, draws=200).tree["posterior"]["mu"].values
    finally:
        jax.monitoring.unregister_event_listener(note)
    asked, found = (
        events.count(f"/jax/compilation_cache/{name}")
        for name in ("compile_requests_use_cache", "cache_hits")
    )
    return draws, asked - found


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    return tmp_path / f"compiled-{os.getuid()}"


def test_a_second_fit_compiles_nothing_and_a_damaged_cache_changes_nothing(folder):
    (first, compiled), (second, again) = fit(), fit()
    assert compiled > 0 and again == 0
    assert folder.stat().st_mode & 0o777 == 0o700
    assert jax.config.jax_compilation_cache_dir is None
    for i, file in enumerate(folder.glob("*-cache")):
        content = bytearray(file.read_bytes())
        assert content[4] & 4  # The zstd frame has a checksum.
        content[len(content) // 2] ^= 0xFF
        file.write_bytes(content[: None if i % 2 else len(content) // 3])
    third, anew = fit()
    assert anew > 0
    np.testing.assert_array_equal([second, third], [first, first])


def test_a_command_caches_its_code_with_checksums_and_help_makes_no_cache(folder, city_run):
    city_run.save(folder.parent / "run")
    city_run.data.take(range(3)).to_frame().to_csv(folder.parent / "trips.csv", index=False)
    assert command("--help", folder.parent).returncode == 0 and not folder.exists()
    assert command("routes score run trips.csv", folder.parent).returncode == 0
    assert {file.read_bytes()[4] & 4 for file in folder.glob("*-cache")} == {4}


def test_a_refit_to_the_same_trips_shares_code_and_other_trips_get_their_own_fit(city):
    def fit(trips, **options):
        built = []
        note = lambda name, *_, **__: built.append(name)  # noqa: E731
        jax.monitoring.register_event_duration_secs_listener(note)
        try:
            costs = bi.fit_routes(city[0], trips, draws=50, **options).costs["mean"].to_numpy()
        finally:
            jax.monitoring.unregister_event_duration_listener(note)
        return costs, built.count("/jax/core/compile/backend_compile_duration")

    some, others = city[2].take(range(60)), city[2].take(range(60, 120))
    (first, compiled), (again, none), (reseeded, still_none) = (
        fit(some, seed=seed) for seed in (0, 0, 1)
    )
    assert compiled > 0 == none == still_none
    np.testing.assert_array_equal(first, again)
    assert (first != reseeded).any() and np.abs(np.log(fit(others)[0] / first)).max() > 0.05


def test_other_data_of_the_same_shape_get_their_own_posterior(folder):
    # The posterior mean is the sum of the four observations over five.
    assert fit(Y + 5)[0].mean() - fit(Y)[0].mean() == pytest.approx(4, abs=0.01)


@pytest.mark.parametrize("state", ["open to others", "a link", "a file", "turned off"])
def test_a_folder_that_is_not_the_users_alone_is_not_used(folder, monkeypatch, state):
    if state == "open to others":
        folder.mkdir()
        folder.chmod(0o775)
    elif state == "a link":
        (other := folder.with_name("other")).mkdir(0o700)
        folder.symlink_to(other)
    elif state == "a file":
        folder.touch()
    else:
        monkeypatch.setenv(cache.VARIABLE, "")
    assert cache.jax_options() == {}


def test_the_oldest_entries_beyond_the_limit_are_dropped(folder, monkeypatch):
    folder.mkdir(0o700)
    for age in range(4):
        (file := folder / f"{age}-cache").write_bytes(bytes(100))
        os.utime(file, (0, 1000 - age))
    monkeypatch.setattr(cache, "MOST_BYTES", 250)
    assert cache.jax_options()
    assert sorted(file.name for file in folder.iterdir()) == ["0-cache", "1-cache"]
