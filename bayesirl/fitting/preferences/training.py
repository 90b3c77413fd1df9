"""Training a reward network with Optax, stopped on rankings of episodes that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.infer.util import constrain_fn, potential_energy

from bayesirl.data.encoder import Encoder
from bayesirl.data.rankings import Rankings
from bayesirl.errors import InputError
from bayesirl.models import batches
from bayesirl.models.batches import Arranger
from bayesirl.models.preferences import Batch
from bayesirl.progress import progress

CHECK_EVERY = 10
# A smaller gain in validation log-probability per ranking is not progress.
LEAST_GAIN = 1e-3


@dataclass(frozen=True)
class Training:
    """How to train the network.

    Attributes:
        learning_rate: AdamW's.
        weight_decay: AdamW's.
        held_out: The share of episodes that is kept for validation.
        patience: Training stops after this many updates without progress on those.
        updates: The most that are made. A fit that is still improving then has not converged.
    """

    learning_rate: float = 1e-2
    weight_decay: float = 0.3
    held_out: float = 0.1
    patience: int = 150
    updates: int = 10_000

    def __post_init__(self) -> None:
        if not (
            self.learning_rate > 0 <= self.weight_decay and 0 < self.held_out < 1 <= self.updates
        ):
            raise InputError(f"these training settings are out of range: {self}")


@dataclass(frozen=True)
class Trained:
    """The best weights and other sites, and the validation log-probability at each check."""

    weights: Any = None
    sites: dict[str, Any] = field(default_factory=dict)
    validation: list[float] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    settings: Training | None = None


def split_by_episode(
    rankings: Rankings, held_out: float, rng: np.random.Generator
) -> tuple[Rankings, Rankings]:
    """Rankings to train on, which leave some episodes out, and those that name one of these."""
    ranked = np.unique(rankings.episode)
    held = np.zeros(len(rankings.episodes), bool)
    held[rng.choice(ranked, int(np.ceil(held_out * len(ranked))), replace=False)] = True
    return rankings.among(~held), rankings.take(np.unique(rankings.ranking[held[rankings.episode]]))


def train(
    model: Callable[..., None],
    start: dict[str, Any],
    fitted: Arranger,
    validation: Arranger,
    encoder: Encoder,
    settings: Training,
    rng: np.random.Generator,
) -> Trained:
    """Climb the log density of `model(batch, ranks, total=...)` from unconstrained values."""
    total = len(fitted.rankings)
    import optax  # It is slow to import.

    adam = optax.adamw(settings.learning_rate, weight_decay=settings.weight_decay)
    # The few sites outside the network have farther to go, and have priors of their own.
    optimiser = optax.multi_transform(
        {"network": adam, "other": optax.adam(0.05)},
        {name: "network" if name == "network" else "other" for name in start},
    )

    def with_weights(values: dict[str, Any]) -> tuple[Callable[..., None], dict[str, Array]]:
        others = {name: value for name, value in values.items() if name != "network"}
        return handlers.substitute(model, {"network": values["network"]}), others

    @jax.jit
    def update(values: Any, state: Any, batch: Batch, ranks: Array) -> tuple[Any, Any]:
        def loss(values: dict[str, Any]) -> Array:
            weighted, others = with_weights(values)
            return potential_energy(weighted, (batch, ranks), {"total": total}, others) / total

        changes, state = optimiser.update(jax.grad(loss)(values), state, values)
        return optax.apply_updates(values, changes), state

    @jax.jit
    def check(values: Any, batch: Batch, ranks: Array) -> tuple[Array, dict[str, Array]]:
        weighted, others = with_weights(values)
        sites = constrain_fn(weighted, (batch, ranks), {}, others, return_deterministic=True)
        trace = handlers.trace(handlers.substitute(weighted, sites)).get_trace(batch, ranks)
        return trace["ranks"]["fn"].log_prob(ranks).sum() / jnp.sum(batch.slots.weight), sites

    budget = batches.step_budget(encoder)
    layout = validation.sample(validation.share_within(6 * budget, rng), rng)
    held = jax.device_put((batches.make_batch(validation.rankings, encoder, layout), layout.ranks))
    values, state = start, jax.jit(optimiser.init)(start)
    history: list[float] = []
    last_progress, to_beat = 0, -np.inf
    with progress("training", unit="update") as bar:
        for done, (batch, ranks) in enumerate(batches.minibatches(fitted, encoder, rng)):
            if done % CHECK_EVERY == 0 or done == settings.updates:
                score, sites = check(values, *held)
                if not history or score > max(history):
                    best = values["network"], sites
                history.append(float(score))
                if score > to_beat:
                    last_progress, to_beat = done, history[-1] + LEAST_GAIN
                stalled = done - last_progress >= settings.patience
                if stalled or done == settings.updates or np.isnan(history[-1]):
                    break
            values, state = update(values, state, batch, ranks)
            bar.update()
    level = stalled and not np.isnan(history[-1])
    problems = [] if level else ["training ended before its validation score levelled off"]
    return Trained(*best, history, problems, settings)
