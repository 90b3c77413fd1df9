"""Episodes from files of arrays: flat ones, as D4RL's are, and imitation's two formats."""

import json
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from bayesirl.data.boundaries import find_episodes, terminal_if_short
from bayesirl.data.episodes import Episodes
from bayesirl.data.roles import Role, find_roles, named
from bayesirl.data.rollouts import (
    about,
    as_flags,
    as_numbers,
    count_steps,
    episodes_from_arrays,
    numeric_parts,
)
from bayesirl.data.tables import Table
from bayesirl.errors import InputError

log = logging.getLogger(__name__)

ARRAY_SUFFIXES = (".npz", ".h5", ".hdf5")
# No other entry is ever opened: imitation's `infos` is a pickle.
IMITATION = ("obs", "acts", "indices", "rews", "terminal")
CONTENT = Role.OBSERVATION, Role.ACTION, Role.REWARD
MARKS = Role.EPISODE, Role.STEP, Role.START, Role.TIMEOUT, Role.TERMINAL, Role.DONE


def read_arrays(path: str | os.PathLike[str]) -> Episodes:
    """Read an npz or HDF5 file in imitation's layout, or with a row for each step."""
    with about(path, reading=True), Path(path).expanduser().open("rb") as file:
        if Path(path).suffix.lower() == ".npz":
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        else:
            import h5py

            archive = h5py.File(file)
        with archive:
            roles, imitation = find_roles(archive), {*IMITATION[:3]} <= set(archive)
            keys = IMITATION if imitation else _flat_keys(roles, list(archive))
            data = {key: _load(archive[key]) for key in keys if key in archive}
            if unread := [repr(key) for key in archive if key not in data]:
                log.info("%s: not reading %s", path, ", ".join(unread))
    if not imitation:
        return _split_flat(str(path), data, {key: roles[key] for key in data})
    with about(path):
        return _split_imitation(data)


def is_arrow(path: str | os.PathLike[str]) -> bool:
    """Whether imitation wrote this with Hugging Face's `datasets`, a row for each episode."""
    path = Path(path).expanduser()
    if path.suffix.lower() == ".parquet":
        with suppress(OSError, pa.ArrowException):  # The reader of tables says what is wrong.
            return {"obs", "acts", "infos", "terminal"} <= set(parquet.read_schema(path).names)
    return path.suffix.lower() == ".arrow" or (path / "state.json").is_file()


def read_arrow(source: str | os.PathLike[str]) -> Episodes:
    """Read the folder that `imitation.data.serialize.save` writes, or one file of such rows."""
    files = [path := Path(source).expanduser()]
    with about(source, reading=True):
        if path.is_dir():
            state = json.loads((path / "state.json").read_text("utf-8"))
            files = [path / Path(entry["filename"]).name for entry in state["_data_files"]]
        table = pa.concat_tables(map(_arrow_table, files))
        if not {"obs", "acts"} <= set(table.column_names):
            raise InputError(f"expected imitation's 'obs' and 'acts'; found {table.column_names}")
        data = {
            key: [_nested(row.values) for row in table[key]]
            for key in ("obs", "acts", "rews")
            if key in table.column_names
        }
        terminated = None
        if "terminal" in table.column_names and len(table):
            ended = as_flags(table["terminal"].to_pylist(), "'terminal'", len(table))
            terminated = terminal_if_short(ended, np.array([*map(len, data["acts"])]))
        return episodes_from_arrays(
            data["obs"], data["acts"], rewards=data.get("rews"), terminated=terminated
        )


def _arrow_table(path: Path) -> pa.Table:
    if path.suffix.lower() == ".parquet":
        return parquet.read_table(path)
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_stream(file).read_all()


def _nested(steps: pa.Array) -> np.ndarray:
    """Lists within lists as one array."""
    shape = [len(steps)]
    while hasattr(steps, "value_lengths"):
        if len(sizes := steps.value_lengths().unique()) > 1:
            raise InputError("the steps of an episode differ in shape")
        shape.append(sizes[0].as_py() if len(sizes) else 0)
        steps = steps.flatten()
    return steps.to_numpy(zero_copy_only=False).reshape(shape)


def _split_imitation(data: dict[str, Any]) -> Episodes:
    steps = count_steps(data["acts"], "acts")
    indices = as_numbers(data["indices"], "'indices'").ravel()
    bounds = np.array([0, *indices, steps])
    if not np.isin(indices, np.arange(steps)).all() or (np.diff(bounds) < 1).any():
        raise InputError(f"'indices' must be increasing whole numbers from 1 to {steps - 1}")
    bounds, terminated = bounds.astype(int), None
    if "terminal" in data:
        ended = as_flags(data["terminal"], "'terminal'", len(bounds) - 1)
        terminated = terminal_if_short(ended, np.diff(bounds))
    return episodes_from_arrays(
        _split(data, "obs", bounds + np.arange(len(bounds))),  # Each has a final observation.
        _split(data, "acts", bounds),
        rewards=_split(data, "rews", bounds) if "rews" in data else None,
        terminated=terminated,
    )


