"""Run folders, which appear whole or not at all."""

from __future__ import annotations

import glob
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesirl.errors import InputError
from bayesirl.runs.contents import check_info

if TYPE_CHECKING:
    import pandas as pd

# The format that is written. Every earlier one still opens.
FORMAT = 6
PathLike = str | os.PathLike[str]


def check_destination(path: PathLike, overwrite: bool) -> Path:
    """The folder's real path, if a run can be written there without losing anything else."""
    folder = _located(path)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{path} is a file, and a run is a folder")
    parent = next(parent for parent in (*folder.parents, folder) if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{path}: cannot write in {parent}")
    if folder.exists() and not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        raise InputError(f"{path}: cannot write in it")
    if folder.is_mount():
        raise InputError(f"{path} is a mount point; name a folder inside it")
    if Path.cwd().is_relative_to(folder):
        raise InputError(f"{path} holds the working directory; name a new folder for the run")
    if found := _files(folder):
        if "run.json" not in found:
            raise InputError(f"{path} is neither empty nor a run; name another folder")
        if not overwrite:
            raise InputError(f"{path} already holds a run; use --overwrite to replace it")
        others = found - {"run.json", *read_info(folder)["files"]}
        if others := {name for name in others if Path(name).name != ".DS_Store"}:
            raise InputError(
                f"{path} also holds {min(others)}, which replacing the run would delete"
            )
    return folder


@contextmanager
def writing(path: PathLike, info: dict[str, Any], overwrite: bool) -> Iterator[Path]:
    """A scratch folder that gains `run.json` and takes the place of `path` if all goes well."""
    folder = check_destination(path, overwrite)
    new = folder.with_name(f".{folder.name}.{secrets.token_hex(4)}")
    old = new.with_name(f"{new.name}.old")
    try:
        new.mkdir(parents=True)
        # Before anything is written, so that a private run is never open to others.
        if folder.exists():
            _copy_access(folder, new)
        yield new
        files = sorted(_files(new))
        # The other files are for people, who may edit or delete them.
        sums = {name: _sha256(new / name) for name in files if name.endswith((".nc", ".parquet"))}
        info = {"format_version": FORMAT, **info, "files": files, "sha256": sums}
        text = json.dumps(info, indent=2, ensure_ascii=False, allow_nan=False)
        (new / "run.json").write_text(text + "\n", encoding="utf-8")
        # Writing takes a while, and the folder may have been filled since it was first checked.
        if check_destination(path, overwrite).exists():
            folder.rename(old)
        _move_in(new, folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for scratch in new, old:
            shutil.rmtree(scratch, ignore_errors=True)


def read_info(path: PathLike) -> dict[str, Any]:
    """A run's `run.json`."""
    try:
        info = json.loads((_located(path) / "run.json").read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a run: cannot read its run.json ({error})") from None
    if not isinstance(info, dict) or "format_version" not in info:
        raise InputError(f"{path} is not a run: its run.json was not written by bayesirl")
    if (found := info["format_version"]) not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} has format {found}, not 1 to {FORMAT}; upgrade bayesirl to open it"
        )
    check_info(info, f"{path} is damaged")
    return info


def read_tables(path: PathLike, names: Iterable[str]) -> dict[str, pd.DataFrame]:
    import pandas as pd  # Not for `--help`.

    tables = {}
    for name in names:
        with reading(path, f"data/{name}.parquet") as file:
            tables[name] = pd.read_parquet(file)
    return tables


@contextmanager
def reading(path: PathLike, name: str) -> Iterator[Path]:
    """One file of a run. Whatever goes wrong in reading it is put down to damage."""
    file, expected = _located(path) / name, read_info(path).get("sha256", {}).get(name)
    try:
        # Neither HDF5 nor Parquet notices a changed number.
        if expected and _sha256(file) != expected:
            raise ValueError("its checksum is not the one that it was saved with")
        yield file
    except MemoryError, ImportError:
        raise
    except Exception as error:
        cause = error if file.exists() else "it is missing"
        raise InputError(f"{path} is damaged or incomplete: cannot read {name}: {cause}") from None


def _located(path: PathLike) -> Path:
    """The folder's real path, once any save that was killed between its renames is completed."""
    folder = Path(path).expanduser().resolve()
    if not folder.exists():
        for old in folder.parent.glob(f".{glob.escape(folder.name)}.{'[0-9a-f]' * 8}.old"):
            # The earlier run is only moved aside when the new one is whole.
            if (new := old.with_suffix("")).exists():
                if not os.access(folder.parent, os.W_OK):
                    return new
                _move_in(new, folder)
                shutil.rmtree(old, ignore_errors=True)
                break
    return folder


def _move_in(new: Path, folder: Path) -> None:
    try:
        new.rename(folder)
    except FileNotFoundError:
        if not folder.exists():  # Or else another process got there first, through `_located`.
            raise


def _copy_access(source: Path, target: Path) -> None:
    # Some file systems have no modes, and a user can give a folder only to their own groups.
    with suppress(PermissionError):
        shutil.copystat(source, target)
        if (group := source.stat().st_gid) != target.stat().st_gid:
            shutil.chown(target, group=group)


def _sha256(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _files(folder: Path) -> set[str]:
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if not file.is_dir()}
