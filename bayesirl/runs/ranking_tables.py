"""Rankings and their episodes as plain tables, and back."""

from typing import Any

import numpy as np
import pandas as pd

from bayesirl.data.episodes import Episodes
from bayesirl.data.rankings import Rankings

# A run keeps the episodes' features if they are no more numbers than this, and never frames.
MOST_KEPT = 5_000_000


def to_tables(rankings: Rankings) -> dict[str, pd.DataFrame]:
    items = {"ranking": rankings.ranking, "episode": rankings.episode, "rank": rankings.rank}
    if rankings.window is not None:
        items |= {"start": rankings.window[:, 0], "stop": rankings.window[:, 1]}
    if rankings.label is not None:
        items["label"] = rankings.label
    each: dict[str, Any] = {"weight": rankings.weights}
    if rankings.raters is not None:
        each["rater"] = rankings.raters
    return {
        "items": pd.DataFrame(items),
        "rankings": pd.DataFrame(each, pd.Index(rankings.ids, name="ranking")),
    }


def from_tables(tables: dict[str, pd.DataFrame], episodes: Episodes) -> Rankings:
    items, each = tables["items"], tables["rankings"]
    return Rankings(
        episodes,
        list(each.index),
        np.searchsorted(items["ranking"], np.arange(len(each) + 1)),
        items["episode"].to_numpy(),
        items["rank"].to_numpy(),
        list(each["rater"]) if "rater" in each else None,
        items[["start", "stop"]].to_numpy() if "start" in items else None,
        each["weight"].to_numpy() if "weight" in each else 1.0,
        items["label"].to_numpy() if "label" in items else None,
    )


def step_tables(episodes: Episodes) -> dict[str, pd.DataFrame]:
    """None at all, if the episodes are too large to keep."""
    if episodes.frames is not None or episodes.features.size > MOST_KEPT:
        return {}
    names = pd.Index(episodes.names, dtype="str", name="feature")
    roles = {
        "categorical": names.isin(episodes.categorical),
        "action": names.isin(episodes.actions),
    }
    return {
        "values": pd.DataFrame({"value": episodes.features.T.ravel()}),
        "features": pd.DataFrame(roles, names),
        "lengths": pd.DataFrame({"steps": episodes.lengths}),
    }


def episodes_from(tables: dict[str, pd.DataFrame], ids: list[str]) -> Episodes:
    """Of one step and no features each, if their steps were not kept."""
    if "values" not in tables:
        return Episodes.featureless(ids)
    first_step, roles = np.append(0, tables["lengths"]["steps"].cumsum()), tables["features"]
    values = tables["values"]["value"].to_numpy().reshape(len(roles), first_step[-1])
    codes, actions = (list(roles.index[roles[role]]) for role in ("categorical", "action"))
    return Episodes(ids, first_step, values.T.copy(), list(roles.index), codes, actions=actions)
