"""The parts of a model that are added only if the rankings call for them.

They are a tie threshold for each rater, a curved reward, and noise.
"""

from dataclasses import replace

import numpy as np

from bayesirl.fitting.preferences.curved import Waves
from bayesirl.fitting.preferences.forms import MOST_INPUTS, STRONG, Form, bayes_factor, reweighed
from bayesirl.fitting.preferences.last_layer import LastLayer, Prior
from bayesirl.fitting.preferences.noise import with_noise
from bayesirl.fitting.preferences.process import by_part
from bayesirl.fitting.preferences.raters import consensus
from bayesirl.models.neural import Linear
from bayesirl.models.preferences import Items
from bayesirl.models.reward_network import RewardNetwork

# The covariance is dense, so with more raters than this they share a tie threshold.
MOST_RATERS = 3000


def select(
    layer: LastLayer,
    network: RewardNetwork,
    items: Items,
    prior: Prior,
    curves: bool,
    noise: bool,
    part: np.ndarray | None = None,
) -> tuple[Form, dict[str, float]]:
    """Fit the last layer, with `curves` and `noise` if they are allowed and needed.

    A Gaussian process has the `part` that each of its weights belongs to.

    Also returns the log Bayes factor of each part that was tried.
    """
    form, evidence = Form(layer, network, consensus(layer, items, prior)), {}
    if (ties := form.mode.derivatives.thresholds) and len(layer.raters) <= MOST_RATERS:
        # Otherwise a rater who calls many ties would be taken for a careless one.
        evidence["thresholds"], sd = bayes_factor(ties.slope, ties.bend)
        if evidence["thresholds"] >= STRONG:
            items = form.mode.items._replace(threshold_sd=np.asarray(sd))
            form = replace(form, mode=consensus(layer, items, prior, form.mode))
    # So a part must explain the episodes' surplus wins better than merits of their own would.
    form = reweighed(form)
    if part is not None:
        form = by_part(form, part)

    waves, encoder = None, network.encoder
    linear = isinstance(network.module.trunk, Linear) and not encoder.frame
    if linear and 0 < len(encoder.names) <= MOST_INPUTS:
        # A reward that must stay linear is tested too, for the verdict.
        evidence["curves"] = (found := Waves(form)).evidence
        if curves and (curved := found.if_needed()):
            form = curved
        elif curves and found.distinct:
            waves = found
    if noise:
        form, evidence["noise"] = with_noise(form, waves)
    return form, evidence
