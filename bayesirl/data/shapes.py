"""Turn a shapefile, or another file of lines, into tables of links and nodes."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bayesirl.data.graphs import name_links
from bayesirl.data.tables import Table, read_table
from bayesirl.errors import InputError, import_extra

SUFFIXES = ".shp", ".gpkg", ".geojson"
# FMM calls them id, source and target, and its guide to OSMnx calls the first fid.
SYNONYMS = {"link": ("link", "id", "fid"), "u": ("u", "source"), "v": ("v", "target")}


def from_shapes(path: str | os.PathLike[str]) -> tuple[Table, Table]:
    """The links, with a `length` if they had none, and the nodes at the ends of their lines."""
    if not Path(path).expanduser().is_file():
        raise InputError(f"{path}: cannot be read: no such file")
    geopandas = import_extra("geopandas", "geo", f"reading {path}")
    try:
        shapes = geopandas.read_file(Path(path).expanduser())
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None
    attributes = pd.DataFrame(shapes).drop(columns="geometry", errors="ignore")
    if attributes.empty or "geometry" not in shapes:
        raise InputError(f"{path}: it needs lines with attributes; a .shp file has those in a .dbf")
    table = replace(read_table(attributes, name=str(path)), unit="feature")
    lines = shapes.geometry.iloc[table.rows].line_merge(directed=True).reset_index(drop=True)
    if (odd := lines.geom_type != "LineString").any():
        raise table.error("its geometry is not one line", odd.argmax())

    table = _rename(_rename(table, "u"), "v")
    keyed = "key" in table and not any(name in table for name in SYNONYMS["link"])
    table = name_links(table) if keyed else _rename(table, "link")
    lines = lines.to_crs(4326) if lines.crs else lines
    if "length" not in table:
        flat = lines.to_crs(lines.estimate_utm_crs()) if lines.crs else lines
        table = replace(table, frame=table.frame.assign(length=flat.length))
    points = lines.get_coordinates().groupby(level=0)
    ends = [points.first().assign(node=table.ids("u")), points.last().assign(node=table.ids("v"))]
    # Lines that meet at a node may end a little apart.
    nodes = pd.concat(ends).groupby("node", as_index=False).median()
    return table, Table(str(path), nodes, np.asarray(nodes["node"]), unit="node")


def _rename(table: Table, name: str) -> Table:
    return replace(table, frame=table.frame.rename(columns={table.find(*SYNONYMS[name]): name}))
