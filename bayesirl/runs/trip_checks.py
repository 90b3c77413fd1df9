"""The predictive check of a fit to trips, and what the verdict says of it.

The model chooses again at each observed decision. A set of decisions may be picked by what came
before it in the trip, but never by what came after, such as the trip's length: the choice made
there would then be known to be odd or not, and a true model would fail.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from bayesirl.compiling import brief_jit
from bayesirl.models.choices import RobustChoices
from bayesirl.models.reliability import Quadrature
from bayesirl.planning.problem import Problem
from bayesirl.runs.scoring import Scorer

# Long trips fill a sample sooner, so that its time and memory are bounded.
MOST_STEPS = 50_000
EDGES, ODD = (0.001, 0.01, 0.05, 0.2), 0.05
SETS = {
    "all": "all the choices checked",
    "after an odd one": "the choices after an odd one in the same trip",
    "first three": "the first three choices of each trip",
    "after the sixth": "the choices after a trip's sixth",
}
FIRST, LATE = 3, 6
# Each count has a 99% interval. The counts overlap, and were fitted to, so few runs fail by chance.
Z = 2.576
# Trips are noise if the rewards surely explain little of them, and may explain next to nothing.
# That is above zero, since reliabilities that are fitted to noise explain a trace of it.
LITTLE, NEXT_TO_NOTHING = 0.05, 0.01
NOISE = "The trips look like random choices"
FEWEST_TRIPS = 10  # for a standard error that can be trusted
# A trip whose choices habit alone gives a higher log-probability says nothing of the rewards.
FORCED = -0.1


class Check(NamedTuple):
    """What a check found.

    Attributes:
        counts: See `TripRun.predictive_check`.
        explained: For each trip that had a choice, McFadden's R²: 1 − its log-likelihood over that
            of an agent who has the same habits and ignores the rewards.
    """

    counts: pd.DataFrame
    explained: np.ndarray


def sample(steps: np.ndarray, trips: int, seed: int) -> np.ndarray:
    """The positions of the trips to check, given how many steps each has."""
    order = np.random.default_rng(seed).permutation(len(steps))[:trips]
    return order[: np.searchsorted(steps[order].cumsum(), MOST_STEPS) + 1]


def check(problem: Problem, scorer: Scorer, draws: int, seed: int) -> Check:
    """Count the odd choices of these trips, and those that the model would make in their place."""
    taken = problem.actions, np.arange(len(problem.trip))
    counts, by_trip, edges = [], np.zeros((2, problem.n_trips)), np.log(EDGES)
    # Judged by each draw, since the posterior mean favours the choices that it was fitted to.
    for reliable, own, blind in _draws(problem, scorer, draws, seed):
        sets = choice_sets(problem.trip, reliable[taken])
        chances = np.exp(own)
        chance = np.array([(chances * (reliable < edge)).sum(0) for edge in edges]).clip(0, 1)
        terms = reliable[taken] < edges[:, None], chance, chance * (1 - chance)
        counts.append([(sets @ term.T).ravel() for term in terms])
        by_trip += [np.bincount(problem.trip, p[taken], problem.n_trips) for p in (own, blind)]

    fitted, blind = by_trip[:, by_trip[1] / draws < FORCED]
    return Check(intervals(*np.stack(counts, axis=1)), 1 - fitted / blind)


def choice_sets(trip: np.ndarray, log_probs: np.ndarray) -> np.ndarray:
    """[`SETS`, choices], 1 for each member. `log_probs` are a reliable agent's."""
    first, odd = np.searchsorted(trip, trip), log_probs < np.log(ODD)
    position, before = np.arange(len(trip)) - first, np.cumsum(odd) - odd
    return np.array(
        [position >= 0, before > before[first], position < FIRST, position >= LATE], float
    )


def intervals(observed: np.ndarray, expected: np.ndarray, variance: np.ndarray) -> pd.DataFrame:
    """From each count [draws, counts], and the mean and variance that the draw gives it."""
    # At the true rewards the difference has that variance, and its posterior mean can have no more.
    # The spread over draws only adds Monte Carlo error.
    noise = (observed - expected).var(0) / len(observed)
    margin, mean = Z * np.sqrt(variance.mean(0) + noise), expected.mean(0)
    # A small count has a long upper tail. This is Cornish and Fisher's term for a Poisson count.
    skew = (Z**2 - 1) / 6
    columns = {"observed": observed.mean(0), "mean": mean}
    columns |= {"lower": (mean - margin).clip(0), "upper": mean + margin + skew}
    rows = pd.MultiIndex.from_product([[*SETS], EDGES], names=["choices", "probability_under"])
    table = pd.DataFrame(columns, rows)
    return table.assign(outside=~table["observed"].between(table["lower"], table["upper"]))


