"""Features of links and turns, none of which depends on a unit of measurement."""

import re

import numpy as np
import pandas as pd

from bayesirl.data.network import RoadNetwork
from bayesirl.data.outliers import wild_values

# These say which thing a row is, not what it is like, and the link effects already cover that.
IDENTIFIER = re.compile(r"(.*[_ ])?(id|name|ref)s?|(osm|object|f|g|uu|way|edge|link)_?id|key|index")
MOST_CATEGORIES = 20
# Points this near a junction, as a share of a typical link, show only how it was digitised.
JITTER = 0.02


def link_features(network: RoadNetwork) -> pd.DataFrame:
    """[links, features], from every attribute other than the length."""
    return _encode(_link_attributes(network))


def feature_units(network: RoadNetwork) -> dict[str, dict[str, float]]:
    """For each `link_feature` and `turn_feature`, how many of its attribute's units 1 stands for.

    That is 1 for the indicator of a category. `travel_time` is that over a link of typical length.
    """
    attributes = {"link_feature": _link_attributes(network), "turn_feature": network.turns}
    return {
        kind: {name: _unit(attributes[kind].get(name), features[name]) for name in features}
        for kind, features in _features(network).items()
    }


def feature_sds(network: RoadNetwork) -> dict[str, dict[str, float]]:
    """The sd of each `link_feature` and `turn_feature` as the model sees it."""
    return {kind: features.std().to_dict() for kind, features in _features(network).items()}


def _features(network: RoadNetwork) -> dict[str, pd.DataFrame]:
    return {"link_feature": link_features(network), "turn_feature": turn_features(network)}


def _unit(values: pd.Series | None, feature: pd.Series) -> float:
    if values is None or not pd.api.types.is_numeric_dtype(values) or values.nunique() < 2:
        return 1.0
    values = _tame(values.astype(float))
    if values.nunique() == 2:  # A rare value is clipped, so its step is not 1 / sd.
        return float((values.max() - values.min()) / np.ptp(feature))
    return float(values.std())


def _link_attributes(network: RoadNetwork) -> pd.DataFrame:
    attributes = network.links.drop(columns=["u", "v", network.measure], errors="ignore")
    if "travel_time" in attributes:
        # A feature acts per unit of length, so a total must first become a rate.
        lengths = np.where(network.lengths > 0, network.lengths, np.nan)
        attributes["travel_time"] = _tame(attributes["travel_time"].astype(float)) / lengths
    return attributes


def turn_features(network: RoadNetwork) -> pd.DataFrame:
    """[turns, features]: left, right and U-turn as far as they are known, then any attributes."""
    angle = _angles(network)
    u_turn = np.abs(angle) > np.radians(170)
    if {"u", "v"} <= set(network.links):
        u, v = network.links["u"].to_numpy(), network.links["v"].to_numpy()
        back = (u[network.from_link] == v[network.to_link]) & (u != v)[network.from_link]
        if network.shapes is not None:  # A crescent also leads back, by an ordinary turn.
            back &= ~(np.abs(angle) < np.radians(135))
        u_turn |= back
    kinds = pd.DataFrame(
        {
            "left": ~u_turn & (angle > np.radians(40)),
            "right": ~u_turn & (angle < -np.radians(40)),
            "u_turn": u_turn,
        },
        dtype=float,
    )
    attributes = network.turns.drop(columns=["from_link", "to_link", "angle"], errors="ignore")
    attributes = _encode(attributes)
    return kinds.loc[:, kinds.any() & ~kinds.columns.isin(attributes.columns)].join(attributes)


def turn_kinds(network: RoadNetwork) -> pd.DataFrame:
    """The `turn_features` left, right and u_turn, with zeros for a kind that is not known."""
    return turn_features(network).reindex(columns=["left", "right", "u_turn"], fill_value=0.0)


def junction_features(network: RoadNetwork) -> pd.DataFrame:
    """[turns, features], finer points of each turn than its `turn_features`."""
    kinds = turn_kinds(network)
    u_turn, turning = kinds["u_turn"].to_numpy(), (kinds["left"] + kinds["right"]).to_numpy()
    exits = np.log(np.diff(network.first_turn)[network.from_link])
    columns = {
        "sharper than usual": (1 - u_turn) * (abs(_angles(network)) - np.pi / 2 * turning),
        "log exits": exits - exits.mean(),
    }
    if "highway" in network.links:
        kind = pd.factorize(network.links["highway"].astype(str).str.lower())[0]
        columns["other highway"] = kind[network.from_link] != kind[network.to_link]
    table = pd.DataFrame(columns, dtype=float).fillna(0).round(7)
    return table.loc[:, table.any()]


