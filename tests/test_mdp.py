import itertools
from functools import partial

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import bandit
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, sparse, special, stats

import bayesirl as bi
from bayesirl.envs import Demonstrations, GridWorld, TabularMDP, simulate_agents
from bayesirl.experiments.metrics import auc
from bayesirl.inference.mode import find_mode
from bayesirl.inference.target import Call, Target
from bayesirl.kernels import bridge
from bayesirl.models.rewards import _SoftlyPositive
from bayesirl.planning.tabular import TabularPlanner, optimal_q

# 0 ⇄ 1 by action 0; action 1 leads to the terminal states 2 and 3.
LOOP = np.eye(4)[[[1, 2], [0, 3], [2, 2], [3, 3]]]


def random_mdp(seed, discount):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.ones(5), (5, 2)) * (rng.random((5, 2, 5)) < 0.6)
    transitions[..., 4] += 1 - transitions.sum(-1) + 0.05
    transitions /= 1.05
    return transitions, TabularMDP(transitions, discount, [3, 4], rng.normal(0, 5, (5, 2)))


@settings(max_examples=8)
@given(st.integers(0, 10_000), st.sampled_from([0.5, 0.99, 1.0]))
def test_q_is_that_of_the_best_of_all_policies(seed, discount):
    transitions, mdp = random_mdp(seed, discount)
    live, values = np.arange(3), []
    for policy in itertools.product(range(2), repeat=3):
        followed = transitions[live, policy][:, :3]
        values.append(np.linalg.solve(np.eye(3) - discount * followed, mdp.rewards[live, policy]))
    expected = mdp.rewards[:3] + discount * transitions[:3, :, :3] @ np.max(values, axis=0)
    np.testing.assert_allclose(optimal_q(mdp)[:3], expected, atol=1e-9)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("discount", [0.9, 1.0])
def test_derivatives_match_finite_differences(x64, discount, compiled):
    mdp = random_mdp(1, discount)[1]
    planner, reward = TabularPlanner(mdp, np.arange(3), compiled), mdp.rewards.ravel()
    q = jax.jit(planner.q_values)
    expected = np.stack([(q(reward + h) - q(reward - h)) / 2e-5 for h in 1e-5 * np.eye(10)], -1)
    np.testing.assert_allclose(jax.jit(jax.jacrev(q))(reward), expected, atol=1e-7)
    hessian = jax.jit(jax.hessian(lambda reward: (q(reward) ** 2).sum() / 2))(reward)
    np.testing.assert_allclose(hessian, np.einsum("sai,saj", expected, expected), atol=1e-6)
    found = planner.contrasts(reward, np.arange(3), np.tile([0, 1], (3, 1))).toarray()
    np.testing.assert_allclose(found, expected[:, 0] - expected[:, 1], atol=1e-7)


@pytest.mark.parametrize(
    ("name", "discount", "state", "value"),
    [
        ("CliffWalking-v1", 1.0, 36, -13),  # Sutton and Barto, Example 6.6.
        ("FrozenLake-v1", 1.0, 0, 14 / 17),  # The best chance of ever crossing.
        ("Taxi-v4", 0.9, 16, 20),  # At the destination with the passenger aboard.
    ],
)
def test_gymnasium_envs_have_their_known_values(name, discount, state, value):
    mdp = TabularMDP.from_gymnasium(gym.make(name), discount)
    assert optimal_q(mdp)[state].max() == pytest.approx(value, abs=1e-8)


def test_a_move_that_ends_an_episode_leaves_its_state_usable():
    env = gym.Env()
    env.action_space = gym.spaces.Discrete(2)
    env.P = {
        0: {0: [(1.0, 1, -1.0, False)], 1: [(1.0, 1, 2.0, True)]},
        1: {0: [(1.0, 0, -1.0, False)], 1: [(1.0, 1, 7.0, True)]},
    }
    np.testing.assert_allclose(optimal_q(TabularMDP.from_gymnasium(env, 1))[:2], [[6, 2], [5, 7]])


