"""The manual's programs run, on the files that it tells a reader to write."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import bayesirl as bi
from bayesirl.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", PAGES[page], re.S)


def commands(page):
    lines = (
        shlex.split(line, comments=True) for one in blocks(page, "sh") for line in one.splitlines()
    )
    return [words[1:] for words in lines if words[:1] == ["bayesirl"]]


def run_programs(page):
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
        assert "run" not in names or names["run"].converged
    return names


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python") and p != "tutorial.md"])
def test_the_programs_run(page):
    bi.envs.write_examples(".")
    assert run_programs(page)


def test_the_tutorial_runs_and_finds_the_drivers_that_it_promises():
    for words in commands("tutorial.md"):
        assert CliRunner().invoke(app, words).exit_code == 0
    run_programs("tutorial.md")
    worst = pd.read_csv("roads/drivers.csv").nlargest(3, "lower")
    assert set(worst["driver"]) == {"cab 20", "cab 21", "cab 22"}


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_the_commands_and_their_options_exist(page):
    for words in commands(page):
        command = get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for one in command.params for name in (*one.opts, *one.secondary_opts)}
        assert set(re.findall(r"--[\w-]+", " ".join(words))) <= known


def test_the_example_files_replace_nothing(tmp_path):
    (tmp_path / "votes.csv").write_text("mine")
    with pytest.raises(bi.InputError, match=r"already holds votes\.csv"):
        bi.envs.write_examples(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
