"""Open a saved run of any kind."""

from typing import Any

from bayesirl.runs.folder import PathLike, read_info
from bayesirl.runs.leaderboard_run import LeaderboardRun
from bayesirl.runs.mixture_run import MixtureRun
from bayesirl.runs.model_run import ModelRun
from bayesirl.runs.rank_run import RankRun
from bayesirl.runs.route_run import RouteRun
from bayesirl.runs.run import Run
from bayesirl.runs.trip_runs import MDPRun

KINDS: dict[str, type[Run]] = {
    "routes": RouteRun,
    "mdp": MDPRun,
    "ranks": RankRun,
    "leaderboard": LeaderboardRun,
    "model": ModelRun,
}


def load(path: PathLike) -> Any:
    """The run in this folder. Nothing in it is unpickled."""
    info = read_info(path)
    return (MixtureRun if "behaviours" in info else KINDS[info["kind"]]).load(path)