@pytest.mark.parametrize(("start", "in_table"), [(1, 1), (-3, -3), (1, 0)])
def test_spaces_that_do_not_start_at_zero_are_renumbered(start, in_table):
    lake, env = gym.make("FrozenLake-v1"), gym.Env()
    env.observation_space = gym.spaces.Discrete(16, start=start)
    env.action_space = gym.spaces.Discrete(4, start=start)
    env.P = {
        state + in_table: {
            action + in_table: [(p, to + in_table, r, int(done)) for p, to, r, done in outcomes]
            for action, outcomes in actions.items()
        }
        for state, actions in lake.unwrapped.P.items()
    }
    found, expected = map(TabularMDP.from_gymnasium, (env, lake))
    assert (found.transitions != expected.transitions).nnz == 0
    np.testing.assert_array_equal(found.rewards, expected.rewards)
    np.testing.assert_array_equal(found.terminal, expected.terminal)


def chain(size, discount):
    """Step left or right, to a terminal state at the right end."""
    to = np.clip(np.arange(size)[:, None] + [-1, 1], 0, size - 1).ravel()
    steps = sparse.csr_array((np.ones(2 * size), (np.arange(2 * size), to)))
    return TabularMDP(steps, discount, [size - 1])


def gymnasium_mdp(name, discount):
    return TabularMDP.from_gymnasium(gym.make(name), discount)


