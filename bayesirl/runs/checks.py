"""Statistics of whole data sets, as observed and as a model makes them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesirl.data.features import turn_features
from bayesirl.data.implied_pairs import implied_pairs
from bayesirl.data.mdp import Demonstrations
from bayesirl.data.rankings import Rankings
from bayesirl.data.trips import Trips
from bayesirl.errors import InputError
from bayesirl.planning.roads import shortest_lengths

Statistic = Callable[[Any], Any]
Statistics = Statistic | Sequence[Statistic] | Mapping[str, Statistic]
TAIL = 0.005
# A route is a detour at this many times the shortest.
DETOUR = 1.5


def check(observed: Any, replications: Iterable[Any], chosen: Statistics | None) -> pd.DataFrame:
    """See `Run.check`."""
    statistic = default_statistic(observed) if chosen is None else _combined(chosen)
    real = pd.Series(_numbers(statistic(observed)), dtype=float)
    new = pd.DataFrame([_numbers(statistic(data)) for data in replications], columns=real.index)
    table = pd.DataFrame(
        {
            "observed": real,
            "mean": new.mean(),
            "lower": new.quantile(TAIL, interpolation="lower"),
            "upper": new.quantile(1 - TAIL, interpolation="higher"),
            "tail_probability": np.minimum(new.le(real).sum(), new.ge(real).sum()) / new.count(),
        }
    )
    table.loc[real.isna(), "tail_probability"] = np.nan
    outside = (real < table["lower"]) | (real > table["upper"])
    return table.assign(outside=outside).rename_axis("statistic")


def _combined(chosen: Statistics) -> Statistic:
    each = [chosen] if callable(chosen) else chosen
    if isinstance(each, Sequence):
        names = [getattr(one, "__name__", "<") for one in each]
        unique = (f"statistic {i + 1}" if n[0] == "<" else n for i, n in enumerate(names))
        each = dict(zip(unique, each, strict=True))
    if not (isinstance(each, Mapping) and each and all(map(callable, each.values()))):
        raise InputError("the statistics must be a function of the data, or a list or dict of them")
    return lambda data: {name: one(data) for name, one in each.items()}


def _numbers(found: Any, name: str = "") -> dict[str, float]:
    """A row for each number within nested dicts, series and arrays."""
    if hasattr(found, "items") or np.ndim(found):
        items = found.items() if hasattr(found, "items") else enumerate(found)
        rows = (_numbers(one, f"{name}: {key}" if name else str(key)) for key, one in items)
        return {key: value for row in rows for key, value in row.items()}
    try:
        return {name: float(found)}
    except TypeError, ValueError:
        raise InputError(f"the statistic {name!r} gave {found!r}, and not numbers") from None


def default_statistic(observed: Any) -> Statistic:
    """A few numbers that no model enters, for data of this kind."""
    if isinstance(observed, Mapping):
        each = {site: default_statistic(one) for site, one in observed.items()}
        return lambda data: {site: one(data[site]) for site, one in each.items()}
    if isinstance(observed, Trips):
        kinds = turn_features(observed.network)
        shortest = shortest_lengths(observed, observed.network.lengths)
        return partial(_of_trips, shortest, kinds.get("u_turn"))
    if isinstance(observed, Demonstrations):
        return _of_demonstrations
    return _of_rankings if isinstance(observed, Rankings) else _of_array


def _of_trips(shortest: np.ndarray, u_turn: pd.Series | None, trips: Trips) -> dict[str, float]:
    network, links = trips.network, np.concatenate(trips.paths)
    trip = np.repeat(np.arange(len(trips)), [len(path) for path in trips.paths])
    onward = np.flatnonzero(np.diff(trip) == 0) + 1
    length = np.bincount(trip[onward], network.lengths[links[onward]], len(trips))
    visits, times = np.unique(trip * network.n_links + links, return_counts=True)
    repeating = np.unique(visits[times > 1] // network.n_links)
    found = {
        "links in a trip": len(links) / len(trips),
        "share by the shortest route": np.mean(length <= shortest + 1e-6),
        f"share over {DETOUR} times as long": np.mean(length > DETOUR * shortest + 1e-6),
        "share that repeat a link": len(repeating) / len(trips),
    }
    if u_turn is not None:
        turned = u_turn.to_numpy()[network.find_turns(links[onward - 1], links[onward])] > 0
        found["share with a U-turn"] = len(np.unique(trip[onward[turned]])) / len(trips)
    return found | {"links ever used": len(np.unique(links))}


def _of_demonstrations(trips: Demonstrations) -> dict[str, float]:
    (trip, state, action), mdp = trips.steps(), trips.mdp
    counts = np.bincount(state * mdp.n_actions + action, minlength=mdp.allowed.size)
    usual = action == counts.reshape(mdp.allowed.shape).argmax(1)[state]
    return {
        "steps in a trip": len(trip) / len(trips),
        "distinct states in a trip": len(pd.unique(trip * mdp.n_states + state)) / len(trips),
        "states ever visited": len(np.unique(state)),
        "share of actions that are their state's commonest": usual.mean(),
        "sd of that share across trips": _spread(trip, usual),
    }


def _of_rankings(rankings: Rankings) -> dict[str, float]:
    first, second = implied_pairs(rankings)
    result = np.sign(rankings.rank[second] - rankings.rank[first])
    episode, size = rankings.episode[np.append(first, second)], len(rankings.episodes)
    met = np.bincount(episode, minlength=size)
    record = np.bincount(episode, np.append(result, -result), size) / np.maximum(met, 1)
    upset = result * np.subtract(*record[episode].reshape(2, -1)) < 0
    found = {
        "share of pairs tied": np.mean(result == 0),
        "sd of episodes' wins less losses, per pair": record[met > 0].std(),
        "share of pairs won by the worse record": upset.mean(),
    }
    lengths = np.diff(rankings.spans)[:, 0]
    if (longer := np.sign(lengths[first] - lengths[second])).any():
        found["share of pairs won by the longer"] = np.mean((result == longer)[longer != 0])
    if rankings.raters is not None:
        rater = pd.factorize(np.asarray(rankings.raters))[0][rankings.ranking[first]]
        found["sd across raters of the share tied"] = _spread(rater, result == 0)
        found["sd across raters of the share won by the worse"] = _spread(rater, upset)
    return found


def _of_array(values: np.ndarray) -> dict[str, float]:
    values = np.asarray(values, float)
    if (values := values[~np.isnan(values)]).size < 2:
        return {"value": values.sum()}
    least, lower, upper, greatest = np.quantile(values, [0, 0.25, 0.75, 1])
    spread = {"sd": values.std(), "interquartile range": upper - lower}
    return {"mean": values.mean(), **spread, "least": least, "greatest": greatest}


def _spread(source: np.ndarray, hit: np.ndarray) -> float:
    """The sd of each source's share of hits."""
    counts = np.bincount(source)
    return float(np.std(np.bincount(source, hit)[counts > 0] / counts[counts > 0]))
