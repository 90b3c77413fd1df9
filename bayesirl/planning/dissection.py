"""The elimination tree of a road network, by nested dissection."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import pymetis
from scipy import sparse

from bayesirl.data.network import RoadNetwork
from bayesirl.kernels import entries
from bayesirl.kernels.elimination import Tree
from bayesirl.kernels.simd import LANES

_known: WeakKeyDictionary[RoadNetwork, Dissection] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Dissection:
    """A network as the kernels see it.

    Attributes:
        position: [links], each link's number in the `tree`.
        turns: The network's turns, in the order that the tree holds them.
        way: [turns, 2], whether each of those leads up the tree, and down it. A loop does both.
    """

    tree: Tree
    position: np.ndarray
    turns: np.ndarray
    way: np.ndarray

    @classmethod
    def of(cls, network: RoadNetwork) -> Dissection:
        if network not in _known:
            _known[network] = cls._of_turns(network.n_links, network.from_link, network.to_link)
        return _known[network]

    @classmethod
    def _of_turns(cls, size: int, source: np.ndarray, target: np.ndarray) -> Dissection:
        position = _order(_undirected(size, source, target))
        source, target = position[source], position[target]
        rows = _filled(sparse.triu(_undirected(size, source, target), format="csr"))
        depth = np.zeros(size, int)
        for link in reversed(range(size)):
            depth[link] = depth[rows[link][1]] + 1 if len(rows[link]) > 1 else 0
        upper = np.concatenate([row[::-1] for row in rows])
        lower, edges = np.repeat(np.arange(size), [*map(len, rows)]), np.arange(size + 1)
        below = np.flatnonzero(upper != lower)
        below = below[np.argsort(upper[below], kind="stable")]
        turns = np.argsort(earlier := np.minimum(source, target), kind="stable")
        arrays = (
            *(depth, np.searchsorted(lower, edges), lower, upper, depth[upper]),
            *(np.searchsorted(upper[below], edges), below),
            *(np.searchsorted(earlier[turns], edges), depth[np.maximum(source, target)[turns]]),
        )
        tree = Tree(*(array.astype(np.uint32) for array in arrays))
        way = np.column_stack([source <= target, source >= target])[turns]
        return cls(tree, position.astype(np.uint32), turns, way)

    def pairs(self, start: np.ndarray, end: np.ndarray) -> tuple[entries.Pairs, np.ndarray]:
        """The distinct pairs among these links, and the place of each given pair among them."""
        size = len(self.position)
        keys = self.position[start].astype(np.int64) * size + self.position[end]
        keys, place = np.unique(keys, return_inverse=True)
        start, end = (part.astype(np.uint32) for part in np.divmod(keys, size))
        shared = entries.shared_ancestors(self.tree, start, end)
        order = np.argsort(-((shared.astype(int) - 1) // LANES), kind="stable")
        needed = (entries.with_ancestors(self.tree, links) for links in (start, end))
        pairs = entries.Pairs(start[order], end[order], shared[order], *needed)
        return pairs, np.argsort(order)[place]


def _undirected(size: int, source: np.ndarray, target: np.ndarray) -> sparse.csr_array:
    ends = source[source != target], target[source != target]
    graph = sparse.csr_array((np.ones(len(ends[0]), bool), ends), (size, size))
    return graph + graph.T


def _order(graph: sparse.csr_array) -> np.ndarray:
    """Each link's turn to be eliminated."""
    if not graph.nnz:
        return np.arange(graph.shape[0])
    adjacency = pymetis.CSRAdjacency(graph.indptr, graph.indices)
    return np.asarray(pymetis.nested_dissection(adjacency, options=pymetis.Options(seed=0))[1])


def _filled(later: sparse.csr_array) -> list[list[int]]:
    """Each link, then the later ones that it meets once those before it are gone."""
    rows = [set(row.tolist()) for row in np.split(later.indices, later.indptr[1:-1])]
    found = []
    for link in range(len(rows)):
        row, rows[link] = sorted(rows[link]), set()
        if row:
            rows[row[0]].update(row[1:])
        found.append([link, *row])
    return found
