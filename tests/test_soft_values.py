"""Entries of (I − M)⁻¹, against enumeration, a dense inverse and a closed form."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import all_paths, network_of, random_network
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesirl as bi
from bayesirl.envs import make_city
from bayesirl.kernels import bridge
from bayesirl.models import plain_paths
from bayesirl.planning.factors import draw_paths
from bayesirl.planning.soft import SoftValues

pytestmark = pytest.mark.usefixtures("x64")
BOTH = pytest.mark.parametrize("compiled", [True, False])
# With a two-way street, a self-loop and a dead end.
CYCLES = network_of("a:1>2 b:2>3 c:3>2 d:3>3 e:3>4 f:2>4 g:4>5")


def inverse(network, log_weight):
    m = np.zeros((network.n_links,) * 2)
    m[network.from_link, network.to_link] = np.exp(log_weight)
    return np.linalg.inv(np.eye(len(m)) - m)


def in_jax(network, pairs, compiled):
    """The entries for one behaviour, as a function that JAX can differentiate."""
    values = SoftValues(network, [pairs])
    if not compiled:
        return lambda w: plain_paths.entries(values, w)
    fill, gradient = map(bridge.filling, (lambda w: np.stack(values(w)), values.pair_gradient))
    return partial(bridge.differentiable, fill, gradient, (1, pairs.shape[1]), before_gradient=fill)


def weights_of(network, trips, log_weight):
    return np.array([log_weight[network.find_turns(p[:-1], p[1:])].sum() for p in trips])


@BOTH
def test_an_entry_is_the_sum_over_every_path(compiled):
    log_weight = -2 - np.random.default_rng(0).random(CYCLES.n_turns)
    paths = all_paths(CYCLES, 0, 6, 19)
    each = np.exp(weights_of(CYCLES, paths, log_weight))
    uses = [np.bincount(CYCLES.find_turns(p[:-1], p[1:]), minlength=CYCLES.n_turns) for p in paths]
    values = in_jax(CYCLES, np.array([[0], [6]]), compiled)
    value, slope = jax.jit(jax.value_and_grad(lambda w: values(w[None])[0][0]))(log_weight)
    assert value == pytest.approx(np.log(each.sum()), abs=1e-9)
    np.testing.assert_allclose(slope, each @ uses / each.sum(), atol=1e-8)


@given(st.integers(0, 10**6), st.integers(1, 8), st.booleans())
def test_any_network_matches_a_dense_inverse(seed, behaviours, large):
    rng = np.random.default_rng(seed)
    # A city's tree is deeper than one block of lanes.
    network = make_city(7, seed)[0] if large else random_network(rng)
    exits = np.diff(network.first_turn)[network.from_link]
    log_weight = -np.log(exits) - rng.uniform(0.01, 2, (behaviours, network.n_turns))
    dense = [inverse(network, row) for row in log_weight]
    pairs = [rng.permutation(np.argwhere(z > 1e-9))[:60].T for z in dense]
    values = SoftValues(network, pairs)
    found = values.distinct(log_weight)
    flow = rng.normal(size=len(found))
    slopes = values.gradient(log_weight, flow)
    for z, (a, b), place, row, slope in zip(
        dense, pairs, values.places, log_weight, slopes, strict=True
    ):
        np.testing.assert_allclose(found[place], np.log(z[a, b]), atol=1e-6)
        uses = z[a][:, network.from_link] * np.exp(row) * z[network.to_link][:, b].T
        np.testing.assert_allclose(slope, (flow[place] / z[a, b]) @ uses, atol=1e-5)


@BOTH
def test_a_trip_of_2000_links_does_not_underflow(compiled):
    """Two lanes side by side have 2^(n − 1) paths of n turns from one link to another."""
    size, cost = 2000, 3.0
    node = np.arange(size).repeat(2)
    network = bi.read_network(pd.DataFrame({"link": range(2 * size), "u": node, "v": node + 1}))
    values = in_jax(network, np.array([[0, 0], [2 * size - 1, 4]]), compiled)
    log_weight = jnp.full((1, network.n_turns), -cost)
    turns = np.array([size - 1, 2])
    np.testing.assert_allclose(values(log_weight)[0], (turns - 1) * np.log(2) - cost * turns)
    uses = jax.grad(lambda w: values(w)[0][0])(log_weight)[0]
    np.testing.assert_allclose(uses[4:-4], 0.25, atol=1e-8)
    drawn, sizes = draw_paths(network, np.asarray(log_weight), np.array([[0, 0, 3999]]), 3000, 0)
    assert (
        sizes == size - 1 and abs((network.to_link[drawn] % 2).mean() - 0.5) < 4 * 0.5 / size**0.5
    )


@BOTH
def test_it_can_be_mapped_and_run_in_float32(compiled):
    weights = -1.5 - np.random.default_rng(1).random((3, 1, CYCLES.n_turns))
    values = in_jax(CYCLES, np.array([[0, 1], [6, 1]]), compiled)
    with jax.enable_x64(False):
        both = jax.jit(jax.vmap(jax.value_and_grad(lambda w: values(w)[0].sum())))
        found, slopes = both(weights.astype(np.float32))
    exact = [np.log(inverse(CYCLES, w[0])[[0, 1], [6, 1]]).sum() for w in weights]
    np.testing.assert_allclose(found, exact, atol=1e-4)
    np.testing.assert_allclose(slopes[:, 0, CYCLES.from_link == 0].sum(1), 1, atol=1e-4)


def test_a_sum_that_diverges_is_not_a_number():
    values = SoftValues(CYCLES, [np.array([[0], [6]])])
    assert np.isnan(values.distinct(np.full((1, CYCLES.n_turns), 0.1))).all()


def test_no_path_is_drawn_to_a_link_that_cannot_be_reached():
    asked = np.array([[0, 1, 0], [0, 5, 6]])
    turns, sizes = draw_paths(CYCLES, np.full((1, CYCLES.n_turns), -2.0), asked, 99, 0)
    assert list(sizes) == [0, 1] and CYCLES.to_link[turns] == 6


def test_paths_are_drawn_in_proportion_to_their_weights():
    log_weight, size = -1 - np.random.default_rng(2).random((2, CYCLES.n_turns)), 4000
    # Link 1 can be passed and returned to.
    for row, end in (0, 6), (1, 1):
        turns, sizes = draw_paths(CYCLES, log_weight, np.tile([row, 0, end], (size, 1)), 99, 0)
        drawn = pd.Series([*map(tuple, np.split(CYCLES.to_link[turns], sizes.cumsum()[:-1]))])
        paths = all_paths(CYCLES, 0, end, 5)
        chances = np.exp(weights_of(CYCLES, paths, log_weight[row]))
        chances /= inverse(CYCLES, log_weight[row])[0, end]
        counts = [(drawn == tuple(path[1:])).sum() for path in paths]
        expected = size * np.append(chances, 1 - chances.sum())
        assert stats.chisquare([*counts, size - sum(counts)], expected).pvalue > 0.001
