"""Soft values and their gradient against SciPy's Dijkstra: python benchmarks/soft_values.py NETWORK...

There are 10 pairs for each of up to 5,000 destinations.
"""

import sys
import time

import numpy as np
from scipy.sparse import csgraph

import bayesirl as bi
from bayesirl.planning.soft import SoftValues


def seconds(function, *args, **options):
    began = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - began


def compare(network, rng):
    costs = 1.5 + network.lengths[network.to_link]
    graph = network.graph(costs).T.tocsr()
    part = csgraph.connected_components(graph, connection="strong")[1]
    joined = np.flatnonzero(part == np.bincount(part).argmax())
    ends = rng.permutation(joined)[:5000]
    values = SoftValues(network, [np.stack([rng.choice(joined, 10 * len(ends)), ends.repeat(10)])])

    def ours(log_weight):
        return values.pair_gradient(log_weight, np.ones_like(values(log_weight)))

    ours(-costs[None])
    # In turns, so that both meet the same state of the machine, and at a new point each time.
    times = [
        (seconds(ours, -costs[None] - i / 100), seconds(csgraph.dijkstra, graph, indices=ends))
        for i in range(1, 6)
    ]
    soft, hard = np.median(times, 0)
    print(
        f"{network}, {len(ends)} destinations: {1e3 * soft:.1f} ms, {soft / hard:.3f} of Dijkstra"
    )


for path in sys.argv[1:]:
    compare(bi.read_network(path), np.random.default_rng(0))
