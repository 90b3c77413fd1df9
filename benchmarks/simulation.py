"""CPU seconds to simulate every trip once: python benchmarks/simulation.py LINKS TRIPS"""

import sys
import time

import jax

import bayesirl as bi
from bayesirl.models import Moves, RobustChoices, laplace

network = bi.read_network(sys.argv[1])
problem = bi.Problem.of(bi.read_trips(sys.argv[2], network))
reward = -(3 * network.lengths + 0.5)[network.to_link]
with jax.enable_x64():
    simulate = jax.jit(RobustChoices(problem, Moves.of(reward), laplace(2.0)).simulate)
    simulate(jax.random.key(0)).trips()
    start = time.process_time()
    for seed in range(10):
        simulate(jax.random.key(seed)).trips()
print(f"{problem.n_trips} trips: {(time.process_time() - start) / 10:.2f} s")
