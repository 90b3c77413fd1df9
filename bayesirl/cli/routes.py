"""`bayesirl routes`."""

import logging
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from bayesirl.cli.common import (
    Draws,
    Out,
    Overwrite,
    Preset,
    RunFolder,
    Seed,
    check_kind,
    command_group,
    finish,
)
from bayesirl.results.folder import check_destination

app = command_group("Learn road costs from trips, and flag the bad trips.")

TripsFile = Annotated[
    Path, typer.Argument(metavar="TRIPS", help="trip,link in driving order; optional driver.")
]
FillGaps = Annotated[
    bool, typer.Option("--fill-gaps", help="Join links that do not meet by the shortest path.")
]


@app.command()
def fit(
    network: Annotated[
        Path, typer.Argument(metavar="NETWORK", help="link,u,v and attributes; or OSMnx GraphML.")
    ],
    trips: TripsFile,
    out: Out,
    nodes: Annotated[Path | None, typer.Option(help="node,x,y, for turn angles.")] = None,
    turns: Annotated[
        Path | None, typer.Option(help="from_link,to_link: the allowed turns.")
    ] = None,
    model: Annotated[
        Literal["rbirl", "gbirl", "birl"], typer.Option(help="RBIRL, or one of its baselines.")
    ] = "rbirl",
    inference: Annotated[
        Literal["laplace", "mode", "nuts", "em"] | None,
        typer.Option(help="By default laplace, a Gaussian approximation."),
    ] = None,
    preset: Preset = None,
    per: Annotated[
        Literal["action", "trip", "driver"], typer.Option(help="What has a reliability of its own.")
    ] = "trip",
    beta: Annotated[float | None, typer.Option(help="Fix β, which is otherwise learned.")] = None,
    draws: Draws = None,
    fill_gaps: FillGaps = False,
    overwrite: Overwrite = False,
    seed: Seed = 0,
) -> None:
    """Fit a model to trips and write a run folder."""
    check_destination(out, overwrite)
    import bayesirl as bi

    roads = bi.read_network(network, nodes=nodes, turns=turns)
    driven = bi.read_trips(trips, roads, fill_gaps=fill_gaps)
    driven.check_usable(f"{trips}: ")
    run = bi.fit_routes(
        roads,
        driven,
        model=model,
        inference=inference,
        preset=preset,
        per=per,
        beta=beta,
        draws=draws,
        seed=seed,
    )
    if model != "birl":
        flagged = (run.trips["p_anomalous"] > 0.5).sum()
        print(f"{flagged} of {len(driven)} trips are more likely anomalous than not.")
    finish(run, out, overwrite)


@app.command()
def score(run: RunFolder, trips: TripsFile, fill_gaps: FillGaps = False) -> None:
    """Print each trip's log-probability and reliability as CSV."""
    check_kind(run, "routes")
    from bayesirl.data.tables import write_table
    from bayesirl.results.trips import RouteRun

    table = RouteRun.load(run).score(trips, fill_gaps)
    if unusable := (table["problem"] != "").sum():
        logging.getLogger(__name__).warning(
            "%d of %d trips could not be scored", unusable, len(table)
        )
    write_table(table.reset_index(), sys.stdout)