def _draws(problem: Problem, scorer: Scorer, draws: int, seed: int) -> Iterator[list[np.ndarray]]:
    """At posterior draws, each option's log-probability [width, steps] at α = 1, its α, and 0."""
    rule = Quadrature.for_steps(problem.group_steps.max())
    levels = np.random.default_rng(seed).random((draws, problem.n_groups, 1))

    @brief_jit
    def evaluate(draw: dict[str, Array], level: Array) -> list[Array]:
        choices = scorer.choices(problem, draw)
        alpha = choices.alpha
        if isinstance(choices, RobustChoices):
            # Bad trips face more decisions, so an α from the prior would not suit these ones.
            curves = choices.curves(problem.actions)  # type: ignore[arg-type]
            curves = curves @ choices.knots.basis(rule.alpha).T
            passed = jax.nn.softmax(curves + rule.log_weights(choices.prior)).cumsum(1) < level
            alpha = jnp.take(rule.alpha, passed.sum(1), mode="clip")[problem.group, None]
        faced = problem.planner.decision
        q, options = choices.q[faced], problem.planner.options[faced]
        each = jnp.stack([jnp.broadcast_to(a, (len(q), 1)) for a in (1.0, alpha, 0.0)])
        return list(choices.policy(q, options, each).transpose(0, 2, 1))

    for draw, level in zip(scorer.each(draws), levels, strict=True):
        with jax.enable_x64():
            tables = jax.device_get(evaluate(draw, level))
        yield tables


def misfits(found: Check, info: dict[str, Any]) -> list[str] | None:
    """See `Run.misfits`."""
    counts, explained = found
    if not len(explained) or counts["mean"].isna().any():
        return None
    failed = [_miscounted(counts, info)] if counts["outside"].any() else []
    # Noise passes the counts, since agents of no reliability would make it.
    share, margin = explained.mean(), Z * explained.std() / len(explained) ** 0.5
    is_noise = share + margin < LITTLE and share - margin < NEXT_TO_NOTHING
    if is_noise and len(explained) >= FEWEST_TRIPS:
        failed.append(
            f"{NOISE}: the rewards explain {max(share, 0):.0%} of them "
            "(McFadden's R²), so the order of costs or rewards means little. Check that each "
            "trip's steps are in order, and that the trips were made on this network or MDP."
        )
    return failed


def _miscounted(counts: pd.DataFrame, info: dict[str, Any]) -> str:
    """The count that is farthest outside its interval, and what to do."""
    excess = counts["observed"] - counts["mean"]
    room = (counts["upper"] - counts["mean"]).where(excess > 0, counts["mean"] - counts["lower"])
    choices, edge = worst = (excess.abs() / room)[counts["outside"]].idxmax()
    observed, lower, upper = counts.loc[worst, ["observed", "lower", "upper"]]
    # Enough decimals to show that it is outside.
    form = ",.0f" if max(lower - observed, observed - upper) >= 1 else ",.1f"
    return (
        f"Among {SETS[choices]}, {observed:{form}} are ones that a reliable agent makes under "
        f"{100 * edge:g}% of the time, and the model predicts {lower:{form}} to {upper:{form}}. "
        f"{_remedy(choices, excess[worst] > 0, info)} Until then, take the intervals as too narrow."
    )


def _remedy(choices: str, too_many: bool, info: dict[str, Any]) -> str:
    if info["settings"]["model"] == "birl":
        return "BIRL trusts every trip, so fit the model rbirl instead."
    if info["settings"]["per"] != "trip" and choices == "after an odd one" and too_many:
        return "Odd choices come together, so fit with a reliability per trip."
    if info["kind"] == "mdp":
        return (
            "Check the MDP's transitions and discount, and that its state holds all that the "
            "agents act on; or fit agents with unlike goals apart."
        )
    early = (choices, too_many) in (("first three", True), ("after the sixth", False))
    if early and "behaviours" not in info:
        return (
            "Trips start oddly and end directly, as they do when some are detours or wander, or "
            "when short ones were dropped. Fit the model mixture, which has detours; or split "
            "trips at their stops, keep the short ones, and fit again."
        )
    return (
        "Split trips at their stops, add attributes that the choices may depend on, or fit unlike "
        "drivers or times of day apart."
    )
