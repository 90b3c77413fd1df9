"""The curved part of a smooth reward: whether the rankings need it, and where it bends."""

import numpy as np
from scipy import linalg, special

from bayesirl.fitting.preferences.forms import (
    LEAST_DISCOUNT,
    STRONG,
    Form,
    bayes_factor,
    even_steps,
    reweighed,
)
from bayesirl.fitting.preferences.last_layer import LastLayer, Mode, Prior
from bayesirl.fitting.preferences.raters import consensus
from bayesirl.models.reward_network import RewardNetwork
from bayesirl.models.waves import BANDS, frequencies, wave_network

# A prior may favour the slow waves, or those along one input. The others keep this share of an sd.
UNFAVOURED = 0.03
# The waves turn toward the directions in which the reward bends, this many times at most.
TURNS = 8
# With no more scored episodes than this, a curve may prove itself by cross-validation instead.
FEW_SCORES, FOLDS = 300, 5


class Waves:
    """`Smooth` waves to add to a linear reward, with the log Bayes factor for doing so."""

    def __init__(self, linear: Form) -> None:
        layer = linear.layer
        self._layer, self._linear, self._encoder = layer, linear.mode, linear.network.encoder
        self._sample = self._encoder(layer.rankings.episodes, even_steps(layer))[0].astype(float)
        self._frequency, band, single = frequencies(self._sample)
        self.network, basis = self._turned(np.eye(len(self._frequency)))
        self.items = linear.mode.items._replace(basis=basis)
        # At this prior sd, the waves' share of a return is about 1.
        sd = (len(band) * layer.length) ** -0.5 / np.take(BANDS, band)
        waves, known = basis[:, : len(sd)] * sd, linear.mode
        # On an indicator of each item, any wave is linear.
        self.distinct = np.abs(waves).max() > 1e-3
        bent = known.derivatives.bend @ waves
        across = known.items.basis.T @ bent
        pull = known.derivatives.slope.sum(0) @ waves
        information = waves.T @ bent - across.T @ known.covariance @ across
        # Few episodes could never show a simple curve if it had to share its prior with all others.
        found, size = [], np.square(waves).sum(0) + 1e-300
        for favoured in True, band == 0, single, single & (band == 0):
            shape = np.where(favoured, np.ones(len(sd)), UNFAVOURED)
            shape *= np.sqrt(size.sum() / (size @ shape**2))
            evidence, scale = bayes_factor(shape * pull, np.outer(shape, shape) * information)
            found.append((evidence, scale * shape * sd))
        self.evidence = float(special.logsumexp([e for e, _ in found]) - np.log(len(found)))
        group = np.append(1 + band + len(BANDS) * single, known.prior.group)
        self.prior, self._even_prior = (
            Prior(np.append(sd, known.prior.sd), group)
            for _, sd in (max(found, key=lambda one: one[0]), found[0])
        )

    def if_needed(self) -> Form | None:
        """The curved form, if the rankings call for it."""
        layer, rankings = self._layer, self._layer.rankings
        # The curve may be all that the rankings were discounted for.
        if self.evidence >= STRONG:
            return reweighed(self._fit(layer.discounted(min(layer.discount, 1))))
        # Scores may be exact, and then what the linear reward leaves is a curve and not chance.
        # A few of them cannot show that in a Bayes factor.
        scored = rankings.label is not None and rankings.window is None
        if scored and self.distinct and layer.discount < 1 and len(layer.spans) <= FEW_SCORES:
            exact = layer.discounted(LEAST_DISCOUNT)
            curved = consensus(exact, self.items, self.prior, self._linear)
            straight = consensus(exact, self._linear.items, self._linear.prior, self._linear)
            gain = _held_out_accuracy(exact, curved) - _held_out_accuracy(exact, straight)
            # Each pair is counted twice, so this is about one and a half true standard errors.
            if gain.mean() > 2 * gain.std(ddof=1) / np.sqrt(len(gain)):
                return reweighed(Form(exact, self.network, curved))
        return None

    def _fit(self, layer: LastLayer) -> Form:
        inputs = len(self._frequency)
        best = Form(layer, self.network, consensus(layer, self.items, self.prior, self._linear))
        for _ in range(TURNS if inputs > 1 else 0):
            network, basis = self._turned(_focus(best, self._sample))
            mode = layer.mode(best.mode.items._replace(basis=basis), self._even_prior, self._linear)
            # The directions were chosen on the same rankings, which is worth about 1 an input.
            if mode.log_evidence < best.mode.log_evidence + STRONG + inputs:
                break
            best = Form(layer, network, mode)
        return best

    def _turned(self, turn: np.ndarray) -> tuple[RewardNetwork, np.ndarray]:
        layer, frequency = self._layer, turn @ self._frequency
        network = wave_network(self._encoder, layer.length, frequency, self._sample)
        return network, network.basis(layer.rankings.episodes, layer.spans, layer.lengths_differ)


def _held_out_accuracy(layer: LastLayer, mode: Mode) -> np.ndarray:
    """[items], the share of each one's pairs that are put in order by a fit without it."""
    item, slots = np.reshape(mode.items.item, (-1, 2)), mode.items.slots  # type: ignore[arg-type]
    better, right = np.sign(np.diff(layer.layout.ranks.reshape(-1, 2)))[:, 0], np.zeros(item.shape)
    for fold in range(FOLDS):
        held = item % FOLDS == fold
        # A weight of next to nothing keeps the shapes, and so the compiled code.
        weight = slots.weight * np.where(held.any(1), 1e-9, 1)
        without = layer.refit(mode, slots=slots._replace(weight=weight))
        lead = -np.diff((mode.items.basis @ without.sites["weight"])[item])
        right += held * (better[:, None] * lead > 0)
    return np.bincount(item.ravel(), right.ravel()) / np.bincount(item.ravel())


def _focus(form: Form, sample: np.ndarray) -> np.ndarray:
    """The root of the covariance of μ's gradient, scaled so that waves keep their mean speed."""
    frequency = form.network.weights["params"]["trunk"]["frequency"]
    phase = sample @ frequency
    cosine, sine = form.mode.sites["weight"][: 2 * phase.shape[1]].reshape(2, -1)
    slopes = (sine * np.cos(phase) - cosine * np.sin(phase)) @ frequency.T
    values, vectors = linalg.eigh(np.cov(slopes.T))
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    return root * np.sqrt(len(root) / np.mean(np.sum((sample @ root) ** 2, 1)))
