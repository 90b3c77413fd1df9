"""Simulated cities, and honest, vacant and detouring trips on any network."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csgraph

from bayesirl.data.network import RoadNetwork
from bayesirl.data.trips import Trips
from bayesirl.errors import InputError, check_choice

ATTEMPTS = 2000


def make_city(size: int = 7, seed: int = 0) -> tuple[RoadNetwork, np.ndarray]:
    """A jittered grid of two-way streets, and each link's true cost.

    Every third street is a fast main road, and a few links are congested. The network shows the
    first in `highway`; only trips can reveal the second.
    """
    rng = np.random.default_rng(seed)
    node = np.arange(size * size).reshape(size, size)
    xy = 200 * (np.column_stack(np.divmod(node.ravel(), size)) + rng.normal(0, 0.1, (node.size, 2)))
    a = np.concatenate([node[:, :-1], node.T[:, :-1]]).ravel()
    b = np.concatenate([node[:, 1:], node.T[:, 1:]]).ravel()
    u, v = np.concatenate([a, b]), np.concatenate([b, a])
    main = np.tile(np.repeat(np.arange(size) % 3 == 1, size - 1), 4)
    length = np.linalg.norm(xy[u] - xy[v], axis=1).round(1)
    links = pd.DataFrame(
        {
            "u": u.astype(str),
            "v": v.astype(str),
            "length": length,
            "highway": np.where(main, "primary", "residential"),
        },
        index=pd.Index([f"{i}-{j}" for i, j in zip(u, v, strict=True)], name="link"),
    )
    nodes = pd.DataFrame(xy, pd.Index(node.ravel().astype(str), name="node"), ["x", "y"])
    congestion = rng.lognormal(0, 0.15, len(u)) + 0.8 * (rng.random(len(u)) < 0.08)
    return RoadNetwork.from_links(links, nodes), length * np.where(main, 2, 3) / 200 * congestion


class TripSimulator:
    """Draws paths between links that are connected.

    Args:
        network: Any road network.
        costs: The cost of entering each link, in units of log-odds; by default three times its
            length over the typical length.
        min_links: The fewest links in a path.
    """

    def __init__(
        self,
        network: RoadNetwork,
        costs: np.ndarray | None = None,
        min_links: int = 4,
        seed: int = 0,
    ) -> None:
        self.network, self.min_links, self.rng = network, min_links, np.random.default_rng(seed)
        self.costs = 3 * network.lengths + 1e-9 if costs is None else np.asarray(costs, float)
        if self.costs.shape != (network.n_links,) or not (self.costs >= 0).all():
            raise InputError(f"costs must be {network.n_links} non-negative numbers, one per link")
        self._backward = network.graph(self.costs[network.to_link]).T.tocsr()
        self._reverses = network.find_turns(network.to_link, network.from_link) >= 0

    def honest(self, alpha: float = 1.0, destination: int | None = None) -> np.ndarray:
        """A softmax choice on the optimal Q-values at every junction, until arrival."""

        def attempt() -> list[int]:
            end = self._any_link() if destination is None else destination
            to_go = csgraph.dijkstra(self._backward, indices=end)
            path = [int(self.rng.choice(np.flatnonzero(np.isfinite(to_go))))]
            while path[-1] != end and len(path) < 20 * self.network.n_links:
                ahead = self.network.to_link[self._turns(path[-1])]
                ahead = ahead[np.isfinite(to_go[ahead])]
                logits = -alpha * (self.costs[ahead] + to_go[ahead])
                path.append(ahead[np.argmax(logits + self.rng.gumbel(size=len(ahead)))])
            return path if path[-1] == end else []

        return self._first_success(attempt, "honest")

    def vacant(self) -> np.ndarray:
        """A random walk with no U-turn and no repeated link, of up to twice `min_links`."""

        def attempt() -> list[int]:
            path = [self._any_link()]
            for _ in range(self.rng.integers(self.min_links, 2 * self.min_links) - 1):
                turns = self._turns(path[-1])
                ahead = np.setdiff1d(self.network.to_link[turns[~self._reverses[turns]]], path)
                if not len(ahead):
                    break
                path.append(self.rng.choice(ahead))
            return path

        return self._first_success(attempt, "vacant")

    def detour(self, low: float = 1.4, high: float = 2.0) -> np.ndarray:
        """The cheapest route through a waypoint, `low` to `high` times as costly as the direct."""

        return self._first_success(
            lambda: self._via(self._any_link(), self._any_link(), low, high), "detouring"
        )

    def side_trip(self, path: np.ndarray, low: float = 1.3, high: float = 1.8) -> np.ndarray:
        """The path, with a part of it driven by a waypoint: `low` to `high` times as costly."""
        costs = self.costs[path]

        def attempt() -> list[int]:
            leaves = int(self.rng.integers(max(len(path) // 2, 1)))
            rejoins = self.rng.integers(min(leaves + 4, len(path) - 1), len(path))
            limits = costs[leaves + 1 : rejoins + 1].sum() + costs.sum() * (
                np.array([low, high]) - 1
            )
            via = self._via(path[leaves], path[rejoins], limits[0], limits[1], relative=False)
            return via and [*path[:leaves], *via, *path[rejoins + 1 :]]

        return self._first_success(attempt, "side", least=2)

    def _via(
        self, start: int, end: int, low: float, high: float, relative: bool = True
    ) -> list[int]:
        """The cheapest route by some waypoint whose cost, or its ratio, is within limits; or []."""
        so_far, before = csgraph.dijkstra(self._backward.T, True, start, True)
        to_go, after = csgraph.dijkstra(self._backward, True, end, True)
        if not 0 < to_go[start] < np.inf:
            return []
        cost = (so_far + to_go) / (to_go[start] if relative else 1)
        waypoints = np.flatnonzero((low <= cost) & (cost <= high))
        if not len(waypoints):
            return []
        path = [int(self.rng.choice(waypoints))]
        while path[0] != start:
            path.insert(0, before[path[0]])
        while path[-1] != end:
            path.append(after[path[-1]])
        return path

    def circle(self, path: np.ndarray) -> np.ndarray:
        """The path, then the cheapest loop without a U-turn back to its last link, if any."""
        network = self.network
        costs = np.where(self._reverses, np.inf, self.costs[network.to_link])
        so_far, before = csgraph.dijkstra(network.graph(costs), True, path[-1], True)
        closing = np.where(network.to_link == path[-1], so_far[network.from_link] + costs, np.inf)
        if np.isinf(closing.min()):
            return path
        loop = [network.from_link[closing.argmin()], path[-1]]
        while loop[0] != path[-1]:
            loop.insert(0, before[loop[0]])
        return np.append(path, loop[1:])

    def trips(self, size: int, bad: float = 0.1) -> tuple[Trips, np.ndarray]:
        """Trips of which a share is bad, and each one's kind."""
        ids = [str(i) for i in range(size)]
        return self.plant(Trips(self.network, ids, [self.honest() for _ in ids]), bad)

    def plant(
        self, trips: Trips, share: float = 0.1, bad: Sequence[str] = ("detour", "vacant")
    ) -> tuple[Trips, np.ndarray]:
        """Replace a share of trips by `bad` kinds in turn: `detour`, `vacant` or `side` trips.

        Also returns each trip's kind, which is otherwise `honest`.
        """
        if not 0 <= share <= 1:
            raise InputError(f"the share of bad trips must be from 0 to 1, not {share}")
        for kind in bad:
            check_choice("a kind of bad trip", kind, ("detour", "vacant", "side"))
        paths, kinds = list(trips.paths), np.full(len(trips), "honest")
        for n, i in enumerate(self.rng.choice(len(trips), round(share * len(trips)), False)):
            kinds[i] = kind = bad[n % len(bad)]
            paths[i] = self.side_trip(paths[i]) if kind == "side" else getattr(self, kind)()
        filled = trips.filled and [
            marks if kind == "honest" else np.zeros(len(path), bool)
            for marks, path, kind in zip(trips.filled, paths, kinds, strict=True)
        ]
        return Trips(self.network, trips.ids, paths, trips.drivers, filled=filled), kinds

    def _any_link(self) -> int:
        return int(self.rng.integers(self.network.n_links))

    def _turns(self, link: int) -> np.ndarray:
        return np.arange(*self.network.first_turn[link : link + 2])

    def _first_success(
        self, attempt: Callable[[], list[int]], kind: str, least: int = 0
    ) -> np.ndarray:
        for _ in range(ATTEMPTS):
            if len(path := attempt()) >= (least or max(self.min_links, 2)):
                return np.array(path, np.int64)
        raise InputError(f"found no {kind} trip of {self.min_links} links or more on this network")
