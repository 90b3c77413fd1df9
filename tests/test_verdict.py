"""One verdict, on the search and on the model, wherever a run is shown."""

import json
from contextlib import nullcontext
from html import unescape
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

import bayesirl as bi
from bayesirl.cli.common import finish
from bayesirl.runs.trip_runs import MDPRun

SAVED = Path(__file__).parent / "saved/format-1"


def on_page(folder):
    """The verdict's style and text."""
    page = (folder / "report.html").read_text(encoding="utf-8")
    style, text = page.split('<p class="verdict ')[1].split("</p>")[0].split('">', 1)
    return style, unescape(text)


@pytest.mark.filterwarnings("ignore::bayesirl.ConvergenceWarning")
@pytest.mark.parametrize(
    ("problems", "misfits", "style", "words"),
    [
        ([], [], "passed", "The fit converged. The model describes the data"),
        (
            [],
            None,
            "unchecked",
            "The fit converged. Whether the model describes the data could not",
        ),
        ([], ["5 > 4. Mend it."], "misfit", "does NOT describe the data. 5 > 4. Mend it."),
        (["it ran on"], [], "failed", "it ran on. Do not rely on its figures. Fit again with"),
    ],
)
def test_the_terminal_the_file_and_the_page_give_one_verdict(
    problems, misfits, style, words, monkeypatch, tmp_path, capsys, caplog
):
    old = bi.load(SAVED / "mdp")
    # The command silences this logger, and another test may have run it in this process.
    caplog.set_level("WARNING", "bayesirl.verdict")
    monkeypatch.setattr(MDPRun, "misfits", lambda _: misfits)
    posterior = SimpleNamespace(
        problems=problems, diagnostics={}, target=SimpleNamespace(call=None)
    )
    run = MDPRun.create(old.tree, old.tables, posterior, **old.info)
    assert words in run.verdict and run.converged == (not problems)
    assert run.describes_data == (None if misfits is None else not misfits)
    assert ("Mend it." in caplog.text) == bool(misfits)
    with pytest.raises(typer.Exit) if problems else nullcontext():
        finish(run, tmp_path, False)
    assert capsys.readouterr().out.splitlines()[0] == run.verdict
    assert json.loads((tmp_path / "run.json").read_bytes())["verdict"] == run.verdict
    assert on_page(tmp_path) == (style, run.verdict)
    # The verdict is the fit's, and is not reached again.
    monkeypatch.setattr(MDPRun, "misfits", lambda _: ["Another."])
    assert bi.load(tmp_path).verdict == run.verdict


def test_a_run_of_format_1_is_checked_when_asked(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(MDPRun, "misfits", lambda _: asked.append(1) or ["It fails."])
    run = bi.load(SAVED / "mdp")
    run.score(run.data)
    assert not asked
    run.save(tmp_path)
    assert on_page(tmp_path)[0] == "misfit" and bi.load(tmp_path).describes_data is False
    assert asked == [1]
