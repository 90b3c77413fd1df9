"""Refuse at once a fit that would run out of memory."""

from pathlib import Path

import psutil

from bayesirl.envs.trips import Trips
from bayesirl.errors import InputError
from bayesirl.inference.fisher import DENSE_LIMIT

CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def machine_memory() -> int:
    """In bytes, within any container's limit."""
    limits = [file.read_text().strip() for file in map(Path, CONTAINER_LIMITS) if file.exists()]
    return min([psutil.virtual_memory().total, *(int(text) for text in limits if text.isdigit())])


def estimate(trips: Trips, draws: int) -> dict[str, float]:
    """Peak bytes, by what would reduce them. benchmarks/city.py sets it beside the real peak."""
    network, steps = trips.network, sum(map(len, trips))
    parameters = network.n_links + network.n_turns
    trees = 3 * network.n_links * len({path[-1] for path in trips})
    matrices = 50 * parameters**2 if parameters <= DENSE_LIMIT else 2000 * parameters
    return {
        "fit a sample of the trips, then score them all": 7e8 + 1500 * steps + trees,
        "cut the network down to the area that is driven": matrices,
        "lower --draws": draws * (30 * parameters + 10 * len(trips)),
    }


def check_memory(trips: Trips, draws: int) -> None:
    parts, memory = estimate(trips, draws), machine_memory()
    if (needed := sum(parts.values())) > memory:
        raise InputError(
            f"this fit needs about {needed / 1e9:.1f} GB of memory, and the machine has "
            f"{memory / 1e9:.1f} GB; {max(parts, key=parts.__getitem__)}"
        )
