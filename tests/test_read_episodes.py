import json
import logging
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pyarrow import parquet

from bayesirl.data.read_episodes import read_episodes
from bayesirl.data.rollouts import episodes_from_arrays, flatten_steps
from bayesirl.errors import InputError

ROWS = np.arange(10)
FLAT = {
    "observations": np.column_stack([ROWS, -ROWS]).astype(np.float32),
    "actions": ROWS % 3,
    "rewards": ROWS[:, None] / 2,
    "terminals": ROWS == 2,
    "timeouts": ROWS == 6,
}
# Episodes of 2, 3 and 1 steps, whose final observations are -1.
IMITATION = {
    "obs": np.array([0.0, 1, -1, 2, 3, 4, -1, 5, -1]),
    "acts": np.arange(6) + 10,
    "indices": np.array([2, 5]),
    "rews": np.ones(6),
    "terminal": np.array([True, True, False]),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "steps.csv").write_bytes(text.encode())
        return read_episodes(tmp_path / "steps.csv")

    return read


def save(path, arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


def test_steps_are_sorted_by_number_and_episodes_by_first_appearance(read):
    episodes = read("episode,step,x\n7,10,3\n007,0,4\n7,9,2\nNA,5,5\n7,1,1\n")
    assert episodes.ids == ["7", "007", "NA"]
    assert episodes.lengths.tolist() == [3, 1, 1]
    assert episodes.features.tolist() == [[1], [2], [3], [4], [5]]
    assert episodes.rewards is episodes.terminated is None
    assert read_episodes(episodes) is episodes


def test_a_step_is_traced_to_its_row_or_its_episode(read):
    episodes = read("episode,step,x\na,1,0\nb,0,0\n\na,0,0\n").take([1, 0])
    assert [episodes.place(i).split("/")[-1] for i in range(3)] == [
        f"steps.csv, row {row}" for row in (3, 5, 2)
    ]
    episodes = episodes_from_arrays([[0.0] * 3, [0.0] * 2]).take([1, 0])
    assert [episodes.place(i) for i in (1, 2)] == ["episode '1', step 1", "episode '0', step 0"]


def test_without_steps_the_file_gives_the_order(read):
    assert read("episode,x\nb,3\na,0\nb,1\n").features.ravel().tolist() == [3, 1, 0]


def test_a_spreadsheet_reads_as_the_clean_file(read):
    episodes = read("\ufeffMy runs;;\r\n Episode ;STEP;Top Speed\r\n=1+1;1;2,5\r\n\r\n=1+1;0;1\r\n")
    assert (episodes.ids, episodes.names) == (["=1+1"], ["top_speed"])
    assert episodes.features.tolist() == [[1], [2.5]]


def test_parquet_keeps_the_digits_of_large_features(tmp_path):
    frame = pd.DataFrame({"episode": [3, 3], "x": [1000.000001, 1000.000002]})
    frame.to_parquet(tmp_path / "steps.parquet")
    episodes = read_episodes(tmp_path / "steps.parquet")
    assert episodes.ids == ["3"]
    assert episodes.features.ravel().tolist() == frame["x"].tolist()


@pytest.mark.parametrize("flags", ["terminated,truncated", "terminal,timeout"])
def test_rewards_and_flags_are_not_features(read, caplog, flags):
    with caplog.at_level(logging.INFO, "bayesirl"):
        episodes = read(
            f"episode,step,reward,x,{flags}\na,1,2,1,True,0\nb,0,5,2,0,1\na,0,1,0,FALSE,0\n"
        )
    assert episodes.names == ["x"]
    assert episodes.rewards.tolist() == [1, 2, 5]
    assert episodes.terminated.tolist() == [True, False]
    assert "true reward" in caplog.text


def test_a_lone_reward_is_the_feature_and_a_flag_may_fill_its_episode(read):
    episodes = read("episode,reward,terminated\na,1,1\na,2,1\nb,3,0\n")
    assert (episodes.names, episodes.rewards) == (["reward"], None)
    assert episodes.terminated.tolist() == [True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("episode,x\na,1\na,NaN\n", "row 3: x 'NaN' is missing"),
        ("episode,step,x\na,1,\na,0,1\n", "row 2: x is missing"),
        ("episode,x\na,1\na,fast\n", "row 3: x 'fast' is not"),
        ("episode,x\na,inf\n", "row 2: x 'inf' is not"),
        ("episode,x\na,1\n,2\n", "row 3: episode is blank"),
        ("episode,step,x\na,1,0\nb,1,0\na,1.0,0\n", "row 4: step '1.0' occurs twice"),
        ("episode,step,x\na,,0\n", "row 2: step is missing"),
        ("episode,x,terminal\na,0,2\n", "row 2: terminal '2' must be true"),
        ("episode,step,x,terminal\na,1,0,0\na,0,0,1\n", "row 3: terminal '1' ends an episode"),
        ("episode,step\na,0\n", "no feature columns"),
        ("first,second\na,b\n", "no column named 'episode'"),
    ],
)
def test_faults_in_a_table_are_placed(read, text, message):
    with pytest.raises(InputError, match=f"steps.csv.*{message}"):
        read(text)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.integers(0, 99))
