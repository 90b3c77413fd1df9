"""Demonstrations laid out as choices between options, which is all that the models see."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import jax
import numpy as np
import pandas as pd

from bayesirl.cluster import Cluster
from bayesirl.data.features import junction_features, link_features, turn_features
from bayesirl.data.mdp import Demonstrations, TabularMDP
from bayesirl.data.network import RoadNetwork
from bayesirl.data.trips import Trips
from bayesirl.errors import InputError, check_choice
from bayesirl.kernels import softmax
from bayesirl.planning.records import Records, check_turns
from bayesirl.planning.route_planner import RoutePlanner
from bayesirl.planning.tabular import TabularPlanner

Per = Literal["action", "trip", "driver"]


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """Every observed choice of some trips, in order. The steps of a *group* share a reliability.

    Attributes:
        data: The trips.
        env: Their road network or MDP.
        actions: [steps], the column of `planner.options` that was chosen.
        trip: [steps], positions in `trip_ids`.
        trip_ids: [trips].
        per: What a group is.
        compiled: Whether to use the compiled kernels, or plain JAX.
        cluster: Where a mixture's likelihood is worked, if not on this machine.
        gap_chance: For `Records`, where it is to be that of other trips.
    """

    data: Trips | Demonstrations
    env: RoadNetwork | TabularMDP
    actions: np.ndarray
    trip: np.ndarray
    trip_ids: Sequence[str]
    per: Per
    compiled: bool
    cluster: Cluster | None = None
    gap_chance: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        trips: Trips | Demonstrations,
        per: Per = "trip",
        compiled: bool | None = None,
        cluster: Cluster | None = None,
    ) -> Problem:
        """Lay out trips. The kernels are used on a CPU and plain JAX elsewhere, unless told."""
        check_choice("per", per, get_args(Per))
        if not isinstance(trips, Trips | Demonstrations):
            raise InputError(f"a problem is of Trips or Demonstrations, not {type(trips).__name__}")
        if per == "driver" and trips.drivers is None:
            raise InputError("reliability per driver needs a `driver` for each trip")
        if not len(trips):
            raise InputError("there are no usable trips")
        compiled = jax.default_backend() == "cpu" or bool(cluster) if compiled is None else compiled
        if isinstance(trips, Demonstrations):
            trip, _, actions = trips.steps()
            return cls(trips, trips.mdp, actions, trip, trips.names, per, compiled)

        network, links = trips.network, np.concatenate(trips.paths)
        sizes = np.array([len(path) for path in trips])
        trip, last = np.repeat(np.arange(len(trips)), sizes), np.cumsum(sizes) - 1
        turn = network.find_turns(links, np.roll(links, -1))
        turn[last] = network.first_turn[links[last] + 1]
        check_turns(trips, trip, turn >= 0)
        actions = (turn - network.first_turn[links])[trips.observed].astype(np.int32)
        return cls(trips, network, actions, trip[trips.observed], trips.ids, per, compiled, cluster)

    @cached_property
    def planner(self) -> RoutePlanner | TabularPlanner:
        """Gives Q for each distinct decision."""
        if isinstance(trips := self.data, Demonstrations):
            return TabularPlanner(trips.mdp, trips.steps()[1], self.compiled)
        links, destinations = np.concatenate(trips.paths)[trips.observed], trips.ends[1][self.trip]
        return RoutePlanner(trips.network, links, destinations, self.compiled)

    def __repr__(self) -> str:
        return f"Problem({self.n_trips} trips, {len(self.actions)} steps, per {self.per})"

    @property
    def n_trips(self) -> int:
        return len(self.trip_ids)

    @cached_property
    def group_of_trip(self) -> np.ndarray:
        """[trips]. It has no meaning when reliability is per action."""
        if self.per == "driver":
            return pd.factorize(np.asarray(self.data.drivers))[0]
        return np.arange(self.n_trips)

    @cached_property
    def group(self) -> np.ndarray:
        """[steps]."""
        return np.arange(len(self.trip)) if self.per == "action" else self.group_of_trip[self.trip]

    @cached_property
    def group_ids(self) -> list[str] | list[int]:
        if self.per == "action":
            return list(range(len(self.trip)))
        return list(
            dict.fromkeys(self.data.drivers or () if self.per == "driver" else self.trip_ids)
        )

    @property
    def n_groups(self) -> int:
        return len(self.group_ids)

    @cached_property
    def group_steps(self) -> np.ndarray:
        return np.bincount(self.group, minlength=self.n_groups)

    @cached_property
    def is_step(self) -> np.ndarray:
        """[steps]. Stopping on arrival is a choice, and does not count toward a trip's length."""
        if isinstance(self.env, RoadNetwork):
            return np.diff(self.trip, append=-1) == 0
        return np.ones(len(self.trip), bool)

    @cached_property
    def trip_steps(self) -> np.ndarray:
        return np.bincount(self.trip[self.is_step], minlength=self.n_trips)

    @cached_property
    def coords(self) -> dict[str, Sequence[Any]]:
        """The labels of the dimensions that models of it use."""
        coords: dict[str, Sequence[Any]] = {self.per: self.group_ids, "trip": list(self.trip_ids)}
        if not isinstance(env := self.env, RoadNetwork):
            pairs = np.ndindex(env.allowed.shape)
            return coords | {"move": [f"state {state}, action {action}" for state, action in pairs]}
        links = env.links.index
        turns = links[env.from_link] + " → " + links[env.to_link]
        if (groups := self.records.trips.groups) is not None:
            coords["group"] = list(groups.categories)
        return coords | {
            "link": list(links),
            "turn": list(turns),
            "busy_turn": list(turns[self.records.busy_turns]),
            "junction_term": list(junction_features(env)),
            "term": list(self.records.features[0]),
            "kind": list(self.records.features[1]),
            "link_feature": list(link_features(env)),
            "turn_feature": list(turn_features(env)),
        }

    @property
    def terms(self) -> dict[str, pd.DataFrame]:
        return {"trip": self.data.terms}

    @cached_property
    def records(self) -> Records:
        if not isinstance(self.data, Trips):
            raise InputError("a mixture of behaviours is for trips on roads; use rbirl for an MDP")
        return Records.of(self.data, self.cluster, self.gap_chance)

    @cached_property
    def _by_decision(self) -> np.ndarray:
        """The order that the kernels take the steps in."""
        return np.argsort(self.planner.decision, kind="stable")

    @cached_property
    def index(self) -> softmax.Index:
        """The kernels' layout."""
        options, order = self.planner.options, self._by_decision
        decision, column = np.nonzero(options >= 0)
        edges, faced = np.arange(len(options) + 1), self.planner.decision[order]
        arrays = (
            *(np.searchsorted(decision, edges), decision, column, options[decision, column]),
            *(np.searchsorted(faced, edges), faced, self.unit[order]),
        )
        return softmax.Index(*(array.astype(np.uint32) for array in arrays))

    @cached_property
    def _last(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The actions that `chosen` was last given, with its answer."""
        return []

    def chosen(self, actions: np.ndarray) -> np.ndarray:
        """The option that each step took, in the order and numbering of `index`."""
        # The actions are an input of compiled code, so every gradient of a fit asks about them
        # again. Comparing them is far quicker than numbering them.
        for known, options in self._last:
            if np.array_equal(actions, known):
                return options
        options = self._number_options(actions[self._by_decision], self.index.step_decision)
        self._last[:] = [(actions.copy(), options)]
        return options

    def _number_options(self, actions: np.ndarray, decision: np.ndarray) -> np.ndarray:
        allowed = self.planner.options >= 0
        if (
            not ((actions >= 0) & (actions < allowed.shape[1])).all()
            or not allowed[decision, actions].all()
        ):
            raise InputError("an action is not among the options of its decision")
        return (np.cumsum(allowed).reshape(allowed.shape)[decision, actions] - 1).astype(np.uint32)

    @property
    def unit(self) -> np.ndarray:
        """[steps]. A unit is an action if reliability is per action, and else a trip."""
        return self.group if self.per == "action" else self.trip

    @property
    def n_units(self) -> int:
        return len(self.trip) if self.per == "action" else self.n_trips
