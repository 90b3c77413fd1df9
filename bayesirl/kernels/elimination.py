"""Factoring I − M by eliminating links in turn, and the gradient of that.

Links are numbered in the order of elimination. A link's row has an arc to each later link that it
meets, all of which are its ancestors in the elimination tree. An arc's lanes hold eight behaviours
going up it, and then the same eight coming down. Gradients are held as flows: derivatives with
respect to the logarithm of a weight.
"""

from typing import Any, NamedTuple

from numpy import ndarray

from bayesirl.kernels.caching import kernel
from bayesirl.kernels.simd import LANES, aligned, load, splat, store, swapped
from bayesirl.kernels.weights import loops, nothing, one, over, part, per_weight, plus, times, zero

BEHAVIOURS = LANES // 2


class Tree(NamedTuple):
    """The arcs of a factor, and where the network's turns fall among them.

    Attributes:
        depth: [links], how many ancestors each has.
        first: [links + 1], where each row begins. Its arcs run from the root's side down, and the
            last is from the link to itself.
        lower, upper: [arcs], the links that each joins.
        level: [arcs], the depth of `upper`.
        first_below, below: For each link, the arcs that reach it from earlier rows.
        first_turn, turn_level: For each row, the turns that it holds, by their `level`.
    """

    depth: ndarray
    first: ndarray
    lower: ndarray
    upper: ndarray
    level: ndarray
    first_below: ndarray
    below: ndarray
    first_turn: ndarray
    turn_level: ndarray


@kernel()
def factor(tree: Tree, turns: ndarray, arcs: ndarray, logs: Any) -> None:
    """From the weights of `turns` [turns, LANES], fill in `arcs` [arcs, LANES].

    A link's arc to itself becomes the weight of all its loops through earlier links, and each of
    its other arcs the weight of all such ways along it.
    """
    first, level = tree.first, tree.level
    row = aligned(tree.depth.max() + 1, zero(logs))
    for link in range(len(tree.depth)):
        for turn in range(tree.first_turn[link], tree.first_turn[link + 1]):
            at = tree.turn_level[turn] * LANES
            store(row, at, plus(load(row, at), load(turns, turn * LANES), logs))
        for arc in tree.below[tree.first_below[link] : tree.first_below[link + 1]]:
            lower = tree.lower[arc]
            via = _towards(arcs, arc, first[lower + 1] - 1, logs)
            for onward in range(first[lower], arc + 1):
                at, way = level[onward] * LANES, times(via, load(arcs, onward * LANES), logs)
                store(row, at, plus(load(row, at), way, logs))
        looping = loops(load(row, tree.depth[link] * LANES), logs)
        store(row, tree.depth[link] * LANES, splat(one(logs)))
        for arc in range(first[link], first[link + 1]):
            store(arcs, arc * LANES, times(looping, load(row, level[arc] * LANES), logs))
            store(row, level[arc] * LANES, nothing(logs))


@kernel()
def factor_flows(tree: Tree, turns: ndarray, arcs: ndarray, flows: ndarray, logs: Any) -> None:
    """Carry the `flows` [arcs, LANES] back through `factor`. They end up in `turns`."""
    first, level, height = tree.first, tree.level, tree.depth.max() + 1
    ready, whole = aligned(height, 0.0), aligned(height, 0.0)
    for link in range(len(tree.depth) - 1, -1, -1):
        own, through = first[link + 1] - 1, splat(0.0)
        looping = load(arcs, own * LANES)
        for arc in range(first[link], own + 1):
            flow, weight = load(flows, arc * LANES), load(arcs, arc * LANES)
            through += flow
            if arc == own:  # Every arc of the row is a multiple of its loops.
                flow, weight = through, splat(one(logs))
            weight = over(weight, looping, logs)
            store(whole, level[arc] * LANES, weight)
            store(ready, level[arc] * LANES, per_weight(flow, weight, logs))

        for arc in tree.below[tree.first_below[link] : tree.first_below[link + 1]]:
            lower, through = tree.lower[arc], splat(0.0)
            via = _towards(arcs, arc, first[lower + 1] - 1, logs)
            for onward in range(first[lower], arc + 1):
                at, way = level[onward] * LANES, times(via, load(arcs, onward * LANES), logs)
                flow = part(load(ready, at), load(whole, at), way, logs)
                store(flows, onward * LANES, load(flows, onward * LANES) + flow)
                through += flow
            at = (first[lower + 1] - 1) * LANES
            store(flows, arc * LANES, load(flows, arc * LANES) + swapped(through))
            store(flows, at, load(flows, at) - swapped(through))
        for turn in range(tree.first_turn[link], tree.first_turn[link + 1]):
            at, weight = tree.turn_level[turn] * LANES, load(turns, turn * LANES)
            store(turns, turn * LANES, part(load(ready, at), load(whole, at), weight, logs))


@kernel(inline=True)
def _towards(arcs: ndarray, arc: int, own: int, logs: Any) -> Any:
    """The arc's weight the other way, less the loops that the next arc will count again."""
    return swapped(over(load(arcs, arc * LANES), load(arcs, own * LANES), logs))


@kernel()
def transpose(source: ndarray, target: ndarray) -> None:
    """In tiles that fit the cache."""
    rows, columns = source.shape
    for top in range(0, rows, 64):
        for left in range(0, columns, 64):
            for j in range(left, min(left + 64, columns)):
                for i in range(top, min(top + 64, rows)):
                    target[j, i] = source[i, j]