def test_a_shuffled_table_and_arrays_agree(lengths, seed):
    arrays = [100.0 * i + np.arange(length) for i, length in enumerate(lengths)]
    rows = [(i, step, x) for i, array in enumerate(arrays) for step, x in enumerate(array)]
    frame = pd.DataFrame(rows, columns=["episode", "step", "obs"]).sample(frac=1, random_state=seed)
    table = read_episodes(frame)
    expected = episodes_from_arrays(arrays).take([int(name) for name in table.ids])
    assert_array_equal(table.first_step, expected.first_step)
    assert_array_equal(table.features, expected.features)


def test_five_actions_go_with_five_or_six_observations():
    actions = [np.arange(5) + 10] * 2
    episodes = episodes_from_arrays([np.arange(5.0), np.arange(6.0)], actions, ids=[7, "007"])
    assert episodes.ids == ["7", "007"]
    assert (episodes.names, episodes.categorical) == (["obs", "action"], ["action"])
    assert episodes.features.tolist() == [[t, t + 10] for t in range(5)] * 2
    with pytest.raises(InputError, match="episode 'b': 7 observations, 5 actions"):
        episodes_from_arrays([np.zeros(5), np.zeros(7)], actions, ids=["a", "b"])


def test_without_actions_the_rewards_count_the_steps():
    episodes = episodes_from_arrays([[4, 5, 6]], rewards=[[1, 2]], terminated=[1])
    assert episodes.features.tolist() == [[4], [5]]
    assert episodes.categorical == ["obs"]
    assert (episodes.returns.tolist(), episodes.terminated.tolist()) == ([3], [True])


def test_dicts_are_matched_by_key_and_may_come_step_by_step():
    whole = {"pos": np.array([[1.0, 2.0]]), "hand": {"cards": ([3], [[4, 5]])}}
    steps = [{"hand": {"cards": (8, [9, 10])}, "pos": [6.0, 7.0]}]
    episodes = episodes_from_arrays([whole, steps], [[[0.5]], [[1.5]]])
    cards = ["obs.hand.cards.0", "obs.hand.cards.1_0", "obs.hand.cards.1_1"]
    assert episodes.names == [*cards, "obs.pos_0", "obs.pos_1", "action_0"]
    assert episodes.categorical == cards[:1]
    assert episodes.features.tolist() == [[3, 4, 5, 1, 2, 0.5], [8, 9, 10, 6, 7, 1.5]]
    features, *rest = flatten_steps(steps, [[1.5]])
    assert_array_equal(features, episodes.features[1:])
    assert rest == [episodes.names, episodes.categorical, None]


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.int64, bool])
def test_features_are_double_only_if_the_input_is(dtype):
    features, names, *_ = flatten_steps(np.ones((3, 1, 2), dtype), np.arange(3))
    assert features.dtype == (np.float64 if dtype is np.float64 else np.float32)
    assert names == ["obs_0", "obs_1", "action"]


