"""Read rankings of episodes from a table of pairs, lists or scores."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesirl.data.ordering import sort_rows
from bayesirl.data.tables import Source, Table, read_table
from bayesirl.envs.episodes import Episodes
from bayesirl.envs.rankings import Rankings
from bayesirl.errors import InputError, check_choice

COLUMNS = ("first", "second", "winner", "group", "episode", "rank", "score", "rater")
SHARE = {"first": 1.0, "second": 0.0, "tie": 0.5}  # of the win that goes to the first episode
OPTION = "label_one (--label-one)"


def read_rankings(
    source: Source | Rankings, episodes: Episodes, *, label_one: str | None = None
) -> Rankings:
    """Read rankings, and match them to episodes by id.

    Args:
        source: Pairs `first,second,winner` or lists `group,episode,rank`, either with an optional
            `rater`; or scores `episode,score`, where higher is better.
        episodes: The episodes that are ranked.
        label_one: "first" or "second": the side that won a pair whose `winner` is the number 1.
    """
    check_choice(OPTION, label_one, (None, "first", "second"))
    if not isinstance(episodes, Episodes):
        raise InputError(f"episodes must come from read_episodes, not be {type(episodes).__name__}")
    unused = f"{OPTION} applies only to a table of pairs whose winners are numbers"
    if isinstance(source, Rankings):
        if label_one:
            raise InputError(unused)
        return source if source.episodes is episodes else _rematch(source, episodes)
    table = read_table(source, COLUMNS, "rankings")
    layout = table.find("winner", "rank", "score")
    if layout == "winner" and "rank" not in table:
        return _pairs(table, episodes, label_one)
    if label_one:
        raise table.error(unused)
    return _lists(table, episodes) if "rank" in table else _scores(table, episodes)


def _positions(table: Table, column: str, episodes: Episodes) -> np.ndarray:
    positions = pd.Index(episodes.ids).get_indexer(table.ids(column))
    examples = ", ".join(map(repr, episodes.ids[:3]))
    table.refuse(positions < 0, column, f"is not a known episode; their ids are like {examples}")
    return positions


def _pairs(table: Table, episodes: Episodes, label_one: str | None) -> Rankings:
    first, second = (_positions(table, side, episodes) for side in ("first", "second"))
    table.refuse(first == second, "first", "is compared with itself")
    share = _numeric_shares(table, label_one) if label_one else _named_shares(table)
    # DataFrames joined end to end repeat their labels.
    rows = table.rows if pd.Index(table.rows).is_unique else range(len(table))
    return Rankings(
        episodes,
        [str(row) for row in rows],
        2 * np.arange(len(table) + 1),
        np.column_stack([first, second]).ravel(),
        1 + np.column_stack([share < 0.5, share > 0.5]).ravel(),
        table.ids("rater").tolist() if "rater" in table else None,
    )


def _numeric_shares(table: Table, label_one: str) -> np.ndarray:
    label, text = table.try_numbers("winner")
    table.refuse(text, "winner", f"is not a number, so {OPTION} does not apply")
    table.refuse(~np.isin(label, (0, 0.5, 1)), "winner", "must be 0, 1, or 0.5 for a tie")
    return label if label_one == "first" else 1 - label


def _named_shares(table: Table) -> np.ndarray:
    winner, (number, _) = table.text("winner"), table.try_numbers("winner")
    words = "write first, second or tie"
    cause = f"is ambiguous, as tools disagree on which side 1 means; {words}, or set {OPTION}"
    table.refuse(np.isin(number, (0, 0.5, 1)), "winner", cause)
    table.refuse(np.isfinite(number), "winner", f"could be a side or an episode; {words}")
    by_word = winner.str.lower().map(SHARE).to_numpy(float)
    by_id = np.select([winner == table.text(side) for side in ("first", "second")], [1, 0], np.nan)
    table.refuse(abs(by_word - by_id) > 0, "winner", "is also an episode's id; rename the episode")
    share = np.fmax(by_word, by_id)
    table.refuse(np.isnan(share), "winner", "must be first, second, tie or one of the row's ids")
    return share


def _lists(table: Table, episodes: Episodes) -> Rankings:
    keys = pd.DataFrame({key: table.ids(key) for key in ("group", "rater") if key in table})
    group, episode = table.ids("group"), _positions(table, "episode", episodes)
    ranking = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
    sizes = np.bincount(ranking)
    table.refuse(keys.assign(episode=episode).duplicated(), "episode", "occurs twice in its list")
    whose = " from this rater" if "rater" in table else ""
    table.refuse(sizes[ranking] < 2, "group", f"has only one episode{whose}, so it ranks nothing")
    rank = pd.Series(table.numbers("rank")).groupby(ranking).rank(method="min").to_numpy(int)

    heads = ~keys.duplicated().to_numpy()
    ids, raters = group[heads], None
    if "rater" in table:
        raters = keys["rater"][heads].tolist()
        ids = ids.mask(ids.duplicated(keep=False), ids + "/" + keys["rater"][heads])
        table.take(heads).refuse(ids.duplicated(), "group", "clashes with another's group/rater")
    order = sort_rows(ranking, [rank, episode])
    first_item = np.append(0, np.cumsum(sizes))
    return Rankings(episodes, ids.tolist(), first_item, episode[order], rank[order], raters)


def _scores(table: Table, episodes: Episodes) -> Rankings:
    if "group" in table or "rater" in table:
        raise table.error("scores share one scale; by group or rater, use group,episode,rank")
    table.ids("episode", unique=True)
    scores = np.full(len(episodes), np.nan)
    scores[_positions(table, "episode", episodes)] = table.numbers("score", missing=True)
    scored = np.flatnonzero(np.isfinite(scores))
    if len(np.unique(scores[scored])) < 2:
        raise table.error("no two scores differ, so they rank nothing")
    pairs = Rankings.from_scores(replace(episodes, frames=None).take(scored), scores[scored])
    return replace(pairs, episodes=episodes, episode=scored[pairs.episode])


def _rematch(rankings: Rankings, episodes: Episodes) -> Rankings:
    def refuse(bad: np.ndarray, cause: str) -> None:
        if bad.any():
            name = rankings.episodes.ids[rankings.episode[bad][0]]
            ranking = rankings.ids[rankings.ranking[bad][0]]
            raise InputError(f"ranking {ranking!r}: episode {name!r} {cause}")

    episode = pd.Index(episodes.ids).get_indexer(rankings.episodes.ids)[rankings.episode]
    refuse(episode < 0, "is not a known episode")
    if rankings.window is not None:
        refuse(rankings.window[:, 1] > episodes.lengths[episode], "ends before its snippet does")
    return replace(rankings, episodes=episodes, episode=episode)
