"""Fit GR-IRL and T-REX to rankings."""

import logging
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from typing import Any, Literal

import flax.linen as nn
import numpy as np
import xarray as xr

from bayesirl.compiling import tracing
from bayesirl.data.implied_pairs import pair_accuracy
from bayesirl.data.read_episodes import read_episodes
from bayesirl.data.read_rankings import read_rankings
from bayesirl.errors import InputError, check_choice, check_prior_sd, check_sampling
from bayesirl.fitting.preferences import head, process, records, structure, trunks, wild
from bayesirl.fitting.preferences import raters as votes
from bayesirl.fitting.preferences.dependence import LEAST_DISPERSION
from bayesirl.fitting.preferences.forms import even_steps
from bayesirl.fitting.preferences.last_layer import LastLayer, Prior
from bayesirl.fitting.preferences.training import Trained, Training
from bayesirl.forking import exclusive
from bayesirl.models.comparisons import Comparisons
from bayesirl.models.neural import GP, TRUNKS, Smooth
from bayesirl.models.preferences import Likelihood
from bayesirl.models.process import process_network
from bayesirl.models.reward_network import centre_of, centred
from bayesirl.runs import rank_model, ranking_tables
from bayesirl.runs.posterior_tree import params_group
from bayesirl.runs.rank_run import RankRun

log = logging.getLogger(__name__)

# As good as flat, and it keeps directions that no ranking touches finite.
FLAT = 1e3