@pytest.mark.parametrize(
    ("shape", "dtype"), [((3, 4, 5), np.uint8), ((4, 5, 3), np.float32), ((4, 5), np.uint8)]
)
def test_frames_keep_their_type_and_axes(shape, dtype):
    video = np.arange(3 * np.prod(shape)).reshape(3, *shape).astype(dtype)
    episodes = episodes_from_arrays([{"pixels": video, "lives": [3, 2, 1]}], [[0, 1]])
    assert episodes.frames.dtype == dtype
    assert_array_equal(episodes.frames, video[:2].reshape(2, *(*shape, 1)[:3]))
    assert episodes.features.tolist() == [[3, 0], [2, 1]]
    assert episodes_from_arrays([video]).features.shape == (3, 0)


IMAGE = np.zeros((1, 3, 4, 4))


@pytest.mark.parametrize(
    ("observations", "options", "message"),
    [
        ([[0.0], [[0, 0], [0, np.nan]]], {}, "episode '1': obs is nan at step 1"),
        ([[0, 0]], {"actions": [[np.inf, 0]]}, "episode '0': action is inf at step 0"),
        ([[0, 0]], {"rewards": [[0, np.nan]]}, "episode '0': reward is nan at step 1"),
        ([[0, 0]], {"rewards": [[[0, 0], [0, 0]]]}, "episode '0': .* one number for each step"),
        ([[0, 0]], {"actions": [[0, 0]], "rewards": [[0]]}, "episode '0': .* 2 actions, 1 rew"),
        ([IMAGE, IMAGE.transpose(0, 2, 3, 1)], {}, r"episode '1': obs has shape \(4, 4, 3\), but"),
        ([{"a": [0]}, {"b": [0]}], {}, "episode '1': obs.a is absent"),
        ([{"a": [0], "b": [0, 0]}], {}, "episode '0': the parts of obs differ in length"),
        ([[{"a": 0}, {"b": 0}]], {}, "episode '0': the steps of obs differ"),
        ([[[0], [0, 0]]], {}, "episode '0': the entries of obs differ in shape"),
        ([["left"]], {}, "episode '0': obs must hold numbers"),
        ([[0], []], {}, "episode '1': there are no steps"),
        ([0.0, 1.0], {}, "episode '0': obs must be an array"),
        ([{"a": IMAGE, "b": IMAGE}], {}, "obs.b: a step holds one image"),
        ([IMAGE[None]], {}, "up to 3 axes"),
        ([{"a": [[0]], "a_0": [0]}], {}, "named 'obs.a_0'"),
        ([], {}, "no episodes"),
        ({"a": [[0]]}, {}, "an entry for each episode"),
        ([[0], [0]], {"actions": [[0]]}, "actions has 1 entries for 2 episodes"),
        ([[0], [0]], {"ids": [7, "7"]}, "'7' is blank or repeated"),
        ([[0], [0]], {"terminated": [0, 2]}, "terminated must be 2 values"),
    ],
)
def test_faults_in_arrays_are_placed(observations, options, message):
    with pytest.raises(InputError, match=message):
        episodes_from_arrays(observations, **options)


@pytest.mark.parametrize("name", ["flat.h5", "flat.HDF5", "flat.npz"])
def test_flat_arrays_are_cut_at_terminals_and_timeouts(tmp_path, name):
    episodes = read_episodes(save(tmp_path / name, FLAT))
    assert episodes.lengths.tolist() == [3, 4, 3]
    assert episodes.terminated.tolist() == [True, False, False]
    assert episodes.returns.tolist() == [1.5, 9, 12]
    assert episodes.features.tolist() == [[row, -row, row % 3] for row in range(10)]


def test_a_group_is_a_dict_observation_and_a_final_timeout_ends_the_data(tmp_path):
    arrays = {"observations/x": ROWS / 2, "actions": ROWS, "timeouts": (ROWS % 5 == 4) * 1.0}
    episodes = read_episodes(save(tmp_path / "flat.h5", arrays))
    assert episodes.lengths.tolist() == [5, 5]
    assert episodes.names == ["obs.x", "action"]
    assert episodes.rewards is episodes.terminated is None


def test_imitation_drops_final_observations_and_leaves_infos_alone(tmp_path):
    episodes = read_episodes(save(tmp_path / "a.npz", IMITATION | {"infos": np.array([{}] * 6)}))
    assert episodes.features.tolist() == [[t, t + 10] for t in range(6)]
    assert episodes.returns.tolist() == [2, 3, 1]
    # The longest is flagged too, but may have run out of time.
    assert episodes.terminated.tolist() == [True, False, False]


