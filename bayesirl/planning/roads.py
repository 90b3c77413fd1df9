"""Optimal Q-values on a road network, for many destinations that share one reward."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bayesirl.data.network import RoadNetwork
from bayesirl.data.trips import Trips
from bayesirl.errors import InputError
from bayesirl.kernels import shortest_paths, threads
from bayesirl.kernels.simd import LANES

# Less work than this is not worth handing to another thread.
DECISIONS_PER_PART = 8192


class RouteChoices:
    """Q-values for the distinct decisions among some (link, destination) pairs.

    A driver may take any turn from which the destination can be reached. On the destination link
    stopping is one more option, so a trip that drives on and comes back has a probability.

    Attributes:
        decision: [pairs], the decision that each given pair faces.
        options: [decisions, width], the turn that each option takes: `n_turns` for stopping and
            -1 where there is no option. A turn's column is its rank among the turns out of its
            link, and stopping comes right after those.
        cuts: Where the decisions divide into parts that share no destination.
    """

    def __init__(self, network: RoadNetwork, links: np.ndarray, destinations: np.ndarray) -> None:
        self.network, self.n_moves = network, network.n_turns
        degree = np.diff(network.first_turn)
        if degree.max() >= shortest_paths.ROOT:
            link, most = network.links.index[degree.argmax()], shortest_paths.ROOT - 1
            raise InputError(
                f"link {link!r} has {degree.max()} turns out of it; the most is {most}"
            )
        self.destinations = _neighbours_together(network, np.unique(destinations))
        self._trees_shape = -(-len(self.destinations) // LANES), network.n_links, LANES
        position = np.zeros(network.n_links, np.int64)
        position[self.destinations] = np.arange(len(self.destinations))
        keys = position[destinations] * network.n_links + links
        keys, self.decision = np.unique(keys, return_inverse=True)
        self._target, link = np.divmod(keys, network.n_links)
        self._first = np.searchsorted(self._target, np.arange(len(self.destinations) + 1))

        parts = min(1 << max(len(keys) // DECISIONS_PER_PART, 1).bit_length() - 1, 32)
        shares = np.searchsorted(self._first, np.arange(parts) * len(keys) / parts)
        self._parts = [*np.unique(shares // LANES * LANES).tolist(), len(self.destinations)]
        self.cuts = self._first[self._parts].tolist()

        arriving = np.argsort(network.to_link, kind="stable")
        source = network.from_link[arriving]
        arrays = (
            network.first_turn,
            network.to_link,
            np.searchsorted(network.to_link[arriving], np.arange(network.n_links + 1)),
            np.column_stack([source, arriving, arriving - network.first_turn[source]]),
        )
        self._graph = shortest_paths.Graph(*(array.astype(np.uint32) for array in arrays))
        arrived = link == self.destinations[self._target]
        turns = np.pad(network.turn_table, ((0, 0), (0, 1)), constant_values=-1)
        options = turns[link, : (degree[link] + arrived).max()]
        options[arrived, degree[link[arrived]]] = network.n_turns
        self._offer(options.astype(np.int32))
        self._offer(np.where(np.isinf(self._solve(-network.graph().data)[0]), -1, self.options))

    def _offer(self, options: np.ndarray) -> None:
        self.options = options
        place = np.flatnonzero((options >= 0) & (options < self.n_moves))
        first = np.searchsorted(place, self._first * options.shape[1])
        arrays = self.destinations, first, place, options.flat[place]
        self._wanted = shortest_paths.Wanted(*(array.astype(np.uint32) for array in arrays))

    def _fill_values(self, out: np.ndarray, reward: np.ndarray, destinations: np.ndarray) -> None:
        """A link's value is the Q of any turn into it, less that turn's reward."""
        if not (reward <= 0).all():
            out[:] = np.nan
            return
        link, turn = (x.astype(np.uint32) for x in np.unique(self.network.to_link, True))
        rows, n_links = np.arange(len(out) + 1, dtype=np.uint32), out.shape[1]
        place = (rows[:-1, None] * n_links + link).ravel()
        wanted = destinations.astype(np.uint32), rows * len(link), place, np.tile(turn, len(out))
        trees = np.empty((-(-len(out) // LANES), n_links, LANES), np.uint8)
        cost, entry = -reward.astype(float), np.zeros(n_links)
        out[:], entry[link] = 0, cost[turn]
        shortest_paths.solve(
            0, len(out), self._graph, shortest_paths.Wanted(*wanted), cost, out.reshape(-1), trees
        )
        out += entry

    def contrasts(
        self, reward: np.ndarray, decision: np.ndarray, pair: np.ndarray
    ) -> sparse.csr_array:
        """∂(one option's Q − another's)/∂reward, for a `pair` [n, 2] of columns per decision."""
        moves, trees = self.options[decision[:, None], pair], self._solve(reward)[1]
        signs, turns, first = shortest_paths.detours(
            self._graph, self._target[decision], moves, trees
        )
        return sparse.csr_array(
            (signs, turns, first.astype(np.int32)), (len(decision), self.n_moves)
        )

    def _solve(self, reward: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        q = np.empty(self.options.shape)
        trees = np.empty(self._trees_shape, np.uint8)
        self._fill(q, trees, reward)
        return q, trees

    def _fill(self, q: np.ndarray, trees: np.ndarray, reward: np.ndarray) -> None:
        if not (reward <= 0).all():
            q[:], trees[:] = np.nan, shortest_paths.ROOT
            return
        q[:] = 0
        arguments = self._graph, self._wanted, -reward, q.reshape(-1), trees
        threads.in_parts(shortest_paths.solve, self._parts, *arguments)

    def _fill_gradient(self, out: np.ndarray, q_gradient: np.ndarray, trees: np.ndarray) -> None:
        arguments = self._graph, self._wanted, q_gradient.reshape(-1), trees
        out[:] = -sum(threads.in_parts(shortest_paths.flow, self._parts, *arguments))


def _neighbours_together(network: RoadNetwork, destinations: np.ndarray) -> np.ndarray:
    """Order destinations so that each block of lanes lies close together and settles together."""
    graph = network.graph()

    def halve(group: np.ndarray) -> list[np.ndarray]:
        if len(group) <= LANES:
            return [group]
        pole = group[0]
        for _ in range(2):
            distance = csgraph.dijkstra(graph, directed=False, indices=pole)[group]
            pole = group[distance.argmax()]
        group = group[np.argsort(distance, kind="stable")]
        middle = -(-len(group) // (2 * LANES)) * LANES
        return halve(group[:middle]) + halve(group[middle:])

    return np.concatenate(halve(destinations))


def best_routes(
    network: RoadNetwork, reward: np.ndarray, start: np.ndarray, end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every turn of the best route between each two links: its route, and the turn."""
    planner = RouteChoices(network, start, end)
    (q, trees), target = planner._solve(reward), planner._target[planner.decision]
    # A tree is exact only from where the first turn leads.
    rank = np.where(planner.options >= 0, q, -np.inf).argmax(1)[planner.decision]
    route, link, found = np.arange(len(start)), start, [np.empty((2, 0), int)]
    while len(route := route[(going := link != end[route])]):
        found.append(np.stack([route, turn := network.first_turn[link[going]] + rank[going]]))
        link = network.to_link[turn]
        rank = trees[target[route] // LANES, link, target[route] % LANES]
    route, turn = np.hstack(found)
    return route, turn


def best_paths(
    network: RoadNetwork, reward: np.ndarray, start: np.ndarray, end: np.ndarray
) -> list[np.ndarray]:
    """The links of the best route between each two."""
    route, turn = best_routes(network, reward, start, end)
    owner, links = np.append(np.arange(len(start)), route), np.append(start, network.to_link[turn])
    return np.split(links[np.argsort(owner, kind="stable")], np.bincount(owner).cumsum()[:-1])


def shortest_lengths(trips: Trips, lengths: np.ndarray) -> np.ndarray:
    """Of the shortest route between each trip's ends, after its first link."""
    network, (start, end) = trips.network, trips.ends
    route, turn = best_routes(network, -lengths[network.to_link], start, end)
    return np.bincount(route, lengths[network.to_link[turn]], len(trips))


def length_ratio(trips: Trips) -> np.ndarray:
    """Each trip's length over that of the shortest path between its first and last link."""
    lengths = trips.network.lengths + 1e-9
    shortest = lengths[[path[0] for path in trips]] + shortest_lengths(trips, lengths)
    return np.array([lengths[path].sum() for path in trips]) / shortest
