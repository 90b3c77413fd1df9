"""Trips and their environment as plain tables, and back."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirl.data.mdp import Demonstrations, TabularMDP
from bayesirl.data.network import RoadNetwork
from bayesirl.data.trips import Trips

TIMES = ["departure", "seconds"]


def to_tables(trips: Trips | Demonstrations) -> dict[str, pd.DataFrame]:
    if isinstance(trips, Trips):
        network = trips.network
        visits = pd.DataFrame({"link": [*trips.paths]}, pd.Index(trips.ids, name="trip"))
        rejected = pd.Series(trips.rejected, name="reason", dtype="str").rename_axis("trip")
        tables = network.to_tables() | {"rejected": rejected.to_frame()}
        if trips.filled is not None:
            visits["filled"] = [*trips.filled]
        if trips.times is not None:
            visits[TIMES] = trips.times
        if trips.bad is not None:
            visits["bad"] = trips.bad
        if trips.quality is not None:
            visits["quality"] = trips.quality
        if trips.groups is not None:
            visits["group"] = trips.groups.codes
            tables["groups"] = pd.DataFrame({"group": trips.groups.categories})
        if trips.fixes is not None:
            tables["fixes"] = pd.Series(trips.fixes, name="fixes").rename_axis("use").to_frame()
    else:
        mdp, moves = trips.mdp, trips.mdp.transitions.tocoo()
        columns = {"state": trips.states, "action": trips.actions}
        visits = pd.DataFrame(
            {name: [np.asarray(row, int) for row in rows] for name, rows in columns.items()},
            pd.Index(trips.names, name="trip"),
        )
        actions = pd.DataFrame({"state": np.arange(mdp.n_states).repeat(mdp.n_actions)})
        tables = {
            "transitions": pd.DataFrame({"move": moves.row, "to": moves.col, "chance": moves.data}),
            "states": pd.DataFrame({"terminal": mdp.terminal, "discount": mdp.discount}),
            "actions": actions
            if mdp.rewards is None
            else actions.assign(reward=mdp.rewards.ravel()),
        }
    if trips.drivers is not None:
        visits["driver"] = [str(driver) for driver in trips.drivers]
    return tables | {"visits": visits}


def from_tables(tables: dict[str, pd.DataFrame]) -> Trips | Demonstrations:
    visits = tables["visits"]
    ids, drivers = list(visits.index), list(visits["driver"]) if "driver" in visits else None
    if "links" in tables:
        rejected = tables["rejected"]["reason"].to_dict()
        filled = list(visits["filled"]) if "filled" in visits else None
        network = RoadNetwork.from_tables(tables)
        times = visits[TIMES].to_numpy() if TIMES[0] in visits else None
        known: dict[str, Any] = {n: visits[n].to_numpy() for n in ("bad", "quality") if n in visits}
        if "groups" in tables:
            known["groups"] = pd.Categorical.from_codes(visits["group"], tables["groups"]["group"])
        if "fixes" in tables:
            known["fixes"] = tables["fixes"]["fixes"].to_dict()
        paths = list(visits["link"])
        return Trips(network, ids, paths, drivers, rejected, None, filled, times, **known)
    moves, states, actions = tables["transitions"], tables["states"], tables["actions"]
    mdp = TabularMDP(
        sparse.coo_array(
            (moves["chance"], (moves["move"], moves["to"])), (len(actions), len(states))
        ),
        states["discount"].iloc[0],
        states["terminal"].to_numpy(),
        actions["reward"].to_numpy().reshape(len(states), -1) if "reward" in actions else None,
    )
    return Demonstrations(mdp, list(visits["state"]), list(visits["action"]), ids, drivers)
