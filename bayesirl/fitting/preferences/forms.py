"""A fitted form of the reward, and what every test of a further part needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from bayesirl.fitting.preferences.dependence import dispersion
from bayesirl.fitting.preferences.last_layer import LastLayer, Mode
from bayesirl.fitting.preferences.raters import consensus
from bayesirl.models.batches import cover
from bayesirl.models.reward_network import RewardNetwork

# The log Bayes factor that it takes to add a part: odds of 20 to 1.
STRONG = 3.0
# Pairs made from scores count for at most ten times what those from random scores do.
LEAST_DISCOUNT = 0.1
# With more inputs than this, as for an indicator of each of many items, curves and noise in them
# are not tried.
MOST_INPUTS = 200
SAMPLE = 4096


@dataclass(frozen=True)
class Form:
    """A network, and the mode of its last layer for the rankings as `layer` weighs them.

    Attributes:
        noise_terms: What σ's head reads of the network's basis, if there is noise.
    """

    layer: LastLayer
    network: RewardNetwork
    mode: Mode
    noise_terms: np.ndarray | None = None


def reweighed(form: Form) -> Form:
    """With the rankings weighed by their `dispersion` about this fit."""
    layer, mode = form.layer, form.mode
    # Pairs are weighed for random scores. Those from scores that the reward predicts say more.
    least = 1.0 if layer.rankings.label is None else LEAST_DISCOUNT
    if (discount := max(layer.discount * dispersion(layer, mode), least)) == layer.discount:
        return form
    layer = layer.discounted(discount)
    return Form(layer, form.network, consensus(layer, mode.items, mode.prior, mode))


def bayes_factor(pull: np.ndarray, information: np.ndarray) -> tuple[float, Any]:
    """The greatest log Bayes factor for weights of N(0, scale²) against zeros, and that scale.

    It takes their log-likelihood for quadratic, with this gradient and curvature at zero. A
    diagonal curvature may be given as a vector.
    """
    values = information
    if information.ndim == 2:
        values, vectors = linalg.eigh(information)
        pull = pull @ vectors
    scales = np.geomspace(0.03, 30, 40)
    shrunk = 1 + scales[:, None] ** 2 * np.maximum(values, 0)
    factors = ((scales[:, None] * pull) ** 2 / shrunk - np.log(shrunk)).sum(1) / 2
    return float(factors.max()), scales[factors.argmax()]


def even_steps(layer: LastLayer) -> np.ndarray:
    steps = cover(layer.spans)[0]
    return np.sort(np.random.default_rng(0).choice(steps, min(SAMPLE, len(steps)), replace=False))
