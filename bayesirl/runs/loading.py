"""Open a saved run of any kind."""

from pkgutil import resolve_name
from typing import Any

from bayesirl.runs.folder import PathLike, read_info

# By name, so that opening one kind does not import what the others need.
KINDS = {
    "routes": "route_run:RouteRun",
    "mixture": "mixture_run:MixtureRun",
    "mdp": "trip_runs:MDPRun",
    "ranks": "rank_run:RankRun",
    "leaderboard": "leaderboard_run:LeaderboardRun",
    "model": "model_run:ModelRun",
}


def load(path: PathLike) -> Any:
    """The run in this folder. Nothing in it is unpickled."""
    info = read_info(path)
    kind = KINDS["mixture" if "behaviours" in info else info["kind"]]
    return resolve_name(f"bayesirl.runs.{kind}").load(path)
