"""The steps of the control experiment. Each writes one folder, from those of earlier steps."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gymnasium.vector import VectorEnv

from bayesirl.data.episodes import Episodes, Recording
from bayesirl.data.minari import write_minari
from bayesirl.data.rankings import Rankings
from bayesirl.data.read_episodes import read_episodes
from bayesirl.envs.tasks import make_task
from bayesirl.errors import ConvergenceWarning
from bayesirl.experiments.summary import read_result, write_result
from bayesirl.fitting.fit_ranks import fit_ranks
from bayesirl.fitting.preferences.training import Training
from bayesirl.rl.cloning import clone_policy
from bayesirl.rl.learner import Learned, train_policy
from bayesirl.rl.policy import Policy
from bayesirl.rl.presets import settings_for
from bayesirl.rl.recording import record
from bayesirl.rl.wrappers import VectorLearnedReward
from bayesirl.runs.field import reward_field
from bayesirl.runs.rank_run import RankRun

# Demonstrations come from this many ranks, in this first share of training.
RANKS, EARLY = 12, 0.3
# Each rank gives this many episodes to fit, and this many to test on.
FITTED, HELD_OUT = 4, 2
# Later checkpoints, and their episodes, are there to be better than the demonstrations.
LATER, LATER_EPISODES = 8, 3
# For a policy from elsewhere, noise takes the place of checkpoints.
NOISE = np.geomspace(2, 0.6, RANKS), np.geomspace(0.5, 0.05, LATER)
SNIPPETS, SNIPPET_LENGTH = 5000, 50
EVALUATION_EPISODES = 16
CURVE_POINTS = 25
# A new policy starts as a clone of this best share of the demonstrations.
CLONED = 0.25
MARK = "settings.txt"


def true_reward(out: Path, *, task: str, steps: int, ram: bool, seed: int) -> None:
    """TRPO on the true reward, with its checkpoints."""
    early = np.linspace(0, EARLY * steps, RANKS)
    marks = np.append(early, np.linspace(early[-1], steps, LATER + 1)[1:]).astype(int).tolist()
    env = make_task(task)
    learned = train_policy(env, steps, settings_for(task), checkpoints=marks, ram=ram, seed=seed)
    for i, mark in enumerate(marks):
        learned.checkpoints[mark].save(out / f"checkpoint-{i:02}.npz")
    (out / MARK).write_text(f"{settings_for(task)}\n", encoding="utf-8")
    played = _finish(out, env, learned, learned.episodes["return"], seed)
    write_result(out, _outcome(played) | {"random": random_return(env, seed)})


def demonstrations(
    out: Path, trained: Path | None = None, *, task: str, seed: int, policy: Policy | None = None
) -> None:
    """Minari data sets from checkpoints, or else from a policy with more and more noise."""
    if trained:
        ladder = [Policy.load(file) for file in sorted(trained.glob("checkpoint-*.npz"))]
    elif policy:
        ladder = [policy.noisier(sd) for sd in np.concatenate(NOISE)]
    seeds = iter(np.random.default_rng([seed, 2]).integers(2**31, size=3 * len(ladder)).tolist())
    sets = {
        "fitted": (ladder[:RANKS], FITTED),
        "held-out": (ladder[:RANKS], HELD_OUT),
        "later": (ladder[RANKS:], LATER_EPISODES),
    }
    for name, (policies, each) in sets.items():
        env = make_task(task, each)
        found = [episode for p in policies for episode in record(env, p, each, next(seeds))]
        write_minari(found, env, out / name)
        ranks = pd.DataFrame({"score": np.arange(len(found)) // each})
        ranks.to_csv(out / f"{name}.csv", index_label="episode")
        if name == "fitted":
            returns = [episode.rewards.sum() for episode in found]
    write_result(out, {"mean_demonstration": np.mean(returns), "best_demonstration": max(returns)})


def _untied(episodes: Episodes, checkpoints: pd.Series, seed: int) -> Rankings:
    """Pairs from different checkpoints, as in both papers. Those from one are not known to tie."""
    pairs = Rankings.from_scores(episodes, checkpoints, seed=seed)
    return pairs.take(np.flatnonzero(pairs.rank[::2] != pairs.rank[1::2]))


def reward(out: Path, shown: Path, *, options: dict[str, Any], seed: int) -> None:
    """A fit to snippets of the demonstrations, and its scores on other episodes."""
    fitted, held, later = (read_episodes(shown / name) for name in ("fitted", "held-out", "later"))
    scores = [pd.read_csv(shown / f"{name}.csv")["score"] for name in ("fitted", "held-out")]
    snippets = _untied(fitted, scores[0], seed).snippets(SNIPPETS, SNIPPET_LENGTH, seed)
    if fitted.frames is not None and "preset" in options:
        # An update on frames takes a hundred times as long, and a CNN soon overfits.
        options = {"training": Training(1e-3, patience=40)} | options
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        run = fit_ranks(fitted, snippets, seed=seed, **options)
    run.save(out / "run")

    whole = _untied(held, scores[1], seed)
    found = run.accuracy(whole)
    cut = run.accuracy(whole.snippets(SNIPPETS // 2, SNIPPET_LENGTH, seed))
    best = read_result(shown)["best_demonstration"]
    better = run.score(later).assign(true=later.returns)
    better = better[better["true"] > best]
    field = reward_field(run, held, scores[1], seed=seed)
    field.to_csv(out / "field.csv", index=False)
    with_overlap = field.drop(columns="episode").corr("spearman")["overlap"]
    result = {
        "converged": run.converged,
        "accuracy": found["accuracy"],
        "length_only_accuracy": found["length_only_accuracy"],
        "snippet_accuracy": cut["accuracy"],
        "better_episodes": len(better),
        "correlation": better.corr(min_periods=5).loc["mean", "true"],
        "noise_overlap": with_overlap["noise_sd"],
        "posterior_overlap": with_overlap["posterior_sd"],
    }
    write_result(out, result)


def policy(
    out: Path,
    fit: Path,
    shown: Path,
    *,
    task: str,
    steps: int,
    caution: dict[str, Any],
    ram: bool,
    seed: int,
) -> None:
    """TRPO on a learned reward, from a clone of the best-ranked demonstrations, but for frames."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        run = RankRun.load(fit / "run")
    env = VectorLearnedReward(make_task(task), run, **caution)
    start = None
    if not run.network.encoder.frame:
        episodes = read_episodes(shown / "fitted")
        best = np.arange(len(episodes))[-int(np.ceil(CLONED * len(episodes))) :]
        start = clone_policy(env, episodes.take(best), seed)
    learned = train_policy(env, steps, settings_for(task), start=start, ram=ram, seed=seed)
    played = _finish(out, env.env, learned, env.true_returns, seed)
    result = _outcome(played)
    if run.info["settings"]["inference"] != "point":
        result |= {f"learned_{k}": v for k, v in run.policy_value(played, seed=seed).items()}
    write_result(out, result)


def random_return(env: VectorEnv, seed: int) -> float:
    """The mean return of each copy's first episode, under uniform actions."""
    env.reset(seed=seed)
    env.action_space.seed(seed)
    going, total = np.ones(env.num_envs, bool), 0.0
    while going.any():
        _, rewards, terminated, truncated, _ = env.step(env.action_space.sample())
        total += rewards @ going
        going &= ~(terminated | truncated)
    return total / env.num_envs


def _finish(
    out: Path, env: VectorEnv, learned: Learned, true_returns: Sequence[float], seed: int
) -> list[Recording]:
    """Save the policy and its learning curve; returns new episodes of it."""
    learned.policy.save(out / "policy.npz")
    curve = learned.episodes.assign(true_return=true_returns).astype(float)
    bins = np.ceil(CURVE_POINTS * curve["step"] / curve["step"].max())
    curve.groupby(bins.astype(int)).mean().to_csv(out / "curve.csv", index_label="point")
    return record(env, learned.policy, EVALUATION_EPISODES, seed)


def _outcome(played: list[Recording]) -> dict[str, float]:
    means = np.mean([(one.rewards.sum(), len(one.rewards)) for one in played], axis=0)
    return {"return": means[0], "length": means[1]}
