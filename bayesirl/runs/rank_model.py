"""The model of a run of rankings, rebuilt from what the run keeps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesirl.data.rankings import Rankings
from bayesirl.inference.target import Call
from bayesirl.models.comparisons import Comparisons
from bayesirl.models.preferences import Items, last_layer
from bayesirl.models.reward_network import RewardNetwork, centred
from bayesirl.models.step_noise import Noise


def to_keep(items: Items, noise_terms: np.ndarray | None) -> dict[str, Any]:
    """What a fit chose that the rankings and the network do not show, for the group `head`."""
    slots = items.slots
    power = np.broadcast_to(slots.weight, slots.rater.shape)
    kept: dict[str, Any] = {"prior_sd": ("feature", items.prior_sd), "power": ("laid_out", power)}
    if items.threshold_sd is not None:
        kept["threshold_sd"] = items.threshold_sd
    if noise_terms is not None:
        kept["noise_terms"] = ("basis", "noise_term"), noise_terms
    return kept


def unknown_prior(tree: xr.DataTree, info: dict[str, Any]) -> str:
    """Formats 1 and 2 kept one prior sd, which is all that the plainest fits have."""
    if info["settings"]["inference"] == "point":
        return "a point estimate has no prior"
    parts = {"noise_weight", "rater_threshold"} & set(tree["posterior"].data_vars)
    plain = not (parts or info["settings"]["reward"] == "smooth" or info.get("notes"))
    return "" if plain or "prior_sd" in tree["head"] else "this run was saved without its prior"


def rebuilt(
    tree: xr.DataTree,
    info: dict[str, Any],
    rankings: Rankings,
    network: RewardNetwork,
    rater_prior: Callable[[], Any] | None,
) -> Call:
    """See `unknown_prior` for older runs. Their noise is held at its mode."""
    head = {name: array.values for name, array in tree["head"].data_vars.items()}
    sites, likelihood = tree["posterior"].data_vars, info["settings"]["likelihood"]
    comparisons = Comparisons.of(rankings, "rater_alpha" in sites)
    slots, sums = comparisons.layout.slots, network.sums(rankings.episodes, comparisons.spans)
    noise = np.maximum(sums[:, -1], 0)
    variance: Noise | np.ndarray | None = noise if likelihood == "expected" else None
    if "noise_terms" in head:
        variance = network.noise(rankings.episodes, comparisons.spans, head["noise_terms"])
    items = Items(
        centred(sums, head["centre"]),
        variance,
        slots._replace(weight=head.get("power", slots.weight)),
        noise / 2 if likelihood == "published" else 0.0,
        comparisons.item,
        head.get("prior_sd", info.get("scales", {}).get("weight_sd", 1.0)),
        head.get("threshold_sd", np.ones(()) if "rater_threshold" in sites else None),
    )
    model = partial(
        last_layer, ties=rankings.has_ties, rater_counts=comparisons.counts, rater_prior=rater_prior
    )
    return Call(model, (items, comparisons.ranks), traced=True)
