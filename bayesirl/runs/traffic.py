"""A run's answers about a demand, under the mixture or under RBIRL and its baselines."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesirl.data.demand import Demand
from bayesirl.data.network import RoadNetwork
from bayesirl.data.trips import Trips
from bayesirl.decisions import traffic
from bayesirl.errors import InputError
from bayesirl.progress import progress
from bayesirl.runs.mixture_scoring import MixtureScorer

if TYPE_CHECKING:
    from bayesirl.runs.scoring import Scorer

FLOW_DRAWS = 100
# Simulated trips are shared among so many posterior draws at most: with soft values, and without.
TRIP_DRAWS, WALKED_DRAWS = 40, 8
MOST_SIMULATED = 5_000_000
# Without soft values, a draw's flows are the mean of at least so many simulated trips.
WALKED = 4000


@dataclass(frozen=True, eq=False)
class Traffic:
    """A run's draws on its network, of which some links may be closed.

    Attributes:
        left: Which turns of the `whole` network the `network` still has.
    """

    scorer: Scorer | MixtureScorer
    whole: RoadNetwork
    closed: np.ndarray
    network: RoadNetwork
    left: np.ndarray

    @classmethod
    def of(cls, scorer: Any, network: RoadNetwork, closed: np.ndarray) -> Traffic:
        return cls(scorer, network, closed, *traffic.with_closed(network, closed))

    def split(self, demand: Demand) -> tuple[Demand, Demand]:
        """Into that which has a route, and that which is cut off."""
        served = demand.is_served(self.network, self.closed)
        return demand.take(served), demand.take(~served)

    def table(self, demand: Demand, seed: int) -> pd.DataFrame:
        """See `RouteRun.flows`."""
        served, lost = self.split(demand)
        lost.log_cut_off(self.whole)
        table = _intervals(draws := self.flows(served, seed), self.whole)
        if not len(self.closed):
            return table
        all_open = Traffic.of(self.scorer, self.whole, self.closed[:0])
        before = all_open.flows(all_open.split(demand)[0], seed)
        change = _intervals(draws - before, self.whole).add_prefix("change_")
        return table.assign(before=before.mean(0)).join(
            change.rename(columns={"change_mean": "change"})
        )

    def flows(self, demand: Demand, seed: int) -> np.ndarray:
        """[draws, links], for a demand that has routes."""
        demand, size = demand.merged(), min(self.scorer.draws.sizes["sample"], FLOW_DRAWS)
        moving = demand.ends[0] != demand.ends[1]
        still = np.bincount(demand.ends[0, ~moving], demand.trips[~moving], self.network.n_links)
        if not moving.any():
            return np.stack([still] * size)
        demand, found = demand.take(moving), []
        if isinstance(self.scorer, MixtureScorer):
            sample, draws = (self._weights(demand, n) for n in (traffic.STRAYING_DRAWS, size))
            each = traffic.flow_draws(
                self.network, self.scorer.behaviours, demand, sample, draws, seed
            )
        else:
            each = self._walked_flows(demand, size, seed)
        with progress("flows", size, "draw") as bar:
            for flows in each:
                found.append(flows + still)
                bar.update()
        return np.stack(found)

    def trips(self, demand: Demand, seed: int) -> Trips:
        """One for each of the demand's, in its order."""
        if (total := demand.trips.sum()) > MOST_SIMULATED:
            raise InputError(
                f"{total:,.0f} trips are too many to simulate (the most is {MOST_SIMULATED:,}); "
                "`flows` takes any number"
            )
        each = demand.take(np.arange(len(demand.trips)).repeat(demand.trips.astype(int)))
        moving, rng = np.flatnonzero(each.ends[0] != each.ends[1]), np.random.default_rng(seed)
        paths, asked = list(each.ends[:1].T), each.take(moving)
        if size := min(len(moving), TRIP_DRAWS):
            shares = np.array_split(rng.permutation(len(moving)), size)
            if isinstance(self.scorer, MixtureScorer):
                draws = zip(shares, self._weights(asked, size, rng), strict=True)
                drawn = traffic.drawn_paths(self.network, self.scorer.behaviours, asked, draws, rng)
            else:
                drawn = self._walked_paths(asked, shares, seed)
            for trip, path in zip(moving, drawn, strict=True):
                paths[trip] = path
        return Trips(self.whole, [str(i + 1) for i in range(len(paths))], paths)

    def _weights(
        self, demand: Demand, size: int, rng: np.random.Generator | None = None
    ) -> Iterator[traffic.Weights]:
        """So many draws: evenly spaced, or at random. Closing a link leaves the others' weights."""
        assert isinstance(self.scorer, MixtureScorer)
        scorer, groups = self.scorer, np.unique(demand.group).tolist()
        draws = (
            scorer.each(size)
            if rng is None
            else map(scorer.draw, rng.integers(scorer.draws.sizes["sample"], size=size))
        )
        for tables, log_share in scorer.tables(self.whole, groups, draws):
            yield tables[:, : scorer.draws.sizes["row"], self.left], log_share

    def _walked_flows(self, demand: Demand, size: int, seed: int) -> Iterator[np.ndarray]:
        repeats = np.ceil(WALKED * demand.trips / demand.trips.sum()).astype(int)
        pair = np.arange(len(repeats)).repeat(repeats)
        for paths in self._walks(demand.ends[:, pair], size, seed):
            trips = (demand.trips / repeats)[pair].repeat([*map(len, paths)])
            yield np.bincount(np.concatenate(paths), trips, self.network.n_links)

    def _walked_paths(self, trips: Demand, shares: list[np.ndarray], seed: int) -> list[np.ndarray]:
        """Every draw walks every trip, so that one compiled function serves; so draws are few."""
        shares = np.array_split(np.concatenate(shares), min(len(shares), WALKED_DRAWS))
        found: dict[int, np.ndarray] = {}
        for own, paths in zip(shares, self._walks(trips.ends, len(shares), seed), strict=True):
            found |= {trip: paths[trip] for trip in own.tolist()}
        return [found[trip] for trip in range(len(found))]

    def _walks(self, ends: np.ndarray, size: int, seed: int) -> Iterator[list[np.ndarray]]:
        from bayesirl.runs.walked import walked_paths  # It needs JAX.

        assert not isinstance(self.scorer, MixtureScorer)
        return walked_paths(self.scorer, self.network, self.left, ends, size, seed)


def _intervals(draws: np.ndarray, network: RoadNetwork) -> pd.DataFrame:
    lower, upper = np.quantile(draws, [0.05, 0.95], 0)
    # Where a few draws have most of the flow, the mean can lie beyond the quantiles.
    mean = draws.mean(0)
    columns = {"mean": mean, "lower": np.minimum(lower, mean), "upper": np.maximum(upper, mean)}
    return pd.DataFrame(columns, network.links.index)
