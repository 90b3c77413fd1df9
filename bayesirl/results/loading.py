"""Open a saved run of any kind."""

from bayesirl.results.folder import PathLike, read_info
from bayesirl.results.run import Run
from bayesirl.results.trips import MDPRun, RouteRun

KINDS: dict[str, type[Run]] = {"routes": RouteRun, "mdp": MDPRun}


def load(path: PathLike) -> Run:
    """The run in this folder. Nothing in it is unpickled."""
    return KINDS[read_info(path)["kind"]].load(path)