def length_features(network: RoadNetwork) -> pd.DataFrame:
    """[links, features]: the `length`, a `junction` of 1, and each link feature times length."""
    links = link_features(network)
    plain = pd.DataFrame({"length": network.lengths, "junction": 1.0}, links.index)
    return pd.concat([plain, links.mul(network.lengths, axis=0)], axis=1)


def move_features(network: RoadNetwork, per_length: bool = True) -> pd.DataFrame:
    """[turns, features], those of the link entered and then those of the turn.

    The link's may be `per_length`, as `length_features` has them.
    """
    links = length_features(network) if per_length else link_features(network)
    entered = links.iloc[network.to_link].set_axis(network.turns.index)
    return pd.concat([entered, turn_features(network)], axis=1)


def _angles(network: RoadNetwork) -> np.ndarray:
    """Each turn's change of heading in radians, positive to the left; NaN where unknown."""
    if "angle" in network.turns:
        angle = network.turns["angle"].to_numpy(float)
        angle = np.radians(angle) if (np.abs(angle) > 6.3).any() else angle
    elif (points := true_to_shape(network)) is not None:
        leaving, arriving = _headings(points), _headings(points[::-1]) + np.pi
        angle = leaving[network.to_link] - arriving[network.from_link]
    else:
        return np.full(network.n_turns, np.nan)
    return (angle + np.pi) % (2 * np.pi) - np.pi


def _headings(points: pd.DataFrame) -> np.ndarray:
    """The direction in which each link sets out from the first of its points; NaN if unknown."""
    link = points.index.to_numpy()
    dx, dy = (points - points.groupby(level=0).transform("first", skipna=False)).to_numpy().T
    distance = pd.Series(np.hypot(dx, dy), link)
    reach = distance.groupby(level=0).max()
    clear = (distance > 0) & (distance >= np.minimum(JITTER * reach.median(), reach.array[link]))
    heading = pd.Series(np.arctan2(dy, dx), link).where(clear)
    return heading.groupby(level=0).first().to_numpy()


def true_to_shape(network: RoadNetwork) -> pd.DataFrame | None:
    """The network's `points`, with a unit as long on one axis as on the other."""
    if (points := network.points) is None or not network.in_degrees:
        return points
    latitudes = (points if network.nodes is None else network.nodes)["y"]
    return points * [np.cos(np.radians(latitudes.mean())), 1]


def _encode(attributes: pd.DataFrame) -> pd.DataFrame:
    """Standardised numbers, and an indicator for each category but the commonest."""
    columns: dict[str, pd.Series] = {}
    for name, values in attributes.items():
        distinct = values.nunique()
        if IDENTIFIER.fullmatch(str(name).lower()) or values.nunique(dropna=False) < 2:
            continue
        if pd.api.types.is_numeric_dtype(values) and distinct > 1:
            columns |= _numbers(str(name), values.astype(float))
        elif distinct <= min(MOST_CATEGORIES, len(values) / 2):
            values = _one_case(values.astype(str).fillna(""))
            counts = values.value_counts().sort_index()
            for level in counts.index[counts > 1].drop([counts.idxmax(), ""], errors="ignore"):
                columns[f"{name}={level}"] = (values == level).astype(float)
    return pd.DataFrame(columns, index=attributes.index, dtype=float).round(7)


def _one_case(words: pd.Series) -> pd.Series:
    """`Primary` and `primary` are one category, spelled as most rows have it."""
    spellings = words.value_counts().index.to_series()
    return words.map(spellings.groupby(spellings.str.lower()).transform("first"))


def _numbers(name: str, values: pd.Series) -> dict[str, pd.Series]:
    """Wild values get indicators, so that they tell what they can and leave the scale alone."""
    if values.nunique() == len(values) == values.max() - values.min() + 1 > 8:  # Row numbers.
        return {}
    tame, columns = _tame(values), {}
    if tame.std() > 1e-6 * tame.abs().max():
        columns[name] = ((tame - tame.mean()) / tame.std()).clip(-4, 4).fillna(0)
    low, high = tame.min(), tame.max()
    sides = {f"{name}<{low:g}": values < low, f"{name}>{high:g}": values > high}
    return columns | {label: side.astype(float) for label, side in sides.items() if side.sum() > 1}


def _tame(values: pd.Series) -> pd.Series:
    return values.mask(wild_values(values.to_numpy()))
