import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    all_paths,
    bandit,
    integrate_gamma,
    network_of,
    path_log_prob,
    random_network,
    random_walks,
    trips_of,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit
from scipy import special, stats

from bayesirl import InputError, Problem
from bayesirl.envs import make_city
from bayesirl.kernels import simd
from bayesirl.models import Choices, Moves, RobustChoices, choice_information, reliability
from bayesirl.planning import roads as routes

pytestmark = pytest.mark.usefixtures("x64")
both_paths = pytest.mark.parametrize("compiled", [True, False])
DIAMOND = "in:S>A up:A>B down:A>C up2:B>D down2:C>D across:B>C out:D>E"


def random_moves(network, rng):
    size = network.n_turns
    return Moves(-rng.uniform(0.2, 3, size), rng.normal(0, 1, size), rng.normal(0, 0.3, size))


def total(problem, moves, beta=2.0):
    return RobustChoices(problem, moves, reliability.laplace(beta)).log_prob(problem.actions).sum()


def test_vector_exp_and_log_match_numpy():
    @njit
    def both(x):
        out = np.empty((2, len(x)))
        for i in range(0, len(x), simd.LANES):
            simd.store(out, i, simd.exp(simd.load(x, i)))
            simd.store(out, len(x) + i, simd.log(simd.exp(simd.load(x, i)) + 1.0))
        return out

    x = np.linspace(-690, 690, 8000)
    found = both(x)
    np.testing.assert_allclose(found[0], np.exp(x), rtol=1e-12)
    np.testing.assert_allclose(found[1], np.logaddexp(0, x), rtol=1e-13, atol=1e-12)


@settings(max_examples=8)
@given(st.integers(0, 10_000))
def test_paths_score_as_equation_1_says(seed):
    rng = np.random.default_rng(seed)
    network = random_network(rng)
    trips, moves = random_walks(network, rng), random_moves(network, rng)
    problem = Problem.of(trips)
    found = jax.jit(lambda moves: Choices(problem, moves, 0.7).log_prob(problem.actions))(moves)
    np.testing.assert_allclose(
        found, [path_log_prob(network, p, moves, 0.7) for p in trips], atol=1e-9
    )


@settings(max_examples=6)
@given(st.integers(0, 10_000), st.sampled_from(["action", "trip", "driver"]))
def test_kernels_and_plain_jax_agree_under_jit_and_vmap(seed, per):
    rng = np.random.default_rng(seed)
    network = random_network(rng, 8, 24)
    trips = random_walks(network, rng, 40)
    batch = jax.tree.map(lambda *x: np.stack(x), *(random_moves(network, rng) for _ in range(2)))

    def evaluate(compiled):
        problem = Problem.of(trips, per, compiled)
        return jax.jit(jax.vmap(jax.value_and_grad(lambda moves: total(problem, moves))))(batch)

    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-8), evaluate(True), evaluate(False)
    )


def test_threads_and_float32_change_nothing(city, monkeypatch):
    moves = random_moves(city[0], np.random.default_rng(0))

    def evaluate():
        problem = Problem.of(city[2])
        value, gradient = jax.jit(jax.value_and_grad(lambda m: total(problem, m)))(moves)
        return len(problem.planner.cuts), np.concatenate([[value], *gradient])

    cuts, whole = evaluate()
    monkeypatch.setattr(routes, "DECISIONS_PER_PART", 50)
    more_cuts, in_parts = evaluate()
    assert more_cuts > cuts + 1
    np.testing.assert_allclose(in_parts, whole, atol=1e-9)
    with jax.enable_x64(False):
        np.testing.assert_allclose(evaluate()[1], whole, rtol=1e-3, atol=1e-2)


@both_paths
def test_gradients_match_finite_differences(compiled):
    rng = np.random.default_rng(3)
    network = random_network(rng)
    problem = Problem.of(random_walks(network, rng), compiled=compiled)
    x = np.append(random_moves(network, rng), 2.0)
    value = jax.jit(
        jax.value_and_grad(lambda x: total(problem, Moves(*x[:-1].reshape(3, -1)), x[-1]))
    )
    differences = [(value(x + h)[0] - value(x - h)[0]) / 2e-6 for h in 1e-6 * np.eye(len(x))]
    np.testing.assert_allclose(value(x)[1], differences, atol=1e-6)


