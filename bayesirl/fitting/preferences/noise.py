"""σ's head, which is fitted only if the rankings show that some items are noisier than others."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from bayesirl.fitting.preferences.curved import Waves
from bayesirl.fitting.preferences.dependence import gradient_variance
from bayesirl.fitting.preferences.forms import (
    MOST_INPUTS,
    Form,
    bayes_factor,
    even_steps,
    reweighed,
)
from bayesirl.fitting.preferences.last_layer import LastLayer
from bayesirl.models.reward_network import RewardNetwork

# The score test estimates its own variance, and so runs high: at a log Bayes factor of 3 it passes
# a fifth of noiseless problems with many items. Noise must also gain evidence once it is fitted.
SCORE_TEST, CONFIRMED = 6.0, 1.0
# σ's head reads the inputs, and this many principal components of the hidden features.
NOISE_COMPONENTS = 16


def with_noise(form: Form, waves: Waves | None) -> tuple[Form, float]:
    """The form, with noise if it needs any, and the log Bayes factor for that.

    Noise may vary as some `waves` do, even where μ did not need them.
    """
    layer, network, items, prior = form.layer, form.network, form.mode.items, form.mode.prior
    if waves:
        network, items, prior = waves.network, waves.items, waves.prior
    if not (terms := _noise_terms(layer, network)).size:
        return form, 0.0
    if (evidence := _noise_evidence(replace(form, network=network), terms)) < SCORE_TEST:
        return form, evidence
    noise = network.noise(layer.rankings.episodes, layer.spans, terms).for_gradients()
    mode = layer.mode(items._replace(variance=noise), prior, form.mode)
    if (gain := mode.log_evidence - form.mode.log_evidence) < CONFIRMED:
        return form, gain
    form = reweighed(Form(layer, network, mode))
    head = terms @ form.mode.sites["noise_weight"]
    level = head[-1] + form.mode.sites["noise_level"].item()
    return replace(form, network=network.with_noise(head[:-1], level), noise_terms=terms), evidence


def _noise_terms(layer: LastLayer, network: RewardNetwork) -> np.ndarray:
    """[basis + 1, terms], from the heads' basis and a constant to what σ's head reads.

    The terms are centred, and those of the inputs and of the rest each have a variance of 1 in all.
    """
    sample = np.concatenate([*network.per_step(layer.rankings.episodes, even_steps(layer))])[:, :-2]
    inputs = len(network.encoder.names)
    hidden, centred = sample.shape[1] - inputs, sample - sample.mean(0)
    values, vectors = np.linalg.eigh(centred[:, :hidden].T @ centred[:, :hidden] / len(sample))
    kept = np.flatnonzero(values > 1e-6)[-NOISE_COMPONENTS:]
    terms = linalg.block_diag(
        vectors[:, kept] / np.sqrt(values[kept].sum()),
        np.eye(inputs, inputs * (inputs <= MOST_INPUTS)) / np.sqrt(max(inputs, 1)),
    )
    return np.vstack([terms, -sample.mean(0) @ terms])


def _noise_evidence(form: Form, terms: np.ndarray) -> float:
    """The log Bayes factor for noise that varies with these terms, from a score test.

    Noise that is the same everywhere earns nothing, since it does much what a smaller μ does.
    """
    layer, mode, derivatives = form.layer, form.mode, form.mode.derivatives
    sums = form.network.sums(layer.rankings.episodes, layer.spans)[:, :-1]
    noise = derivatives.noise_slope @ np.column_stack([sums[:, -1], sums @ terms]) / layer.length
    gradients = np.hstack([derivatives.slope @ mode.items.basis, noise])
    variance, size = gradient_variance(layer, gradients), len(mode.covariance) + 1
    prior = np.append(np.asarray(mode.items.prior_sd) ** -2.0, 1e-6)
    explained = linalg.solve(variance[:size, :size] + np.diag(prior), variance[:size, size:])
    pull = noise.sum(0)[1:] - noise.sum(0)[0] * explained[-1]
    return bayes_factor(pull, variance[size:, size:] - variance[size:, :size] @ explained)[0]