def test_imitation_with_one_episode_has_no_indices(tmp_path):
    path = save(tmp_path / "a.npz", {"obs": [1, 2, 3], "acts": [4, 5], "indices": []})
    assert read_episodes(path).features.tolist() == [[1, 4], [2, 5]]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (IMITATION | {"obs": np.zeros(6)}, "'obs' has 6 rows, but the actions call for 9"),
        (IMITATION | {"obs": np.array([{}] * 9)}, "cannot be read: Object arrays"),
        (IMITATION | {"indices": [5, 2]}, "'indices' must be increasing"),
        (IMITATION | {"indices": [2, np.inf]}, "'indices' must be increasing"),
        (IMITATION | {"terminal": [True]}, "'terminal' must be 3 values"),
        (FLAT | {"timeouts": [True]}, "'timeouts' must be 10 values"),
        (FLAT | {"rewards": np.where(ROWS == 4, np.nan, 0)}, "episode '1': reward is nan at st"),
        (FLAT | {"actions": 3}, "actions must be an array"),
        ({"observations": [], "actions": []}, "there are no episodes"),
        ({"weights": ROWS}, r"expected .* found \['weights'\]"),
    ],
)
def test_faults_in_a_file_of_arrays_are_placed(tmp_path, arrays, message):
    with pytest.raises(InputError, match=f"bad.npz: {message}"):
        read_episodes(save(tmp_path / "bad.npz", arrays))


@pytest.mark.parametrize("name", ["bad.npz", "bad.h5"])
def test_missing_and_damaged_files(tmp_path, name):
    with pytest.raises(InputError, match=f"{name}: cannot be read: No such file"):
        read_episodes(tmp_path / name)
    whole = save(tmp_path / name, FLAT).read_bytes()
    for content in (b"", whole[: len(whole) // 2], pickle.dumps(FLAT)):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=f"{name}: cannot be read"):
            read_episodes(tmp_path / name)


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations={"x": np.arange(steps + 1, dtype=np.float32)[:, None]},
            actions=np.arange(steps) % 2,
            rewards=[2.0] * steps,
            terminations=[False] * (steps - 1) + [steps == 2],
            truncations=[False] * (steps - 1) + [steps == 3],
        )
        for steps in (2, 3)
    ]
    with pytest.warns(UserWarning, match="None"):  # It asks for an author, an env and so on.
        return minari.create_dataset_from_buffers(
            "walk-v0",
            buffers,
            observation_space=spaces.Dict(x=spaces.Box(0, 9, (1,))),
            action_space=spaces.Discrete(2),
        )


def test_minari_by_object_folder_or_id(dataset, tmp_path):
    for source in (dataset, tmp_path / "walk-v0", tmp_path / "walk-v0/data", "minari:walk-v0"):
        episodes = read_episodes(source)
        assert (episodes.names, episodes.categorical) == (["obs.x_0", "action"], ["action"])
        assert episodes.features.tolist() == [[0, 0], [1, 1], [0, 0], [1, 1], [2, 0]]
        assert episodes.returns.tolist() == [4, 6]
        assert episodes.terminated.tolist() == [True, False]
    assert read_episodes(dataset.filter_episodes(lambda episode: len(episode) == 3)).ids == ["1"]


def test_text_in_an_observation_is_left_out_and_named(tmp_path, caplog):
    steps = [
        {"x": 1.0, "mission": "go left", "target": None},
        {"x": 2.0, "mission": "", "target": None},
    ]
    episodes = episodes_from_arrays([steps, steps])
    assert (episodes.names, episodes.features.ravel().tolist()) == (["obs.x"], [1, 2, 1, 2])
    assert caplog.messages == ["left out, as they are not numbers: obs.mission, obs.target"]
    arrays = {"observations/x": ROWS, "observations/goal": [b"up"] * 10, "actions": ROWS}
    assert read_episodes(save(tmp_path / "a.h5", arrays)).names == ["obs.x", "action"]
    # A vector environment gives text as a tuple.
    assert flatten_steps({"x": np.ones(2), "mission": ("a", "b")})[1] == ["obs.x"]
    with pytest.raises(InputError, match=r"obs\.x is nan at step 1"):
        episodes_from_arrays([{"x": [1, None], "y": [1, 2]}])


