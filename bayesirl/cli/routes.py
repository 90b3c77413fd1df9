"""`bayesirl routes`."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import bayesirl as bi
from bayesirl.cli.common import (
    Draws,
    Out,
    Overwrite,
    Preset,
    Risk,
    RunFolder,
    Seed,
    check_kind,
    command_group,
    finish,
)
from bayesirl.errors import check_beta
from bayesirl.runs.folder import check_destination, read_info, read_tables

if TYPE_CHECKING:
    from bayesirl.data.network import RoadNetwork
    from bayesirl.data.trips import Trips

app = command_group("Learn road costs from trips, and flag the bad trips.")

TripsFile = Annotated[
    Path,
    typer.Argument(
        metavar="TRIPS", help="trip,link in driving order; optional driver, departure, seconds."
    ),
]
FillGaps = Annotated[
    bool, typer.Option("--fill-gaps", help="Bridge gaps by the shortest path, unscored.")
]
NetworkFile = Annotated[
    Path,
    typer.Argument(metavar="NETWORK", help="link,u,v and attributes; OSMnx GraphML; a shapefile."),
]
Nodes = Annotated[Path | None, typer.Option(help="node,x,y, for turn angles and maps.")]
Turns = Annotated[Path | None, typer.Option(help="from_link,to_link: the allowed turns.")]


def read_routes(
    network: Path, trips: Path, nodes: Path | None, turns: Path | None, fill_gaps: bool
) -> "Trips":
    roads = bi.read_network(network, nodes=nodes, turns=turns)
    driven = bi.read_trips(trips, roads, fill_gaps=fill_gaps)
    driven.check_usable(f"{trips}: ")
    return driven


@app.command()
def fit(
    network: NetworkFile,
    trips: TripsFile,
    out: Out,
    nodes: Nodes = None,
    turns: Turns = None,
    model: Annotated[
        Literal["mixture", "rbirl", "gbirl", "birl"] | None,
        typer.Option(help="By default the mixture of behaviours, or rbirl if given its options."),
    ] = None,
    inference: Annotated[
        Literal["laplace", "mode", "nuts", "em"] | None,
        typer.Option(help="By default laplace, a Gaussian, or nuts if that fails its test."),
    ] = None,
    preset: Preset = None,
    per: Annotated[
        Literal["action", "trip", "driver"] | None,
        typer.Option(help="In RBIRL, what has a reliability of its own; by default a trip."),
    ] = None,
    beta: Annotated[float | None, typer.Option(help="Fix RBIRL's β.")] = None,
    labels: Annotated[Path | None, typer.Option(help="trip,label: good or bad, for a few.")] = None,
    draws: Draws = None,
    fill_gaps: FillGaps = False,
    overwrite: Overwrite = False,
    seed: Seed = 0,
) -> None:
    """Fit a model to trips and write a run folder."""
    check_destination(out, overwrite)
    check_beta(beta, model)
    driven = read_routes(network, trips, nodes, turns, fill_gaps)
    run = bi.fit_routes(
        driven.network,
        driven,
        model=model,
        inference=inference,
        preset=preset,
        per=per,
        beta=beta,
        labels=labels,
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
    driven = bi.read_trips(trips, _network_of(run), fill_gaps=fill_gaps)
    from bayesirl.data.tables import write_table

    fitted = bi.load(run)
    table = fitted.score(driven)
    if unusable := (table["problem"] != "").sum():
        logging.getLogger(__name__).warning(
            "%d of %d trips could not be scored", unusable, len(table)
        )
    write_table(table.reset_index(), sys.stdout)


@app.command()
def plan(
    run: RunFolder,
    origin: Annotated[str, typer.Option("--from", metavar="LINK", help="The link to start on.")],
    destination: Annotated[str, typer.Option("--to", metavar="LINK", help="The link to end on.")],
    risk: Risk = 0.0,
) -> None:
    """Print the best route as CSV, with the cost so far and the chance that it is the least."""
    network = _network_of(run)
    from bayesirl.data.tables import write_table

    # Refuses links that are unknown or cannot be joined.
    network.cheapest_path(None, network.position(origin), network.position(destination))
    route = bi.load(run).plan(origin, destination, risk)
    write_table(route.table.round(4).reset_index(names="link"), sys.stdout)
    logging.getLogger(__name__).info("%s.", route)


def _network_of(run: Path) -> "RoadNetwork":
    """Read apart from the rest of the run, so that bad input is met before JAX is loaded."""
    check_kind(run, "routes")
    from bayesirl.data.network import TABLES, RoadNetwork

    files = read_info(run)["files"]
    stored = [name for name in TABLES if f"data/{name}.parquet" in files]
    return RoadNetwork.from_tables(read_tables(run, stored))
