"""Where a demand's trips go: as expected numbers on each link, and as whole trips."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bayesirl.data.demand import Demand
from bayesirl.data.network import RoadNetwork
from bayesirl.models.behaviour_paths import attempts, draw_trips
from bayesirl.models.path_likelihood import Behaviour
from bayesirl.planning.soft import SoftValues

# Each group's log-weights [groups, rows, turns] and the log shares, at one posterior draw.
Weights = tuple[np.ndarray, np.ndarray]
# Trips that stray are drawn at so many posterior draws, and so many at each if pairs are fewer.
STRAYING_DRAWS, STRAYING_TRIPS = 8, 4000
# A drawn trip is given up after so many turns, which even a wanderer hardly reaches.
MOST_TURNS = 1_000_000


def with_closed(network: RoadNetwork, closed: np.ndarray) -> tuple[RoadNetwork, np.ndarray]:
    """The network without the turns onto and off some links, and which of its turns are left."""
    left = ~np.isin(network.from_link, closed) & ~np.isin(network.to_link, closed)
    if len(closed):
        network = replace(network, turns=network.turns[left].reset_index(drop=True))
    return network, left


def link_counts(
    network: RoadNetwork, start: np.ndarray, paths: list[Any], trips: np.ndarray
) -> np.ndarray:
    """[links], where so many `trips` take each of the paths, which are turns from their `start`."""
    links = np.append(start, network.to_link[np.concatenate([np.empty(0, int), *paths])])
    return np.bincount(links, np.append(trips, trips.repeat([*map(len, paths)])), network.n_links)


class Flows:
    """Expected trips on each link, for pairs that all have a route and share their costs.

    Behaviours that do not stray are worked exactly, since the gradient of log Z[o, d] in a turn's
    log-weight is how often that turn is taken. The rest are drawn, the same number for every pair,
    so that flows are conserved exactly.

    Args:
        sample: A few posterior draws of the log-weights [rows, turns] and log shares.
    """

    def __init__(
        self,
        network: RoadNetwork,
        behaviours: tuple[Behaviour, ...],
        demand: Demand,
        sample: list[Weights],
        rng: np.random.Generator,
    ) -> None:
        self.network, self.demand = network, demand
        self._strays = np.array([one.strays for one in behaviours])
        self._rows = np.array([one.costs for one in behaviours])[~self._strays]
        self._values = SoftValues(network, [demand.ends] * len(np.unique(self._rows)))
        self._share = np.mean([np.exp(shares[self._strays]).sum() for _, shares in sample])
        self._strayed, self._straying = np.zeros(len(demand.trips)), np.zeros(network.n_links)
        if self._strays.any():
            self._draw_strays(behaviours, sample, rng)

    def _draw_strays(
        self, behaviours: tuple[Behaviour, ...], sample: list[Weights], rng: np.random.Generator
    ) -> None:
        trips, kinds = self.demand.trips, np.flatnonzero(self._strays)
        each = np.ceil(STRAYING_TRIPS * trips / trips.sum()).astype(int)
        asked, pair, paths = np.arange(len(trips)).repeat(each), [], []
        for log_weight, log_share in sample:
            which = (log_share[kinds] + rng.gumbel(size=(len(asked), len(kinds)))).argmax(1)
            chosen, (start, end) = [behaviours[i] for i in kinds[which]], self.demand.ends[:, asked]
            drawn = attempts(self.network, chosen, log_weight, start, end, MOST_TURNS, rng)
            pair.append(asked[[turns is not None for turns in drawn]])
            paths += [turns for turns in drawn if turns is not None]
        # An attempt that fails is made again under any behaviour, as in `draw_trips`.
        owner, weight = np.concatenate(pair), self._share / (each * len(sample))
        succeeded = weight * np.bincount(owner, minlength=len(trips))
        weight /= np.maximum(succeeded + 1 - self._share, 1e-300)
        self._strayed = weight * np.bincount(owner, minlength=len(trips))
        self._straying = link_counts(
            self.network, self.demand.ends[0, owner], paths, (trips * weight)[owner]
        )

    def at(self, log_weight: np.ndarray, log_share: np.ndarray) -> np.ndarray:
        """[links], at one posterior draw."""
        network, share = self.network, np.exp(log_share)
        more = min(share[self._strays].sum() / (self._share or 1), 1 / (self._strayed.max() or 1))
        if self._strays.all():
            return self._straying
        trips = self.demand.trips * (1 - more * self._strayed)
        rows, row = np.unique(self._rows, return_inverse=True)
        of_row = np.bincount(row, share[~self._strays]) / share[~self._strays].sum()
        turns = self._values.pair_gradient(log_weight[rows], np.outer(of_row, trips)).sum(0)
        entered = np.append(self.demand.ends[0], network.to_link), np.append(trips, turns)
        return np.bincount(*entered, network.n_links) + more * self._straying


def flow_draws(
    network: RoadNetwork,
    behaviours: tuple[Behaviour, ...],
    demand: Demand,
    sample: Iterable[Weights],
    draws: Iterable[Weights],
    seed: int,
) -> Iterator[np.ndarray]:
    """[links] at each of the `draws`, whose groups are the demand's in rising order."""
    rng, sample = np.random.default_rng(seed), list(sample)
    parts = [
        Flows(
            network, behaviours, demand.take(demand.group == g), [(w[i], s) for w, s in sample], rng
        )
        for i, g in enumerate(np.unique(demand.group))
    ]
    for log_weights, log_share in draws:
        yield np.sum([part.at(w, log_share) for part, w in zip(parts, log_weights, strict=True)], 0)


def drawn_paths(
    network: RoadNetwork,
    behaviours: tuple[Behaviour, ...],
    trips: Demand,
    draws: Iterable[tuple[np.ndarray, Weights]],
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """The links of a trip for each pair. Each of the `draws` comes with the pairs that use it."""
    found, groups = [np.empty(0, int)] * len(trips.trips), np.unique(trips.group)
    for some, (log_weights, log_share) in draws:
        for group, log_weight in zip(groups, log_weights, strict=True):
            own = some[trips.group[some] == group]
            ends = trips.ends[:, own]
            turns = draw_trips(network, behaviours, log_weight, log_share, ends, MOST_TURNS, rng)[0]
            for trip, start, path in zip(own, ends[0], turns, strict=True):
                found[trip] = np.append(start, network.to_link[path])
    return found
