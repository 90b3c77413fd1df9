"""Which snippets to ask about, and the rankings that the answers make."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesirl.data.episodes import Recording
from bayesirl.data.rankings import Rankings
from bayesirl.data.read_episodes import read_episodes
from bayesirl.errors import InputError
from bayesirl.runs.rank_run import RankRun

SIDES = "first", "second"
# Each side of a question is these steps of an episode that was recorded in that round.
PLACE = ["round", "episode", "start", "stop"]
COLUMNS = [f"{side}_{name}" for side in SIDES for name in PLACE]
# Snippets to choose among, from the latest round and from those before it. Without the earlier
# ones, no answer would say that a policy had got worse.
LATEST, EARLIER = 200, 100

Played = Sequence[Sequence[Recording]]


def snippet(played: Played, place: Sequence[int]) -> Recording:
    number, episode, start, stop = place
    seen, taken, paid, terminated = played[number - 1][episode]
    ends = terminated and stop == len(taken)
    return Recording(seen[start : stop + 1], taken[start:stop], paid[start:stop], ends)


def places(questions: pd.DataFrame) -> np.ndarray:
    """[questions, 2, 4], the `PLACE` of each side."""
    return questions[COLUMNS].to_numpy().reshape(len(questions), 2, len(PLACE))


def choose(
    played: Played, run: RankRun | None, count: int, length: int, rng: np.random.Generator
) -> pd.DataFrame:
    """The pairs that the run would learn most from; without a run, any."""
    tiles = np.array([*_tiles(played, length, rng)])
    latest = tiles[:, 0] == len(played)
    tiles = np.vstack(
        [rng.permutation(tiles[latest])[:LATEST], rng.permutation(tiles[~latest])[:EARLIER]]
    )
    if len(tiles) * (len(tiles) - 1) < 2 * count:
        raise InputError(
            f"the episodes give only {len(tiles)} snippets, too few for {count} questions; ask "
            "fewer in a round, or about shorter snippets"
        )
    if run is None:
        pairs = rng.permutation(np.transpose(np.triu_indices(len(tiles), 1)))[:count]
    else:
        candidates = read_episodes([snippet(played, place) for place in tiles])
        ids = pd.Index([f"candidate {i}" for i in range(len(tiles))])
        best = run.suggest(replace(candidates, ids=list(ids)), count)
        pairs = np.column_stack([ids.get_indexer(best[side]) for side in SIDES])
    # So that a rater's liking for one side is only noise.
    pairs = rng.permuted(pairs, axis=1)
    return pd.DataFrame(tiles[pairs].reshape(count, -1), columns=COLUMNS)


def _tiles(played: Played, length: int, rng: np.random.Generator) -> list[tuple[int, ...]]:
    """A snippet is cut short only by the end of a whole episode or by a terminal state.

    Beside a full one, that tells a reward what staying alive is worth.
    """
    found: list[tuple[int, ...]] = []
    for number, recordings in enumerate(played, 1):
        for episode, (_, taken, _, terminated) in enumerate(recordings):
            steps = len(taken)
            spare = max(steps - length, 0) % length
            last = steps if terminated else max(steps - length, 0) + 1
            for start in range(0 if terminated else rng.integers(spare + 1), last, length):
                found.append((number, episode, start, min(start + length, steps)))
    return found


def to_rankings(played: Played, questions: pd.DataFrame, answers: pd.DataFrame) -> Rankings:
    """Of all the episodes that were played. Both tables have a `question`."""
    recordings = [one for recordings in played for one in recordings]
    ids = [f"round {n}, {i}" for n, some in enumerate(played, 1) for i in range(len(some))]
    before = np.cumsum([0, *map(len, played)])
    sides = places(questions.set_index("question").loc[answers["question"]]).reshape(-1, len(PLACE))
    return Rankings(
        replace(read_episodes(recordings), ids=ids),
        [f"question {row.question}, {row.rater}" for row in answers.itertuples()],
        2 * np.arange(len(answers) + 1),
        before[sides[:, 0] - 1] + sides[:, 1],
        1 + np.column_stack([answers["winner"] == side for side in SIDES[::-1]]).ravel(),
        answers["rater"].tolist(),
        sides[:, 2:],
    )
