"""A run's ArviZ tree as a compressed netCDF file, whose arrays are unpacked when first used."""

from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import xarray as xr
from xarray.backends import H5NetCDFStore
from xarray.backends.file_manager import PickleableFileManager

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
        tree = _tree(H5NetCDFStore(PickleableFileManager(_open, file.read_bytes()), mode="r"))
        if missing := [group for group in groups if group not in tree]:
            raise ValueError(f"it has no group {missing[0]!r}")
    return tree


def _tree(store: H5NetCDFStore) -> xr.DataTree:
    children = {name: _tree(store.get_child_store(name)) for name in store.ds.groups}
    return xr.DataTree(xr.open_dataset(store, engine="store"), children)


def _open(content: bytes) -> h5netcdf.File:
    # Not on a `BytesIO`, with which a file that is still open at exit crashes the process.
    image = h5py.File.in_memory(content)
    # h5netcdf prints a traceback of its own if it is the first to find the root damaged.
    dict(image.attrs)
    return h5netcdf.File(image, "r", decode_vlen_strings=True)
