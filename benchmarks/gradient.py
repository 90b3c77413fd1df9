"""RBIRL's gradient against SciPy's Dijkstra: python benchmarks/gradient.py FOLDER"""

import sys
import time
from pathlib import Path

import jax
import numpy as np
from scipy.sparse import csgraph

import bayesirl as bi
from bayesirl.inference.information import curvature_at
from bayesirl.inference.mode import find_mode
from bayesirl.inference.target import Call, Target

jax.config.update("jax_enable_x64", True)
folder = Path(sys.argv[1])
network = bi.read_network(folder / "links.csv", nodes=folder / "nodes.csv")
trips = bi.read_trips(folder / "train_10000.csv", network)
problem, plain = (bi.Problem.of(trips, compiled=compiled) for compiled in (True, False))
fast, slow = (
    Target.of(Call(bi.models.rbirl, (p, p.actions), traced=True)) for p in (problem, plain)
)
z = find_mode(fast, rounds=1).z
points = z + curvature_at(fast, z).sample(np.random.default_rng(0), 40)
moves = fast.jit(lambda target, z: target.observations(z)["actions"].distribution.moves)(z)
graph = network.graph(-np.asarray(moves.reward)).T.tocsr()


def seconds(function, *args, **options):
    began = time.perf_counter()
    jax.block_until_ready(function(*args, **options))
    return time.perf_counter() - began


# In turns, so that both meet the same state of the machine, and at a new point each time.
ours, dijkstra = np.median(
    [
        (
            seconds(fast.value_and_grad, point),
            seconds(csgraph.dijkstra, graph, indices=problem.planner.destinations),
        )
        for point in points
    ],
    axis=0,
)
reference = min(seconds(slow.value_and_grad, z) for _ in range(4))
print(f"Dijkstra to {len(problem.planner.destinations)} destinations: {1e3 * dijkstra:.1f} ms")
print(f"log density and gradient: {1e3 * ours:.1f} ms, {ours / dijkstra:.2f} of Dijkstra")
print(f"the same in plain JAX: {1e3 * reference:.0f} ms, {reference / dijkstra:.1f} of Dijkstra")
print(f"largest difference: {abs(fast.value_and_grad(z)[1] - slow.value_and_grad(z)[1]).max():.0e}")