def test_minari_with_a_mission_in_words(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = minari.data_collector.EpisodeBuffer(
        observations={"direction": np.arange(3), "mission": ["go"] * 3},
        actions=np.arange(2),
        rewards=[0.0, 1.0],
        terminations=[False, True],
        truncations=[False, False],
    )
    with pytest.warns(UserWarning, match="None"):
        minari.create_dataset_from_buffers(
            "door-v0",
            [episode],
            observation_space=spaces.Dict(direction=spaces.Discrete(4), mission=spaces.Text(9)),
            action_space=spaces.Discrete(2),
        )
    assert read_episodes("minari:door-v0").names == ["obs.direction", "action"]


def test_a_reward_within_an_observation_is_set_aside():
    episodes = episodes_from_arrays([{"x": [1.0], "reward": [5], "is_first": [True]}], [[0]])
    assert (episodes.names, episodes.categorical) == (["obs.x", "action"], ["action"])
    assert episodes.including(["obs.reward"]).features.tolist() == [[1, 0, 5]]


def save_as_imitation(folder, rows):
    """As `datasets` does: streams of Arrow, whose order is in a file of its own."""
    folder.mkdir()
    table, names = pa.Table.from_pylist(rows), ["b.arrow", "a.arrow"]
    for name, part in zip(names, (table[:1], table[1:]), strict=True):
        with pa.ipc.new_stream(str(folder / name), table.schema) as writer:
            writer.write_table(part)
    (folder / "state.json").write_text(
        json.dumps({"_data_files": [{"filename": n} for n in names]})
    )
    parquet.write_table(table, folder / "all.parquet")


def test_imitation_1_by_folder_or_file(tmp_path):
    rows = [
        {
            "obs": [[t, n] for t in range(n + 1)],
            "acts": [7] * n,
            "infos": ['{"py/reduce": "never decoded"}'] * n,
            "terminal": True,
            "rews": [0.5] * n,
        }
        for n in (1, 3, 2)
    ]
    save_as_imitation(folder := tmp_path / "demos", rows)
    for source in folder, folder / "all.parquet":
        episodes = read_episodes(source)
        assert episodes.features.tolist() == [[t, n, 7] for n in (1, 3, 2) for t in range(n)]
        assert episodes.returns.tolist() == [0.5, 1.5, 1]
        assert episodes.terminated.tolist() == [True, False, True]
    assert read_episodes(folder / "a.arrow").lengths.tolist() == [3, 2]
    (folder / "a.arrow").write_bytes(b"damaged")
    with pytest.raises(InputError, match="demos: cannot be read"):
        read_episodes(folder)
    rows[1]["obs"][:2] = [0], [0, 0, 0]
    save_as_imitation(tmp_path / "ragged", rows)
    with pytest.raises(InputError, match="ragged: the steps of an episode differ in shape"):
        read_episodes(tmp_path / "ragged")


def test_faults_in_minari_data_sets(dataset, tmp_path):
    with pytest.raises(InputError, match="minari:run-v0: there is no Minari or imitation data"):
        read_episodes("minari:run-v0")
    (tmp_path / "walk-v0/data/main_data.hdf5").write_bytes(b"damaged")
    with pytest.raises(InputError, match="walk-v0: cannot be read"):
        read_episodes("minari:walk-v0")
    (tmp_path / "walk-v0/data/metadata.json").write_text(json.dumps({"env_spec": "{}"}))
    with pytest.raises(InputError, match="spaces are not recorded"):
        read_episodes("minari:walk-v0")


def test_without_minari_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(InputError, match=r'pip install "\.\[minari\]"'):
        read_episodes("minari:walk-v0")


def test_the_readers_import_nothing_heavy():
    code = (
        "import sys, bayesirl.data.read_episodes, bayesirl.data.read_rankings;"
        "assert not {'jax', 'h5py', 'minari'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
