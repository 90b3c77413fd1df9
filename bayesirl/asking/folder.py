"""The folder of a course of asking. Each file in it appears whole or not at all."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bayesirl.data.episodes import Recording
from bayesirl.errors import InputError

SETTINGS = "asking.json"


def open_folder(folder: Path, settings: dict[str, Any]) -> None:
    """Start one, or check that what is there was begun with the same settings."""
    if (file := folder / SETTINGS).is_file():
        earlier = json.loads(file.read_text(encoding="utf-8"))
        for name, value in settings.items():
            if earlier.get(name) != value:
                raise InputError(
                    f"{folder} was begun with {name} {earlier.get(name)}, not {value}; give the "
                    "same again to go on, or name a new folder"
                )
        return
    if folder.exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} is neither empty nor a folder of questions; name another")
    write_once(file, lambda new: new.write_text(json.dumps(settings, indent=2), encoding="utf-8"))


def write_once(file: Path, write: Callable[[Path], Any]) -> Path:
    """Call `write` with a scratch file that then takes this name, unless that is already taken."""
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        write(scratch := file.with_name(f".unfinished-{file.name}"))
        scratch.replace(file)
    return file


def save_recordings(recordings: list[Recording], file: Path) -> None:
    seen, taken, paid, terminated = zip(*recordings, strict=True)
    arrays = {"observations": seen, "actions": taken, "rewards": paid}
    joined: Any = {name: np.concatenate(parts) for name, parts in arrays.items()}
    np.savez_compressed(file, lengths=[*map(len, taken)], terminated=terminated, **joined)


def load_recordings(file: Path) -> list[Recording]:
    with np.load(file) as saved:
        lengths = saved["lengths"]
        split = partial(np.split, indices_or_sections=np.cumsum(lengths)[:-1])
        seen = np.split(saved["observations"], np.cumsum(lengths + 1)[:-1])
        columns = (
            seen,
            split(saved["actions"]),
            split(saved["rewards"]),
            saved["terminated"].tolist(),
        )
    return [Recording(*one) for one in zip(*columns, strict=True)]
