"""The small, simulated input files that the manual's programs read."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bayesirl.data.read_network import read_network
from bayesirl.data.tables import write_table
from bayesirl.data.trips import Trips
from bayesirl.envs.gps import simulate_gps
from bayesirl.envs.osm import make_graph
from bayesirl.envs.reward_field import RewardField
from bayesirl.envs.simulate import TripSimulator, make_city
from bayesirl.errors import InputError

SIZE, SEED = 4, 1
SKILLS = {"ada": 1.2, "bo": 0.6, "cy": 0.1, "di": -0.5, "ed": -1.4}
# A vote is a tie if the two players' performances are closer than this.
TIE_WIDTH = 0.4


def write_examples(folder: str | os.PathLike[str]) -> list[str]:
    """Write the files into a folder, and return their names. No file is ever replaced.

    They are a city of 48 links as tables and as GraphML, with trips, GPS fixes and a demand;
    episodes with pairs; and votes between five players.
    """
    import networkx as nx  # It is slow to import.

    graph, folder = make_graph(SIZE, SEED)[0], Path(folder).expanduser()
    tables = _roads(graph) | _rankings() | _votes()
    names = ["city.graphml", *tables]
    if taken := [name for name in names if (folder / name).exists()]:
        raise InputError(f"{folder} already holds {taken[0]}; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for *_, edge in graph.edges(data=True):
        edge["geometry"] = edge["geometry"].wkt
    nx.write_graphml(graph, folder / names[0])
    for name, table in tables.items():
        write_table(table, folder / name)
    return names


def _roads(graph: object) -> dict[str, pd.DataFrame]:
    network, costs = make_city(SIZE, SEED)
    assert network.nodes is not None
    simulator = TripSimulator(network, 1.5 * costs, min_links=5, seed=SEED)
    trips, kinds = simulator.trips(240)
    # Three drivers make all the bad trips.
    drivers = [f"cab {i % 20 if kind == 'honest' else 20 + i % 3}" for i, kind in enumerate(kinds)]
    trips = replace(trips, drivers=drivers)
    mapped = read_network(graph)  # type: ignore[arg-type]
    position = mapped.links.index.get_indexer(network.links.index + "-0")
    on_map = Trips(mapped, trips.ids, [position[path] for path in trips], drivers)
    demand = {"origin": ["0-1-0"], "destination": ["14-15-0"], "trips": [100]}
    return {
        "links.csv": network.links.reset_index(),
        "nodes.csv": network.nodes.reset_index(),
        "trips.csv": trips.to_frame(),
        "new_trips.csv": simulator.trips(20)[0].to_frame(),
        "gps.csv": simulate_gps(on_map),
        "demand.csv": pd.DataFrame(demand),
    }


def _rankings() -> dict[str, pd.DataFrame]:
    episodes = RewardField().episodes(100)
    steps = pd.DataFrame(episodes.features, columns=list(episodes.names))
    steps.insert(0, "episode", np.repeat(episodes.ids, episodes.lengths))
    pairs = RewardField().pairs(episodes, 200).episode.reshape(-1, 2)
    swapped = np.random.default_rng(SEED).random(len(pairs)) < 0.5
    table = pd.DataFrame(
        np.where(swapped[:, None], pairs[:, ::-1], pairs), None, ["first", "second"]
    )
    table["winner"] = np.where(swapped, "second", "first")
    return {"episodes.csv": steps, "pairs.csv": table[:180], "more_pairs.csv": table[180:]}


def _votes() -> dict[str, pd.DataFrame]:
    rng, skills = np.random.default_rng(SEED), pd.Series(SKILLS)
    pairs = np.array([rng.choice(len(skills), 2, replace=False) for _ in range(400)])
    lead = rng.logistic(skills.to_numpy()[pairs] @ [1, -1])
    table = pd.DataFrame(skills.index.to_numpy()[pairs], None, ["first", "second"])
    table["winner"] = np.select([lead > TIE_WIDTH, lead < -TIE_WIDTH], ["first", "second"], "tie")
    table["rater"] = [f"judge {i % 2 + 1}" for i in table.index]
    return {"votes.csv": table[:300], "more_votes.csv": table[300:]}
