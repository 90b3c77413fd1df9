import os

# The test processes already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# On problems this small, compiling takes longer than running.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

import jax
import pytest
from hypothesis import settings

import bayesirl as bi
from bayesirl.envs import TripSimulator, make_city

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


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
