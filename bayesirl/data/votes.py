"""Who was compared with whom in a table of pairs, and who won, as labelling tools write it."""

import re

import numpy as np
import pandas as pd

from bayesirl.data.episodes import Episodes
from bayesirl.data.ids import find_ids
from bayesirl.data.tables import Table

OPTION = "label_one (--label-one)"
# The columns of the two sides are named by these, alone or after a word, as in `model_a`.
SIDES = ("first", "second"), ("left", "right"), ("a", "b"), ("1", "2"), ("0", "1")
# Here the column itself says who won.
DECIDED = ("winner", "loser"), ("chosen", "rejected"), ("better", "worse")
WINNER = "winner", "preference", "preferred", "choice", "label", "vote", "result", "outcome"
TIE = "tie", "draw", "equal", "tie_(bothbad)", "both_bad", "bothbad"
TIE_FLAG = "winner_tie", "tie", "draw"


def find_sides(table: Table, episodes: Episodes | None) -> tuple[str, str] | None:
    """The two columns that hold episodes. Others, such as `response_a`, may be named alike."""
    if "first" in table and "second" in table:
        return "first", "second"
    found = [
        (column, other)
        for column in table.frame.columns
        for one, two in SIDES
        for other in (
            re.sub(f"{one}(?=(_?id)?$)", two, column),
            re.sub(f"^{one}_", f"{two}_", column),
        )
        if other != column and other in table
    ]
    found += [
        (one + suffix, two + suffix)
        for one, two in DECIDED
        for suffix in ("", "_id")
        if one + suffix in table and two + suffix in table
    ]
    known = {sides: _likeness(table, sides, episodes) for sides in found}
    best = [sides for sides in known if known[sides] == max(known.values())]
    if len(best) > 1 and not all(map(_is_decided, best[1:])):
        options = " or ".join(map(",".join, best))
        raise table.error(f"the episodes could be in {options}; name their columns first,second")
    return best[0] if best else None


def _likeness(table: Table, sides: tuple[str, str], episodes: Episodes | None) -> float:
    """The share of cells that seem to be episodes: known ones, or else those on both sides."""
    one, other = map(table.text, sides)
    if episodes is not None:
        return float(np.mean([find_ids(episodes.ids, side) >= 0 for side in (one, other)]))
    if sides[1].startswith("winner_"):
        return -1.0
    return float(np.mean([one.isin(other.unique()) & (one != other)]))


def first_shares(
    table: Table,
    sides: tuple[str, str],
    episodes: Episodes,
    positions: np.ndarray,
    label_one: str | None,
) -> tuple[np.ndarray, list[str]]:
    """How much of each win goes to the first side (1, 0 or 0.5), and the columns that say so.

    Args:
        positions: [pairs, 2], those of the two sides among the episodes.
    """
    ties = [name for name in TIE_FLAG if name in table][:1]
    tied = _flag(table, ties[0]) if ties else np.zeros(len(table), bool)
    marks = [f"winner_{side}" for side in sides]
    if not _is_decided(sides) and ("winner" in table or marks[0] not in table):
        column, share = table.find(*WINNER), np.full(len(table), 0.5)
        rest = table.take(~tied) if ties else table
        share[~tied] = (
            _numeric_shares(rest, column, label_one)
            if label_one
            else _named_shares(rest, column, sides, episodes, positions[~tied])
        )
        return share, [column, *ties]
    if label_one:
        raise table.error(f"{OPTION} applies only to a table of pairs whose winners are numbers")
    if _is_decided(sides):
        return np.where(tied, 0.5, 1), ties
    first, second = (_flag(table, mark) for mark in marks)
    if (unclear := np.sum([first, second, tied], axis=0) != 1).any():
        raise table.error(f"exactly one of {', '.join(marks + ties)} must be 1", unclear.argmax())
    return first + 0.5 * tied, marks + ties


def _is_decided(sides: tuple[str, str]) -> bool:
    return tuple(side.removesuffix("_id") for side in sides) in DECIDED


def _flag(table: Table, column: str) -> np.ndarray:
    flags, text = table.try_numbers(column)
    table.refuse(text | ~np.isin(np.nan_to_num(flags), (0, 1)), column, "must be 1, 0 or blank")
    return flags == 1


def _numeric_shares(table: Table, column: str, label_one: str) -> np.ndarray:
    label, text = table.try_numbers(column)
    table.refuse(text, column, f"is not a number, so {OPTION} does not apply")
    table.refuse(~np.isin(label, (0, 0.5, 1)), column, "must be 0, 1, or 0.5 for a tie")
    return label if label_one == "first" else 1 - label


def _named_shares(
    table: Table, column: str, sides: tuple[str, str], episodes: Episodes, positions: np.ndarray
) -> np.ndarray:
    codes, winners = pd.factorize(table.text(column))
    distinct = table.take(np.unique(codes, return_index=True)[1])
    number, choices = distinct.try_numbers(column)[0], f"{sides[0]}, {sides[1]} or tie"
    cause = f"is ambiguous, as tools disagree on which side 1 means; write {choices}, or set "
    distinct.refuse(np.isin(number, (0, 0.5, 1)), column, cause + OPTION)
    distinct.refuse(np.isfinite(number), column, f"could be a side or an episode; write {choices}")

    words = dict.fromkeys(TIE, 0.5)
    for side, other, ordinal, share in (*sides, "first", 1.0), (*sides[::-1], "second", 0.0):
        words |= dict.fromkeys({side, ordinal} | {*side.split("_")} - {*other.split("_")}, share)
    by_word = winners.str.lower().str.replace(" ", "_").map(words).to_numpy(float)[codes]
    by_id = np.select([*(find_ids(episodes.ids, winners)[codes] == positions.T)], [1, 0], np.nan)
    table.refuse(abs(by_word - by_id) > 0, column, "is also an episode's id; rename the episode")
    shares = np.fmax(by_word, by_id)
    cause = f"must be {sides[0]}, {sides[1]}, tie or one of the row's ids"
    table.refuse(np.isnan(shares), column, cause)
    return shares
