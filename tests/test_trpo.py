"""TRPO against closed forms, dense algebra and tasks whose best policy is known."""

from itertools import pairwise

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree
from scipy import special

import bayesirl as bi
from bayesirl.rl.collector import Collector
from bayesirl.rl.critic import Critic, advantages
from bayesirl.rl.policy import Actor, Scaler
from bayesirl.rl.trpo import Experience, fisher_product, trpo_step


class Aim(gym.Env):
    """The best action is the observation, which is far from zero."""

    observation_space, action_space = Box(9, 11, (1,)), Box(8, 12, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(9, 11, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.target, -float((action - self.target)[0] ** 2), True, False, {}


class Fork(gym.Env):
    """Action 5 takes 2 and stops. Action 6 takes 1, and the episode ends as `ending` says."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2, start=5)

    def __init__(self, ending):
        self.ending = ending

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        timeout = action == 6 and self.ending == "timeout"
        return np.zeros(1, np.float32), float(7 - action), not timeout, timeout, {}


def layers(rng, *sizes):
    shapes = enumerate(pairwise(sizes))
    return {
        str(i): {"kernel": jnp.array(rng.normal(size=s)), "bias": jnp.array(rng.normal(size=s[1]))}
        for i, s in shapes
    }


@given(st.integers(0, 999), st.floats(0, 1), st.floats(0, 1))
def test_advantages_are_weighted_means_of_n_step_returns(seed, discount, trace):
    rng = np.random.default_rng(seed)
    value, reward, ending = (
        rng.normal(size=9),
        rng.normal(size=8),
        rng.choice(3, 8, p=[0.6, 0.2, 0.2]),
    )
    arrays = (x[:, None] for x in (value, reward, ending == 1, ending > 0))
    found = jax.jit(advantages)(*arrays, discount, trace)[:, 0]
    for t in range(8):
        last = next((k for k in range(t, 8) if ending[k]), 7)
        returns = [
            reward[t : k + 1] @ discount ** np.arange(k + 1 - t)
            + discount ** (k + 1 - t) * value[k + 1] * (ending[k] != 1)
            for k in range(t, last + 1)
        ]
        shares = -np.diff(trace ** np.arange(len(returns)), append=0)
        assert found[t] == pytest.approx(shares @ returns - value[t], abs=1e-4)


@pytest.mark.parametrize("discrete", [True, False])
def test_the_curvature_is_the_covariance_of_the_score(discrete, x64):
    rng = np.random.default_rng(0)
    actor = Actor(layers(rng, 2, 3, 2), None if discrete else jnp.array([-0.5, 0.3]))
    (flat, unravel), x = ravel_pytree(actor), rng.normal(size=(1, 2))
    if discrete:
        draws, mass = np.arange(2), np.asarray(actor(x).probs[0])
    else:
        nodes, weights = special.roots_hermitenorm(4)
        draws = actor(x).mean + np.exp(actor.log_sd) * np.dstack(np.meshgrid(nodes, nodes))
        draws, mass = draws.reshape(-1, 2), np.outer(weights, weights).ravel() / (2 * np.pi)
    scores = jax.jit(jax.jacobian(lambda w: unravel(w)(x).log_prob(draws)))(flat)
    dense = jax.jit(lambda v: jax.vmap(fisher_product(actor, x, jnp.ones(1)))(v))(np.eye(len(flat)))
    np.testing.assert_allclose(dense, (scores.T * mass) @ scores, atol=1e-9)


def test_a_step_gains_within_its_trust_region_and_without_a_gradient_stays(x64):
    rng = np.random.default_rng(0)
    actor, x = Actor(layers(rng, 2, 3, 1), jnp.zeros(1)), rng.normal(size=(400, 2))
    before, noise = actor(x), rng.normal(size=(400, 1))
    experience = Experience(x, before.mean + noise, noise[:, 0], np.full(400, 1 / 400))
    step = jax.jit(trpo_step)
    after = step(actor, experience, 0.01, 0.0)[0](x)
    shift, sd = after.mean - before.mean, np.sqrt(after.variance)
    assert shift.mean() > 0.05
    assert 0.004 < np.mean(np.log(sd) + (1 + shift**2) / (2 * sd**2) - 0.5) <= 0.01
    same, _ = step(actor, experience._replace(advantage=np.zeros(400)), 0.01, 0.0)
    np.testing.assert_array_equal(ravel_pytree(same)[0], ravel_pytree(actor)[0])


def test_rescaling_leaves_the_critics_values_alone():
    rng = np.random.default_rng(0)
    critic, x = Critic(layers(rng, 2, 3, 1), 3.0, 0.5), rng.normal(size=(5, 2))
    np.testing.assert_allclose(critic.rescaled(-40.0, 7.0)(x), critic(x), atol=1e-4)


def test_it_learns_continuous_actions_within_their_bounds(tmp_path):
    env = SyncVectorEnv([Aim] * 16)
    learned = bi.train_policy(env, 12_000, bi.TRPO(batch=512), checkpoints=[0, 3000])
    learned.policy.save(tmp_path / "policy")
    ladder = [*learned.checkpoints.values(), bi.Policy.load(tmp_path / "policy")]
    first, early, last = (bi.read_episodes(bi.record(env, p, 200)).returns.mean() for p in ladder)
    assert first < early < last and last > -0.05
    # A reset is neither a step nor an episode.
    assert len(learned.episodes) == learned.episodes["step"].max() == 12_032
    assert set(learned.episodes["length"]) == {1}


@pytest.mark.parametrize(("ending", "best"), [("terminal", 5), ("timeout", 6)])
def test_a_timeout_is_not_the_end_of_the_world(ending, best):
    env = SyncVectorEnv([lambda: Fork(ending)] * 16)
    policy = bi.train_policy(env, 10_000, bi.TRPO(batch=512)).policy
    assert np.mean([episode.actions[0] == best for episode in bi.record(env, policy, 100)]) > 0.85


def test_recording_does_not_favour_short_episodes():
    class Coin(Fork):
        def step(self, action):
            return np.zeros(1, np.float32), 1.0, action == 5, False, {}

    env = SyncVectorEnv([lambda: Coin(None)] * 64)
    found = bi.record(env, coin(), 100)
    assert np.mean([len(e.actions) for e in found]) == pytest.approx(2, abs=4 * np.sqrt(2 / 100))
    assert all(len(e.observations) == len(e.actions) + 1 and e.terminated for e in found)


class Count(Fork):
    """Observes the number of steps taken. Action 5 ends the episode."""

    observation_space = Box(0, 999, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.full(1, self.steps, np.float32), float(self.steps), action == 5, False, {}


def counters(mode=AutoresetMode.NEXT_STEP, declared=True):
    """They write each observation over the last."""
    env = SyncVectorEnv([lambda: Count(None)] * 4, copy=False, autoreset_mode=mode)
    if declared:
        return env
    homemade = gym.vector.VectorEnv()
    for name in "num_envs", "single_observation_space", "single_action_space", "reset", "step":
        setattr(homemade, name, getattr(env, name))
    return homemade


def coin():
    fair = Actor({"0": {"kernel": jnp.zeros((1, 2)), "bias": jnp.zeros(2)}}, None)
    return bi.Policy(fair, Scaler(np.zeros(1), np.ones(1)))


@pytest.mark.parametrize(
    ("mode", "declared"),
    [*((mode, True) for mode in AutoresetMode), ("NextStep", False), ("SameStep", False)],
)
def test_recordings_hold_what_was_seen_however_the_environment_resets(mode, declared):
    found = bi.record(counters(mode, declared), coin(), 10)
    assert len(found) == 10 and max(len(episode.actions) for episode in found) > 2
    for seen, taken, paid, _ in found:
        assert seen[:, 0].tolist() == [0, *paid] == list(range(len(taken) + 1))


def test_experience_holds_what_was_seen_when_memory_is_reused_and_no_mode_is_declared():
    rollout = Collector(counters(declared=False), 0).collect(coin(), 20, np.random.default_rng(0))
    counted = np.where(rollout.resetting, 0, rollout.seen[:-1, :, 0] + 1)
    np.testing.assert_array_equal([rollout.seen[1:, :, 0], rollout.reward], [counted] * 2)
    with pytest.raises(bi.InputError, match="reset on the next step"):
        Collector(counters("SameStep", False), 0).collect(coin(), 20, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("folder", "name"), [("mine-v3", "mine-v3"), ("mine", "mine-v0"), ("my 1.5", "my_1_5-v0")]
)
def test_minari_gets_an_id_with_one_version(tmp_path, folder, name):
    minari = pytest.importorskip("minari")
    found = bi.record(env := counters(), coin(), 3)
    bi.write_minari(found, env, tmp_path / folder)
    assert minari.MinariDataset(tmp_path / folder / "data").spec.dataset_id == name
    written, played = bi.read_episodes(tmp_path / folder), bi.read_episodes(found)
    np.testing.assert_array_equal(written.features, played.features)


def test_leaving_inputs_out_is_the_same_as_giving_zeros():
    rng = np.random.default_rng(0)
    policy = bi.Policy(
        Actor(layers(rng, 4, 3, 2), jnp.zeros(2)), Scaler(*rng.uniform(1, 2, (2, 4)))
    )
    x = rng.normal(size=(5, 2))
    padded = policy.sample(np.pad(x, ((0, 0), (0, 2))), np.random.default_rng(1))
    short = policy.first_inputs(2).sample(x, np.random.default_rng(1))
    np.testing.assert_allclose(short, padded, atol=1e-5)


def test_what_cannot_be_trained_on_or_read_is_named(tmp_path):
    with pytest.raises(bi.InputError, match="vector environment"):
        bi.train_policy(Aim(), 10)
    with pytest.raises(bi.InputError, match="reset on the next step"):
        Collector(SyncVectorEnv([Aim], autoreset_mode=AutoresetMode.SAME_STEP), 0)
    with pytest.raises(bi.InputError, match="Discrete or a Box"):
        bi.train_policy(gym.make_vec("Blackjack-v1"), 10)
    with pytest.raises(bi.InputError, match="not an Atari"):
        bi.train_policy(SyncVectorEnv([Aim]), 10, ram=True)
    np.savez(tmp_path / "other.npz", weights=np.ones(2))
    np.savez(tmp_path / "pickled.npz", W0=np.array([{}]))
    (tmp_path / "text.npz").write_text("no")
    for name in "other", "pickled", "text", "missing":
        with pytest.raises(bi.InputError, match=rf"{name}\.npz .* a policy"):
            bi.Policy.load(tmp_path / f"{name}.npz")
    policy = bi.train_policy(SyncVectorEnv([Aim]), 0).policy
    with pytest.raises(bi.InputError, match=r"shape \(1,\).*shape \(4,\)"):
        bi.record(gym.make_vec("CartPole-v1"), policy, 1)
