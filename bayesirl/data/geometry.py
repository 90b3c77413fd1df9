"""The lines that links follow: parsed, pointed the right way, and put in degrees."""

import logging
from typing import Any

import numpy as np
import pandas as pd
import shapely

from bayesirl.data.network import DEGREES
from bayesirl.data.tables import MISSING, Table, as_text

log = logging.getLogger(__name__)

GEOMETRY = ("geometry", "geom", "the_geom", "wkt", "geom_way", "wkb_geometry", "geometry_wkt")


def read_lines(table: Table) -> tuple[np.ndarray, str | None]:
    """Each row's line or None, from shapes, WKT or WKB; and the CRS that PostGIS gave them."""
    column = next((name for name in GEOMETRY if name in table), None)
    lines, srid = np.full(len(table), None), 0
    if column is None:
        return lines, None
    cells = table.frame[column].to_numpy(object, na_value=None)
    is_shape = shapely.is_geometry(cells)
    is_binary = np.array([isinstance(cell, bytes) for cell in cells])
    text = as_text(pd.Series(np.where(is_shape | is_binary, None, cells), dtype=object))
    given = is_shape | is_binary | ~text.str.lower().isin(MISSING).to_numpy()
    is_binary |= text.str.match("0[01]0").to_numpy()  # Hexadecimal, as PostGIS exports it.
    is_text = given & ~is_shape & ~is_binary
    if (tagged := text[text.str.match(r"SRID=\d+;")]).size:
        srid = int(tagged.iloc[0][5:].partition(";")[0])
        text = text.str.replace(r"^SRID=\d+;", "", regex=True)
    is_text &= text.str.match(r"(MULTI)?LINESTRING", case=False).to_numpy()  # Shapely has no arcs.
    lines[is_shape] = cells[is_shape]
    with np.errstate(invalid="ignore"):
        lines[is_binary] = shapely.from_wkb(cells[is_binary], on_invalid="ignore")
        lines[is_text] = shapely.from_wkt(text[is_text].to_numpy(object), on_invalid="ignore")
        srid = srid or shapely.get_srid(lines).max()
        several = shapely.get_type_id(lines) == shapely.GeometryType.MULTILINESTRING
        lines[several] = shapely.line_merge(lines[several], directed=True)
        is_line = shapely.get_type_id(lines) == shapely.GeometryType.LINESTRING
        is_line &= ~shapely.is_empty(lines) & np.isfinite(shapely.length(lines))
    if (odd := given & ~is_line).any():
        cause = f"{column} is not one line; {odd.sum()} such link(s) are taken to be straight"
        log.warning("%s", table.error(cause, odd.argmax()))
    lines[~is_line] = None
    return lines, f"epsg:{srid}" if srid > 0 else None


def middles(lines: np.ndarray) -> np.ndarray:
    """[lines, 3], the x and y of each one's centroid and its length; NaN without a line."""
    return np.column_stack([shapely.bounds(shapely.centroid(lines))[:, :2], shapely.length(lines)])


def place(
    lines: np.ndarray, links: pd.DataFrame, nodes: pd.DataFrame | None
) -> tuple[np.ndarray, pd.DataFrame | None]:
    """The lines, each running from `u` to `v`, and the nodes with any that only lines locate.

    Both directions of a street often share one line, and an undirected graph's run either way.
    """
    drawn = np.flatnonzero(shapely.is_geometry(lines))
    if not len(drawn) or "u" not in links:
        return lines, nodes
    node, names = pd.factorize(pd.concat([links["u"].iloc[drawn], links["v"].iloc[drawn]]))
    ends = _ends(lines[drawn])
    # A node is at the point that the lines which meet there have in common.
    point = pd.factorize(ends.reshape(-1, 2) @ [1, 1j])[0].reshape(2, -1)
    pairs = node * point.size + np.stack([point.ravel(), point[::-1].ravel()])
    _, pair, counts = np.unique(pairs.ravel(), return_inverse=True, return_counts=True)
    as_drawn, swapped = counts[pair].reshape(2, 2, -1).sum(1)
    guess = np.where((swapped > as_drawn)[:, None], ends[::-1], ends).reshape(-1, 2)
    # Lines that meet at a node may end a little apart.
    found = pd.DataFrame(guess, columns=["x", "y"]).groupby(node).median()
    found = found.set_axis(pd.Index(names, name="node"))
    nodes = found if nodes is None else pd.concat([nodes, found[~found.index.isin(nodes.index)]])

    xy = nodes.loc[names].to_numpy()[node].reshape(2, -1, 2)
    backward = drawn[_misses(ends[::-1], xy) < _misses(ends, xy)]
    return turned(lines, backward), nodes


def turned(lines: np.ndarray, which: np.ndarray) -> np.ndarray:
    """The lines, with some of them reversed."""
    lines = lines.copy()
    lines[which] = shapely.reverse(lines[which])
    return lines


def agree(lines: np.ndarray, links: pd.DataFrame, nodes: pd.DataFrame) -> bool:
    """Whether lines end near their nodes, as they do if both have the same kind of coordinates."""
    drawn = shapely.is_geometry(lines)
    ends = _ends(lines[drawn])
    xy = np.stack([nodes.reindex(links[end][drawn]).to_numpy() for end in "uv"])
    with np.errstate(invalid="ignore"):
        misses = np.minimum(_misses(ends, xy), _misses(ends[::-1], xy))
    return 2 * (misses > 2 * shapely.length(lines[drawn])).sum() <= (~np.isnan(misses)).sum()


def points_of(lines: np.ndarray) -> pd.DataFrame | None:
    """The `shapes` of a `RoadNetwork`."""
    xy, link = shapely.get_coordinates(lines, return_index=True)
    return pd.DataFrame(xy, pd.Index(link, name="link"), ["x", "y"]) if len(xy) else None


def reproject(points: pd.DataFrame, source: Any, target: Any) -> pd.DataFrame | None:
    """Points in another CRS, or None if either CRS is unknown."""
    if str(source).lower() == str(target).lower():
        return points
    import pyproj  # It is slow to import.

    try:
        transformer = pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        return None
    xy = transformer.transform(points["x"].tolist(), points["y"].tolist())
    return pd.DataFrame(np.transpose(xy), points.index, ["x", "y"])


def in_degrees(points: pd.DataFrame, crs: Any) -> pd.DataFrame | None:
    """Points as longitude and latitude, or None if the CRS does not put them on the Earth."""
    found = reproject(points, crs, DEGREES)
    return found if found is not None and (found.abs() <= [180, 90]).all(axis=None) else None


def measure(points: pd.DataFrame, lon_lat: bool) -> np.ndarray:
    """The length of each link's line, in metres if its points are in degrees."""
    start, end = points.to_numpy()[:-1].T, points.to_numpy()[1:].T
    if lon_lat:
        import pyproj

        steps = np.array(pyproj.Geod(ellps="WGS84").inv(*start.tolist(), *end.tolist())[2])
    else:
        steps = np.hypot(*(end - start))
    within = np.diff(points.index) == 0
    return np.bincount(points.index[1:][within], steps[within])


def _ends(lines: np.ndarray) -> np.ndarray:
    """[2, lines, 2], where each starts and where it ends."""
    xy, counts = shapely.get_coordinates(lines), shapely.get_num_coordinates(lines)
    return xy[np.stack([counts.cumsum() - counts, counts.cumsum() - 1])]


def _misses(ends: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    return np.linalg.norm(ends - nodes, axis=-1).sum(0)
