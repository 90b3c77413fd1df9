"""Options and steps that several commands share."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from bayesirl.errors import InputError, check_risk
from bayesirl.runs.folder import read_info

if TYPE_CHECKING:
    from bayesirl.runs.run import Run

Out = Annotated[Path, typer.Option(metavar="RUN", help="The folder to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run.")]
Seed = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")
]
Preset = Annotated[Literal["paper"] | None, typer.Option(help="The method as published.")]
Draws = Annotated[int | None, typer.Option(min=20, help="Posterior draws to keep.")]
Steps = Annotated[int, typer.Option(min=1, help="Of the simulator, for each policy.")]
Pixels = Annotated[
    bool | None,
    typer.Option(
        "--pixels/--ram",
        help="What Breakout's policy sees. By default the ball and paddle, from RAM.",
    ),
]
TASKS = "hopper, halfcheetah, ant, breakout, or a Gymnasium id such as Pendulum-v1."
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A folder written by `fit`.")]


def _checked_risk(risk: float) -> float:
    check_risk(risk)
    return risk


Risk = Annotated[
    float,
    typer.Option(
        metavar="LEVEL", callback=_checked_risk, help="0 for the mean; 0.9 for the worst tenth."
    ),
]


def command_group(description: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def check_kind(folder: Path, kind: str) -> None:
    if (found := read_info(folder)["kind"]) != kind:
        raise InputError(f"{folder} holds a {found} run, and this command needs a {kind} run")


def finish(run: Run, out: Path, overwrite: bool) -> None:
    print(run.verdict)
    _save(run, out, overwrite)
    print(f"The run is in {out}; start with report.html.")
    if not run.converged:
        raise typer.Exit(3)


def _save(run: Run, out: Path, overwrite: bool) -> None:
    """A fit is long, so if `out` has been taken meanwhile, the run goes to a new folder near it."""
    out_path = out.expanduser().resolve()
    near = next(p for p in out_path.parents if p.is_dir())
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        tempfile.tempdir = str(near)  # With no writable home, Matplotlib needs a temporary folder.
    try:
        run.save(out, overwrite)
    except (InputError, OSError) as error:
        kept = Path(tempfile.mkdtemp(prefix=f"{out_path.name}-", dir=near))
        try:
            run.save(kept)
        except BaseException:
            kept.rmdir()
            raise
        raise InputError(f"{error}. The fit is kept in {kept}") from None
