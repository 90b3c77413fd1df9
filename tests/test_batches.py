import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesirl as bi
from bayesirl.data.encoder import Encoder
from bayesirl.envs import Rankings, RewardField
from bayesirl.fitting.preferences.training import split_by_episode
from bayesirl.models import batches


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 9)), min_size=1, max_size=12))
def test_cover_holds_each_step_once(pieces):
    span = np.cumsum(pieces, axis=1)
    steps, local = batches.cover(span)
    assert list(steps) == sorted({step for start, stop in span for step in range(start, stop)})
    assert all(list(steps[slice(*a)]) == list(range(*b)) for a, b in zip(local, span, strict=True))


def test_no_validation_episode_is_trained_on():
    episodes = RewardField().episodes(30, steps=20)
    snippets = RewardField().pairs(episodes, 100).snippets(400, 5)
    fitted, held = split_by_episode(snippets, 0.1, np.random.default_rng(0))
    unseen = np.setdiff1d(snippets.episode, fitted.episode)
    assert len(unseen) == 3 and len(fitted) + len(held) == 400
    assert np.isin(held.episode, unseen).reshape(-1, 2).any(1).all()


def test_minibatches_keep_their_shape_and_reach_every_ranking(monkeypatch):
    monkeypatch.setattr(batches, "STEPS", 100)
    episodes = RewardField().episodes(80)
    arranger, rng = batches.Arranger(RewardField().pairs(episodes, 200)), np.random.default_rng(0)
    stream = batches.minibatches(arranger, Encoder.fit(episodes), rng)
    shapes = {next(stream)[0].steps.features.shape for _ in range(50)}
    assert len(shapes) <= 3 and max(shapes)[0] < 300
    assert len({i for _ in range(200) for i in arranger.sample(0.1, rng).ranking}) == 200


def test_snippets_run_on_into_an_absorbing_state_only_after_a_terminal():
    observations = [np.zeros((n, 1)) for n in (100, 20, 20)]
    episodes = bi.episodes_from_arrays(observations, terminated=[False, True, False])
    for other, expected in (1, set(range(11))), (2, {10}):
        cut = Rankings.from_pairs(episodes, [[0, other]]).snippets(2000, 10)
        lengths = np.diff(cut.window).reshape(-1, 2)
        assert set(lengths[:, 0]) == {10} and set(lengths[:, 1]) == expected


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), max_size=12))
def test_scores_give_each_pair_of_a_sheet_once_with_ties(rows):
    sheet, scores = np.transpose([(0, 1), (0, 2), *rows])
    episodes = RewardField().episodes(size := len(sheet))
    made = Rankings.from_score_rows(episodes, np.arange(size), scores, sheet)
    pairs = made.episode.reshape(-1, 2)
    expected = [[i, j] for i in range(size) for j in range(i + 1, size) if sheet[i] == sheet[j]]
    assert sorted(np.sort(pairs).tolist()) == expected
    np.testing.assert_array_equal(
        np.diff(made.rank.reshape(-1, 2)), -np.sign(np.diff(scores[pairs]))
    )


def test_no_score_is_left_out_of_a_large_table_and_equal_scores_are_refused():
    episodes = RewardField().episodes(20_000, steps=1)
    made = Rankings.from_scores(episodes, episodes.returns)
    assert set(np.bincount(made.episode)) == {20}
    with pytest.raises(bi.InputError, match="equal"):
        Rankings.from_scores(episodes, [1] * 20_000)
