"""`bayesirl experiment`."""

from pathlib import Path
from typing import Annotated

import typer

from bayesirl.cli.common import Pixels, Seed, Steps, command_group
from bayesirl.errors import InputError

app = command_group("Run an experiment, and print its tables. One that is stopped resumes.")

Out = Annotated[Path, typer.Option(metavar="DIR", help="Cells that are already there are kept.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run the cells on this Dask cluster.")
]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Local processes; by default one for each core.")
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
def control(
    out: Out,
    task: Annotated[
        list[str] | None,
        typer.Option(help="hopper, halfcheetah, ant or breakout. Repeat it; by default all."),
    ] = None,
    reward: Annotated[
        list[str] | None,
        typer.Option(help="Repeat it. By default t-rex, published, gr-irl and risk-averse."),
    ] = None,
    steps: Steps = 1_000_000,
    seeds: Annotated[int, typer.Option(min=1, help="How many, counting up from --seed.")] = 3,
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
