"""Each trip beside the route that was expected between its ends."""

import numpy as np
import pandas as pd

from bayesirl.data.trips import Trips
from bayesirl.data.units import link_metres
from bayesirl.planning.roads import best_routes


def excess(trips: Trips, reward: np.ndarray) -> pd.DataFrame:
    """`excess_metres` over the best route for this `reward` of each turn; and the links between
    which the trip made its longest excursion from that route, `left_at` and `rejoined_at`."""
    network, size, link = trips.network, len(trips), np.concatenate(trips.paths)
    trip, metres = np.repeat(np.arange(size), [*map(len, trips)]), link_metres(network)
    start, end = trips.ends
    owner, turn = best_routes(network, reward, start, end)
    entered, onward = network.to_link[turn], np.flatnonzero(np.diff(trip) == 0) + 1
    driven = np.bincount(trip[onward], metres[link[onward]], size)
    table = pd.DataFrame(
        {"excess_metres": (driven - np.bincount(owner, metres[entered], size)).round(1) + 0.0}
    )

    # An excursion is a run of turns that the route does not take, or that it has already taken.
    taken = trip[onward] * network.n_turns + network.find_turns(link[onward - 1], link[onward])
    astray = ~np.isin(taken, owner * network.n_turns + turn) | pd.Index(taken).duplicated()
    visit = onward[astray]
    on_route = np.isin(trip * network.n_links + link, owner * network.n_links + entered)
    begins = (np.diff(visit, prepend=-2) > 1) | on_route[visit - 1]
    steps = pd.DataFrame({"trip": trip[visit], "visit": visit, "far": network.lengths[link[visit]]})
    runs = steps.groupby(begins.cumsum()).agg(
        trip=("trip", "min"), left=("visit", "min"), back=("visit", "max"), far=("far", "sum")
    )
    longest = runs.loc[runs.groupby("trip")["far"].idxmax()].set_index("trip")
    for name, at in ("left_at", longest["left"] - 1), ("rejoined_at", longest["back"]):
        table[name] = pd.Series(network.links.index[link[at]], longest.index, dtype="str")
    return table.set_axis(pd.Index(trips.ids, name="trip", dtype="str"))
