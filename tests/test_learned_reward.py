"""Using a reward: the wrappers, the value of a policy, and the reward field."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import flax.linen as nn
import gymnasium as gym
import numpy as np
import pandas as pd
import psutil
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit, TransformReward
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats

import bayesirl as bi
from bayesirl.decisions.risk import cvar, gaussian_shortfall
from bayesirl.envs import Rankings
from bayesirl.envs.autoreset import time_limit
from bayesirl.rl.pessimism import Pessimist


class Drift(gym.Env):
    """Pays for being to the right and for acting gently. It reuses its observation's memory."""

    observation_space, action_space = gym.spaces.Box(-99, 99, (2,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.normal(size=2).astype(np.float32)
        return self.x, {}

    def step(self, action):
        reward = float(self.x[0] - action[0] ** 2)
        self.x += [0.3 * action[0], 0]
        return self.x, reward, bool(self.x[0] < -1.5), False, {}


def drift():
    return TimeLimit(Drift(), 8)


def play(env, seed):
    """An episode's observations, actions and rewards."""
    rng, rows, ended = np.random.default_rng(seed), [], False
    observation, _ = env.reset(seed=seed)
    while not ended:
        seen, action = observation.copy(), rng.uniform(-1, 1, 1).astype(np.float32)
        observation, reward, terminated, truncated, _ = env.step(action)
        rows.append((seen, action, reward))
        ended = terminated or truncated
    return [np.array(column) for column in zip(*rows, strict=True)]


def episodes_of(seeds):
    observations, actions, rewards = zip(*(play(drift(), seed) for seed in seeds), strict=True)
    return bi.episodes_from_arrays(observations, actions, rewards=rewards)


EPISODES = episodes_of(range(120))
ONE_STEP = pd.DataFrame({"episode": ["a"], "x": [3.0]})
RANKINGS = Rankings.from_scores(EPISODES, EPISODES.returns)


@pytest.fixture(scope="module")
def run():
    return bi.fit_ranks(EPISODES, RANKINGS.snippets(1200, 8), draws=4000)


def test_snippets_get_a_gaussian_process_that_survives_saving(run, tmp_path):
    assert run.info["settings"]["reward"] == "gp"
    run.save(tmp_path / "run")
    steps = bi.load(tmp_path / "run").score(new := episodes_of(range(200, 230)), per_step=True)
    np.testing.assert_allclose(steps, run.score(new, per_step=True))
    assert np.corrcoef(steps["mean"], new.rewards)[0, 1] > 0.95


def test_cutting_more_snippets_of_the_same_episodes_adds_no_confidence():
    def spread(rankings):
        run = bi.fit_ranks(EPISODES, rankings, model="t-rex", reward="linear", prior_sd=0.3)
        return run.score(EPISODES)["posterior_sd"].mean()

    many = RANKINGS.snippets(4000, 2)
    assert spread(many) == pytest.approx(spread(RANKINGS.snippets(400, 2)), rel=0.25)
    assert spread(many) > 1.5 * spread(replace(many, weight=1.0))


@pytest.mark.parametrize("risk", [0, 0.9])
def test_the_wrapper_pays_the_runs_reward_and_records_the_true_one(run, risk):
    env = bi.LearnedReward(inner := RecordEpisodeStatistics(drift()), run, risk, horizon=8)
    paid = np.concatenate([play(env, seed)[2] for seed in range(5)])
    mean, noise, posterior = run.score(EPISODES.take(range(5)), per_step=True).to_numpy().T
    worst = stats.norm.expect(ub=stats.norm.ppf(1 - risk), conditional=True)
    _, *typical = run.score(EPISODES, per_step=True).median()
    excess = np.hypot(noise / 8**0.5, posterior) - np.hypot(typical[0] / 8**0.5, typical[1])
    np.testing.assert_allclose(paid, mean + worst * excess, atol=1e-5)
    np.testing.assert_allclose([env.true_returns, inner.return_queue], [EPISODES.returns[:5]] * 2)


def test_the_true_reward_never_reaches_the_learner(run):
    plain, flipped = drift(), TransformReward(drift(), lambda reward: 100 - reward)
    paid = [play(bi.LearnedReward(env, run), 3)[2] for env in (plain, flipped)]
    np.testing.assert_array_equal(*paid)


def test_an_action_beyond_its_bounds_earns_what_the_bound_does(run):
    env, paid = bi.LearnedReward(drift(), run), []
    for action in [1.0], [50.0]:
        env.reset(seed=0)
        paid.append(env.step(action)[1])
    assert paid[0] == paid[1]


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_the_vector_wrapper_matches_single_ones_however_it_resets(run, mode):
    singles = SyncVectorEnv([lambda: bi.LearnedReward(drift(), run)] * 3, autoreset_mode=mode)
    vector = bi.VectorLearnedReward(SyncVectorEnv([drift] * 3, False, autoreset_mode=mode), run)
    paid = []
    for env in singles, vector:
        env.reset(seed=0)
        for actions in np.random.default_rng(0).uniform(-1, 0.5, (40, 3, 1)).astype(np.float32):
            _, rewards, terminated, truncated, _ = env.step(actions)
            paid.append(rewards)
            if mode == AutoresetMode.DISABLED and (terminated | truncated).any():
                env.reset(options={"reset_mask": terminated | truncated})
    np.testing.assert_allclose(paid[:40], paid[40:], atol=1e-5)
    true = [value for env in singles.envs for value in env.true_returns]
    assert len(true) > 12 and sorted(true) == pytest.approx(sorted(vector.true_returns))


forks = pytest.mark.filterwarnings(r"ignore:.*fork\(\)")


@forks
def test_the_wrapper_works_in_a_worker_that_was_forked_after_jax_ran():
    class Own(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.tanh(nn.Dense(3)(x))

    run = bi.fit_ranks(EPISODES, RANKINGS.take(range(4)), reward=Own(), model="t-rex", draws=20)
    make = [lambda: bi.LearnedReward(drift(), run, risk=0.5)]
    here, forked = SyncVectorEnv(make), AsyncVectorEnv(make, context="fork")
    try:
        here.reset(seed=0), forked.reset(seed=0)
        for actions in np.linspace(-1, 1, 12, dtype=np.float32).reshape(-1, 1, 1):
            forked.step_async(actions)
            np.testing.assert_allclose(forked.step_wait(300)[1], here.step(actions)[1], atol=1e-5)
        assert forked.get_attr("true_returns") == here.get_attr("true_returns") != ([],)
        (helper,) = psutil.Process(forked.processes[0].pid).children()
    finally:
        forked.close(timeout=60)
    assert not helper.is_running()


def cart(mode, **options):
    kwargs = {"context": "fork"} if mode == "async" else {}
    return gym.make_vec("CartPole-v1", 1, mode, kwargs, **options)


@forks
@pytest.mark.parametrize(
    ("make", "limit"),
    [
        *((partial(cart, mode), 500) for mode in ("sync", "async", "vector_entry_point")),
        *(
            (partial(cart, mode, max_episode_steps=steps), steps)
            for mode in ("sync", "async", "vector_entry_point")
            for steps in (50, 900)
        ),
        (partial(cart, "async", wrappers=[partial(TimeLimit, max_episode_steps=900)]), 500),
        (partial(gym.make, "CartPole-v1", max_episode_steps=50), 50),
        (lambda: TimeLimit(RecordEpisodeStatistics(drift()), 20), 8),
        (partial(AsyncVectorEnv, [drift], context="fork"), 8),
        (partial(AsyncVectorEnv, [Drift], context="fork"), np.inf),
        (Drift, np.inf),
    ],
)
def test_the_time_limit_is_found_however_the_environment_was_made(make, limit):
    env = make()
    assert time_limit(env).tolist() == [limit]
    env.close()


def test_each_copys_time_limit_is_its_horizon(run):
    # The horizon acts only through the noise, and these rankings show none.
    run = replace(
        run, info=run.info | {"settings": run.info["settings"] | {"likelihood": "expected"}}
    )

    def paid(horizon=None):
        copies = SyncVectorEnv([lambda: TimeLimit(Drift(), 2), lambda: TimeLimit(Drift(), 900)])
        (env := bi.VectorLearnedReward(copies, run, 0.9, horizon)).reset(seed=0)
        return env.step(np.ones((2, 1), np.float32))[1].tolist()

    assert paid() == [paid(2)[0], paid(900)[1]]
    assert paid(2) != paid(900)


def test_a_policy_trained_on_the_learned_reward_gains_true_reward(run):
    env = bi.VectorLearnedReward(SyncVectorEnv([drift] * 32), run)
    learned = bi.train_policy(env, 20_000, bi.TRPO(batch=1024), checkpoints=[0])
    # The same seed gives both policies the same starts.
    before, after = (
        bi.read_episodes(bi.record(env.env, policy, 640)).returns
        for policy in (learned.checkpoints[0], learned.policy)
    )
    assert np.mean(after - before) > 3 * stats.sem(after - before)


def test_a_policys_value_is_gaussian_when_its_episodes_are_all_alike(run):
    alike = episodes_of([500] * 3)
    mean, _, sd = run.score(alike).iloc[0]
    found, size = run.policy_value(alike, 0.9), 4000
    assert found["mean"] == pytest.approx(mean, abs=4 * sd / np.sqrt(size))
    # The standard errors of a Gaussian's lowest decile and of its mean are under 2 sd/√n.
    assert found["var"] == pytest.approx(stats.norm.ppf(0.1, mean, sd), abs=8 * sd / np.sqrt(size))
    assert found["cvar"] == pytest.approx(mean - 1.755 * sd, abs=8 * sd / np.sqrt(size))
    few, many = (run.policy_value(EPISODES.take(range(n)))["sd"] for n in (6, 120))
    # The Bayesian bootstrap alone gives the mean of n returns a variance of theirs over n + 1.
    assert few > 0.9 * run.score(EPISODES.take(range(6)))["mean"].std(ddof=0) / np.sqrt(7)
    assert few > many


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=20), st.floats(0, 0.99))
def test_cvar_is_rockafellar_and_uryasevs_maximum(gains, risk):
    gains = np.array(gains)
    best = max(t - np.maximum(t - gains, 0).mean() / (1 - risk) for t in gains)
    assert cvar(gains, risk) == pytest.approx(best, abs=1e-8)


def test_risk_needs_a_level_and_a_posterior(run):
    for level in -0.1, 1, 95, np.nan:
        with pytest.raises(bi.InputError, match="risk level"):
            gaussian_shortfall(level)
    point = replace(run, info=run.info | {"settings": {"inference": "point"}})
    with pytest.raises(bi.InputError, match="needs a posterior"):
        bi.LearnedReward(drift(), point, risk=0.5)
    with pytest.raises(bi.InputError, match="needs a posterior"):
        point.policy_value(EPISODES)
    env = bi.LearnedReward(gym.make("CartPole-v1"), run)
    env.reset()
    with pytest.raises(bi.InputError, match="lack the feature 'action_0'"):
        env.step(0)


def test_overlap_is_high_only_where_ranks_share_a_place(run):
    rng, rank = np.random.default_rng(0), np.arange(60) % 2
    # Each episode spends its first half with all the others, and its second with its own rank.
    centres = np.outer(2 * rank - 1, np.arange(10) >= 5)[..., None] * [8, 0]
    episodes = bi.episodes_from_arrays(rng.normal(centres), np.zeros((60, 10, 1)))
    field, shared = bi.reward_field(run, episodes, rank), np.tile(np.arange(10) < 5, 60)
    assert field["overlap"][shared].mean() > 0.85 and field["overlap"][~shared].mean() < 0.05
    assert abs(np.corrcoef(field["pc1"], episodes.features[:, 0])[0, 1]) > 0.99
    np.testing.assert_allclose(field["mean"], run.score(episodes, per_step=True)["mean"])
    axes = bi.plot_reward_field(field, "noise_sd", Figure().subplots())
    np.testing.assert_allclose(axes.collections[0].get_array(), field["noise_sd"])


def test_the_default_for_snippets_ignores_names_and_doubts_what_is_far(run):
    names = ["z", "y", "x"]
    renamed = replace(EPISODES, features=EPISODES.features[:, ::-1], names=names, actions=())
    other = bi.fit_ranks(renamed, replace(RANKINGS.snippets(1200, 8), episodes=renamed), draws=20)
    np.testing.assert_allclose(other.returns, run.returns, atol=0.02)
    far = replace(EPISODES, features=EPISODES.features + np.float32([0, 6, 0]))
    near, away = (run.score(x, per_step=True)["posterior_sd"].median() for x in (EPISODES, far))
    assert away > 3 * near


def test_pessimism_pays_the_gradient_of_the_bound_on_a_policys_gain(run):
    head, reference = run.head, run.reference
    steps = np.concatenate([*run.network.per_step(EPISODES, np.arange(8))])
    pessimist, real = Pessimist(head, reference, 1.5, 8), np.ones(8, bool)
    for i in range(8000):  # Until it has forgotten all but this behaviour.
        paid = pessimist(steps, real, real & (i % 8 == 7))

    def bound(sums):
        gap = head.split(sums[None])[0][0] - reference.basis
        return gap @ head.mean - 1.5 * np.sqrt(gap @ head.covariance @ gap)

    slopes = [(bound(steps.sum(0) + 1e-6 * row) - bound(steps.sum(0))) / 1e-6 for row in steps]
    np.testing.assert_allclose(paid, slopes, atol=1e-3)
    with pytest.raises(bi.InputError, match="choose one"):
        bi.LearnedReward(drift(), run, risk=0.5, pessimism=1)


def test_a_run_of_the_first_format_can_be_paid_pessimistically():
    old = bi.load(Path(__file__).parent / "saved/format-1/ranks")
    rows = np.concatenate([*old.network.per_step(bi.read_episodes(ONE_STEP), np.arange(1))])
    paid = Pessimist(old.head, old.reference, 1, 1)(rows, *np.ones((2, 1), bool))
    mean, _, sd = old.score(ONE_STEP).iloc[0]
    assert paid[0] == pytest.approx(mean - sd, rel=1e-4)


def test_a_clone_recovers_a_linear_policy_and_training_goes_on_from_it():
    env, rng = SyncVectorEnv([drift] * 4), np.random.default_rng(0)
    seen = rng.normal(size=(200, 8, 2)).astype(np.float32)
    taken = 0.25 * seen[..., :1] + rng.normal(0, 0.2, (200, 8, 1))
    clone = bi.clone_policy(env, bi.episodes_from_arrays(seen, taken))
    draws = clone.sample(x := rng.normal(size=(4000, 2)).astype(np.float32), rng)[:, 0]
    # Two standard errors of a slope from 1,600 steps are 0.01.
    assert np.polyfit(x[:, 0], draws, 1)[0] == pytest.approx(0.25, abs=0.03)
    assert np.std(draws - 0.25 * x[:, 0]) == pytest.approx(0.2, abs=0.03)
    assert bi.train_policy(env, 0, start=clone).policy is clone
    with pytest.raises(bi.InputError, match="need the feature 'action_0'"):
        bi.clone_policy(env, bi.episodes_from_arrays(seen))
