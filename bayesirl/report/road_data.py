"""What the scripts of a routes report draw."""

from typing import Any

import matplotlib as mpl
import numpy as np

from bayesirl.report import maps
from bayesirl.report.findings import Findings
from bayesirl.report.layout import by_link
from bayesirl.report.streets import street_names

SHADES = 32


def road_data(run: Any, findings: Findings, driven: np.ndarray) -> dict[str, Any]:
    """The links that have a place, within a square of a million, and the trips to draw on them."""
    placed, names = np.isfinite(run.layout).all((1, 2)), street_names(run.network)
    points = run.lines[placed[run.lines.index]]
    points = points - points.min()
    points = (1e6 * points / points.to_numpy().max(initial=1e-12)).astype(int)
    lines, layers = [line for line in by_link(points) if len(line)], {}
    for name, values in maps.layers(run).items():
        (label, colours), scale = maps.LAYERS[str(name)], maps.scale(values)
        palette = mpl.colormaps.get_cmap(colours)(np.linspace(0.08, 0.92, SHADES))
        limits = [f"{sign} {limit:.2g}" for sign, limit in (("≤", scale.vmin), ("≥", scale.vmax))]
        layers[name] = {
            "label": label,
            "palette": [*map(mpl.colors.to_hex, palette)],
            "limits": ["favoured", "avoided"] if name == maps.PREFERENCE else limits,
            "shade": (scale(values[placed].values) * (SHADES - 1)).filled(0).astype(int).tolist(),
        }
    number = placed.cumsum() - 1

    def drawn(card: dict[str, Any]) -> dict[str, Any]:
        path, expected = card["driven"], card["expected"]
        named = [card[kind].items() for kind in ("took", "instead_of")]
        return {
            "driven": number[path[placed[path]]].tolist(),
            "filled": card["filled"][placed[path]].tolist(),
            "expected": number[expected[placed[expected]]].tolist(),
            "labels": [[int(number[i]) for _, i in links if placed[i]] for links in named],
        }

    sizes = np.array([np.hypot(*np.diff(line, axis=0).T).sum() for line in lines])
    per_unit = np.nansum(findings.metres[placed]) / max(sizes.sum(), 1)
    return {
        "lines": [line.tolist() for line in lines],
        "metresPerUnit": 0 if run.network.points is None else per_unit,
        "id": names.index[placed].tolist(),
        "name": names[placed].tolist(),
        "trips": driven[placed].tolist(),
        "cost": run.costs.loc[placed, ["mean", "lower", "upper"]].round(3).values.tolist(),
        "layers": layers,
        "cards": [*map(drawn, findings.cards)],
    }
