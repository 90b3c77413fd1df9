"""Minari data sets."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesirl.data.episodes import Episodes, Recording
from bayesirl.data.rollouts import about, episodes_from_arrays
from bayesirl.errors import InputError, import_extra

if TYPE_CHECKING:
    from gymnasium.vector import VectorEnv

MINARI = "minari:"


def write_minari(
    recordings: Sequence[Recording], env: VectorEnv, folder: str | os.PathLike[str]
) -> None:
    """Write what `record` gives to a new folder. Frames are kept exactly, not as JPEGs."""
    minari = import_extra("minari", "minari", "writing a Minari data set")
    if (folder := Path(folder).expanduser().resolve()).exists():
        raise InputError(f"{folder} already exists; name a new folder for the data set")
    folder.mkdir(parents=True)
    spaces = env.single_observation_space, env.single_action_space
    storage = minari.dataset.minari_storage.MinariStorage.new(
        folder / "data", *spaces, jpeg_encoding=False
    )
    for observations, actions, rewards, terminated in recordings:
        last = np.arange(len(actions)) == len(actions) - 1
        episode = minari.data_collector.EpisodeBuffer(
            observations=observations,
            actions=actions,
            rewards=rewards,
            terminations=last & terminated,
            truncations=last & (not terminated),
        )
        storage.update_episodes([episode])
    # Last, because Minari does not open a data set without these.
    name = re.sub(r"[^-\w]", "_", folder.name) + (
        "" if re.search(r".-v\d+$", folder.name) else "-v0"
    )
    storage.update_metadata({"dataset_id": name, "minari_version": minari.__version__})


def read_minari(source: Any) -> Episodes:
    """Read a `MinariDataset`, its folder, or `minari:ID` if that is already on this computer."""
    is_path = isinstance(source, str | os.PathLike)
    with about(source if is_path else "Minari data set", reading=True):
        episodes = list((_open_minari(source) if is_path else source).iterate_episodes())
        return episodes_from_arrays(
            [episode.observations for episode in episodes],
            [episode.actions for episode in episodes],
            rewards=[episode.rewards for episode in episodes],
            terminated=[any(episode.terminations[-1:]) for episode in episodes],
            ids=[episode.id for episode in episodes],
        )


def _open_minari(source: str | os.PathLike[str]) -> Any:
    import_extra("minari", "minari", "reading a Minari data set")
    from minari import MinariDataset
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage import get_dataset_path

    name = str(source)
    folder = Path(get_dataset_path(name[len(MINARI) :]) if name.startswith(MINARI) else name)
    found = [f for f in (folder / "data", folder) if (f.expanduser() / "metadata.json").is_file()]
    if not found:
        raise InputError(
            f"there is no Minari or imitation data set in {folder}, and none is downloaded"
        )
    # Without the spaces, Minari would import and run whatever code the file names as its env.
    data = found[0].expanduser()
    if not {"observation_space", "action_space"} <= set(MinariStorage.read_raw_metadata(data)):
        raise InputError("its spaces are not recorded; if you trust it, pass the loaded data set")
    return MinariDataset(data)
