"""What a ranks run records of its episodes. It does not always keep the episodes themselves."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from bayesirl.data.episodes import Episodes
from bayesirl.data.rankings import Rankings
from bayesirl.fitting.preferences.last_layer import LastLayer
from bayesirl.models.neural import GP, Quadratic
from bayesirl.models.reward_network import RewardNetwork, centre_of
from bayesirl.runs import rank_checks
from bayesirl.runs.field import reward_field
from bayesirl.runs.rank_run import RankRun

FIELD_STEPS = 1000


@dataclass(frozen=True, eq=False)
class _Summed(RewardNetwork):
    """A network with its sums over some spans of the fitted episodes, which are slow to repeat."""

    spans: pd.MultiIndex
    known: np.ndarray

    def sums(self, episodes: Episodes, span: np.ndarray) -> np.ndarray:
        rows = self.spans.get_indexer(pd.MultiIndex.from_arrays(span.T))
        return self.known[rows] if (rows >= 0).all() else super().sums(episodes, span)


def add_findings(draft: RankRun, layer: LastLayer, sums: np.ndarray) -> None:
    """Fill in the draft's tree, info and tables with what its report and verdict will need.

    The `sums` are those of its network, over the layer's spans.
    """
    network, spans = draft.network, pd.MultiIndex.from_arrays(layer.spans.T)
    summed = _Summed(network.module, network.weights, network.encoder, spans, sums)
    draft = replace(draft, given=summed)
    rankings = layer.rankings
    episodes = layer.rankings.episodes
    info = draft.info
    tables = draft.tables
    is_point = info["settings"]["inference"] == "point"
    info["step_sd"] = None if is_point else _step_sd(draft, episodes)
    pairs = draft.predicted_pairs(rankings)
    info["repeated_pairs"] = rank_checks.repeated_pairs(pairs) if rankings.window is None else None
    tables["episodes"] = draft.score(episodes)
    if not is_point:
        draft.tree["head"]["reference"], info["reference_length"] = _reference(draft, rankings)
    tables["calibration"] = rank_checks.calibration(pairs)
    tables["field"] = reward_field(draft, episodes, steps=FIELD_STEPS, seed=info["seed"])
    tables["feature_scales"] = draft.feature_scales(episodes)


def features(layer: LastLayer, network: RewardNetwork, sums: np.ndarray) -> xr.Dataset:
    """The last layer's features, with their means per step, from the network's `sums`."""
    inputs, trunk = network.encoder.names, network.module.trunk
    names = [f"(hidden {i})" for i in range(sums.shape[1] - 2 - len(inputs))] + inputs
    if isinstance(trunk, Quadratic):
        names = [f"({inputs[i]})²" for i in trunk.squared] + inputs
    if isinstance(trunk, GP) and not trunk.components:
        names[: len(trunk.squared)] = [f"({inputs[i]})²" for i in trunk.squared]
    names += ["(per step)"] * bool(layer.lengths_differ)
    return xr.Dataset(
        {"centre": ("feature", centre_of(sums, layer.lengths_differ))}, {"feature": names}
    )


def _step_sd(run: RankRun, episodes: Episodes) -> dict[str, float]:
    """The median noise and posterior sd of a step, from an even sample."""
    steps = np.arange(total := episodes.first_step[-1], step=-(-total // 1024))
    moments = run.head.moments(np.concatenate([*run.network.per_step(episodes, steps)]))
    return dict(zip(("noise", "posterior"), np.median(moments[:, 1:], 0).tolist(), strict=True))


def _reference(run: RankRun, rankings: Rankings) -> tuple[xr.Variable, float]:
    """The mean sum of the basis, and the mean length, of the run's `best_episodes`."""
    spans = rankings.episodes.spans[run.best_positions]
    sums = run.network.sums(rankings.episodes, spans).mean(0, keepdims=True)
    return xr.Variable("feature", run.head.split(sums)[0][0]), float(sums[0, -2])
