"""The files of answers in a round's folder. Those that people write are only ever read."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from bayesirl.asking.questions import Played, places, snippet
from bayesirl.asking.raters import Rater
from bayesirl.data.read_rankings import RATER_OF_PAIRS
from bayesirl.data.tables import Table, read_table, save_table
from bayesirl.data.votes import TIE, WINNER
from bayesirl.errors import InputError

COLUMNS = ["question", "winner", "rater"]
WORDS = (
    dict.fromkeys(("first", "left", "a"), "first")
    | dict.fromkeys(("second", "right", "b"), "second")
    | dict.fromkeys(TIE, "tie")
    | dict.fromkeys(("skip", "pass"), "skip")
)
FORM, FROM_FUNCTIONS = "answers.csv", "answers-from-functions.csv"
SUFFIXES = ".csv", ".tsv", ".txt", ".xlsx", ".parquet"
UNNAMED = "rater"


def read_answers(folder: Path, asked: pd.Series) -> pd.DataFrame:
    """From every file there whose name begins with `answers`. A blank is no answer."""
    found = pd.DataFrame(columns=COLUMNS).astype({"question": int})
    for file in sorted(folder.iterdir()):
        if not (file.name.lower().startswith("answers") and file.suffix.lower() in SUFFIXES):
            continue
        table = read_table(file, COLUMNS).recognise("question", winner=[*WINNER, "answer"])
        table = table.recognise(rater=RATER_OF_PAIRS)
        if not len(table := table.take((table.text("winner") != "").to_numpy())):
            continue
        found = pd.concat([found, _answers(table, asked)], ignore_index=True)
        changed = found.duplicated(["question", "rater"]) & ~found.duplicated()
        cause = "was also answered otherwise by the same rater; remove one, or name the raters"
        table.refuse(changed[-len(table) :].to_numpy(), "question", cause)
        found = found.drop_duplicates()
    return found.sort_values(["question", "rater"], ignore_index=True)


def _answers(table: Table, asked: pd.Series) -> pd.DataFrame:
    question = table.numbers("question")
    cause = f"is not one of this round's, {asked.min()} to {asked.max()}"
    table.refuse(~np.isin(question, asked), "question", cause)
    winner = table.text("winner").str.lower().str.replace(" ", "_").map(WORDS)
    table.refuse(winner.isna(), "winner", "must be first, second, tie or skip")
    rater = table.ids("rater", blank=True) if "rater" in table else pd.Series("", winner.index)
    # People write their name once.
    if len(names := rater[rater != ""].unique()) > 1:
        table.refuse(rater == "", "rater", "is blank, and the file has several raters")
    rater = rater.mask(rater == "", names[0] if len(names) else UNNAMED)
    return pd.DataFrame({"question": question.astype(int), "winner": winner, "rater": rater})


def write_form(folder: Path, asked: pd.Series) -> None:
    if not (folder / FORM).exists():
        save_table(pd.DataFrame({"question": asked, "winner": "", "rater": ""}), folder / FORM)


def put_to_functions(
    folder: Path, played: Played, questions: pd.DataFrame, raters: Mapping[str, Rater]
) -> None:
    """Deal the questions among the raters. Each answer is on disk before the next is asked for."""
    file, names = folder / FROM_FUNCTIONS, list(raters)
    rows = read_table(file).frame[COLUMNS].to_numpy().tolist() if file.exists() else []
    for number, sides in zip(questions["question"], places(questions), strict=True):
        name = names[number % len(names)]
        said = raters[name](*(snippet(played, place) for place in sides))
        if not (said is None or (isinstance(said, str) and said in WORDS)):
            raise InputError(
                f"a rater must say first, second, tie or None, and {name} said {said!r}"
            )
        rows.append([number, said or "skip", name])
        save_table(pd.DataFrame(rows, columns=COLUMNS), file)
