"""Runs fitted to rankings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import xarray as xr
from flax.traverse_util import unflatten_dict
from jax import Array

from bayesirl.data.encoder import Encoder
from bayesirl.data.episodes import Episodes, ranges
from bayesirl.data.implied_pairs import pair_accuracy
from bayesirl.data.rankings import Rankings
from bayesirl.data.read_episodes import read_episodes
from bayesirl.data.read_rankings import read_rankings
from bayesirl.decisions import pairs
from bayesirl.decisions.risk import cvar
from bayesirl.errors import InputError, check_risk
from bayesirl.inference.target import Call
from bayesirl.models.batches import Arranger
from bayesirl.models.neural import TRUNKS, GaussianReward
from bayesirl.models.preferences import returns
from bayesirl.models.ranked import Ranked
from bayesirl.models.reward_network import Belief, Head, Reference, RewardNetwork
from bayesirl.runs import rank_checks, rank_model, ranking_tables
from bayesirl.runs.effects import scale_table
from bayesirl.runs.run import Run

EVALUATION_DRAWS = 200


@dataclass(frozen=True, eq=False, repr=False)
class RankRun(Run):
    """A fit of GR-IRL or T-REX.

    Attributes:
        given: The network, if it is at hand and need not be rebuilt from the tree.
        steps: The episodes that were fitted, if they are at hand.
    """

    given: RewardNetwork | None = None
    steps: Episodes | None = None

    @cached_property
    def rankings(self) -> Rankings:
        """Those that were fitted. Their episodes have no features unless the run `has_steps`."""
        ids = list(self.tables["episodes"].index)
        episodes = self.steps or ranking_tables.episodes_from(self.tables, ids)
        return ranking_tables.from_tables(self.tables, episodes)

    @property
    def has_steps(self) -> bool:
        return self.steps is not None or "values" in self.tables

    def with_episodes(self, episodes: Any) -> RankRun:
        """This run, given back episodes that were too large for its folder, or had frames."""
        episodes, ids = read_episodes(episodes), self.tables["episodes"].index
        if ((positions := pd.Index(episodes.ids).get_indexer(ids)) < 0).any():
            raise InputError(f"the episodes lack {ids[positions.argmin()]!r}, which was fitted")
        episodes = Encoder(**self.info["encoder"]).checked(episodes)
        return replace(self, steps=episodes.take(positions))

    def check_steps(self, purpose: str) -> None:
        if self.info["snippets"] and "start" not in self.tables["items"]:
            raise InputError(f"{purpose} needs the snippets, which this run lacks; fit it again")
        if not self.has_steps:
            raise InputError(
                f"{purpose} needs the episodes, which this run does not hold; give them back with "
                "--episodes, or with `run.with_episodes(...)`"
            )

    def with_model(  # type: ignore[override]
        self, *, raters: Callable[[], Any] | None = None
    ) -> Self:
        """This run, given back its own prior on `raters`. See `with_trunk` for its own module."""
        self.check_steps("the model")
        if (raters is None) == self._own_raters:
            raise InputError(f"this run had {'a' if self._own_raters else 'no'} prior of your own")
        call = rank_model.rebuilt(self.tree, self.info, self.rankings, self.network, raters)
        return replace(self, call=call)

    @property
    def _own_raters(self) -> bool:
        return bool(self.info["settings"]["asked"].get("own_rater_prior"))

    @property
    def needs_code(self) -> bool:
        return self._own_raters or self.info["settings"]["reward"] not in TRUNKS

    def model_call(self, purpose: str) -> Call:
        if self.call is None and not self._own_raters:
            self.check_steps(purpose)
            return self.with_model().model_call(purpose)
        return super().model_call(purpose)

    def _unknown_prior(self) -> str:
        return rank_model.unknown_prior(self.tree, self.info)

    def _ranked(self, call: Call) -> list[Rankings]:
        return [self.rankings]

    def terms(self) -> dict[str, pd.DataFrame]:
        return {"ranks": self.rankings.terms}

    def predicted_pairs(self, rankings: Rankings) -> pd.DataFrame:
        return rank_checks.predicted_pairs(self._belief, self.tree["posterior"], rankings)

    @property
    def _belief(self) -> Belief:
        threshold = float(np.mean(self.tree["posterior"].dataset.get("threshold", 0.0)))
        return Belief(self.network, self.head, self.info["settings"]["likelihood"], threshold)

    @property
    def returns(self) -> pd.DataFrame:
        """`score` of the episodes that were fitted."""
        return self.tables["episodes"].copy()

    @property
    def best_positions(self) -> np.ndarray:
        """Among the fitted episodes, those of the best quarter that were ranked, by this reward."""
        ranked = np.unique(self.tables["items"]["episode"])
        order = np.argsort(-self.tables["episodes"]["mean"].to_numpy()[ranked], kind="stable")
        return ranked[order[: -(-len(ranked) // 4)]]

    @property
    def reference(self) -> Reference:
        """Before format 6, the mean fitted item stands for the best episodes."""
        self.check_posterior("pessimism")
        head, length = self.tree["head"].dataset, self.info.get("reference_length")
        constant, length = head["feature"].values == "(per step)", length or self.info["length"]
        basis = head["reference"].values if "reference" in head else constant * length
        return Reference(basis, length, bool(constant[-1]), self.returns["mean"].std(ddof=0))

    @property
    def raters(self) -> pd.DataFrame:
        """Each rater's `reliability`, E[max(α, 0)], and `p_contrary`, the chance that α < 0.

        `weight` is under 1 for a busy rater whose taste differs from the others'. `threshold` is
        each one's readiness to call a tie, if they differ in that.
        """
        if "raters" not in self.tables:
            raise InputError("this run has no raters")
        return self.tables["raters"].copy()

    @property
    def effects(self) -> pd.DataFrame:
        """The weight of each feature: for a smooth reward, its slope on average over the steps.

        Beside trained hidden layers it means little, and is left out. So it does beside the waves
        of `gp`, which keeps only the reward's constant.
        """
        effects = super().effects.iloc[: 0 if self.has_hidden_layers else None]
        if self.info["settings"]["reward"] == "gp":
            return effects[effects.index == "weight: (per step)"]
        return effects[~effects.index.astype("str").str.startswith("weight: (hidden ")]

    def feature_scales(self, episodes: Episodes | None = None) -> pd.DataFrame:
        """An indicator's sd is known only from the `episodes` that were fitted."""
        if "feature_scales" in self.tables:
            return self.tables["feature_scales"].copy()
        encoder = Encoder(**self.info["encoder"])
        rows = [(name, sd, 1.0) for name, (_, sd) in encoder.amounts.items()]
        # A square is of the distance from the mean, and is standardised as a Gaussian's would be.
        rows += [(f"({name})²", 2**0.5 * sd**2, 1.0) for name, sd, _ in rows]
        rows += [("(per step)", 1.0, np.nan)]
        for name, levels in encoder.codes.items():
            share = np.full(len(levels), np.nan)
            if episodes is not None:
                column = episodes.features[:, list(episodes.names).index(name)]
                share = np.unique(column, return_counts=True)[1] / len(column)
            spread = zip(levels, np.sqrt(share * (1 - share)), strict=True)
            rows += [(f"{name}={level:.0f}", 1.0, sd) for level, sd in spread]
        known = set(self.tree["head"].dataset["feature"].values)
        return scale_table([("feature", *row) for row in rows if row[0] in known])

    def misfits(self) -> list[str] | None:
        return rank_checks.misfits(self.info, self.tables.get("calibration"))

    @property
    def has_hidden_layers(self) -> bool:
        return self.info["settings"]["reward"] not in ("linear", "quadratic", "smooth", "gp")

    def with_trunk(self, trunk: nn.Module) -> RankRun:
        """This run, given back the user's own module, whose code a folder does not hold."""
        return replace(self, given=self._network_on(trunk))

    def score(self, episodes: Any, per_step: bool = False) -> pd.DataFrame:
        """The `mean`, `noise_sd` and `posterior_sd` of each episode's return, or step's reward.

        Noise is how inconsistently such steps are ranked. Posterior uncertainty is how little is
        known of their mean, and is missing for a point estimate.
        """
        episodes = read_episodes(episodes)
        if per_step:
            chunks = self.network.per_step(episodes, np.arange(episodes.first_step[-1]))
            step = ranges(0 * episodes.lengths, episodes.lengths)
            index = pd.MultiIndex.from_arrays([np.repeat(episodes.ids, episodes.lengths), step])
        else:
            chunks = iter([self.network.sums(episodes, episodes.spans)])
            index = pd.Index(episodes.ids, dtype="str")
        values = np.concatenate([self.head.moments(chunk) for chunk in chunks])
        index.names = ["episode", "step"][: index.nlevels]
        return pd.DataFrame(values, index, ["mean", "noise_sd", "posterior_sd"])

    def evaluate(self, episodes: Any, rankings: Any, label_one: Any = None) -> dict[str, Any]:
        """How well the run predicts some rankings.

        `accuracy` is over all the untied pairs that they imply, beside that of a rule that knows
        only lengths. `log_prob` is the mean per ranking, with a tie an outcome of its own.
        """
        rankings = read_rankings(rankings, read_episodes(episodes), label_one=label_one)
        sums = self.network.sums(rankings.episodes, rankings.spans)
        log_prob = float(self._log_prob(rankings, sums).mean())
        return self._accuracy(rankings, sums) | {"log_prob": log_prob, "rankings": len(rankings)}

    def accuracy(self, rankings: Rankings) -> dict[str, Any]:
        """The two accuracies of `evaluate`, which are quick to find."""
        return self._accuracy(rankings, self.network.sums(rankings.episodes, rankings.spans))

    def _accuracy(self, rankings: Rankings, sums: np.ndarray) -> dict[str, Any]:
        mean, noise, _ = self.head.moments(sums).T
        ranked_by = returns(mean, noise**2, self.info["settings"]["likelihood"])[0]
        return {
            "accuracy": pair_accuracy(rankings, np.asarray(ranked_by)),
            "length_only_accuracy": pair_accuracy(rankings, self.info["longer_wins"] * sums[:, -2]),
        }

    def calibration(self, episodes: Any, rankings: Any, bins: int = 10) -> pd.DataFrame:
        """Do favourites win as often as the run says? A tie is not a win.

        The `pairs` within some rankings are binned by the `stated` probability that the favourite
        wins. `observed` is the share that did, and `se` its standard error if the run is right.
        """
        rankings = read_rankings(rankings, read_episodes(episodes))
        return rank_checks.calibration(self.predicted_pairs(rankings), bins)

    def suggest(
        self, episodes: Any, count: int = 10, among: Any = None, seed: int = 0
    ) -> pd.DataFrame:
        """The pairs of these episodes that are most worth asking about next, the best first.

        `gain` is the share of the posterior variance of these episodes' returns that its answer
        should remove, given those above it. Pairs that noise would decide, or whose winner is
        plain, have little. `p_first` is about the chance that `first` wins.

        Args:
            among: A table `first,second` of the pairs that can be asked; by default any. Those
                that the run was fitted to are left out.
        """
        self.check_posterior("suggesting pairs")
        known = self._belief, self.rankings, bool(self.info.get("may_curve"))
        return pairs.suggest(*known, read_episodes(episodes), count, among, seed)

    def policy_value(self, episodes: Any, risk: float = 0.95, seed: int = 0) -> dict[str, float]:
        """The expected return of the policy that made these episodes, without the true reward.

        Gives its posterior `mean` and `sd`, the bound `var` that it exceeds with probability
        `risk`, and `cvar`, its mean below that. Each draw of the reward reweights the episodes
        (Rubin's Bayesian bootstrap), so that having few of them loosens the bounds too.
        """
        check_risk(risk)
        self.check_posterior("a policy's value")
        episodes = read_episodes(episodes)
        basis, _ = self.head.split(self.network.sums(episodes, episodes.spans))
        weights = np.reshape(self.tree["posterior"].dataset["weight"].values, (-1, basis.shape[1]))
        shares = np.random.default_rng(seed).dirichlet(np.ones(len(episodes)), len(weights))
        values = np.vecdot(shares @ basis, weights)
        return {
            "mean": float(values.mean()),
            "sd": float(values.std()),
            "var": float(np.quantile(values, 1 - risk)),
            "cvar": cvar(values, risk),
        }

    def check_posterior(self, purpose: str) -> None:
        if self.info["settings"]["inference"] == "point":
            raise InputError(f"{purpose} needs a posterior; fit with laplace or nuts inference")

    def log_prob(self, rankings: Rankings) -> pd.Series:
        """The log-probability of each ranking, averaged over the posterior."""
        return self._log_prob(rankings, self.network.sums(rankings.episodes, rankings.spans))

    def _log_prob(self, rankings: Rankings, sums: np.ndarray) -> pd.Series:
        rankings.check_sizes()
        layout = Arranger(rankings).layout()
        slots = np.zeros((len(layout.ranks), sums.shape[1]))
        slots[layout.ranks > 0] = sums[layout.item]
        basis, variance = self.head.split(slots)
        draws = (
            self.tree["posterior"].to_dataset().stack(sample=("chain", "draw"), create_index=False)
        )
        draws = draws.isel(
            sample=slice(None, None, max(draws.sizes["sample"] // EVALUATION_DRAWS, 1))
        )
        size, rare = draws.sizes["sample"], None
        if "threshold" not in draws and rankings.has_ties:
            rare = rank_checks.rare_ties(len(self.tables["rankings"]))

        @jax.jit
        def one(weight: Array, threshold: Array | None, alpha: Array, basis: Array) -> Array:
            moments = returns(basis @ weight, variance, self.info["settings"]["likelihood"])
            ranked = Ranked(layout.slots, *moments, threshold, alpha)
            ranked.list_draws *= 4
            return ranked.given(alpha, layout.ranks)  # type: ignore[arg-type]

        total = np.full(len(rankings), -np.inf)
        with jax.enable_x64():
            weights, on_device = draws["weight"].values.T.astype(float), jax.device_put(basis)
            raters = np.take(rankings.raters or [""] * len(rankings), layout.ranking)
            own = "rater_threshold" if "rater_threshold" in draws else "threshold"
            alphas = _by_ranking(draws, "rater_alpha", raters, 1.0)
            thresholds = _by_ranking(draws, own, raters, rare)
            for weight, threshold, alpha in zip(weights, thresholds, alphas, strict=True):
                found = one(weight, threshold, alpha, on_device)
                total[layout.ranking] = np.logaddexp(total[layout.ranking], found)
        return pd.Series(
            total - np.log(size), pd.Index(rankings.ids, name="ranking"), name="log_prob"
        )

    @cached_property
    def network(self) -> RewardNetwork:
        return self.given or self._network_on(self._built_in_trunk())

    @cached_property
    def head(self) -> Head:
        centre, mean, covariance = (
            self.tree["head"].dataset[name].values for name in Head._fields[:3]
        )
        return Head(centre, mean, covariance, self.info["settings"]["likelihood"] != "t-rex")

    def _network_on(self, trunk: nn.Module) -> RewardNetwork:
        stored = self.tree["network"].data_vars
        weights = unflatten_dict(
            {array.attrs["path"]: array.values for array in stored.values()}, "/"
        )
        module = GaussianReward(trunk, self.info["length"])
        return RewardNetwork(module, weights, Encoder(**self.info["encoder"]))

    def outputs(self) -> dict[str, pd.DataFrame]:
        return {name: self.tables[name] for name in ("episodes", "raters") if name in self.tables}

    def report(self) -> str:
        from bayesirl.report.page import ranks_report  # Matplotlib is slow to import.

        return ranks_report(self)

    def _built_in_trunk(self) -> nn.Module:
        settings = self.info["settings"]
        if settings["reward"] not in TRUNKS:
            raise InputError(
                f"this run used your own module, {settings['reward']}; in Python, pass it to "
                "`load(path).with_trunk(module)`"
            )
        options = {k: tuple(v) if isinstance(v, list) else v for k, v in settings["trunk"].items()}
        return TRUNKS[settings["reward"]](**options)


def _by_ranking(draws: xr.Dataset, name: str, raters: np.ndarray, default: Any) -> Iterable[Any]:
    """Each draw of a variable, for these raters. One who is not known is each known one in turn."""
    if name not in draws:
        return [default] * draws.sizes["sample"]
    values = draws[name].values.T.astype(float)
    if values.ndim == 1:
        return values
    known = draws.indexes["rater"].get_indexer(raters)
    return (row[np.where(known < 0, i % len(row), known)] for i, row in enumerate(values))
