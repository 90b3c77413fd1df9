"""Read rankings of episodes from a table of pairs, lists or scores."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from bayesirl.data.episodes import Episodes
from bayesirl.data.ids import find_ids, one_spelling
from bayesirl.data.ordering import sort_rows
from bayesirl.data.rankings import Rankings
from bayesirl.data.tables import Source, Table, read_table
from bayesirl.data.votes import DECIDED, OPTION, SIDES, find_sides, first_shares
from bayesirl.errors import InputError, check_choice

RATER = "annotator", "judge", "labeler", "labeller", "worker", "voter", "reviewer", "evaluator"
# Beside a single episode, these could as well be whoever performed it.
RATER_OF_PAIRS = *RATER, "user", "participant", "subject"
ITEM = "item", "trajectory"
COLUMNS = ("group", "episode", "rank", "score", "rater", "model_a", "model_b")
# If this many lists all have a rank 0, they count from it: as many would not each omit one item.
LISTS_FROM_ZERO = 5


def read_rankings(
    source: Source | Rankings, episodes: Episodes | None = None, *, label_one: str | None = None
) -> Rankings:
    """Read rankings, and match them to episodes by id.

    Args:
        source: Pairs `first,second,winner`, lists `group,episode,rank`, or scores
            `episode,score`, where higher is better, with an optional `group`. Any of them may have
            a `rater`.
        episodes: The episodes that are ranked. By default they are whatever the rankings name,
            and have no features.
        label_one: "first" or "second": the side that won a pair whose `winner` is the number 1.
    """
    check_choice(OPTION, label_one, (None, "first", "second"))
    if not isinstance(episodes, Episodes | None):
        raise InputError(f"episodes must come from read_episodes, not be {type(episodes).__name__}")
    unused = f"{OPTION} applies only to a table of pairs whose winners are numbers"
    if isinstance(source, Rankings):
        if label_one:
            raise InputError(unused)
        return source if episodes in (None, source.episodes) else _rematch(source, episodes)
    table = read_table(source, [*COLUMNS, *chain(*SIDES[:2], *DECIDED)], "rankings")
    if "rank" in table or "score" in table:
        table = table.recognise(episode=ITEM)
    by_episode = "episode" in table and ("rank" in table or "score" in table)
    by_pair = not by_episode or ("winner" in table and "rank" not in table)
    if by_pair and (sides := find_sides(table, episodes)):
        episodes = _named_in(table, *sides) if episodes is None else episodes
        return _pairs(table.recognise(rater=RATER_OF_PAIRS), sides, episodes, label_one)
    table = table.recognise("group", rater=RATER)
    if (layout := table.find("rank", "score", "winner")) == "winner":
        raise table.error("pairs need the columns first,second, or such as left,right or a,b")
    if label_one:
        raise table.error(unused)
    table.log_ignored(("group", "episode", "rater", layout))
    episodes = _named_in(table, "episode") if episodes is None else episodes
    return _lists(table, episodes) if layout == "rank" else _scores(table, episodes)


def read_items(source: Source | Episodes) -> Episodes:
    """The distinct ids in a table's column `episode`, as episodes without features."""
    if isinstance(source, Episodes):
        return Episodes.featureless(source.ids)
    table = read_table(source, ["episode"], "episodes").recognise(episode=ITEM)
    ids = table.ids("episode").unique().tolist()
    table.log_ignored(["episode"])
    return Episodes.featureless(ids)


def _named_in(table: Table, *columns: str) -> Episodes:
    ids = pd.concat([table.ids(column).drop_duplicates() for column in columns], ignore_index=True)
    return Episodes.featureless(sorted(one_spelling(ids).unique()))


def _positions(table: Table, column: str, episodes: Episodes) -> np.ndarray:
    positions = find_ids(episodes.ids, table.ids(column))
    examples = ", ".join(map(repr, episodes.ids[:3]))
    table.refuse(positions < 0, column, f"is not a known episode; their ids are like {examples}")
    return positions


def _pairs(
    table: Table, sides: tuple[str, str], episodes: Episodes, label_one: str | None
) -> Rankings:
    pairs = np.column_stack([_positions(table, side, episodes) for side in sides])
    table.refuse(pairs[:, 0] == pairs[:, 1], sides[0], "is compared with itself")
    share, used = first_shares(table, sides, episodes, pairs, label_one)
    table.log_ignored((*sides, *used, "rater"))
    # DataFrames joined end to end repeat their labels.
    rows = table.rows if pd.Index(table.rows).is_unique else range(len(table))
    return Rankings(
        episodes,
        [str(row) for row in rows],
        2 * np.arange(len(table) + 1),
        pairs.ravel(),
        1 + np.column_stack([share < 0.5, share > 0.5]).ravel(),
        table.ids("rater").tolist() if "rater" in table else None,
    )