def test_other_actions_are_numbered_afresh_and_impossible_ones_are_refused():
    network = network_of("in:S>A up:A>B down:A>B out:B>E")
    up, down = (Problem.of(trips_of(network, f"in {way} out")) for way in ("up", "down"))
    for actions in up.actions, down.actions, up.actions:
        columns = up.index.option_column[up.chosen(actions)]
        assert sorted(columns) == sorted(actions)
    for action in -1, 1, 9:
        with pytest.raises(InputError, match="not among the options"):
            up.chosen(np.full(3, action))


def test_sparse_contrasts_are_the_derivatives_of_q():
    rng = np.random.default_rng(5)
    network = random_network(rng, 8, 24)
    planner = Problem.of(random_walks(network, rng, 30), compiled=False).planner
    reward, allowed = random_moves(network, rng).reward, planner.options >= 0
    decision, one, other = np.nonzero(allowed[:, None] & allowed[..., None])
    full = jax.jit(jax.jacfwd(planner.q_values))(reward)
    found = planner.contrasts(reward, decision, np.column_stack([one, other])).toarray()
    np.testing.assert_allclose(found, full[decision, one] - full[decision, other], atol=1e-12)


def test_searches_that_stop_early_are_exact_for_short_trips_in_a_large_city():
    network, rng = make_city(14)[0], np.random.default_rng(0)
    trips, moves = random_walks(network, rng, 40), random_moves(network, rng)
    moves = moves._replace(reward=-rng.lognormal(0, 1.5, network.n_turns))
    found, expected = (
        jax.jit(jax.value_and_grad(lambda m, c=c: total(Problem.of(trips, compiled=c), m)))(moves)
        for c in (True, False)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-7), found, expected)


@pytest.mark.parametrize("per", ["action", "trip"])
def test_probabilities_sum_to_one_over_all_paths(per):
    network = network_of(DIAMOND + " lost:B>X")
    problem = Problem.of(all_paths(network, 0, 6, 8), per)
    choices = RobustChoices(
        problem, random_moves(network, np.random.default_rng(0)), reliability.laplace(1.0)
    )
    assert problem.n_trips == 3
    assert np.exp(special.logsumexp(jax.jit(choices.log_prob)(problem.actions))) == pytest.approx(
        1, abs=1e-7
    )


def test_paths_that_circle_hold_the_rest_of_the_probability():
    network = network_of("in:S>A end:A>B back:B>A")
    problem = Problem.of(all_paths(network, 0, 1, 120))
    choices = RobustChoices(problem, Moves.of(-jnp.ones(network.n_turns)), reliability.laplace(1.0))
    probabilities = np.exp(jax.jit(choices.log_prob)(problem.actions))
    assert probabilities[0] < 0.9
    assert probabilities.sum() == pytest.approx(1, abs=1e-7)


@both_paths
def test_a_dead_end_has_probability_zero_and_gradients_stay_finite(compiled):
    network = network_of("ab:A>B bc:B>C bd:B>D far:X>Y far2:Y>Z")
    problem = Problem.of(trips_of(network, "ab bc", "far far2"), compiled=compiled)
    value, gradient = jax.jit(jax.value_and_grad(lambda m: total(problem, m)))(
        Moves.of(-jnp.ones(3))
    )
    assert value == pytest.approx(0, abs=1e-12)
    np.testing.assert_allclose(gradient, 0, atol=1e-12)


@both_paths
def test_a_cycle_of_zero_cost_ends(compiled):
    network = network_of("in:S>A ab:A>B ba:B>A out:B>E")
    problem = Problem.of(trips_of(network, "in ab ba ab out"), compiled=compiled)
    value, gradient = jax.jit(jax.value_and_grad(lambda m: total(problem, m)))(
        Moves.of(jnp.zeros(4))
    )
    assert value == pytest.approx(2 * np.log(0.5))
    assert np.isfinite(gradient).all()


@both_paths
def test_a_positive_reward_gives_nan_and_no_endless_loop(compiled):
    problem = Problem.of(trips_of(network_of("a:A>B b:B>A"), "a b"), compiled=compiled)
    assert np.isnan(jax.jit(lambda m: total(problem, m))(Moves.of(jnp.ones(2))))


