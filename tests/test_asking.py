"""Ask and retrain, with functions and with people's files."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from scipy import stats

import bayesirl as bi
from bayesirl.asking.answers import read_answers
from bayesirl.data.episodes import Recording
from bayesirl.rl.recording import film

SMALL = {"questions": 30, "steps": 3000, "length": 4, "settings": bi.TRPO(batch=512, discount=0.9)}


class Line(gym.Env):
    """Pays for being to the right."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    observation_space, action_space = gym.spaces.Box(-99, 99, (1,)), gym.spaces.Box(-1, 1, (1,))
    render_mode = "rgb_array"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.normal(size=1).astype(np.float32)
        return self.x, {}

    def step(self, action):
        reward, self.x = float(self.x[0]), self.x + np.float32(0.3) * action
        return self.x, reward, False, False, {}

    def render(self):
        return np.full((4, 4, 3), 128 + 10 * self.x[0]).astype(np.uint8)


@pytest.fixture
def env():
    return SyncVectorEnv([lambda: TimeLimit(Line(), 8)] * 8)


def test_a_kill_loses_no_answer_and_the_policy_learns(env, tmp_path):
    asked = []

    def rater(first, second):
        asked.append(None)
        if len(asked) == 41:
            raise KeyboardInterrupt
        return bi.SimulatedRater(0)(first, second)

    with pytest.raises(KeyboardInterrupt):
        bi.ask(env, tmp_path, rater, rounds=2, **SMALL)
    done = bi.ask(env, tmp_path, rater, rounds=2, **SMALL)
    assert len(asked) == 61 and list(done.answers["question"]) == list(range(1, 61))
    assert len(done.run.rankings) == 60 and not done.waiting
    before, after = (
        bi.read_episodes(bi.record(env, policy, 32)).returns
        for policy in (bi.Policy.load(tmp_path / "round-00/policy.npz"), done.policy)
    )
    assert np.mean(after - before) > 3 * stats.sem(after - before)
    with pytest.raises(bi.InputError, match="begun with seed 0"):
        bi.ask(env, tmp_path, rater, seed=1)


@pytest.mark.slow
def test_a_person_is_waited_for_and_earlier_rankings_join_the_fit(env, tmp_path):
    shown = bi.read_episodes(bi.record(env, bi.train_policy(env, 0).policy, 24))
    ranked = bi.envs.Rankings.from_scores(shown, shown.returns).snippets(200, 4)
    options = SMALL | {"rounds": 1, "questions": 3, "steps": 1}
    options["start"] = bi.fit_ranks(shown, ranked, draws=20)
    here = bi.ask(env, tmp_path, **options).waiting
    assert (here / "questions.html").read_text(encoding="utf-8").count("image/gif") == 6
    (here / "answers.csv").write_text(text := "Question;Winner;Rater\n1;Left;Ann\n2;tie;\n3;;\n")
    assert bi.ask(env, tmp_path, **options).unanswered == [3]
    (here / "answers-bo.csv").write_text("question,winner,rater\n1,second,Bo\n3,skip,Bo\n")
    done = bi.ask(env, tmp_path, **options)
    assert not done.waiting and (here / "answers.csv").read_text() == text
    assert set(done.run.raters.index) == {"(earlier rankings)", "Ann", "Bo"}
    assert done.run.rankings.rank[400:].tolist() == [1, 2, 2, 1, 1, 1]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1,1,", "row 2: winner '1' must be first"),
        ("9,first,", "not one of this round's, 1 to 3"),
        ("1,first,\n1,second,", "row 3: .* answered otherwise"),
        ("1,first,a\n2,first,b\n3,tie,", "row 4: rater is blank"),
    ],
)
def test_an_unclear_answer_is_refused_by_its_row(rows, cause, tmp_path):
    (tmp_path / "answers.csv").write_text(f"question,winner,rater\n{rows}\n")
    with pytest.raises(bi.InputError, match=cause):
        read_answers(tmp_path, pd.Series([1, 2, 3]))


def test_a_clip_shows_the_episode_that_was_recorded(env):
    episode = bi.record(env, bi.train_policy(env, 0).policy, 12, seed=3)[10]
    frames = film(env, 3, 10, episode.actions[:6], 2)
    expected = (128 + 10 * episode.observations[2:7, 0]).astype(np.uint8)
    np.testing.assert_array_equal(frames[:, 0, 0, 0], expected)


def test_the_simulated_rater_errs_as_often_as_it_says():
    rater, size = bi.SimulatedRater(mistakes=0.4, temperature=2), 3000
    sides = [
        [Recording(np.array([i]), np.zeros(1), np.array([r]), False) for r in (3, 1)]
        for i in range(size)
    ]
    share = np.mean([rater(*pair) == "first" for pair in sides])
    assert share == pytest.approx(0.2 + 0.6 / (1 + np.exp(-1)), abs=4 * 0.5 / np.sqrt(size))