def _sheets(table: Table) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows' groups and raters, and a code for each combination, within which they compare."""
    keys = pd.DataFrame({key: table.ids(key) for key in ("group", "rater") if key in table})
    if keys.empty:
        return keys, np.zeros(len(table), int)
    return keys, keys.groupby(list(keys), sort=False).ngroup().to_numpy()


def _lists(table: Table, episodes: Episodes) -> Rankings:
    group, episode = table.ids("group"), _positions(table, "episode", episodes)
    keys, ranking = _sheets(table)
    sizes = np.bincount(ranking)
    table.refuse(keys.assign(episode=episode).duplicated(), "episode", "occurs twice in its list")
    whose = " from this rater" if "rater" in table else ""
    table.refuse(sizes[ranking] < 2, "group", f"has only one episode{whose}, so it ranks nothing")
    _refuse_codes_for_unranked(table, given := table.numbers("rank"), ranking)
    rank = pd.Series(given).groupby(ranking).rank(method="min").to_numpy(int)

    heads = ~keys.duplicated().to_numpy()
    ids, raters = group[heads], None
    if "rater" in table:
        raters = keys["rater"][heads].tolist()
        ids = ids.mask(ids.duplicated(keep=False), ids + "/" + keys["rater"][heads])
        table.take(heads).refuse(ids.duplicated(), "group", "clashes with another's group/rater")
    order = sort_rows(ranking, [rank, episode])
    first_item = np.append(0, np.cumsum(sizes))
    return Rankings(episodes, ids.tolist(), first_item, episode[order], rank[order], raters)


def _refuse_codes_for_unranked(table: Table, rank: np.ndarray, ranking: np.ndarray) -> None:
    """Forms write 0 or -1 for an item that was given no rank, and it would win."""
    code = rank.min()
    if code > 0 or code % 1 or len(np.unique(rank[rank < 0])) > 1:
        return
    coded = pd.Series(rank == code).groupby(ranking)
    count, has_one = coded.sum().to_numpy(), np.bincount(ranking, rank == 1) > 0
    # Lists that count from 0 all have one, and after a tie for it they skip 1.
    from_zero = code == 0 and count.all() and not (has_one & (count > 1)).any()
    many = len(count) >= LISTS_FROM_ZERO and not coded.last().all()
    if not (from_zero and (many or coded.first().all())):
        cause = "could mean best or unranked; start ranks at 1, and put unranked episodes last"
        table.refuse(rank == code, "rank", f"{cause} or remove their rows")


def _scores(table: Table, episodes: Episodes) -> Rankings:
    keys, sheet = _sheets(table)
    episode, scores = _positions(table, "episode", episodes), table.numbers("score", missing=True)
    within = f" within one {' and '.join(keys)}" if len(keys) else ""
    again = pd.MultiIndex.from_arrays([sheet, episode]).duplicated()
    table.refuse(again, "episode", f"is scored twice{within or '; add a rater or group column'}")
    if (pd.Series(scores).groupby(sheet).nunique() < 2).all():
        raise table.error(f"no two scores differ{within}, so they rank nothing")
    rows = np.isfinite(scores)
    raters = keys["rater"][rows].tolist() if "rater" in keys else None
    return Rankings.from_score_rows(episodes, episode[rows], scores[rows], sheet[rows], raters)


def _rematch(rankings: Rankings, episodes: Episodes) -> Rankings:
    def refuse(bad: np.ndarray, cause: str) -> None:
        if bad.any():
            name = rankings.episodes.ids[rankings.episode[bad][0]]
            ranking = rankings.ids[rankings.ranking[bad][0]]
            raise InputError(f"ranking {ranking!r}: episode {name!r} {cause}")

    episode = find_ids(episodes.ids, rankings.episodes.ids)[rankings.episode]
    refuse(episode < 0, "is not a known episode")
    if rankings.window is not None:
        refuse(rankings.window[:, 1] > episodes.lengths[episode], "ends before its snippet does")
    return replace(rankings, episodes=episodes, episode=episode)