@pytest.mark.parametrize(
    ("steps", "beta"), [(3, 0.3), (20, 1.2), (20, 40), (250, 3), (1000, 1.2), (1000, 40)]
)
@pytest.mark.parametrize("family", ["laplace", "gaussian"])
def test_quadrature_matches_adaptive_integration(steps, beta, family):
    rng, q = np.random.default_rng(steps), np.array([0.0, -1.5, -6, -40])
    trips = [rng.choice(4, steps, p=special.softmax(alpha * q)) for alpha in (1, 0.6, 0.1, 0.01)]
    problem = Problem.of(bandit(*trips))
    choices = RobustChoices(problem, Moves.of(q), getattr(reliability, family)(beta))
    density = (
        stats.expon(scale=1 / beta)
        if family == "laplace"
        else stats.halfnorm(scale=(2 / np.pi) ** 0.5 / beta)
    )
    expected = [
        integrate_gamma(lambda a, t=t: special.log_softmax(a * q)[t].sum(), density) for t in trips
    ]
    np.testing.assert_allclose(
        jax.jit(choices.log_prob)(problem.actions), expected, atol=2e-3, rtol=1e-4
    )


def test_a_drivers_trip_is_scored_given_their_other_trips():
    network = network_of(DIAMOND)
    trips = trips_of(
        network, "in up up2 out", "in up across down2 out", "in down down2", drivers=list("aab")
    )
    moves, prior = random_moves(network, np.random.default_rng(1)), stats.expon(scale=0.5)

    def together(*which):
        return integrate_gamma(
            lambda a: sum(path_log_prob(network, trips.paths[i], moves, a) for i in which), prior
        )

    problem = Problem.of(trips, "driver")
    found = jax.jit(RobustChoices(problem, moves, reliability.laplace(2.0)).pointwise)(
        problem.actions, None
    )[0]
    expected = together(0, 1) - together(1), together(0, 1) - together(0), together(2)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def information_root(problem, moves, weight=None):
    def information(moves):
        choices = RobustChoices(problem, moves, reliability.laplace(2.0))
        return choices.weighted(weight).information(problem.actions)

    return jax.device_get(jax.jit(information)(moves))()


@pytest.mark.parametrize("per", ["action", "trip", "driver"])
def test_the_kernels_information_is_that_of_plain_jax(city, per):
    trips, moves = city[2].take(range(30)), random_moves(city[0], np.random.default_rng(0))
    weight = 1.0 * (np.arange(30) % 3 > 0)
    kernel, plain = (
        information_root(Problem.of(trips, per, compiled), moves, weight).toarray()
        for compiled in (True, False)
    )
    np.testing.assert_allclose(kernel, plain, atol=1e-6)


def test_the_kernels_do_not_pass_over_a_subclass_with_its_own_q(city):
    class Doubled(RobustChoices):
        @property
        def q(self):
            return 2 * super().q

    problem = Problem.of(city[2].take(range(10)), compiled=True)
    moves, prior = random_moves(city[0], np.random.default_rng(0)), reliability.laplace(2.0)
    doubled = moves._replace(reward=2 * moves.reward, style=2 * moves.style)
    found, expected = (
        jax.jit(choices.log_prob)(problem.actions)
        for choices in (Doubled(problem, moves, prior), RobustChoices(problem, doubled, prior))
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_thinned_information_keeps_its_size(city, monkeypatch):
    problem, moves = Problem.of(city[2]), random_moves(city[0], np.random.default_rng(0))
    whole = information_root(problem, moves)
    monkeypatch.setattr(choice_information, "MOST_PAIRS", whole.shape[0] // 3)
    monkeypatch.setattr(choice_information, "PAIRS_PER_MOVE", 0)
    thin = information_root(problem, moves)
    assert whole.shape[0] / 6 < thin.shape[0] <= whole.shape[0] / 3
    # Rows are kept independently, so the sum of their squares bounds the trace's variance.
    rows = thin.power(2).sum(1)
    assert abs(rows.sum() - whole.power(2).sum()) < 3 * np.linalg.norm(rows)


def test_quadrature_in_blocks_has_the_same_values_and_gradient(city, monkeypatch):
    problem, moves = Problem.of(city[2]), random_moves(city[0], np.random.default_rng(0))

    def run():
        found = jax.jit(jax.value_and_grad(lambda m, beta: total(problem, m, beta), (0, 1)))
        return np.hstack(jax.tree.leaves(found(moves, 2.0)))

    at_once = run()
    monkeypatch.setattr(reliability, "MANY_SOURCES", 10)
    monkeypatch.setattr(reliability, "BLOCK", 7)
    np.testing.assert_allclose(run(), at_once, atol=1e-9)
