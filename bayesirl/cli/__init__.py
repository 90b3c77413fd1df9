"""The `bayesirl` command. Commands import late, so that help and errors are quick."""

import logging
import sys
import warnings
from itertools import count
from pathlib import Path
from typing import Annotated, Literal

import typer

from bayesirl.cli import ranks, routes
from bayesirl.cli.common import Overwrite, Seed, command_group, finish
from bayesirl.errors import InputError
from bayesirl.results.folder import check_destination

app = command_group("Bayesian reward learning from imperfect behaviour.")
app.add_typer(routes.app, name="routes")
app.add_typer(ranks.app, name="ranks")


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
def experiment(
    name: Annotated[Literal["calibration"], typer.Argument(metavar="NAME", help="calibration.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Parts already there are kept.")],
    simulations: Annotated[int, typer.Option(min=20, help="Problems for each method.")] = 200,
    seed: Seed = 0,
) -> None:
    """Run an experiment, and print its tables."""
    from bayesirl.experiments import calibration

    print(calibration.run(out, simulations, seed))


def main() -> None:
    """Exits with 2 for bad input, 3 for a fit that did not converge, and 1 for a system error."""
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    logging.basicConfig(format="%(message)s")
    logging.getLogger("bayesirl").setLevel(logging.INFO)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app()
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
