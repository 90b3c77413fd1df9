"""Rounds of recording a policy, asking about it, refitting the reward and training on."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from gymnasium.vector import VectorEnv

from bayesirl.asking.answers import put_to_functions, read_answers, write_form
from bayesirl.asking.folder import load_recordings, open_folder, save_recordings, write_once
from bayesirl.asking.questions import LATEST, choose, places, snippet, to_rankings
from bayesirl.asking.raters import Rater
from bayesirl.data.episodes import Recording
from bayesirl.data.joining import join_rankings
from bayesirl.data.tables import write_table
from bayesirl.envs.autoreset import check_vector, time_limit
from bayesirl.errors import InputError, check_pessimism
from bayesirl.fitting.fit_ranks import fit_ranks
from bayesirl.rl.cloning import can_clone, clone_best
from bayesirl.rl.learner import TRPO, train_policy
from bayesirl.rl.policy import Policy
from bayesirl.rl.presets import by_time_limit
from bayesirl.rl.recording import film, record
from bayesirl.rl.wrappers import VectorLearnedReward
from bayesirl.runs.rank_run import RankRun

log = logging.getLogger(__name__)

FEWEST_EPISODES = 16
DRAWS = 200


@dataclass(frozen=True, eq=False, repr=False)
class Asked:
    """Where a course of asking stands.

    Attributes:
        run: The latest reward. There is none before the first answers, unless one was given.
        answers: All of them: `question`, `winner` and `rater`.
        waiting: The folder of a round whose questions a person has yet to answer; or None.
        unanswered: The numbers of those questions.
    """

    policy: Policy
    run: RankRun | None
    answers: pd.DataFrame
    waiting: Path | None
    unanswered: list[int]


def ask(
    env: VectorEnv,
    folder: str | os.PathLike[str],
    rater: Rater | Mapping[str, Rater] | None = None,
    *,
    start: RankRun | None = None,
    rounds: int = 10,
    questions: int = 20,
    steps: int = 20_000,
    length: int = 50,
    pessimism: float = 0.0,
    settings: TRPO | None = None,
    ram: bool = False,
    seed: int = 0,
) -> Asked:
    """Train a policy on a reward that is learned from questions about that policy.

    Call it again with the same folder to go on from wherever it stopped, or for more `rounds`.

    Args:
        env: As for `train_policy`. If it renders, a person is shown clips in place of plots.
        rater: A function of two snippets, each a `Recording`, that says "first", "second" or
            "tie", or None to pass; or several, by name, who take turns. Without one, the
            questions are written out for a person, and this returns to wait for them.
        start: A run to begin from. Its rankings join every fit, and the first policy is trained on
            its reward, from a clone of its best episodes.
        questions: In each round.
        steps: Of training in each round.
        length: Of a snippet.
        pessimism: As for `LearnedReward`.
    """
    check_vector(env)
    check_pessimism(pessimism)
    if min(rounds, questions, steps, length) < 1:
        raise InputError("rounds, questions, steps and length must all be at least 1")
    raters = {"function": rater} if callable(rater) else rater
    if raters is not None and not (isinstance(raters, Mapping) and any(raters.values())):
        raise InputError("the rater must be a function, or a dict of functions by name")
    course = _Course(env, Path(folder).expanduser(), start, settings, ram, seed)
    course.begin(steps, pessimism)
    for number in range(1, rounds + 1):
        here = course.round(number)
        waiting = course.questions(number, questions, length)
        if raters and len(waiting):
            put_to_functions(here, course.played, waiting, raters)
        elif len(waiting):
            course.write_for_people(number)
            return course.standing(number - 1, here, waiting["question"].tolist())
        course.refit(number)
        course.train(number, steps, pessimism)
    return course.standing(rounds, None, [])


class _Course:
    """Each step writes a file, and is passed over if that is there. Later steps read the file."""

    def __init__(
        self,
        env: VectorEnv,
        folder: Path,
        start: RankRun | None,
        settings: TRPO | None,
        ram: bool,
        seed: int,
    ) -> None:
        self.env, self.folder, self.start, self.ram, self.seed = env, folder, start, ram, seed
        self.settings = settings or by_time_limit(env)
        self.played: list[list[Recording]] = []
        self.asked: list[pd.DataFrame] = []
        if start:
            if not isinstance(start, RankRun):
                raise InputError("asking must start from a run of `fit_ranks`")
            start.check_posterior("asking")
            start.check_steps("asking")
            start.score(record(env, self._untrained(), 1))  # It must suit the environment.
        spec = getattr(env.unwrapped, "envs", [env])[0].spec
        known_by = {
            "environment": spec.id if spec else str(env.single_observation_space),
            "copies": env.num_envs,
            "start": start and f"{len(start.rankings)} rankings of {len(start.returns)} episodes",
            "seed": seed,
        }
        open_folder(folder, known_by)

    def round(self, number: int) -> Path:
        return self.folder / f"round-{number:02}"

    def policy(self, number: int) -> Policy:
        return Policy.load(self.round(number) / "policy.npz")

    def run(self, number: int) -> RankRun | None:
        return RankRun.load(self.round(number) / "run") if number else self.start

    def begin(self, steps: int, pessimism: float) -> None:
        if self.start:
            self.train(0, steps, pessimism)
        else:
            write_once(self.round(0) / "policy.npz", self._untrained().save)

    def questions(self, number: int, count: int, length: int) -> pd.DataFrame:
        """Record the last policy and choose the round's questions; returns those still open."""
        here, seed = self.round(number), self._seed(number)

        def play(file: Path) -> None:
            # Enough for a snippet to each question, where episodes are short.
            snippets = max(time_limit(self.env).min() / length, 1)
            episodes = int(np.clip(count / snippets, FEWEST_EPISODES, LATEST))
            save_recordings(record(self.env, self.policy(number - 1), episodes, seed), file)

        def write(file: Path) -> None:
            rng = np.random.default_rng(seed)
            chosen = choose(self.played, self.run(number - 1), count, length, rng)
            chosen.insert(0, "question", chosen.index + 1 + sum(map(len, self.asked)))
            write_table(chosen, file)

        self.played.append(load_recordings(write_once(here / "episodes.npz", play)))
        self.asked.append(asked := pd.read_csv(write_once(here / "questions.csv", write)))
        return asked[~asked["question"].isin(read_answers(here, asked["question"])["question"])]

    def write_for_people(self, number: int) -> None:
        from bayesirl.report.questions import questions_page  # Matplotlib is slow to import.

        def clip(place: np.ndarray) -> np.ndarray | None:
            played, episode, start, stop = place.tolist()
            if self.env.render_mode != "rgb_array":
                return None
            actions = self.played[played - 1][episode].actions
            return film(self.env, self._seed(played), episode, actions[:stop], start)

        def write(file: Path) -> None:
            sides = (
                [(snippet(self.played, place), clip(place)) for place in pair]
                for pair in places(asked)
            )
            page = questions_page(number, asked["question"].tolist(), sides)
            file.write_text(page, encoding="utf-8")

        asked = self.asked[number - 1]
        write_once(self.round(number) / "questions.html", write)
        write_form(self.round(number), asked["question"])

    def answers(self) -> pd.DataFrame:
        """Read afresh, so that late answers to an earlier round count too."""
        each = enumerate(self.asked, 1)
        return pd.concat([read_answers(self.round(n), a["question"]) for n, a in each])

    def refit(self, number: int) -> None:
        if (out := self.round(number) / "run").exists():
            return
        answers = self.answers().query("winner != 'skip'")
        if answers.empty:
            raise InputError(f"every question in {self.folder} was skipped; answer at least one")
        rankings = to_rankings(self.played, pd.concat(self.asked), answers)
        rankings = join_rankings(self.start.rankings, rankings) if self.start else rankings
        log.info("round %d: fitting %d answers", number, len(answers))
        last = self.run(number - 1)
        fit_ranks(rankings.episodes, rankings, start=last, draws=DRAWS, seed=self.seed).save(out)

    def train(self, number: int, steps: int, pessimism: float) -> None:
        def write(file: Path) -> None:
            run, last = self.run(number), None
            assert run
            if not number and not self.ram and can_clone(self.env, run):
                last = clone_best(self.env, run, self.seed)
            elif number and self.start:
                last = self.policy(number - 1)
            elif number > 1:  # An untrained policy has no scaling worth keeping.
                # From a few answers alone the reward changes greatly. With its noise worn away,
                # a policy could not leave an earlier reward's optimum.
                last = self.policy(number - 1).exploring(self.settings.start_sd)
            paid = VectorLearnedReward(self.env, run, pessimism=pessimism)
            seed = self._seed(number)
            learned = train_policy(paid, steps, self.settings, start=last, ram=self.ram, seed=seed)
            learned.policy.save(file)

        write_once(self.round(number) / "policy.npz", write)

    def standing(self, done: int, waiting: Path | None, unanswered: list[int]) -> Asked:
        answers = self.answers().reset_index(drop=True)
        return Asked(self.policy(done), self.run(done), answers, waiting, unanswered)

    def _untrained(self) -> Policy:
        return train_policy(self.env, 0, self.settings, ram=self.ram, seed=self.seed).policy

    def _seed(self, number: int) -> int:
        return int(np.random.default_rng([self.seed, number]).integers(2**31))
