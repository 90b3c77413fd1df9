"""The whole pipeline, briefly, on the real MuJoCo and ALE."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
from helpers import command, slow

import bayesirl as bi
from bayesirl.envs import make_task
from bayesirl.experiments import control, control_cells, control_summary, runner, summary


@pytest.fixture
def briefly(monkeypatch):
    """Small settings, and cells in this process so that they see them."""
    small = {"RANKS": 4, "FITTED": 3, "HELD_OUT": 1, "LATER": 1, "LATER_EPISODES": 1, "EARLY": 0.8}
    small |= {"SNIPPETS": 100, "SNIPPET_LENGTH": 2, "EVALUATION_EPISODES": 2}
    small |= {"NOISE": ([2, 1, 0.7, 0.1], [0.05])}
    for name, value in small.items():
        monkeypatch.setattr(control_cells, name, value)
    monkeypatch.setattr(control_cells, "settings_for", lambda task: bi.TRPO(batch=128))
    monkeypatch.setattr(control_cells, "make_task", lambda task, n=2: make_task(task, n))
    monkeypatch.setitem(control.FITS, "gr-irl", {"draws": 50})
    monkeypatch.setattr(runner, "LocalWorkers", lambda count: ThreadPoolExecutor(1))


@pytest.mark.slow
def test_hopper_from_checkpoints_to_a_policy_and_its_value(briefly, tmp_path):
    text = control.run(tmp_path, ["hopper"], ["gr-irl", "gr-irl-mean"], [7], steps=2500)
    results, cells = pd.read_csv(tmp_path / "results.csv"), tmp_path / "cells/hopper-2500/seed-7"
    assert list(results["reward"]) == ["true", "gr-irl", "gr-irl-mean"]
    # The curves are of the true return, which is about one a step, whatever was trained on.
    curves = pd.read_csv(tmp_path / "curves.csv").groupby("reward").mean(numeric_only=True)
    assert (curves["true_return"] / curves["length"]).between(0.2, 2).all()
    assert list(curves["true_return"] == curves["return"]) == [False, False, True]
    assert (results["learned_cvar"] < results["learned_mean"])[1:].all()
    assert "best_demonstration" in text and (tmp_path / "fields.png").stat().st_size

    shown = [*minari.MinariDataset(cells / "demonstrations/fitted/data").iterate_episodes()]
    best = max(episode.rewards.sum() for episode in shown)
    assert len(shown) == 12 and results["best_demonstration"][0] == pytest.approx(best, abs=1e-3)

    saved = {file: file.stat().st_mtime_ns for file in cells.rglob("*")}
    assert control.run(tmp_path, ["hopper"], ["gr-irl", "gr-irl-mean"], [7], steps=2500) == text
    assert saved == {file: file.stat().st_mtime_ns for file in cells.rglob("*")}

    done = command("policy evaluate fit-gr-irl/run hopper gr-irl/policy.npz --episodes 4", cells)
    value = json.loads(done.stdout)
    assert value["cvar"] <= value["var"] < value["mean"]
    done = command("policy train fit-gr-irl/run hopper --out gr-irl/policy.npz", cells)
    assert done.returncode == 2 and "must be a new file" in done.stderr
    done = command("policy train fit-gr-irl/run hopper --out new.npz --steps 1", cells)
    assert "Its true return is" in done.stdout
    assert bi.Policy.load(cells / "new.npz").scaler.mean.any()


@pytest.mark.slow
def test_breakout_with_a_reward_on_frames_and_a_policy_on_its_ram(briefly, tmp_path):
    control.run(tmp_path, ["breakout"], ["gr-irl"], [0], steps=500, pixels=False)
    cells = tmp_path / "cells/breakout-ram-500/seed-0"
    run = bi.load(cells / "fit-gr-irl/run")
    assert run.info["settings"]["reward"] == "gp"
    assert run.network.encoder.frame == [2, 84, 72]
    policy = bi.Policy.load(cells / "gr-irl/policy.npz")
    assert policy.ram and policy.scaler.mean.shape == (7,)
    assert pd.read_csv(tmp_path / "results.csv")["length"][1] > 100


@pytest.mark.slow
def test_a_pixel_policy_trains_and_its_frames_are_saved_exactly(tmp_path):
    env = make_task("breakout", 2)
    paid = gym.wrappers.vector.TransformReward(env, lambda reward: reward + 1)
    learned = bi.train_policy(paid, 16, bi.TRPO(batch=16), checkpoints=[0])
    first, last = (p.actor.layers["0"]["kernel"] for p in (learned.checkpoints[0], learned.policy))
    assert first.shape == (8, 8, 2, 32) and not np.array_equal(first, last)
    found = bi.record(env, bi.train_policy(env, 0, ram=True).policy, 1)
    bi.write_minari(found, env, tmp_path / "shown")
    episodes = bi.read_episodes(tmp_path / "shown")
    np.testing.assert_array_equal(episodes.frames, found[0].observations[:-1])
    assert episodes.terminated.all()
    with pytest.raises(bi.InputError, match="already exists"):
        bi.write_minari(found, env, tmp_path / "shown")


def test_breakouts_frames_hide_the_score_and_lives_and_it_cannot_be_stalled():
    env, screens, frames = make_task("breakout", 1), [], []
    ale = env.envs[0].unwrapped.ale
    for score, lives in (0x00, 5), (0x42, 2):
        env.reset(seed=0)
        ale.setRAM(77, score)
        ale.setRAM(57, lives)
        frames.append([env.step([0])[0] for _ in range(3)])
        screens.append(ale.getScreenGrayscale())
    assert not np.array_equal(*screens)
    np.testing.assert_array_equal(*frames)
    assert any(env.step([0])[2][0] for _ in range(300))


@pytest.mark.parametrize("task", ["hopper", "halfcheetah", "ant"])
def test_each_task_steps_exactly_as_gymnasium_does(task):
    steps, actions = [], np.random.default_rng(0).uniform(-1, 1, (1100, 2, 8)).astype(np.float32)
    actions[:, 1] *= 0.1  # So that one Ant stays up until its time runs out.
    for step in None, gym.vector.SyncVectorEnv.step:
        env = make_task(task, 2)
        env.reset(seed=0)
        found = ((step or type(env).step)(env, a[:, : env.action_space.shape[1]]) for a in actions)
        steps.append(np.array([np.column_stack(one[:4]) for one in found]))
    np.testing.assert_allclose(*steps, rtol=0, atol=1e-12)
    terminated, truncated = steps[0][..., -2:].any((0, 1))
    assert (terminated, truncated) == (task != "halfcheetah", task != "hopper")


@pytest.mark.parametrize(
    ("task", "module", "extra"), [("ant", "mujoco", "mujoco"), ("breakout", "ale_py", "atari")]
)
def test_a_missing_simulator_names_its_extra(task, module, extra, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(bi.InputError, match=rf"\.\[{extra}\]"):
        control.run(tmp_path, [task])


def test_a_policy_from_elsewhere_demonstrates_with_less_and_less_noise(briefly, tmp_path):
    bi.train_policy(make_task("hopper", 1), 0).policy.save(file := tmp_path / "policy.npz")
    with pytest.raises(bi.InputError, match=r"shape \(11,\).*shape \(17,\)"):
        control.run(tmp_path, ["halfcheetah"], policies={"halfcheetah": file})
    control_cells.demonstrations(tmp_path, task="hopper", seed=0, policy=bi.Policy.load(file))
    episodes = bi.read_episodes(tmp_path / "fitted")
    effort = np.add.reduceat((episodes.features[:, -3:] ** 2).sum(1), episodes.first_step[:-1])
    best = pd.read_csv(tmp_path / "fitted.csv")["score"] == 3
    assert (effort / episodes.lengths)[best].max() < (effort / episodes.lengths)[~best].min()


def test_a_budget_too_small_to_end_an_episode_still_has_a_plot():
    results = pd.DataFrame({"task": ["ant"], "best_demonstration": 2.0, "mean_demonstration": 1.0})
    curves = pd.DataFrame(columns=["task", "reward", "point", "step", "true_return"])
    lines = control_summary.plot_curves(results, curves).axes[0].lines
    assert [line.get_ydata()[0] for line in lines] == [2, 1]


def test_an_interval_is_students():
    # t(0.95, 2) = 2.920, and the standard error is 100/√3.
    assert summary.interval(pd.Series([100, 200, np.nan, 300])) == "200 ± 169"
    assert summary.interval(pd.Series([0.5]), 2) == "0.50"


@pytest.mark.parametrize("task", ["CartPole-v1", slow("FrozenLake-v1")])
def test_any_gymnasium_id_goes_through_the_experiment(task, briefly, tmp_path):
    control.run(tmp_path, [task], ["gr-irl"], [0], steps=1000)
    results = pd.read_csv(tmp_path / "results.csv")
    assert list(results.columns[:4]) == ["task", "reward", "seed", "steps"]
    assert list(results["task"]) == [task] * 2 and results["return"].notna().all()


def test_a_task_that_will_not_do_is_refused_with_the_cause(monkeypatch):
    class Levers(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.MultiDiscrete([2, 2])

    monkeypatch.setitem(
        gym.registry, "Levers-v0", gym.envs.registration.EnvSpec("Levers-v0", Levers)
    )
    with pytest.raises(bi.InputError, match=r"actions must be Discrete or a Box.*MultiDiscrete"):
        make_task("Levers-v0")
    with pytest.raises(bi.InputError, match=r"Gymnasium id.*'hoper'"):
        make_task("hoper")
    assert make_task("Blackjack-v1", 1).single_observation_space.shape == (45,)
    assert make_task("ALE/Pong-v5", 1).single_observation_space.shape == (2, 105, 80)
