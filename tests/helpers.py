"""Small problems, and oracles that share no code with the library."""

import itertools
import subprocess
import sys
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special

import bayesirl as bi
from bayesirl.envs import Demonstrations, Rankings, TabularMDP, Trips


def command(line, folder):
    call = [sys.executable, "-m", "bayesirl", *line.split()]
    return subprocess.run(call, cwd=folder, capture_output=True, encoding="utf-8", check=False)


def network_of(text, **columns):
    """From links written `name:u>v`."""
    rows = [item.replace(":", ">").split(">") for item in text.split()]
    return bi.read_network(pd.DataFrame(rows, columns=["link", "u", "v"]).assign(**columns))


def trips_of(network, *paths, drivers=None):
    """From paths written `a b c`."""
    positions = [network.links.index.get_indexer(path.split()) for path in paths]
    return Trips(network, [str(i) for i in range(len(paths))], positions, drivers)


def random_network(rng, nodes=6, links=14):
    """It may have parallel links, self-loops, dead ends and several components."""
    u, v = rng.integers(nodes, size=(2, links))
    v[0] = u[1]
    table = pd.DataFrame({"link": range(links), "u": u, "v": v, "length": rng.uniform(1, 3, links)})
    return bi.read_network(table)


def random_walks(network, rng, count=12):
    paths = [[0, 1]]
    for start in rng.integers(network.n_links, size=count):
        path = [start]
        while len(path) < 7 and len(ahead := network.to_link[network.from_link == path[-1]]):
            path.append(rng.choice(ahead))
        paths += [path] * (len(path) > 1)
    drivers = [str(i % 3) for i in range(len(paths))]
    return Trips(network, [str(i) for i in range(len(paths))], [*map(np.array, paths)], drivers)


def all_paths(network, start, end, longest):
    """Every path of up to `longest` links, those that pass the end and return included."""
    paths, found = [[start]], []
    for _ in range(longest - 1):
        paths = [[*p, to] for p in paths for to in network.to_link[network.from_link == p[-1]]]
        found += [np.array(path) for path in paths if path[-1] == end]
    return Trips(network, [str(i) for i in range(len(found))], found)


def path_log_prob(network, path, moves, alpha):
    """Equation 1 along a path, a step at a time, on NetworkX's distances."""
    reward, habit, style = map(np.asarray, moves)
    backward = nx.DiGraph()
    backward.add_weighted_edges_from(zip(network.to_link, network.from_link, -reward, strict=True))
    to_go, total = nx.single_source_dijkstra_path_length(backward, path[-1]), 0.0
    for here, chosen in itertools.zip_longest(path, path[1:]):
        logits = {None: 0.0} if here == path[-1] else {}
        for turn in np.flatnonzero(network.from_link == here):
            if (to := network.to_link[turn]) in to_go:
                logits[to] = alpha * (reward[turn] - style[turn] - to_go[to]) + habit[turn]
        total += logits[chosen] - special.logsumexp(list(logits.values()))
    return total


def integrate_gamma(log_likelihood, density, function=lambda gamma: 1.0):
    """log ∫ function(γ)·likelihood(α(γ))·density(γ) over γ ≥ 0, by adaptive quadrature."""
    grid = np.linspace(1e-4, 4, 60)
    heights = [log_likelihood(np.exp(-(g**2))) + density.logpdf(g) for g in grid]
    top, peak = max(heights), grid[np.argmax(heights)]

    def integrand(g):
        return function(g) * np.exp(log_likelihood(np.exp(-(g**2))) + density.logpdf(g) - top)

    pieces = itertools.pairwise([0, peak, peak + 0.2, 5, np.inf])
    return top + np.log(sum(integrate.quad(integrand, *p, epsrel=1e-9)[0] for p in pieces))


def bandit(*trips, actions=4):
    """One state, whose every action stays there, so that Q differs as the rewards do."""
    mdp = TabularMDP(np.ones((1, actions, 1)), discount=0.5)
    return Demonstrations(mdp, [[0] * len(trip) for trip in trips], trips)


def episodes_of(x):
    """Episodes of one step, a row each."""
    return bi.episodes_from_arrays(list(np.asarray(x, float)[:, None]))


def logistic_pairs(episodes, values, count, rng, raters=None, threshold=0.0):
    """Random pairs under the ordered logit. `values` is [episodes], or [pairs, episodes]."""
    one = rng.integers(len(episodes), size=count)
    pairs = np.column_stack([one, (one + rng.integers(1, len(episodes), count)) % len(episodes)])
    own = np.take_along_axis(np.broadcast_to(values, (count, len(episodes))), pairs, 1)
    lead = rng.logistic(own[:, 0] - own[:, 1])
    rank = 1 + np.column_stack([lead < -threshold, lead > threshold]).ravel()
    return replace(Rankings.from_pairs(episodes, pairs, raters), rank=rank)


def slow(*values):
    """One case of a parametrised test, left to `make test-slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)