def _flat_keys(roles: dict[str, Role], keys: list[str]) -> list[str]:
    """The entries worth loading."""
    if not (named(roles, Role.OBSERVATION) and named(roles, Role.ACTION)):
        raise InputError(
            "expected 'observations' and 'actions' (as in D4RL), 'obs', 'acts' and 'indices' "
            f"(imitation), or a Minari data set's folder; found {keys[:10]}"
        )
    # `states` beside `observations` are the simulator's own.
    content = [min(named(roles, role), key=_plainness, default="") for role in CONTENT]
    # Without these, only a jump in the observations shows that an episode timed out.
    marked = named(roles, Role.EPISODE, Role.START, Role.TIMEOUT)
    following = [] if marked else named(roles, Role.NEXT_OBSERVATION)[:1]
    return [key for key in content if key] + named(roles, *MARKS) + following


def _plainness(key: str) -> tuple[bool, bool]:
    return key not in ("observations", "actions", "rewards"), key.startswith("state")


def _split_flat(path: str, data: dict[str, Any], roles: dict[str, Role]) -> Episodes:
    seen, taken, *paid = named(roles, *CONTENT)
    with about(path):
        if not (steps := count_steps(data[taken], taken)):
            raise InputError("there are no episodes")
        for key in seen, *paid:
            _check_rows(data, key, steps)
        marks = {}
        for key in named(roles, *MARKS):
            if roles[key] in MARKS[3:] and not key.startswith("ep"):
                marks[key] = as_flags(data[key], repr(key), steps)
            elif np.size(data[key]) == steps:  # Otherwise it is a count, or one for each episode.
                marks[key] = np.ravel(data[key]).astype(
                    str if data[key].dtype.kind == "S" else data[key].dtype
                )
        observations = max(numeric_parts(data[seen], seen).values(), key=np.size)
    roles = {key: roles[key] for key in (*marks, *named(roles, Role.NEXT_OBSERVATION))}
    for key in named(roles, Role.NEXT_OBSERVATION):
        stops = np.any([np.zeros(steps), *(marks[k] for k in named(roles, *MARKS[3:]))], axis=0)
        if (jumps := _jumps(data[seen], data[key], stops)).any():
            log.info("%s: %d episode(s) time out where %r jumps", path, jumps.sum(), key)
            marks["timeouts"], roles["timeouts"] = jumps, Role.TIMEOUT

    table = Table(path, pd.DataFrame(marks, range(steps)), np.arange(steps))
    layout = find_episodes(table, roles, lambda: observations)
    if (np.diff(layout.order) < 0).any():
        data = {key: _load(data[key], layout.order) for key in (seen, taken, *paid)}
    with about(path):
        return episodes_from_arrays(
            _split(data, seen, layout.first_step),
            _split(data, taken, layout.first_step),
            rewards=_split(data, paid[0], layout.first_step) if paid else None,
            terminated=layout.terminated,
            ids=layout.ids,
        )


def _jumps(observations: Any, following: Any, flagged: np.ndarray) -> np.ndarray:
    """The rows with no flag whose next observation is not the next row's."""
    jumps = np.zeros(len(flagged), bool)
    if isinstance(observations, np.ndarray) and np.shape(following) == observations.shape:
        differs = np.abs(following[:-1].astype(np.float32) - observations[1:])
        differs = differs > 1e-3 * (1 + np.abs(observations[1:], dtype=np.float32))
        jumps[:-1] = differs.any(tuple(range(1, differs.ndim))) & ~flagged[:-1]
    # If most rows jump, it holds something else, such as the observation n steps later.
    return jumps & (2 * jumps.sum() < (~flagged[:-1]).sum())


def _load(entry: Any, rows: Any = ()) -> Any:
    """Some rows of an array or, where an HDF5 group holds a dict observation, of each in it."""
    if isinstance(entry, Mapping):
        return {key: _load(value, rows) for key, value in entry.items()}
    return entry[rows]


def _check_rows(data: dict[str, Any], key: str, wanted: int) -> None:
    if (rows := count_steps(data[key], key)) != wanted:
        raise InputError(f"{key!r} has {rows} rows, but the actions call for {wanted}")


def _split(data: dict[str, Any], key: str, bounds: np.ndarray) -> list[Any]:
    _check_rows(data, key, bounds[-1])
    return [_load(data[key], slice(*pair)) for pair in pairwise(bounds)]
