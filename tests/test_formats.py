"""Runs saved by released versions, which every later version must open. Never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesirl as bi
from bayesirl.runs.migrations import to_format_3

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize(
    "folder", sorted(SAVED.glob("*/*")), ids=lambda f: f"{f.parent.name}-{f.name}"
)
def test_a_released_run_opens_and_scores_as_it_did(folder, tmp_path):
    run = bi.load(folder)
    if folder.name == "model":
        found, expected = run.summary(), pd.read_csv(folder / "summary.csv", index_col=0)
        assert "prior_predictive" in run.full_tree()
    elif folder.name == "leaderboard":
        found, expected = run.board, pd.read_csv(folder / "leaderboard.csv", index_col=0)
    elif folder.name in ("ranks", "snippets"):
        episodes = pd.DataFrame({"episode": list("abc"), "x": [1.0, 0.0, -2.0]})
        found, expected = run.score(episodes), pd.read_csv(folder / "episodes.csv", index_col=0)
    else:
        found, expected = run.score(run.data), pd.read_csv(folder / "trips.csv", index_col=0)
        found = found.drop(list(getattr(run.data, "rejected", ())))
    expected = expected.set_axis(expected.index.astype("str")).loc[found.index]
    # The mixture's draws are kept to a byte each, and its table is from before that.
    expected, close = expected.select_dtypes("number"), 0.01 if folder.name == "mixture" else 1e-4
    np.testing.assert_allclose(found[expected.columns].astype(float), expected, atol=close)
    run.save(tmp_path)
    assert {file.name for file in folder.iterdir()} <= {file.name for file in tmp_path.iterdir()}


@pytest.mark.parametrize("number", [1, 2])
def test_rankings_that_were_kept_as_text_become_structure(number):
    run = bi.load(SAVED / f"format-{number}/ranks")
    texts = run.tables["rankings"]["order"]
    assert [*map(run.rankings.describe, range(len(texts)))] == list(texts)


def test_an_id_may_hold_the_signs_that_joined_them():
    tables = {
        "episodes": pd.DataFrame(index=["x = 1", "b", "c > d"]),
        "rankings": pd.DataFrame({"order": ["c > d > x = 1 = b"]}, ["0"]),
    }
    info = {"kind": "ranks", "settings": {"inference": "laplace", "reward": "linear"}}
    to_format_3(bi.load(SAVED / "format-1/ranks").tree, info, tables)
    assert tables["items"][["episode", "rank"]].values.tolist() == [[2, 1], [0, 2], [1, 2]]


def test_a_run_of_an_earlier_format_can_be_overwritten(tmp_path):
    folder = shutil.copytree(SAVED / "format-1/mdp", tmp_path / "run")
    bi.load(folder).save(folder, overwrite=True)
    assert json.loads((folder / "run.json").read_text(encoding="utf-8"))["format_version"] == 6
