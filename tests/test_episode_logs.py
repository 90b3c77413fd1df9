"""Logs as RL libraries write them: what is a feature, and where episodes end."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bayesirl.data.read_episodes import read_episodes
from bayesirl.errors import InputError

LENGTHS = [3, 4, 4]
EPISODE = np.repeat(range(3), LENGTHS)
STEP = np.concatenate([np.arange(n) for n in LENGTHS])
LAST = np.append(STEP[1:] == 0, True)
FAILED, TIMED_OUT = LAST & (EPISODE == 0), LAST & (EPISODE > 0)
X, REWARD = np.random.default_rng(0).normal(size=(2, 11))
LOGS = {
    "gymnasium": {
        "episode": EPISODE,
        "timestep": STEP,
        "rewards": REWARD,
        "return": EPISODE,
        "done": LAST,
        "terminals": FAILED,
        "seed": EPISODE,
        "info.reward_ctrl": REWARD,
    },
    "minari": {
        "episode_id": EPISODE,
        "rewards": REWARD,
        "terminations": FAILED,
        "truncations": TIMED_OUT,
    },
    "stable-baselines3": {
        "episode_starts": STEP == 0,
        "dones": LAST,
        "TimeLimit.truncated": TIMED_OUT,
        "rewards": REWARD,
        **dict.fromkeys(["returns", "advantages", "values", "log_probs"], REWARD),
    },
    "rllib": {
        "eps_id": EPISODE,
        "t": STEP,
        "rewards": REWARD,
        "terminateds": FAILED,
        "truncateds": TIMED_OUT,
        "agent_id": "agent0",
        **dict.fromkeys(["prev_rewards", "action_logp", "vf_preds", "unroll_id"], REWARD),
    },
    "rlds": {
        "is_first": STEP == 0,
        "is_last": LAST,
        "is_terminal": FAILED,
        "reward": REWARD,
        "discount": 1.0 - FAILED,
        "observation.instruction": "pick it up",
    },
    "lerobot": {
        "episode_index": EPISODE,
        "frame_index": STEP,
        "timestamp": STEP / 30,
        "index": range(11),
        "next.reward": REWARD,
        "next.done": LAST,
    },
}


@pytest.mark.parametrize("tool", LOGS)
def test_only_what_was_seen_is_a_feature(tool, tmp_path, caplog):
    pd.DataFrame(LOGS[tool] | {"x": X}).to_csv(tmp_path / "log.csv", index=False)
    with caplog.at_level("INFO", "bayesirl"):
        episodes = read_episodes(tmp_path / "log.csv")
    assert (episodes.ids, episodes.names) == (["0", "1", "2"], ["x"])
    assert episodes.lengths.tolist() == LENGTHS
    assert episodes.terminated.tolist() == [True, False, False]
    assert_array_equal([episodes.features[:, 0], episodes.rewards], [X, REWARD])
    assert all(repr(name.lower()) in caplog.text for name in LOGS[tool] if name != "episode")


@pytest.mark.parametrize("tool", LOGS)
def test_the_same_logs_as_arrays(tool, tmp_path):
    np.savez(tmp_path / "log.npz", obs=X, action=STEP, **LOGS[tool])
    episodes = read_episodes(tmp_path / "log.npz")
    assert (episodes.names, episodes.lengths.tolist()) == (["obs", "action"], LENGTHS)
    assert episodes.terminated.tolist() == [True, False, False]
    assert_array_equal(episodes.rewards, REWARD)


def names(**columns):
    return read_episodes(pd.DataFrame({"episode": EPISODE, "x": X} | columns)).names


def test_rewards_and_bookkeeping_under_other_names():
    leaks = "EpisodeReturn cum_reward return_to_go rtg hover_reward reward_t score rank q_value rew"
    assert names(**dict.fromkeys(leaks.split(), REWARD)) == ["x"]
    assert names(checkpoint=EPISODE, episode_length=EPISODE, time=STEP / 2) == ["x"]
    assert names(remarks=["checked"] + [""] * 10, notes=None) == ["x"]
    assert names(s=X, a=X, r=REWARD) == ["x", "s", "a"]


def test_features_that_only_sound_like_bookkeeping():
    words = "distance_to_reward reward_zone stock_return score_1 r t time steps value discount"
    columns = dict.fromkeys([*words.split(), "done", "checkpoint", "eps", "next_obs_0"], REWARD)
    assert names(**columns) == ["x", *columns]


def test_a_column_that_was_set_aside_can_be_had_back():
    episodes = read_episodes(pd.DataFrame({"episode": EPISODE, "x": X, "timestep": STEP})[::-1])
    back = episodes.take([2]).including(["x", "timestep"])
    assert back.names == ["x", "timestep"]
    assert_array_equal(back.features.T, [X[:3], STEP[:3]])


def test_vectors_in_the_cells_of_a_parquet_file(tmp_path):
    frame = pd.DataFrame(
        {"eps_id": EPISODE, "obs": list(np.c_[X, STEP]), "rewards": list(X[:, None])}
    )
    frame.to_parquet(tmp_path / "log.parquet")
    episodes = read_episodes(tmp_path / "log.parquet")
    assert episodes.names == ["obs_0", "obs_1"]
    assert_array_equal([*episodes.features.T, episodes.rewards], [X, STEP, X])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"episode": [*EPISODE, *EPISODE]}, "row 11: episode '0' comes back"),
        ({"episode": [0, 1, 2, 3] * 2}, "row 4: episode '0' comes back"),
        ({"episode": [0, 0, 0, 0], "timestep": [0, 1, 0, 1]}, "row 2: timestep '0' occurs twice"),
        ({"episode": [0] * 6, "t": [0, 1, 2] * 2}, "row 3: t '0' occurs twice"),
        ({"episode": [0, 0, 0, 0], "seed": [5, 5, 6, 6]}, "row 2: seed '6' is the second"),
        ({"episode": [0, 0, 0, 0], "done": [0, 1, 0, 1]}, "row 1: done '1' ends an episode"),
        ({"episode": [0, 0, 0], "truncated": [0, 1, 0]}, "row 1: truncated '1' ends an episode"),
        ({"episode": [0, 0, 0], "is_first": [1, 0, 1]}, "row 2: is_first '1' starts an episode"),
        ({"done": [0, 0, 0, 0, 0, 1], "env_id": [0, 1] * 3}, "row 1: env_id '1' is the second"),
        ({"done": [0, 1, 0], "step": [0, 2, 1]}, "row 2: step '1' is out of order"),
        ({"done": [0, 1, 0, 1], "trial": [2, 2, 1, 1]}, "no column named 'episode'"),
        ({"episode": [0, 0], "obs_1": ["3 km", "4 km"]}, "row 0: obs_1 '3 km' is not"),
    ],
)
def test_episodes_are_never_merged_in_silence(columns, message):
    with pytest.raises(InputError, match=message):
        read_episodes(pd.DataFrame(columns).assign(x=1.0))


def test_rows_of_parallel_environments_need_no_step():
    frame = pd.DataFrame({"episode": [0, 1, 2] * 4 + [0, 3, 2] * 2 + [3] * 3, "x": range(21)})
    assert read_episodes(frame).lengths.tolist() == [6, 4, 6, 5]


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    def read(observations, **arrays):
        path = tmp_path_factory.mktemp("flat") / "flat.npz"
        np.savez(path, observations=observations, actions=np.zeros(len(observations)), **arrays)
        return read_episodes(path)

    return read


@given(
    st.lists(st.integers(2, 9), min_size=2, max_size=6),
    st.sampled_from(["dones", "done", "terminated", "truncations", "is_first", "episode", "step"]),
)
def test_any_marker_cuts_a_flat_file(flat, lengths, key):
    step = np.concatenate([np.arange(n) for n in lengths])
    marks = {"is_first": step == 0, "episode": np.cumsum(step == 0), "step": step}
    found = flat(step, **{key: marks.get(key, np.roll(step == 0, -1))})
    assert found.lengths.tolist() == lengths


def test_arrays_keep_their_own_ids_and_may_be_interleaved(flat):
    episodes = flat(np.arange(5.0), episode_id=np.array([b"b", b"a", b"b", b"a", b"b"]))
    assert (episodes.ids, episodes.features[:, 0].tolist()) == (["b", "a"], [0, 2, 4, 1, 3])


def test_a_long_file_with_no_ends_is_refused_and_a_short_one_is_remarked_on(flat, caplog):
    for flags in {}, {"terminals": np.zeros(3000)}:
        with pytest.raises(InputError, match=r"flat\.npz: nothing ends an episode in 3000 rows"):
            flat(np.zeros(3000), **flags)
    assert len(flat(np.zeros(3000), timeouts=np.arange(3000) == 2999)) == 1
    assert len(flat(np.zeros(200))) == 1 and "read as one episode" in caplog.text


def test_lingering_at_the_goal_is_part_of_the_episode(flat):
    place = np.minimum(np.tile(np.arange(100.0), 2)[:160], 60)
    assert flat(place, terminals=place == 60).lengths.tolist() == [100, 60]
    frame = pd.DataFrame({"place": place, "done": place == 60})
    assert read_episodes(frame).lengths.tolist() == [100, 60]
    with pytest.raises(InputError, match="row 60: the flag that ends an episode stays true"):
        flat(np.random.default_rng(0).normal(size=(160, 3)), terminals=place == 60)


def test_in_a_maze_only_the_time_limit_resets(flat):
    step = np.tile(np.arange(100), 3)
    at_goal = (step > 40) & (step % 30 > 4)
    assert flat(step, terminals=at_goal, timeouts=step == 99).lengths.tolist() == [100] * 3


@pytest.mark.parametrize(
    "lengths", [[1] * 30, [40, 1, 25], np.random.default_rng(0).geometric(0.6, 300).tolist()]
)
def test_episodes_of_one_step_are_not_taken_for_lingering(flat, lengths):
    rows = np.arange(sum(lengths))
    assert flat(rows, terminals=np.isin(rows + 1, np.cumsum(lengths))).lengths.tolist() == lengths


def test_a_jump_in_the_observations_is_a_timeout_that_was_not_flagged(flat):
    episodes = flat(STEP, next_observations=STEP + 1, terminals=FAILED)
    assert episodes.lengths.tolist() == LENGTHS
    assert episodes.terminated.tolist() == [True, False, False]
    assert flat(STEP, next_observations=STEP + 3, terminals=FAILED).lengths.tolist() == [3, 8]
