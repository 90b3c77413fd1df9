"""A run's ArviZ tree as a compressed netCDF file, whose arrays are unpacked when first used."""

import io
from pathlib import Path
from typing import Any

import h5py
import xarray as xr

from bayesirl.runs import folder

# Smaller arrays would save less than their index of chunks takes.
FEWEST_BYTES = 20_000
MOST_ROWS, MOST_COLUMNS = 1000, 256


def write(tree: xr.DataTree, file: Path) -> None:
    encoding = {
        node.path: {name: _packing(array) for name, array in node.data_vars.items()}
        for node in tree.subtree
    }
    # In memory first, because HDF5 does not survive a full disk.
    file.write_bytes(tree.to_netcdf(engine="h5netcdf", encoding=encoding))


def _packing(array: xr.DataArray) -> dict[str, Any]:
    if array.nbytes < FEWEST_BYTES or array.dtype.kind not in "fiub":
        return {}
    # Draws of the same few quantities pack best together.
    chunk, room = [min(array.shape[-1], MOST_COLUMNS)], MOST_ROWS
    for size in array.shape[-2::-1]:
        chunk.insert(0, min(size, room))
        room //= chunk[0]
    return {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": tuple(chunk)}


def read(path: folder.PathLike, name: str, groups: tuple[str, ...] = ()) -> xr.DataTree:
    with folder.reading(path, name) as file:
        # A copy of the packed bytes, since the folder may be replaced while the run is in use.
        content = file.read_bytes()
        # h5netcdf prints a traceback of its own if it is the first to find the root damaged.
        with h5py.File(io.BytesIO(content)) as opened:
            dict(opened.attrs)
        tree = xr.open_datatree(content, engine="h5netcdf")
        if missing := [group for group in groups if group not in tree]:
            raise ValueError(f"it has no group {missing[0]!r}")
    return tree
