"""Open a saved run of any kind."""

from typing import Any

from bayesirl.results.folder import PathLike, read_info
from bayesirl.results.ranks import RankRun
from bayesirl.results.run import Run
from bayesirl.results.trips import MDPRun, RouteRun

KINDS: dict[str, type[Run]] = {"routes": RouteRun, "mdp": MDPRun, "ranks": RankRun}


def load(path: PathLike) -> Any:
    """The `RouteRun`, `MDPRun` or `RankRun` in this folder. Nothing in it is unpickled."""
    return KINDS[read_info(path)["kind"]].load(path)
