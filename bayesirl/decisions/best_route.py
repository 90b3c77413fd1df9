"""The best route between two links, when costs are uncertain."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from bayesirl.data.network import RoadNetwork
from bayesirl.decisions.risk import cvar, maximise_cvar, tail_weights

ROUNDS = 60
# With more turns than this in contention, the integer programme can take many minutes.
MOST_EXACT = 300


@dataclass(frozen=True, eq=False)
class Route:
    """A planned route. Its cost is that of its turns, each with the link that it enters.

    Attributes:
        table: For each link in driving order, the posterior `mean` of the cost so far, its 90%
            interval from `lower` to `upper`, and `p_best`: the probability that no way of getting
            that far is cheaper. The last row is for the whole route.
        costs: The whole cost under each posterior draw.
        cvar: Its mean over the costliest draws, at the risk level that was planned for.
    """

    table: pd.DataFrame
    costs: np.ndarray
    cvar: float

    @property
    def links(self) -> list[str]:
        return list(self.table.index)

    @property
    def p_best(self) -> float:
        return float(self.table["p_best"].iloc[-1])

    def __repr__(self) -> str:
        last = self.table.iloc[-1]
        return (
            f"A route of {len(self.table)} links that costs {last['mean']:.1f} (90% interval "
            f"{last['lower']:.1f} to {last['upper']:.1f}), and is the cheapest with probability "
            f"{self.p_best:.2f}"
        )


def plan_route(
    network: RoadNetwork, costs: np.ndarray, origin: int, destination: int, risk: float
) -> Route:
    """The route of least CVaR under equally likely draws of `costs` [draws, turns]."""
    path = network.cheapest_path(costs.mean(0), origin, destination)
    if risk and len(path) > 1:
        path = _safest_path(network, costs, path, risk)
    so_far = np.pad(costs[:, network.find_turns(path[:-1], path[1:])].cumsum(1), ((0, 0), (1, 0)))
    least = np.array([csgraph.dijkstra(network.graph(row), indices=origin)[path] for row in costs])
    lower, upper = np.quantile(so_far, [0.05, 0.95], axis=0)
    columns = {"mean": so_far.mean(0), "lower": lower, "upper": upper}
    columns["p_best"] = (so_far <= least * (1 + 1e-9)).mean(0)
    table = pd.DataFrame(columns, network.links.index[path])
    return Route(table, so_far[:, -1], -cvar(-so_far[:, -1], risk))


def _safest_path(
    network: RoadNetwork, costs: np.ndarray, path: np.ndarray, risk: float
) -> np.ndarray:
    """Alternate between finding the cheapest path and reweighting the worst posterior draws.

    If that rules out all but a few turns, an integer programme finds the best path among them.
    """
    ends, tail = path[[0, -1]], tail_weights(len(costs), risk)[::-1]
    totals, paths, weights = [], [], np.zeros(len(costs))
    for _ in range(ROUNDS):
        paths.append(path)
        totals.append(costs[:, network.find_turns(path[:-1], path[1:])].sum(1))
        weights[np.argsort(np.sum(totals, axis=0))] += tail
        path = network.cheapest_path(weights @ costs, *ends)
    cvars = np.sort(totals) @ tail

    # Each weighted mean is a lower bound on CVaR, which rules out the turns of costlier paths.
    usable = np.ones(network.n_turns, bool)
    for mean in costs.mean(0), weights @ costs / ROUNDS:
        graph = network.graph(mean)
        so_far, to_go = map(csgraph.dijkstra, (graph, graph.T), (True, True), ends, strict=True)
        through = so_far[network.from_link] + mean + to_go[network.to_link]
        usable &= through <= cvars.min() * (1 + 1e-9)
    if usable.sum() > MOST_EXACT:
        return paths[cvars.argmin()]

    turns, links = np.flatnonzero(usable), sparse.eye_array(network.n_links, format="csc")
    balance = links[:, network.from_link[turns]] - links[:, network.to_link[turns]]
    supply = links[:, ends] @ [1, -1]
    flow = maximise_cvar(-costs[:, turns], balance, supply, risk, whole=True)
    kept = np.full(network.n_turns, np.inf)
    kept[turns[flow > 0.5]] = 1
    return network.cheapest_path(kept, *ends)
