"""A user's own prior on rewards, checked and kept clear of the model's names."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from numpyro.primitives import Messenger

from bayesirl.errors import InputError
from bayesirl.models.choices import Moves
from bayesirl.models.rewards import RewardPrior
from bayesirl.planning.problem import Problem

# The sites that the model adds to a prior's.
RESERVED = "beta", "actions"
MARK = " (own)"


def guarded(rewards: RewardPrior) -> RewardPrior:
    """The same density, with an `InputError` for whatever is not a prior on rewards."""

    def prior(problem: Problem) -> Moves:
        try:
            with _Apart():
                moves = rewards(problem)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                "`rewards` must be a function of the problem that JAX can trace, and calling it "
                f"raised {type(error).__name__}: {error}"
            ) from error
        if not isinstance(moves, Moves):
            raise InputError(
                f"`rewards` must return `Moves.of(reward)`, not {type(moves).__name__}"
            )
        for name, field in moves._asdict().items():
            if jnp.shape(field) != (size := problem.planner.n_moves,):
                raise InputError(
                    f"the `{name}` of `Moves` needs one number for each of the {size} turns, or "
                    f"pairs of a state and an action, and has shape {jnp.shape(field)}"
                )
        return Moves._make(jnp.asarray(field, float) for field in moves)

    return prior


def shown_names(sites: Iterable[str]) -> dict[str, str]:
    """The user's sites keep their names in the run, and the model's give way."""
    own = {site: site.removesuffix(MARK) for site in sites if site.endswith(MARK)}
    return own | ({"beta": "reliability_beta"} if "beta" in own.values() else {})


class _Apart(Messenger):
    """Marks each name that the model would take for one of its own.

    Observed sites count as prior, so that the likelihood remains that of the trips.
    """

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] in ("sample", "deterministic", "param") and message["name"] in RESERVED:
            message["name"] += MARK
        if message["type"] == "sample" and message["is_observed"]:
            message["infer"] = message["infer"] | {"prior": True}
