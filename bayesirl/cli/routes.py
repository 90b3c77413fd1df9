"""`bayesirl routes`."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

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
from bayesirl.errors import InputError, check_beta
from bayesirl.runs.folder import check_destination, read_info, read_tables

if TYPE_CHECKING:
    import pandas as pd

    from bayesirl.data.network import RoadNetwork
    from bayesirl.data.trips import Trips

app = command_group("Learn road costs from trips, and flag the bad trips.")

TripsFile = Annotated[
    Path,
    typer.Argument(
        metavar="TRIPS", help="trip,link in driving order, or GPS fixes; optional driver."
    ),
]
FillGaps = Annotated[
    bool, typer.Option("--fill-gaps", help="Bridge gaps by the shortest path, as a guess.")
]
NetworkFile = Annotated[
    Path,
    typer.Argument(metavar="NETWORK", help="link,u,v and attributes; OSMnx GraphML; a shapefile."),
]
Nodes = Annotated[Path | None, typer.Option(help="node,x,y, for turn angles and maps.")]
Turns = Annotated[Path | None, typer.Option(help="from_link,to_link: the allowed turns.")]
CutAt = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN", help="Cut GPS traces where this changes. A meter is found by name."
    ),
]
Timezone = Annotated[
    str | None, typer.Option(metavar="ZONE", help="For times in UTC. By default the network's.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Of Dask. By default this machine's cores.")
]
Group = Annotated[str | None, typer.Option(help="Use this group's costs.")]
At = Annotated[
    str | None, typer.Option(metavar="TIME", help="Use the costs of this local time's period.")
]
DemandFile = Annotated[
    Path | None,
    typer.Argument(
        metavar="[DEMAND]", help="origin,destination,trips. By default the fitted trips."
    ),
]
Close = Annotated[list[str] | None, typer.Option(metavar="LINK", help="Shut it; may be repeated.")]


def read_routes(
    network: Path,
    trips: Path,
    nodes: Path | None,
    turns: Path | None,
    fill_gaps: bool,
    **options: Any,
) -> Trips:
    roads = bi.read_network(network, nodes=nodes, turns=turns)
    driven = bi.read_trips(trips, roads, fill_gaps=fill_gaps, **options)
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
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Give its groups their own costs; or `period`."),
    ] = None,
    draws: Draws = None,
    fill_gaps: FillGaps = False,
    cut_at: CutAt = None,
    keep_vacant: Annotated[
        bool, typer.Option("--keep-vacant", help="Also fit trips made with the meter off.")
    ] = False,
    timezone: Timezone = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
) -> None:
    """Fit a model to trips and write a run folder."""
    check_destination(out, overwrite)
    check_beta(beta, model)
    options = {"by": by, "cut_at": cut_at or (), "timezone": timezone, "scheduler": scheduler}
    driven = read_routes(network, trips, nodes, turns, fill_gaps, **options)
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
        by=by,
        keep_vacant=keep_vacant,
        scheduler=scheduler,
        seed=seed,
    )
    if model != "birl":
        flagged = (run.trips["p_anomalous"] > 0.5).sum()
        print(f"{flagged} of {len(run.trips)} trips are more likely anomalous than not.")
    finish(run, out, overwrite)


@app.command()
def match(
    network: NetworkFile,
    gps: Annotated[
        Path,
        typer.Argument(metavar="GPS", help="time,lon,lat with a trip or a driver; lines; GPX."),
    ],
    out: Annotated[Path, typer.Option(metavar="TRIPS", help="The CSV or Parquet file to write.")],
    nodes: Nodes = None,
    turns: Turns = None,
    cut_at: CutAt = None,
    timezone: Timezone = None,
    scheduler: Scheduler = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Match GPS fixes to the network, and write the trips with a row for each link."""
    from bayesirl.data.tables import check_target, save_table

    check_target(out, overwrite, inputs=[network, gps, nodes, turns])
    roads = bi.read_network(network, nodes=nodes, turns=turns)
    trips = bi.match(roads, gps, cut_at=cut_at or (), timezone=timezone, scheduler=scheduler)
    if not len(trips):
        raise InputError(f"{gps}: no trip could be matched; the counts above say why")
    save_table(trips.to_frame(), out)
    print(f"{len(trips):,} trips are in {out}.")


@app.command()
def score(
    run: RunFolder,
    trips: TripsFile,
    fill_gaps: FillGaps = False,
    live: Annotated[
        bool,
        typer.Option("--live", help="Score after each link. A `destination` may lie ahead."),
    ] = False,
    group: Group = None,
    at: At = None,
    cut_at: CutAt = None,
    timezone: Timezone = None,
    scheduler: Scheduler = None,
) -> None:
    """Print each trip's log-probability and reliability as CSV."""
    network, info = _network_of(run), read_info(run)
    if live and "behaviours" not in info:
        raise InputError(f"--live needs a run of the mixture, and {run} is of another model")
    options: dict[str, Any] = {"cut_at": cut_at or (), "timezone": timezone, "scheduler": scheduler}
    by = info["settings"].get("by")
    driven = bi.read_trips(trips, network, fill_gaps=fill_gaps, by=by, **options)
    if live:
        table = bi.load(run).score_live(driven, group=group, at=at)
    else:
        table = bi.load(run).score(driven, group=group, at=at, scheduler=scheduler)
    if unusable := (table["problem"] != "").sum():
        total = len(driven) + len(driven.rejected)
        logging.getLogger(__name__).warning("%d of %d trips could not be scored", unusable, total)
    _print(table.reset_index())


@app.command()
def flows(
    run: RunFolder,
    demand: DemandFile = None,
    close: Close = None,
    group: Group = None,
    at: At = None,
    seed: Seed = 0,
) -> None:
    """Print the expected trips over each link as CSV, with 90% intervals."""
    check_kind(run, "routes")
    table = bi.load(run).flows(demand, close or (), group=group, at=at, seed=seed)
    _print((table.round(9) + 0.0).reset_index())


@app.command()
def simulate(
    run: RunFolder,
    demand: DemandFile = None,
    close: Close = None,
    group: Group = None,
    at: At = None,
    seed: Seed = 0,
) -> None:
    """Print whole trips as CSV, drawn from the posterior predictive."""
    check_kind(run, "routes")
    _print(
        bi.load(run).simulate_trips(demand, close or (), group=group, at=at, seed=seed).to_frame()
    )


@app.command()
def plan(
    run: RunFolder,
    origin: Annotated[str, typer.Option("--from", metavar="LINK", help="The link to start on.")],
    destination: Annotated[str, typer.Option("--to", metavar="LINK", help="The link to end on.")],
    risk: Risk = 0.0,
    group: Group = None,
    at: At = None,
) -> None:
    """Print the best route as CSV, with the cost so far and the chance that it is the least."""
    network = _network_of(run)
    # Refuses links that are unknown or cannot be joined.
    network.cheapest_path(None, network.position(origin), network.position(destination))
    route = bi.load(run).plan(origin, destination, risk, group=group, at=at)
    _print(route.table.round(4).reset_index(names="link"))
    logging.getLogger(__name__).info("%s.", route)


def _print(table: pd.DataFrame) -> None:
    from bayesirl.data.tables import write_table

    write_table(table, sys.stdout)


def _network_of(run: Path) -> RoadNetwork:
    """Read apart from the rest of the run, so that bad input is met before JAX is loaded."""
    check_kind(run, "routes")
    from bayesirl.data.network import TABLES, RoadNetwork

    files = read_info(run)["files"]
    stored = [name for name in TABLES if f"data/{name}.parquet" in files]
    return RoadNetwork.from_tables(read_tables(run, stored))
