from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def pictures(notebook):
    return [
        sum("image/png" in output.get("data", {}) for output in cell.get("outputs", []))
        for cell in notebook.cells
    ]


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
@pytest.mark.slow
def test_a_notebook_runs_and_is_saved_with_its_pictures(file, tmp_path):
    saved, fresh = nbformat.read(file, 4), nbformat.read(file, 4)
    nbclient.execute(fresh, cwd=tmp_path)
    assert pictures(fresh) == pictures(saved) and any(pictures(saved))
    assert "did NOT converge" not in str([cell.get("outputs") for cell in fresh.cells])
