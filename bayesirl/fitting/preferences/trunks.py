"""The layers under a reward's heads: which to use, and their training."""

import logging
from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax
import numpy as np

from bayesirl.compiling import brief_jit
from bayesirl.data.encoder import Encoder
from bayesirl.data.rankings import Rankings
from bayesirl.errors import InputError, check_choice
from bayesirl.fitting.memory import refuse_beyond_memory
from bayesirl.fitting.preferences.last_layer import LastLayer, Prior
from bayesirl.fitting.preferences.raters import consensus
from bayesirl.fitting.preferences.training import Trained, Training, split_by_episode, train
from bayesirl.models.batches import Arranger
from bayesirl.models.neural import (
    CNN,
    GP,
    MLP,
    TRUNKS,
    GaussianReward,
    Linear,
    Quadratic,
    Smooth,
    Steps,
)
from bayesirl.models.preferences import Likelihood, gr_irl
from bayesirl.models.process import MOST_HINGES
from bayesirl.models.reward_network import RewardNetwork

log = logging.getLogger(__name__)

# With fewer rankings than this on either side of the split, there is no training to be had.
LEAST_RANKINGS = 5
# Training finds a joint mode, where a learned β would shrink every γ; it is learned afterwards.
TRAINING_BETA = 1.5
# The posterior's covariance is dense, so time grows as the cube of this.
MOST_FEATURES = 5000


def choose(
    reward: str | nn.Module | None, rankings: Rankings, preset: str | None, trains: bool
) -> tuple[nn.Module, Encoder]:
    """The trunk that was asked for, or the default one, and the encoding of its inputs."""
    if not isinstance(reward, str | nn.Module | None):
        raise InputError(
            f"reward must be one of {', '.join(TRUNKS)} or a flax.linen.Module from steps to "
            f"hidden features, not a {type(reward).__name__}"
        )
    encoder, snippets = Encoder.fit(rankings.episodes), rankings.window is not None and not preset
    if isinstance(reward, str | None):
        # An MLP learns to tell a few episodes apart by their quirks, which a policy then exploits.
        default = "cnn" if encoder.frame else "mlp" if trains else "smooth"
        default = "gp" if snippets and not trains else default
        check_choice("reward", name := reward or default, TRUNKS)
        reward = MLP((256, 256), "relu") if preset and name == "mlp" else TRUNKS[name]()
        if name == "quadratic":
            # Only actions are bounded. A state's square could pay without limit for extremes.
            actions = set(rankings.episodes.actions)
            reward = Quadratic(tuple(i for i, x in enumerate(encoder.amounts) if x in actions))
    if isinstance(reward, Quadratic | Smooth) and encoder.frame:
        raise InputError(f"a {type(reward).__name__.lower()} reward needs features, not frames")
    if isinstance(reward, Smooth | GP) and trains:
        raise InputError(
            f"a {type(reward).__name__.lower()} reward is not trained, so it cannot have "
            "`training`, a point estimate or the paper's preset; choose mlp"
        )
    if isinstance(reward, CNN) and not encoder.frame:
        raise InputError("a CNN needs episodes whose observations are frames")
    # With nothing else that varies, only an episode's length can matter.
    return reward if encoder.frame or encoder.names else Linear(), encoder


def check_size(
    rankings: Rankings, encoder: Encoder, trunk: nn.Module, raters: int, draws: int
) -> None:
    """Refuse at once what would not end, or not fit in memory."""
    pixels = int(np.prod(encoder.frame)) if encoder.frame and isinstance(trunk, Linear) else 0
    if (features := len(encoder.names) + pixels) > MOST_FEATURES:
        raise InputError(
            f"there are {features:,} features, and the limit is {MOST_FEATURES:,}; keep fewer, or "
            "their leading principal components"
        )
    weights = features + (features + MOST_HINGES) * isinstance(trunk, GP) + 2 * Smooth.waves
    items = min(len(rankings.episode), len(rankings.episodes) if rankings.window is None else 2**62)
    refuse_beyond_memory(
        {
            "keep fewer features": 7e8 + 80 * weights**2 + 40 * weights * items,
            "fit a sample of the rankings": 25 * len(rankings) * min(weights, 700),
            "lower --draws": draws * (25 * weights + 12 * len(rankings) + 25 * raters),
        }
    )


def prepare(
    layer: LastLayer,
    trunk: nn.Module,
    encoder: Encoder,
    likelihood: Likelihood,
    settings: Training | None,
    whole: bool,
    seed: int,
) -> tuple[RewardNetwork, Trained]:
    """The network, with any hidden layers trained, and its heads too if the `whole` is wanted."""
    if isinstance(trunk, Smooth):
        return RewardNetwork.linear(encoder, layer.length), Trained()
    module = GaussianReward(trunk, layer.length)
    if isinstance(trunk, Linear | Quadratic) and not whole and not encoder.frame:
        if settings:
            log.warning("`training` is not used, since this reward has no hidden layers to train")
        squares = len(getattr(trunk, "squared", ()))
        return RewardNetwork.untrained(module, encoder, squares), Trained()

    rng, settings, raters = np.random.default_rng(seed), settings or Training(), layer.raters
    example = Steps(*encoder(layer.rankings.episodes, np.zeros(1, int)))
    start = {"network": brief_jit(module.init)(jax.random.key(seed), example)}
    fitted, held = split_by_episode(_to_train_on(layer, encoder), settings.held_out, rng)
    if min(len(fitted), len(held)) < LEAST_RANKINGS:
        if whole:
            raise InputError("there are too few rankings to train on; use the default settings")
        log.warning("there are too few rankings to hold some out, so only the last layer is fitted")
        return RewardNetwork(module, start["network"], encoder), Trained()
    ties = layer.rankings.has_ties
    start |= {"threshold": np.float64(-0.5)} if ties else {}
    start |= dict.fromkeys(("tau", "gamma"), np.full(len(raters), -1.0)) if len(raters) else {}
    model = partial(
        gr_irl,
        reward=module,
        likelihood=likelihood,
        ties=ties,
        raters=len(raters),
        beta=TRAINING_BETA,
    )
    trained = train(
        model, start, Arranger(fitted, raters), Arranger(held, raters), encoder, settings, rng
    )
    trained = replace(trained, sites=trained.sites | {"beta": TRAINING_BETA})
    return RewardNetwork(module, trained.weights, encoder), trained


def _to_train_on(layer: LastLayer, encoder: Encoder) -> Rankings:
    """The rankings with weights that average 1, and with each rater as a linear reward finds them.

    Training knows no contrary raters, so their rankings are turned over for it.
    """
    rankings, weight = layer.rankings, layer.rankings.weights
    if len(layer.raters) and (encoder.names or layer.lengths_differ):
        linear = RewardNetwork.linear(encoder, layer.length)
        basis = linear.basis(rankings.episodes, layer.spans, layer.lengths_differ)
        mode = consensus(
            layer, layer.items(basis), Prior.shared(basis.shape[1], layer.length, None)
        )
        weight[layer.layout.ranking] = mode.items.slots.weight
        contrary = mode.derivatives.raters.p_contrary > 0.5  # type: ignore[union-attr]
        turned = contrary[layer.raters.get_indexer(rankings.raters)][rankings.ranking]
        rankings = replace(rankings, rank=np.where(turned, -rankings.rank, rankings.rank))
    return replace(rankings, weight=weight / weight.mean())
