"""The likelihood of each behaviour, against sums over paths that share no code with it."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import all_paths, network_of, trips_of
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import integrate, special, stats

import bayesirl as bi
from bayesirl.envs import Trips, TripSimulator, make_city
from bayesirl.inference import jacobian
from bayesirl.inference.information import curvature_at
from bayesirl.inference.target import Call, Target
from bayesirl.models import Behaviour, Behaviours, mixture
from bayesirl.models.behaviour_paths import log_weights
from bayesirl.models.behaviours import new_trips
from bayesirl.models.path_information import _slopes
from bayesirl.models.path_likelihood import LAPSES
from bayesirl.planning.gap_weights import gap_chance
from bayesirl.planning.walks import Walks

NETWORK = network_of("a:1>2 b:2>3 c:3>1 d:3>2 e:2>1")
COSTS = np.random.default_rng(0).uniform(1, 2.5, (3, NETWORK.n_turns))
KINDS = (
    Behaviour("direct", 0),
    Behaviour("detour", 0, waypoint=0),
    Behaviour("detour", 0, waypoint=1),
    Behaviour("detour", 1, waypoint=0),
    Behaviour("other", 0, lapse=2),
)


def matrix(costs):
    m = np.zeros((NETWORK.n_links,) * 2)
    m[NETWORK.from_link, NETWORK.to_link] = np.exp(-costs)
    return m / (1 + m.sum(1, keepdims=True) ** 8) ** (1 / 8) / np.exp(1e-3)


M = [*map(matrix, COSTS)]
Z = [np.linalg.inv(np.eye(len(m)) - m) for m in M]


def chance(path, kind):
    """By the story of each behaviour, one split of the path at a time."""

    def leg(part, row):
        return M[row][part[:-1], part[1:]].prod() / Z[row][part[0], part[-1]]

    if kind.waypoint is not None:
        splits = (
            leg(path[: i + 1], kind.waypoint) * leg(path[i:], kind.costs) for i in range(len(path))
        )
        return sum(splits) / NETWORK.n_links
    if kind.lapse is None:
        return leg(path, kind.costs)
    habit, toward = M[2] / M[2].sum(1, keepdims=True), Z[0][:, path[-1]]
    steps, idle = (m[path[:-1], path[1:]] for m in (M[0] * toward / toward[:, None], habit))
    return sum(
        (10 / (i + 10) - 10 / (i + 11))
        * steps[:i].prod()
        * idle[i : i + n].prod()
        * leg(path[i + n :], 0)
        for n in LAPSES
        for i in range(len(path) - n)
    ) / len(LAPSES)


def each_behaviour(trips, compiled=True, costs=COSTS, shift=None):
    paths = Behaviours(bi.Problem.of(trips, compiled=compiled), costs, jnp.zeros(5), KINDS, shift)
    return paths.joint() + np.log(5)


@pytest.mark.parametrize("compiled", [True, False])
def test_each_behaviour_gives_what_its_story_says(compiled, x64):
    trips = all_paths(NETWORK, 0, 2, 15)
    expected = [[chance(path, kind) for path in trips] for kind in KINDS]
    found = np.exp(jax.jit(lambda: each_behaviour(trips, compiled))())
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-200)
    assert (found.sum(1) <= 1).all() and (found.sum(1) > [0.9999, 0.99, 0.99, 0.99, 0.05]).all()


def test_the_kernels_gradient_is_that_of_plain_jax_with_gaps_and_groups(x64):
    trips = all_paths(NETWORK, 0, 2, 20).take(range(0, 300, 7))
    filled = [
        (np.arange(len(path)) == i % 9) & (0 < i % 9 < len(path) - 1)
        for i, path in enumerate(trips)
    ]
    groups = pd.Categorical.from_codes(np.arange(len(trips)) % 2 - 1, ["only"])
    trips, flow = replace(trips, filled=filled, groups=groups), np.cos(np.arange(len(trips)))

    def total(costs, compiled):
        return jax.nn.logsumexp(each_behaviour(trips, compiled, costs, costs[1:2] / 9), 0) @ flow

    both = jax.jit(jax.value_and_grad(total), static_argnums=1)
    for ours, plain in zip(both(COSTS, True), both(COSTS, False), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-9)


def test_a_gap_is_the_sum_over_the_paths_across_it(x64):
    """Here `b` is recorded twice, with a gap between."""
    trips = trips_of(NETWORK, "a b d b c", "a b c a b c", "a b d e a b c")
    filled = [np.pad(np.ones(len(path) - 4, bool), 2) for path in trips]
    found = np.asarray(each_behaviour(replace(trips, filled=filled)))
    goes_on = gap_chance(replace(trips, filled=filled))
    across = all_paths(NETWORK, 1, 1, 22)
    for trip, marks in enumerate(filled):
        summed = sum(
            chance(np.r_[0, path, 2], KINDS[0])
            * goes_on[path[1:-1]].prod()
            / goes_on[trips.paths[trip][marks]].prod()
            for path in across
        )
        assert found[0, trip] == pytest.approx(np.log(summed), abs=1e-6)
        assert summed > chance(trips.paths[trip], KINDS[0])


def test_a_group_has_its_own_costs_but_wanders_as_all_do(x64):
    trips, shift = trips_of(NETWORK, *["a b d b d b d b c"] * 3), np.abs(COSTS[:2] - 2)
    groups = pd.Categorical(["y", None, "x"])
    found = each_behaviour(replace(trips, groups=groups), shift=shift)
    for trip, own in enumerate([shift[1], 0, shift[0]]):
        alone = each_behaviour(trips, costs=COSTS + np.array([[1], [1], [0]]) * own)
        np.testing.assert_allclose(found[:, trip], alone[:, trip])


def test_simulated_trips_have_the_likelihoods_frequencies():
    size, shares = 4000, np.array([0.2, 0.2, 0.1, 0.1, 0.4])
    long = np.array([0, 1, *[3, 1] * 12, 2])  # So that there is room for long ones.
    problem = bi.Problem.of(Trips(NETWORK, [*map(str, range(size))], [long] * size))
    log_weight = np.log([m[NETWORK.from_link, NETWORK.to_link] for m in M])
    *walks, which = new_trips(problem, KINDS, log_weight[None], np.log(shares), 0)
    drawn = pd.Series([*map(tuple, Walks(problem, *walks).trips())])
    paths = all_paths(NETWORK, 0, 2, 11)
    for i, kind in enumerate(KINDS):
        counts = np.array([(drawn[which == i] == tuple(path)).sum() for path in paths])
        chances = np.array([chance(path, kind) for path in paths])
        usual = (expected := chances / chances.sum() * counts.sum()) > 5
        assert not counts[chances == 0].any() and usual.sum() > 1
        assert stats.chisquare(counts[usual], expected[usual], sum_check=False).pvalue > 0.001


def one_rate(problem, actions):
    rate = numpyro.sample("rate", dist.Normal(1.0, 0.5))
    paths = Behaviours(problem, rate * COSTS, jnp.zeros(2), KINDS[:2])
    numpyro.sample("actions", paths, obs=actions)


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [True, False])
def test_stock_nuts_matches_quadrature(compiled):
    trips = trips_of(NETWORK, *["a b c"] * 9, "a b d b c", "a e a b c", "b c a")
    problem = bi.Problem.of(trips, compiled=compiled)

    def density(rate):
        m = matrix(rate * COSTS[0])
        z, total = np.linalg.inv(np.eye(5) - m), stats.norm.pdf(rate, 1, 0.5)
        for p in trips:
            total *= m[p[:-1], p[1:]].prod() * (
                1 / z[p[0], p[-1]] + (0.2 / z[p[0], p] / z[p, p[-1]]).sum()
            )
        return total

    grid = np.linspace(-1, 4, 500)
    weight = np.array([*map(density, grid)])
    mean = integrate.simpson(weight * grid) / integrate.simpson(weight)
    mcmc = MCMC(NUTS(one_rate), num_warmup=100, num_samples=400, progress_bar=False)
    mcmc.run(jax.random.key(0), problem, problem.actions)
    draws = np.asarray(mcmc.get_samples()["rate"])
    error = draws.std() / numpyro.diagnostics.effective_sample_size(draws[None]) ** 0.5
    assert abs(draws.mean() - mean) < 4 * error


def test_the_curvature_from_sampled_paths_is_the_hessian(x64):
    """Where costs are linear and there is one behaviour."""
    network, costs = make_city(3)
    problem = bi.Problem.of(TripSimulator(network, costs, 3).trips(100, bad=0)[0])

    def model(problem, actions):
        link = numpyro.sample("link", dist.Normal(2.5, 3.0).expand([24]).to_event())
        paths = Behaviours(problem, link[network.to_link][None], jnp.zeros(1), KINDS[:1])
        numpyro.sample("actions", paths, obs=actions)

    target = Target.of(Call(model, (problem, problem.actions)))
    z, steps = target.start, 1e-5 * np.eye(24)
    slopes = np.array([target.value_and_grad(z + step)[1] for step in [0 * z, *steps]])
    ratios = np.linalg.eigvals(curvature_at(target, z).solve((slopes[1:] - slopes[0]) / 1e-5)).real
    assert ratios.min() > 0.8 and ratios.max() < 1.2


def test_the_slopes_of_cheap_turns_weights_are_jaxs(x64):
    costs = COSTS[:1] - 2
    exact = jax.jacobian(lambda c: -log_weights(NETWORK, c[None])[0])(costs[0])
    found = _slopes(NETWORK, np.asarray(log_weights(NETWORK, costs))).toarray()
    assert not np.allclose(exact, np.eye(len(exact)), atol=0.1)
    np.testing.assert_allclose(found, exact, atol=0.1)


def test_a_sparse_jacobian_is_found_from_a_few_products_or_not_at_all(monkeypatch):
    rng, sites = np.random.default_rng(0), np.split(np.arange(203), [3, 103])
    exact = np.zeros((150, 203))
    exact[:, :3] = rng.normal(size=(150, 3))
    for site in sites[1:]:
        exact[np.arange(140), rng.choice(site, 140)] = rng.normal(size=140)
    found = jacobian.by_sites(lambda rows: exact @ rows.T, 203, sites)
    np.testing.assert_allclose(found.toarray(), exact)
    exact[145, [10, 12]] = 1
    found = jacobian.by_sites(lambda rows: exact @ rows.T, 203, sites)
    np.testing.assert_allclose(found.toarray(), exact)
    monkeypatch.setattr(jacobian, "BEARABLE", 99)
    assert jacobian.by_sites(lambda rows: exact @ rows.T, 203, sites) is None


def test_stock_predictive_draws_whole_trips_from_the_prior():
    problem = bi.Problem.of(trips_of(NETWORK, "a b c", "b d"))
    moves = Predictive(mixture, num_samples=3)(jax.random.key(0), problem)["actions"]
    for turns in np.asarray(moves)[:, 0]:
        turns = turns[(turns >= 0) & (turns < NETWORK.n_turns)]
        assert list(NETWORK.from_link[turns]) == [0, *NETWORK.to_link[turns[:-1]]]
    assert moves.shape[:2] == (3, 2)


def test_other_actions_than_the_problems_have_no_likelihood():
    problem = bi.Problem.of(trips_of(NETWORK, "a b c"))
    paths = Behaviours(problem, COSTS, special.log_softmax(np.zeros(5)), KINDS)
    assert np.isnan(paths.log_prob(problem.actions[::-1] + 1)).all()
    with pytest.raises(bi.InputError, match="lay them out"):
        paths.log_prob(np.zeros(9, int))