@pytest.mark.parametrize(
    "make",
    [
        partial(gymnasium_mdp, "FrozenLake8x8-v1", 0.99),
        partial(gymnasium_mdp, "FrozenLake-v1", 1),
        partial(gymnasium_mdp, "CliffWalking-v1", 1),
        partial(gymnasium_mdp, "Taxi-v4", 0.95),
        partial(chain, 300, 1),
    ],
)
def test_policy_iteration_agrees_with_value_iteration_whatever_it_solved_before(x64, make):
    mdp, rng = make(), np.random.default_rng(0)
    fast, plain = (TabularPlanner(mdp, np.flatnonzero(~mdp.terminal), c) for c in (True, False))
    by_state = [mdp.transitions @ -rng.random(mdp.n_states) for _ in range(2)]
    tied = [np.zeros(fast.n_moves), -np.ones(fast.n_moves)]
    rewards = [*by_state, *tied, -rng.random(fast.n_moves) - 0.1]
    rewards += [] if mdp.rewards is None else [mdp.rewards.ravel()]
    q = jax.jit(plain.q_values)
    solve = jax.jit(jax.value_and_grad(lambda reward: fast.q_values(reward).sum()))
    found = [jax.device_get(solve(reward)) for reward in rewards]
    for reward, first in [*zip(rewards, found, strict=True)][::-1]:
        np.testing.assert_equal(jax.device_get(solve(reward)), first)
        np.testing.assert_allclose(fast.q_values(reward), q(reward), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("bad", [1.0, np.nan, np.inf])
def test_rewards_without_finite_values_give_nan_and_do_no_lasting_harm(bad):
    planner = TabularPlanner(TabularMDP(LOOP, 1, [2, 3]), np.arange(2), compiled=True)
    for _ in range(2):
        assert np.isnan(planner.q_values(np.array([bad, 0, bad, 0, 0, 0, 0, 0]))).all()
        q = planner.q_values(np.array([-1, 0, -1, 5, 0, 0, 0, 0]))
        np.testing.assert_allclose(q, [[4, 0], [3, 5]])


def test_an_mdp_whose_factors_would_be_dense_is_left_to_value_iteration(monkeypatch):
    to = np.random.default_rng(0).integers(2000, size=8000)
    mdp = TabularMDP(sparse.csr_array((np.ones(8000), (np.arange(8000), to)), (8000, 2000)), 0.5)
    monkeypatch.delattr(bridge, "call")
    q = TabularPlanner(mdp, np.arange(5), compiled=True).q_values(np.ones(8000))
    np.testing.assert_allclose(q, 2, rtol=1e-5)


def test_a_long_undiscounted_chain_is_refused_before_any_planning():
    trips = Demonstrations(chain(50_000, 1), [[0, 1]], [[1, 1]])
    with pytest.raises(bi.InputError, match=r"49,999 sweeps.*fewer states, or a lower discount"):
        bi.fit_mdp(trips)


def test_a_long_chains_fisher_information_stays_sparse(x64):
    planner = TabularPlanner(chain(50_000, 0.9), np.arange(0, 49_000, 1000))
    reward = np.random.default_rng(0).normal(size=planner.n_moves)
    contrasts = planner.contrasts(reward, np.arange(49), np.tile([0, 1], (49, 1)))
    direction = np.random.default_rng(1).normal(size=planner.n_moves)
    change = jax.jvp(planner.q_values, (reward,), (direction,))[1]
    np.testing.assert_allclose(contrasts @ direction, change[:, 0] - change[:, 1], atol=1e-6)
    assert contrasts.nnz < 49 * 100


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bi.fit_mdp([np.ones((3, 2))]), "needs `Demonstrations.*not list.*fit_ranks"),
        (lambda: bi.fit_mdp(TabularMDP(LOOP, 0.9)), "not TabularMDP"),
        (lambda: bi.fit_mdp(bandit([0]), draws=10**8), "100,000,000 draws"),
        (lambda: bi.fit_mdp(bandit([0]), rewards=bi.models.LinkCosts()), "for road networks"),
        (lambda: bi.models.TabularRewards(sd="1"), "sd must be a positive number"),
        (lambda: Demonstrations(gym.make("Taxi-v4"), [[0]], [[0]]), "from_gymnasium"),
        (lambda: Demonstrations(TabularMDP(LOOP, 0.9), 0, 1), "states must be a list"),
        (lambda: TabularMDP("FrozenLake-v1", 0.9), "array of numbers"),
        (lambda: TabularMDP(LOOP, "0.9"), "discount must be a number"),
        (lambda: TabularMDP.from_gymnasium("Taxi-v4"), "gymnasium.make"),
        (lambda: TabularMDP.from_gymnasium(gym.make("CartPole-v1")), "no transition table"),
        (lambda: GridWorld(2.5), "whole number"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(call, message):
    with pytest.raises(bi.InputError, match=message):
        call()


def test_a_positive_cycle_is_refused_by_name_unless_discounted():
    rewards = np.array([[3, 0], [-1, 0], [0, 0], [0, 0]])
    with pytest.raises(bi.InputError, match=r"states \[0, 1\] form a positive cycle"):
        TabularMDP(LOOP, 1, [2, 3], rewards)
    assert optimal_q(TabularMDP(LOOP, 0.5, [2, 3], rewards))[0, 0] == pytest.approx(2.5 / 0.75)
    assert optimal_q(TabularMDP(LOOP, 1, [2, 3], rewards - [[2.5, 0]]))[0, 0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((LOOP * 0.9, 0.9), "state 0, action 0: not a probability"),
        ((LOOP, 1.5), "discount"),
        ((LOOP, 0.9, [7]), "terminal state 7"),
        ((LOOP, 1, [2]), "state 3 cannot reach a terminal"),
        ((LOOP[:3], 0.9), "shape"),
        ((LOOP, 0.9, [2], np.ones(4)), "rewards must be"),
    ],
)
def test_a_faulty_mdp_is_named(arguments, message):
    with pytest.raises(bi.InputError, match=message):
        TabularMDP(*arguments)


@pytest.mark.parametrize(
    ("states", "actions", "message"),
    [
        ([0, 9], [0, 0], "step 1: there is no state 9"),
        ([0], [-1], "no action -1"),
        ([0], [0, 0], "1 states for 2"),
    ],
)
def test_a_faulty_demonstration_is_named(states, actions, message):
    with pytest.raises(bi.InputError, match=f"trip 'x'.*{message}"):
        bi.Problem.of(Demonstrations(TabularMDP(LOOP, 0.9, [2, 3]), [states], [actions], ["x"]))


