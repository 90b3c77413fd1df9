"""`bayesirl experiment`."""

import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated

import typer

from bayesirl.cli.common import TASKS, Pixels, Seed, command_group
from bayesirl.cli.routes import FillGaps, NetworkFile, Nodes, TripsFile, Turns, read_routes
from bayesirl.errors import InputError, check_choice
from bayesirl.experiments.methods import METHODS, REWARDS

app = command_group("Run an experiment, and print its tables. One that is stopped resumes.")

Out = Annotated[Path, typer.Option(metavar="DIR", help="Cells that are already there are kept.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run the cells on this Dask cluster.")
]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Local processes; by default one for each core.")
]
Seeds = Annotated[int, typer.Option(min=1, help="How many, counting up from --seed.")]


def _among(name: str, choices: Collection[str]) -> Callable[..., list[str] | None]:
    def check(values: list[str] | None) -> list[str] | None:
        for value in values or ():
            check_choice(name, value, choices)
        return values

    return check


Methods = Annotated[
    list[str] | None,
    typer.Option(callback=_among("method", METHODS), help=f"{', '.join(METHODS)}. Repeat it."),
]


@app.command()
def calibration(
    out: Out,
    simulations: Annotated[int, typer.Option(min=20, help="Problems for each method.")] = 200,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> None:
    """Check the intervals and p_anomalous against simulated truths."""
    from bayesirl.experiments import calibration

    print(calibration.run(out, simulations, seed, scheduler, workers))


@app.command()
def gridworld(
    out: Out,
    size: Annotated[
        list[int] | None, typer.Option(min=4, help="A grid's side. Repeat it; by default 6, 9, 12.")
    ] = None,
    method: Methods = None,
    trips: Annotated[int, typer.Option(min=20, help="On each grid.")] = 500,
    seeds: Seeds = 10,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> None:
    """Figures 1 to 3 of the RBIRL paper: rewards and bad agents on grids."""
    from bayesirl.experiments import gridworld as grid

    sizes, methods, numbers = size or grid.SIZES, method or grid.COMPARED, range(seed, seed + seeds)
    print(grid.run(out, sizes, methods, numbers, trips, scheduler, workers))


@app.command()
def routes(
    network: NetworkFile,
    trips: TripsFile,
    out: Out,
    nodes: Nodes = None,
    turns: Turns = None,
    method: Methods = None,
    sample: Annotated[int, typer.Option(min=100, help="The most trips to use.")] = 3000,
    policy_walk: Annotated[
        bool, typer.Option("--policy-walk", help="The paper's own M-step, which is far slower.")
    ] = False,
    labels: Annotated[
        Path | None, typer.Option(help="trip,label: good or bad, in place of planted trips.")
    ] = None,
    share: Annotated[
        list[float] | None, typer.Option(min=0, max=0.9, help="Of bad trips. Repeat it.")
    ] = None,
    fill_gaps: FillGaps = False,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> None:
    """Figure 4 of the RBIRL paper on your trips, with bad ones planted among them."""
    driven = read_routes(network, trips, nodes, turns, fill_gaps)
    if driven.rejected:
        print(f"{len(driven.rejected)} trips cannot be used, and are left out", file=sys.stderr)
    from bayesirl.data.labels import with_labels
    from bayesirl.experiments import routes

    methods = method or routes.COMPARED
    driven = driven if labels is None else with_labels(driven, labels)
    print(routes.run(out, driven, methods, sample, policy_walk, seed, scheduler, workers, share))


@app.command()
def control(
    out: Out,
    task: Annotated[
        list[str] | None,
        typer.Option(help=f"{TASKS} Repeat it; by default the first four."),
    ] = None,
    reward: Annotated[
        list[str] | None,
        typer.Option(
            callback=_among("reward", REWARDS),
            help="Repeat it. By default t-rex, published, gr-irl and gr-irl-mean.",
        ),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="For each policy. By default 400,000; 800,000 for ant, 200,000 for breakout.",
        ),
    ] = None,
    seeds: Seeds = 3,
    seed: Seed = 0,
    policy: Annotated[
        list[str] | None,
        typer.Option(metavar="TASK=FILE", help="Demonstrate with noisy copies of this policy."),
    ] = None,
    pixels: Pixels = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> None:
    """Train policies on learned rewards, and set them beside the demonstrations."""
    pairs = [text.partition("=") for text in policy or ()]
    if not all(file for *_, file in pairs):
        raise InputError("--policy takes TASK=FILE, such as hopper=policy.npz")
    from bayesirl.experiments import control

    account = control.run(
        out,
        task or control.TASKS,
        reward or control.COMPARED,
        range(seed, seed + seeds),
        steps,
        {name: Path(file) for name, _, file in pairs},
        pixels,
        scheduler,
        workers,
    )
    print(account)