@exclusive
def fit_ranks(
    episodes: Any,
    rankings: Any,
    *,
    model: Literal["gr-irl", "t-rex"] = "gr-irl",
    reward: Literal["smooth", "linear", "quadratic", "gp", "mlp", "cnn"] | nn.Module | None = None,
    inference: Literal["laplace", "nuts", "point"] | None = None,
    preset: Literal["paper"] | None = None,
    raters: bool | Callable[[], Any] = True,
    prior_sd: float | None = None,
    training: Training | None = None,
    start: RankRun | None = None,
    draws: int = 1000,
    seed: int = 0,
) -> RankRun:
    """Learn a reward from rankings of episodes, and how far to trust each rater.

    Args:
        episodes: From `read_episodes`, or anything that it reads.
        rankings: From `read_rankings`, or anything that it reads.
        model: GR-IRL, or T-REX, which has no noise.
        reward: The trunk of the network. The default is `smooth`, which is linear unless the
            rankings show a curve; but `gp` for snippets, which is the one to train a policy on;
            `cnn` for whole episodes of frames; and `mlp` with a point estimate or `training`.
        inference: For the last layer, as for `fit`; or `point` to keep the trained weights as they
            are.
        preset: `paper` ranks by Σ(μ + σ²/2), and defaults to a point estimate on two layers of 256.
        raters: Whether to give raters, if the rankings name several, reliabilities of their own.
            A function samples any sites that it needs, and returns another prior on their |γ|.
        prior_sd: Of the last layer's weights; `inf` is flat. By default it is set by maximising
            the marginal likelihood.
        training: Settings for the training of hidden layers, or of a point estimate.
        start: An earlier run, whose reward is where the search for the last layer begins.
        draws: How many posterior draws to keep. NUTS takes more if its diagnostics need them.
        seed: The same seed gives the same run.

    Raises:
        InputError: For unusable input. A fit that does not converge warns instead, and says so in
            `converged` and in its files.
    """
    check_choice("model", model, ("gr-irl", "t-rex"))
    check_choice("preset", preset, ("paper", None))
    check_choice("inference", inference, ("laplace", "nuts", "point", None))
    check_sampling(draws, seed)
    check_prior_sd(prior_sd, inference, preset)
    inference = inference or ("point" if preset else None)
    likelihood: Likelihood = "t-rex" if model == "t-rex" else "published" if preset else "expected"
    trains = inference == "point" or likelihood == "published"
    rankings = read_rankings(rankings, read_episodes(episodes))
    trunk, encoder = trunks.choose(reward, rankings, preset, trains or training is not None)
    comparisons, own = Comparisons.of(rankings, bool(raters)), raters if callable(raters) else None
    rated = comparisons.raters
    trunks.check_size(rankings, encoder, trunk, len(rated), draws)
    layer, prior_sd = LastLayer(comparisons, own), prior_sd and min(prior_sd, FLAT)
    if not (encoder.names or encoder.frame or layer.lengths_differ):
        raise InputError(
            "the episodes differ in no feature, nor in length, so nothing can be learned"
        )
    log.info("features: %s", _listed(["(frames)"] * bool(encoder.frame) + encoder.names))

    with tracing(own is not None):
        encoder, wider, notes = wild.screen(layer, encoder, isinstance(trunk, GP))
        if start:
            earlier = start.network.sums(rankings.episodes, layer.spans)
            layer.guess = start.head.moments(earlier)[:, 0]
        part, trained = None, Trained()
        if isinstance(trunk, GP):
            network, part = process_network(
                encoder, rankings.episodes, even_steps(layer), layer.length
            )
        else:
            network, trained = trunks.prepare(
                layer, trunk, encoder, likelihood, training, trains, seed
            )
        sums = network.sums(rankings.episodes, layer.spans)
        centre = centre_of(sums, layer.lengths_differ)
        items = layer.items(centred(sums, centre))
        evidence: dict[str, float] = {}
        split: list[str] = []
        noise_terms = None
        if likelihood == "published":
            items = items._replace(offset=np.maximum(sums[:, -1], 0) / 2)
        if inference == "point":
            variance = np.maximum(sums[:, -1], 0) if likelihood == "expected" else None
            slopes, constant = network.module.mean_head(network.weights)
            weights = np.append(slopes, constant + slopes @ centre[: len(slopes)])[: len(centre)]
            estimate = head.point(layer, items._replace(variance=variance), weights, trained.sites)
            shares = np.ones(len(rated))
        else:
            prior = Prior.shared(len(centre), layer.length, prior_sd)
            if part is not None:
                prior = process.shared_prior(part, len(centre), layer.length, prior_sd)
            hidden = sums.shape[1] - 2 - len(encoder.names)
            for name, factor in {} if prior_sd else wider.items():
                prior.sd[hidden + encoder.names.index(name)] *= factor
            form, evidence = structure.select(
                layer,
                network,
                items,
                prior,
                isinstance(trunk, Smooth),
                likelihood == "expected",
                part,
            )
            if likelihood == "expected" and form.mode.items.variance is None:
                likelihood = "t-rex"
            if form.network is not network:
                sums = form.network.sums(rankings.episodes, layer.spans)
            layer, network, noise_terms = form.layer, form.network, form.noise_terms
            shares = votes.shares(layer, form.mode)
            estimate = head.infer(layer, form.mode, inference, draws, seed)
            split = votes.unknown_sign(form.mode.derivatives.raters, rated)
        features = records.features(layer, network, sums).assign(
            rank_model.to_keep(estimate.items, noise_terms)
        )
        tree = head.head_tree(layer, estimate, features, seed)
    tree["network"] = params_group(network.weights)
    tree["training"] = xr.Dataset({"validation_log_prob": ("check", trained.validation)})
    tables = ranking_tables.to_tables(rankings) | ranking_tables.step_tables(rankings.episodes)
    tables |= {"raters": votes.rater_table(tree, shares)} if len(rated) else {}
    notes += votes.dissenters(tables["raters"]) if len(rated) and not split else []
    if layer.discount > LEAST_DISPERSION:
        notes.append(
            "Episodes win and lose more consistently than this reward of their features explains, "
            f"so {layer.discount:.1f} rankings count as one, and the intervals are wider for it."
        )
    for note in notes:
        log.warning(note)

    may_curve, trunk = isinstance(trunk, Smooth), network.module.trunk
    built_in = {cls: name for name, cls in TRUNKS.items()}.get(type(trunk))
    options = [field.name for field in fields(trunk) if field.name not in ("parent", "name")]
    by_length = pair_accuracy(rankings, np.diff(rankings.spans)[:, 0].astype(float))
    value = layer.by_item(estimate.items.basis @ estimate.mean + estimate.items.offset)
    if len(rated):
        # A contrary rater's rankings are read in reverse, and so are right when they are reversed.
        contrary = tables["raters"]["p_contrary"].reindex(rankings.raters).to_numpy() > 0.5
        value = np.where(contrary[rankings.ranking], -value, value)
    info = {
        "kind": "ranks",
        "settings": {
            "model": model,
            "inference": estimate.posterior.method,
            "asked": {
                "inference": inference,
                "smooth": may_curve,
                "raters": own is None and bool(raters),
                "own_rater_prior": own is not None,
            },
            "preset": preset,
            "likelihood": likelihood,
            "reward": built_in or f"{type(trunk).__module__}.{type(trunk).__name__}",
            "trunk": {name: getattr(trunk, name) for name in options} if built_in else None,
            "prior_sd": prior_sd,
            "training": asdict(trained.settings) if trained.settings else None,
        },
        "seed": seed,
        "scales": {} if inference == "point" else {"weight_sd": estimate.items.prior_sd[-1]},
        "log_bayes_factors": evidence,
        "may_curve": may_curve and "curves" in evidence and not isinstance(trunk, Smooth),
        "dispersion": layer.discount,
        "notes": notes,
        "shared_labels": rankings.label is not None,
        "snippets": rankings.window is not None,
        "encoder": asdict(network.encoder),
        "length": layer.length,
        "longer_wins": -1 if by_length is not None and by_length < 0.5 else 1,
        "fitted": {
            "accuracy": pair_accuracy(rankings, value),
            "length_only_accuracy": None if by_length is None else max(by_length, 1 - by_length),
        },
    }
    records.add_findings(RankRun(tree, info, tables, given=network), layer, sums)
    best = {"validation_log_prob": max(trained.validation, default=None)}
    posterior = estimate.posterior
    problems = trained.problems + split + posterior.problems
    posterior = replace(posterior, problems=problems, diagnostics=posterior.diagnostics | best)
    return replace(
        RankRun.create(tree, tables, posterior, **info), given=network, steps=rankings.episodes
    )


def _listed(names: list[str], most: int = 40) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "none but the length") + more