@pytest.mark.slow
@pytest.mark.parametrize("discount", [0.9, 1.0])
def test_positive_rewards_two_terminals_and_lingering_fit(tmp_path, discount):
    mdp = TabularMDP(LOOP, discount, [2, 3], LOOP @ [-1, -1, 0, 6])
    made = simulate_agents(mdp, optimal_q(mdp), np.ones(60), np.random.default_rng(0))
    states, actions = [*made.states, [1, 3, 3, 3], [1, 3], [2]], [*made.actions, [1, 0, 1], [1], []]
    run = bi.fit_mdp(Demonstrations(mdp, states, actions), draws=200)
    assert run.converged
    assert run.rewards["mean"][3] > max(run.rewards["mean"][2], 0)
    run.save(tmp_path / "run")
    loaded = bi.load(tmp_path / "run")
    scores = loaded.score(loaded.data)
    assert np.isfinite(scores).all(axis=None)
    np.testing.assert_array_equal(scores.loc["60"], scores.loc["61"])
    np.testing.assert_allclose(scores["reliability"], run.trips["reliability"])


def test_the_prior_on_costs_samples_its_own_density(x64):
    prior, grid = _SoftlyPositive(5.0, 7.0), np.linspace(-8, 60, 6801)
    cdf = integrate.cumulative_trapezoid(np.exp(prior.log_prob(grid)), grid, initial=0)
    draws = prior.sample(jax.random.key(0), (4000,))
    assert cdf[-1] == pytest.approx(1)
    assert stats.kstest(draws, lambda x: np.interp(x, grid, cdf)).pvalue > 0.001
    assert abs(draws.mean() - prior.mean) < 4 * stats.sem(draws)


def test_a_start_where_every_action_ties_is_left_behind(x64):
    mdp = TabularMDP.from_gymnasium(gym.make("CliffWalking-v1"))
    trips = simulate_agents(mdp, optimal_q(mdp), np.ones(50), np.random.default_rng(0))
    problem, rewards = bi.Problem.of(trips), bi.models.TabularRewards(on="action")
    target = Target.of(Call(partial(bi.models.rbirl, rewards=rewards), (problem, problem.actions)))
    mode = find_mode(target)
    assert mode.converged and mode.log_density[-1] > 100 - target.value_and_grad(target.start)[0]


def test_the_grid_is_a_gymnasium_env():
    env = gym.make("bayesirl.envs.gridworld:GridWorld-v0", size=3).unwrapped
    check_env(env)
    env.reset(seed=0)
    steps = [env.step(action) for action in (0, 0, 3, 3)]
    assert steps[-1][:3] == (0, 0, True)
    assert steps[0][1] == env.rewards[steps[0][0]] <= 0


def test_simulated_agents_choose_by_equation_1():
    world = GridWorld(4, seed=2)
    trips, alpha = world.simulate(600, bad=0.5)
    trip, state, action = trips.steps()
    chances = special.softmax(alpha[trip, None] * optimal_q(world.mdp)[state], axis=1)
    best = chances.max(1)
    assert abs((action == chances.argmax(1)).sum() - best.sum()) < 4 * np.sqrt(best @ (1 - best))
    assert (alpha < 0.5).sum() == 300


def test_rbirl_beats_birl_on_the_papers_grid():
    world = GridWorld(6, seed=0)
    trips, alpha = world.simulate(300)
    robust, trusting = (bi.fit_mdp(trips, model=model, draws=200) for model in ("rbirl", "birl"))
    errors = [
        ((run.rewards["mean"] - world.rewards)[1:-1] ** 2).mean() for run in (robust, trusting)
    ]
    assert robust.converged and trusting.converged
    assert errors[0] < errors[1] / 2
    assert auc(robust.trips["reliability"], alpha > 0.5) > 0.93


@pytest.mark.slow
def test_reliable_agents_with_small_rewards_are_not_taken_for_bad_ones():
    mdp = TabularMDP.from_gymnasium(gym.make("FrozenLake-v1"), discount=0.95)
    trips = simulate_agents(mdp, 2 * optimal_q(mdp), np.ones(200), np.random.default_rng(1))
    default, wide = (
        bi.fit_mdp(trips, rewards=rewards, draws=50)
        for rewards in (None, bi.models.TabularRewards(sd=10))
    )
    assert (wide.trips["p_anomalous"] > 0.5).mean() > 0.5
    assert (default.trips["p_anomalous"] > 0.5).mean() < 0.05
    assert default.converged and default.info["scales"]["reward_scale"] <= 1
    with pytest.raises(bi.InputError, match="scores Demonstrations"):
        default.score([1])
