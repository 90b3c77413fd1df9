"""What a saved run of each kind must hold, in every format."""

from typing import Any, NamedTuple

from bayesirl.errors import InputError


class Needs(NamedTuple):
    """Entries of `run.json` with their types, tables in `data`, and groups of `posterior.nc`."""

    info: dict[str, Any]
    tables: tuple[str, ...]
    groups: tuple[str, ...]


COMMON = {
    "files": list,
    "seed": int,
    "versions": {"bayesirl": str},
    "settings": {"model": str, "inference": str},
    "convergence": {"converged": bool, "problems": list},
}
SINCE_FORMAT_2 = {"sha256": dict, "adequacy": {"describes_data": bool | None, "misfits": list}}
TRIPS = {"settings": {"per": str, "eta": int | float}}
TRIP_GROUPS = "posterior", "log_likelihood", "moves"
NEEDS = {
    "model": Needs({"sources": dict, "terms": dict}, (), ("posterior",)),
    "routes": Needs(TRIPS, ("trips", "visits", "links", "turns", "rejected"), TRIP_GROUPS),
    "mdp": Needs(TRIPS, ("trips", "visits", "transitions", "states", "actions"), TRIP_GROUPS),
    "ranks": Needs(
        {"encoder": dict, "length": int | float, "settings": {"likelihood": str, "reward": str}},
        ("episodes", "rankings"),
        ("posterior", "log_likelihood", "head", "network"),
    ),
    "leaderboard": Needs(
        {"scales": dict, "notes": list, "settings": {"prior_sd": float | None, "asked": dict}},
        ("episodes", "rankings", "items", "calibration"),
        ("posterior",),
    ),
}


def check_info(info: dict[str, Any], place: str) -> None:
    if (needs := NEEDS.get(str(info.get("kind")))) is None:
        raise InputError(f"{place}: its run.json gives the unknown kind {info.get('kind')!r}")
    for shape in COMMON, needs.info, SINCE_FORMAT_2 if info["format_version"] > 1 else {}:
        _check_entries(info, shape, f"{place}: its run.json has no usable ")
    for table in needs.tables:
        if f"data/{table}.parquet" not in info["files"]:
            raise InputError(f"{place}: its run.json does not list data/{table}.parquet")


def _check_entries(found: Any, shape: dict[str, Any], message: str) -> None:
    for name, kind in shape.items():
        nested = isinstance(kind, dict)
        if name not in found or not isinstance(found[name], dict if nested else kind):
            raise InputError(message + name)
        if nested:
            _check_entries(found[name], kind, f"{message}{name}.")
