"""Read episodes from a table with a row per step, or from the files that RL libraries write."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from bayesirl.data.array_files import ARRAY_SUFFIXES, is_arrow, read_arrays, read_arrow
from bayesirl.data.episodes import Episodes, Recording
from bayesirl.data.minari import MINARI, read_minari
from bayesirl.data.rollouts import episodes_from_arrays
from bayesirl.data.steps import episodes_from_table
from bayesirl.data.tables import Source, read_table

if TYPE_CHECKING:
    from minari import MinariDataset

HEADER = "episode", "eps", "step", "timestep", "reward", "rewards", "action", "done", "dones"


def read_episodes(source: Source | Episodes | list[Recording] | MinariDataset) -> Episodes:
    """Read episodes from a table, a file of arrays, or an imitation or Minari data set.

    Rewards, flags and bookkeeping are recognised by name, and are not features.

    Args:
        source: A DataFrame or file of `episode`, optional `step`, then features; an `.npz`, `.h5`
            or `.hdf5` file; a folder that imitation saved; a Minari data set, its folder, or
            `minari:ID`; or what `record` gives.
    """
    if isinstance(source, Episodes):
        return source
    if isinstance(source, list) and source and all(isinstance(one, Recording) for one in source):
        observations, actions, rewards, terminated = zip(*source, strict=True)
        return episodes_from_arrays(observations, actions, rewards=rewards, terminated=terminated)
    if isinstance(source, str | os.PathLike):
        if is_arrow(source):
            return read_arrow(source)
        if str(source).startswith(MINARI) or Path(source).expanduser().is_dir():
            return read_minari(source)
        if Path(source).suffix.lower() in ARRAY_SUFFIXES:
            return read_arrays(source)
    elif hasattr(source, "iterate_episodes"):
        return read_minari(source)
    return episodes_from_table(read_table(source, HEADER, "episodes"))
