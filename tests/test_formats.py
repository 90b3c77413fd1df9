"""Runs saved by released versions, which every later version must open. Never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesirl as bi

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize(
    "folder", sorted(SAVED.glob("*/*")), ids=lambda f: f"{f.parent.name}-{f.name}"
)
def test_a_released_run_opens_and_scores_as_it_did(folder, tmp_path):
    run = bi.load(folder)
    if folder.name == "ranks":
        episodes = pd.DataFrame({"episode": list("abc"), "x": [1.0, 0.0, -2.0]})
        found, expected = run.score(episodes), pd.read_csv(folder / "episodes.csv", index_col=0)
    else:
        found, expected = run.score(run.data), pd.read_csv(folder / "trips.csv", index_col=0)
    expected = expected.set_axis(expected.index.astype("str")).loc[found.index]
    np.testing.assert_allclose(found[expected.columns].astype(float), expected, atol=1e-4)
    run.save(tmp_path)
    assert {file.name for file in folder.iterdir()} <= {file.name for file in tmp_path.iterdir()}


def test_a_run_of_an_earlier_format_can_be_overwritten(tmp_path):
    folder = shutil.copytree(SAVED / "format-1/mdp", tmp_path / "run")
    bi.load(folder).save(folder, overwrite=True)
    assert json.loads((folder / "run.json").read_text(encoding="utf-8"))["format_version"] == 3
