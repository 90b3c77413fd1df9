"""The fixed waves of a smooth reward."""

import numpy as np
from scipy import linalg

from bayesirl.data.encoder import Encoder
from bayesirl.models.neural import GaussianReward, Smooth
from bayesirl.models.reward_network import RewardNetwork

# The waves' frequencies, in radians for one sd, fall in bands that each have a prior sd.
BANDS = 0.5, 1.0, 2.0


def frequencies(encoder: Encoder) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[inputs, waves]; and for each cosine and sine its band, and whether it follows one input.

    They are the same for every seed and order of columns.
    """
    inputs, waves = len(encoder.names), Smooth.waves
    rng, band = np.random.default_rng(0), np.arange(waves) % len(BANDS)
    frequency = rng.standard_normal((inputs, waves)) / np.sqrt(inputs)
    single = np.arange(min(len(BANDS) * inputs, waves // 2))
    frequency[:, single] = np.arange(inputs)[:, None] == single * inputs // len(single)
    by_name = np.argsort(np.argsort(encoder.names))
    follows_one = np.arange(waves) < len(single)
    return frequency[by_name] * np.take(BANDS, band), np.tile(band, 2), np.tile(follows_one, 2)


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
