import gc
import os
import tempfile

# The test processes already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# On problems this small, compiling takes longer than running.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# All the test processes share one new cache, and leave the user's alone.
if "PYTEST_XDIST_WORKER" not in os.environ:
    CACHE = tempfile.TemporaryDirectory()
    os.environ["BAYESIRL_CACHE"] = CACHE.name

from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from typer.testing import CliRunner

import bayesirl as bi
from bayesirl.cli import routes
from bayesirl.data.times import UNIX_EPOCH
from bayesirl.envs import TripSimulator, make_city

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")
# Tracing makes many objects, and each collection would also visit all that was imported.
gc.set_threshold(100_000, 20, 20)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session")
def city():
    """A network, its true costs, trips with drivers, and each trip's kind."""
    network, costs = make_city(4, seed=1)
    trips, kinds = TripSimulator(network, 1.5 * costs, min_links=5, seed=1).trips(240)
    drivers = [
        f"good {i % 20}" if kind == "honest" else f"bad {i % 3}" for i, kind in enumerate(kinds)
    ]
    return network, costs, bi.envs.Trips(network, trips.ids, trips.paths, drivers), kinds


@pytest.fixture(scope="session")
def city_run(city):
    return bi.fit_routes(city[0], city[2], model="rbirl", draws=400)


@pytest.fixture(scope="session")
def trusting_run(city):
    """BIRL, on the same trips in another order."""
    return bi.fit_routes(city[0], city[2].take(range(240)[::-1]), model="birl", draws=400)


@pytest.fixture(scope="session")
def town():
    """A network in degrees with named streets, and a simulator of trips on it."""
    graph, costs = bi.envs.make_graph(5, seed=2)
    network = bi.read_network(graph)
    return network, TripSimulator(network, 1.5 * costs[network.links.index], min_links=5, seed=2)


@pytest.fixture(scope="session")
def fleet(town, tmp_path_factory):
    """The command's fit to a GPS log, in which one avenue is jammed in the morning and one driver
    makes detours."""
    import osmnx

    (network, simulator), folder = town, tmp_path_factory.mktemp("fleet")
    jam = 3.0 * (network.links["name"] == "Avenue 2").to_numpy()
    morning, night = (TripSimulator(network, simulator.costs + extra, 5, 1) for extra in (jam, 0))
    paths = [one.honest() for _ in range(300) for one in (morning, night)]
    paths += [*(night.detour(2.0, 3.0) for _ in range(15)), *(night.vacant() for _ in range(20))]
    number = np.arange(len(paths))
    hour = np.where((number % 2 == 0) & (number < 600), 8, 22) + 24 * (number % 5)
    departure = pd.Timestamp("2024-03-04").timestamp() + UNIX_EPOCH + 3600 * hour + number
    drivers = ["<b>Bo</b>" if 590 <= i < 615 else f"cab {i % 9}" for i in number]
    times = np.column_stack([departure, 0 * departure])
    trips = bi.envs.Trips(network, [*map(str, number)], paths, drivers, times=times)
    fixes = bi.envs.simulate_gps(trips, every=30)
    fixes["occupied"] = fixes["trip"].astype(int) < 615
    fixes.to_csv(folder / "gps.csv", index=False)
    osmnx.save_graphml(bi.envs.make_graph(5, seed=2)[0], folder / "town.graphml")
    line = "fit {0}/town.graphml {0}/gps.csv --by period --draws 200 --out {0}/run"
    words = [word.format(folder) for word in line.split()]
    assert CliRunner().invoke(routes.app, words, catch_exceptions=False).exit_code == 0
    return SimpleNamespace(folder=folder, run=bi.load(folder / "run"), fixes=fixes, jam=jam)
