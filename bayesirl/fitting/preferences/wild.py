"""Wild cells: sensor spikes and codes for "missing", told from a heavy tail by the rankings."""

from typing import NamedTuple

import numpy as np

from bayesirl.data.encoder import Encoder, Fence
from bayesirl.data.episodes import Episodes
from bayesirl.fitting.preferences.last_layer import LastLayer, Prior
from bayesirl.models.reward_network import RewardNetwork

# A cell is suspect beyond this many robust sds from the median.
SUSPECT = 6
# A suspect that is this many times as far out as the next stands apart, or is hard to believe.
APART, ABSURD = 10, 100
# The default treatment stands unless another has this much more log evidence.
DECISIVE = 3.0
SAMPLE = 50_000


class Screened(NamedTuple):
    """What was done about far cells.

    Attributes:
        encoder: With a fence on each column whose far cells the rankings contradict.
        wider: For a heavy-tailed column, the factor on its weight's prior sd. Such a column's sd
            is that of a few cells, and can be a poor scale for the rest.
        notes: A sentence for each fence.
    """

    encoder: Encoder
    wider: dict[str, float]
    notes: list[str]


def screen(layer: LastLayer, encoder: Encoder, curved: bool = False) -> Screened:
    """Fit a linear reward with far cells as they are, clipped, and missing, and keep the best.

    If the reward is to be `curved`, a linear one cannot judge a tail, and only cells that stand
    apart are tried.
    """
    episodes, column = layer.rankings.episodes, {}
    for name in encoder.amounts:
        column[name] = episodes.features[:, list(episodes.names).index(name)]
    choices = {name: found for name in column if (found := _treatments(column[name], curved))}
    if not choices:
        return Screened(encoder, {}, [])
    # One column's spikes must not spoil the judgement of another's.
    tamed = encoder.fenced(
        episodes, {name: next(filter(None, found)) for name, found in choices.items()}
    )
    linear = RewardNetwork.linear(tamed, layer.length)
    basis = linear.basis(episodes, layer.spans, layer.lengths_differ)
    mode = layer.mode(layer.items(basis), Prior.shared(basis.shape[1], layer.length, None))
    fences, wider = {}, {}
    for name, treatments in choices.items():
        trials, modes = [(fence, 1.0) for fence in treatments], []
        if treatments[0] is None:
            trials.insert(1, (None, encoder.amounts[name][1] / tamed.amounts[name][1]))
        for fence, factor in trials:
            values = np.asarray(column[name] if fence is None else fence(column[name]), float)
            values = factor * (values - values.mean()) / (values.std() or 1)
            basis = mode.items.basis.copy()
            running = np.cumsum(np.append(0, values))
            basis[:, tamed.names.index(name)] = np.diff(running[layer.spans])[:, 0]
            modes.append(layer.refit(mode, basis=basis))
        usual = [fence == treatments[0] for fence, _ in trials]
        best = int(np.argmax([one.log_evidence for one in modes] + DECISIVE * np.array(usual)))
        mode, (fence, wider[name]) = modes[best], trials[best]
        if fence is not None:
            fences[name] = fence
    notes = [_note(episodes, name, column[name], fence) for name, fence in fences.items()]
    return Screened(encoder.fenced(episodes, fences), wider, notes)


def _note(episodes: Episodes, name: str, column: np.ndarray, fence: Fence) -> str:
    far = np.flatnonzero(fence(column) != column)
    worst = far[np.abs(column[far] - (fence.low + fence.high) / 2).argmax()]
    treated = "clipped" if fence.fill is None else "taken as missing"
    return (
        f"{episodes.place(worst)}: {name} is {column[worst]:g}, far from its other values, and the "
        f"rankings do not bear that out. The {len(far)} cell(s) outside {fence.low:.4g} to "
        f"{fence.high:.4g} are {treated}, as are any in later episodes."
    )


def _treatments(column: np.ndarray, only_apart: bool) -> list[Fence | None]:
    """What could be done about a column's far cells, if it has any. The first is the default."""
    # Among distinct values, a code for "missing" is rare however often it is used.
    sample = column[:: len(column) // SAMPLE + 1]
    if len(values := np.unique(sample)) < 3 and len(values := np.unique(column)) < 3:
        return []
    centre = float(np.quantile(values, 0.5, method="lower"))
    reach = SUSPECT * 1.48 * float(np.quantile(np.abs(values - centre), 0.5, method="lower"))
    if max(column.max() - centre, centre - column.min()) <= reach:
        return []
    distance = np.abs(column - centre)
    far = np.append(distance[distance <= reach].max(), np.unique(distance[distance > reach]))
    gaps = far[1:] / far[:-1]
    if gaps.max() > APART:
        reach = max(reach, 2 * float(far[np.argmax(gaps > APART)]))
    elif only_apart:
        return []
    clipped = Fence(centre - reach, centre + reach, None)
    missing = clipped._replace(fill=float(column[distance <= reach].mean(dtype=float)))
    return [missing, clipped, None] if gaps.max() > ABSURD else [None, missing, clipped]
