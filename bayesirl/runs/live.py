"""Scores of trips that are still under way."""

import numpy as np
import pandas as pd
from scipy import special

from bayesirl.data.demand import Demand
from bayesirl.data.ids import find_ids
from bayesirl.data.trip_columns import DESTINATION
from bayesirl.data.trips import Trips
from bayesirl.models.path_likelihood import DIRECT
from bayesirl.models.under_way import UnderWay
from bayesirl.planning.records import Records
from bayesirl.progress import progress
from bayesirl.runs.mixture_scoring import MixtureScorer

DRAWS = 32


def live_table(
    trips: Trips, destination: str | None, scorer: MixtureScorer, gap_chance: np.ndarray
) -> pd.DataFrame:
    """See `MixtureRun.score_live`. A trip that cannot be scored has one row, with its `problem`."""
    order = pd.Index(trips.all_ids)
    bound, problems = _destinations(trips, destination)
    usable, problems = np.flatnonzero(bound >= 0), trips.rejected | problems
    tables = [
        pd.DataFrame({"trip": list(problems), "problem": list(problems.values())}, dtype="str")
    ]
    if len(usable):
        tables += _scored(trips.take(usable), bound[usable], scorer, gap_chance)
    table = pd.concat(tables).reindex(
        columns=["trip", "position", "link", "p_anomalous", "problem"]
    )
    table = table.iloc[np.argsort(order.get_indexer(table["trip"]), kind="stable")]
    return (
        table.astype({"position": "Int64"}).fillna({"problem": ""}).set_index(["trip", "position"])
    )


def _destinations(trips: Trips, destination: str | None) -> tuple[np.ndarray, dict[str, str]]:
    """Each trip's, or −1; and for those, the reason."""
    network, last = trips.network, trips.ends[1]
    bound, words = last, pd.Series("", range(len(trips)))
    if destination is not None:
        bound = np.full(len(trips), network.position(destination))
    elif trips.columns is not None and DESTINATION in trips.columns:
        words = trips.columns[DESTINATION].fillna("(several)")
        bound = np.where(words == "", last, find_ids(network.links.index, words))
    problems = {
        trips.ids[i]: f"unknown destination {words[i]!r}"
        for i in np.flatnonzero(bound < 0).tolist()
    }
    onward = Demand(
        np.stack([last, np.where(bound < 0, last, bound)]), np.ones(len(last)), 0 * last
    )
    served = onward.is_served(network, np.empty(0, int))
    problems |= {
        trips.ids[i]: "its destination is unreachable" for i in np.flatnonzero(~served).tolist()
    }
    return np.where(served, bound, -1), problems


def _scored(
    trips: Trips, bound: np.ndarray, scorer: MixtureScorer, gap_chance: np.ndarray
) -> list[pd.DataFrame]:
    members, rows = trips.members, scorer.draws.sizes["row"]
    parts = [
        UnderWay(Records.of(trips.take(own), None, gap_chance), scorer.behaviours, rows, bound[own])
        for own in members.values()
    ]
    bad = np.array([one.name != DIRECT for one in scorer.behaviours])
    totals = [np.zeros(len(part.records.link)) for part in parts]
    with progress("scoring", DRAWS, "draw") as bar:
        for tables, log_share in scorer.tables(trips.network, list(members), scorer.each(DRAWS)):
            for part, table, total in zip(parts, tables, totals, strict=True):
                total += special.softmax(part.log_probs(table) + log_share[:, None], 0)[bad].sum(0)
            bar.update()
    return [_rows(part.records, total / DRAWS) for part, total in zip(parts, totals, strict=True)]


def _rows(records: Records, p_anomalous: np.ndarray) -> pd.DataFrame:
    columns = {
        "trip": pd.array(records.trips.ids, "str")[records.trip],
        "position": records.before + 1,
        "link": records.trips.network.links.index[records.link],
    }
    return pd.DataFrame(columns | {"p_anomalous": p_anomalous.clip(0, 1)})
