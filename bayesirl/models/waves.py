"""The fixed waves of a smooth reward."""

import numpy as np
from scipy import linalg

from bayesirl.data.encoder import Encoder
from bayesirl.models.neural import GaussianReward, Smooth
from bayesirl.models.reward_network import RewardNetwork

# The waves' frequencies, in radians for one sd, fall in bands that each have a prior sd.
BANDS = 0.5, 1.0, 2.0


def canonical_order(sample: np.ndarray) -> np.ndarray:
    """A place for each column, which depends on its shape and not on its name, place or unit."""
    x = sample - sample.mean(0, dtype=float)
    squares = np.square(x / np.maximum(x.std(0), 1e-300))
    return np.argsort(np.argsort(np.square(squares).mean(0).round(5), kind="stable"))


def frequencies(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[inputs, waves]; and for each cosine and sine its band, and whether it follows one input.

    For a `sample` of encoded steps, they are the same for every seed and order of columns.
    """
    inputs, waves = sample.shape[1], Smooth.waves
    rng, band = np.random.default_rng(0), np.arange(waves) % len(BANDS)
    frequency = rng.standard_normal((inputs, waves)) / np.sqrt(inputs)
    single = np.arange(min(len(BANDS) * inputs, waves // 2))
    frequency[:, single] = np.arange(inputs)[:, None] == single * inputs // len(single)
    follows_one = np.arange(waves) < len(single)
    frequency = frequency[canonical_order(sample)] * np.take(BANDS, band)
    return frequency, np.tile(band, 2), np.tile(follows_one, 2)


def wave_network(
    encoder: Encoder, length: float, frequency: np.ndarray, sample: np.ndarray
) -> RewardNetwork:
    """Waves less their linear trend over a `sample` of encoded steps."""
    phase = sample @ frequency
    inputs = np.column_stack([sample, np.ones(len(phase))])
    trend = linalg.lstsq(inputs, np.hstack([np.cos(phase), np.sin(phase)]), cond=1e-6)[0]
    trunk = {"frequency": frequency.astype(np.float32), "trend": trend.astype(np.float32)}
    module = GaussianReward(Smooth(), length)
    return RewardNetwork.untrained(module, encoder, trend.shape[1], trunk)
