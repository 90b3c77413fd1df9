"""What plots read of a run. Runs import the plots, so the plots cannot import the runs."""

from typing import Any, Protocol

import numpy as np
import pandas as pd

from bayesirl.data.network import RoadNetwork


class WithEffects(Protocol):
    @property
    def effects(self) -> pd.DataFrame: ...


class WithReturns(Protocol):
    @property
    def returns(self) -> pd.DataFrame: ...


class WithRoads(Protocol):
    @property
    def network(self) -> RoadNetwork: ...
    @property
    def costs(self) -> pd.DataFrame: ...
    @property
    def lines(self) -> pd.DataFrame: ...
    @property
    def layout(self) -> np.ndarray: ...
    @property
    def moves(self) -> Any: ...
    def expected_path(self, trip: str) -> np.ndarray: ...
    def explain(self, *trips: str) -> pd.DataFrame: ...
