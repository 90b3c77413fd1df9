"""The fixed features of a reward that is a Gaussian process."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import svds

from bayesirl.data.encoder import Encoder
from bayesirl.data.episodes import Episodes
from bayesirl.models.neural import GP, GaussianReward
from bayesirl.models.reward_network import RewardNetwork
from bayesirl.models.waves import canonical_order

# Frames are reduced to this many principal components, which are found on so many of them.
COMPONENTS, SAMPLE = 32, 1500
# The inputs, their squares, their hinges, and then each band of waves.
LINEAR, SQUARES, HINGES, WAVES = range(4)
# The waves' frequencies, in radians for one sd.
BANDS = 0.5, 1.0, 2.0, 4.0
# Each input has this many knots, or fewer if there would be too many hinges in all.
KNOTS, MOST_HINGES = 9, 512
# The prior sd of a change of slope, in units of that of the slope.
BEND = 1.5


def process_network(
    encoder: Encoder, episodes: Episodes, steps: np.ndarray, length: float
) -> tuple[RewardNetwork, np.ndarray]:
    """The features for a sample of `steps`, and the part that each one belongs to."""
    weights: dict[str, Any] = {}
    x, frames = encoder(episodes, steps[:: len(steps) // SAMPLE + 1] if encoder.frame else steps)
    if frames is not None:
        pixels = np.asarray(frames).reshape(len(x), -1)
        weights = _components(pixels)
        x = (pixels - weights["centre"]) @ weights["projection"]
    inputs, band = x.shape[1], np.arange(GP.waves) % len(BANDS)
    frequency = np.random.default_rng(0).standard_normal((inputs, GP.waves)) / np.sqrt(inputs)
    weights["frequency"] = frequency[canonical_order(x)] * np.take(BANDS, band)
    # The square of an indicator is linear in it.
    squared = tuple(i for i, column in enumerate(x.T) if len(np.unique(column)) > 2)
    components = inputs if encoder.frame else 0
    knots = min(KNOTS, MOST_HINGES // max(len(squared), 1))
    counts = components, len(squared), knots * len(squared)
    hidden = np.r_[np.repeat([LINEAR, SQUARES, HINGES], counts), WAVES + band, WAVES + band]
    module = GaussianReward(GP(squared, components, knots=knots), length)
    weights = {name: array.astype(np.float32) for name, array in weights.items()}
    network = RewardNetwork.untrained(module, encoder, len(hidden), weights)
    return network, np.append(hidden, [LINEAR] * len(encoder.names)).astype(int)


def shares(part: np.ndarray) -> np.ndarray:
    """Prior sds at which the inputs, the squares and the waves each add a variance of 1."""
    kind = np.minimum(part, WAVES)
    count = np.bincount(kind, minlength=WAVES + 1).astype(float)
    # A sine and its cosine add up to a variance of 1.
    count[WAVES] /= 2
    count[HINGES] = count[SQUARES] / BEND**2
    return count[kind] ** -0.5


def _components(pixels: np.ndarray) -> dict[str, np.ndarray]:
    """What takes frames to their leading principal components, each with an sd of 1."""
    centred = pixels - (centre := pixels.mean(0))
    if min(pixels.shape) > 4 * COMPONENTS:
        _, sizes, directions = svds(centred, COMPONENTS, rng=0)
    else:
        _, sizes, directions = np.linalg.svd(centred, full_matrices=False)
    kept = np.argsort(-sizes)[: max(min(COMPONENTS, np.sum(sizes > 1e-4 * sizes.max())), 1)]
    projection = directions[kept].T * np.sqrt(len(pixels)) / np.maximum(sizes[kept], 1e-6)
    return {"centre": centre, "projection": projection}
