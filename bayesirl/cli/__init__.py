"""The `bayesirl` command. Commands import late, so that help and errors are quick."""

import atexit
import gc
import logging
import sys
import warnings
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from bayesirl import cache
from bayesirl.cli import experiment, policy, ranks, routes
from bayesirl.cli.common import Overwrite, Seed, check_kind, command_group, finish
from bayesirl.errors import CellError, InputError
from bayesirl.runs.folder import check_destination, read_info

app = command_group("Bayesian reward learning from imperfect behaviour.")
app.add_typer(routes.app, name="routes")
app.add_typer(ranks.app, name="ranks")
app.add_typer(policy.app, name="policy")
app.add_typer(experiment.app, name="experiment")


@app.command()
def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="By default a new folder, demo-run.")
    ] = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
) -> None:
    """Fit a simulated city with planted detours, and compare the result with the truth."""
    names = (Path("demo-run" if n == 1 else f"demo-run-{n}") for n in count(1))
    out = out or next(name for name in names if overwrite or not name.exists())
    check_destination(out, overwrite)
    from bayesirl.experiments.demo import demo

    run, account = demo(seed)
    print(account, end="\n\n")
    finish(run, out, overwrite)


@app.command()
def examples(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write the small, simulated files that the manual's programs read."""
    from bayesirl.envs import write_examples

    print(*write_examples(folder), sep="\n")


@app.command()
def compare(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN RUN...", help="Fits to the same data.")
    ],
    folds: Annotated[
        int | None, typer.Option(min=2, metavar="K", help="Refit K times, in place of PSIS-LOO.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(help="What a fold holds out: trip, driver, ranking, episode or rater."),
    ] = None,
    episodes: Annotated[
        str | None, typer.Option(help="The episodes, for ranks runs that do not hold them.")
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="By default one a core.")] = None,
    seed: Seed = 0,
) -> None:
    """Rank runs by cross-validation, as CSV."""
    if len({run.resolve() for run in runs}) < 2:
        raise InputError("a comparison needs two different runs or more")
    kinds = {run: read_info(run)["kind"] for run in runs}
    evidence = {run: kind for run, kind in kinds.items() if kind in ("routes", "mdp", "ranks")}
    for run in evidence:
        check_kind(run, next(iter(evidence.values())))
    from bayesirl.data.tables import write_table
    from bayesirl.fitting.comparison import compare

    table = compare(runs, folds=folds, by=by, episodes=episodes, workers=workers, seed=seed)
    write_table(table.round(2).reset_index(), sys.stdout)
    for name, reason in table["warning"][~table["reliable"]].items():
        print(f"warning: the figure for {name} is unreliable: {reason}", file=sys.stderr)


def _start_quickly() -> None:
    """For a process that is ours alone."""
    # Imports and tracing make millions of objects that live on, which every collection visits.
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)
    cache.throughout = True


def main() -> None:
    """Exits with 2 for bad input, 3 for a fit that did not converge, and 1 for a system error."""
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    _start_quickly()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("bayesirl").setLevel(logging.INFO)
    # A command that fits prints the whole verdict as its result.
    logging.getLogger("bayesirl.verdict").setLevel(logging.ERROR)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # Compiled code fills a worker, and replacing it between cells is as it should be.
    warnings.filterwarnings("ignore", "A worker was restarted")
    try:
        app()
    except (InputError, OSError, CellError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
