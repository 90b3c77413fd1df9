"""What a run keeps of the distribution of its trips, which is all that scoring needs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array
from jax.typing import ArrayLike

from bayesirl.compiling import brief_jit
from bayesirl.models import reliability
from bayesirl.models.choices import Choices, Moves, RobustChoices, Scores
from bayesirl.models.reliability import Tabulated
from bayesirl.planning.problem import Problem
from bayesirl.progress import progress
from bayesirl.runs.tree import rounded

PRIORS = {"rbirl": reliability.laplace, "gbirl": reliability.gaussian}


def can_keep(kind: type) -> bool:
    return issubclass(kind, Choices) and kind.follows_policy() and _own(kind, "aux") == []


def _own(kind: type, part: str) -> list[str]:
    """The pytree fields that a subclass adds."""
    ours, theirs = (getattr(k, f"gather_pytree_{part}_fields")() for k in (RobustChoices, kind))
    return sorted(set(theirs) - set(ours))


def kept(choices: Choices, model: str) -> dict[str, Array]:
    """One draw for a `Scorer`."""
    found = choices.moves._asdict()
    found |= {f"own_{name}": getattr(choices, name) for name in _own(type(choices), "data")}
    if model in PRIORS:
        found["beta"] = reliability.beta_of(choices.prior)
    elif isinstance(choices, RobustChoices):
        found["prior"] = Tabulated.of(choices.prior).table
    elif jnp.ndim(choices.alpha):
        found["prior"] = Tabulated.like(jnp.asarray(choices.alpha)).table
    else:
        found["alpha"] = choices.alpha
    return jax.tree.map(jnp.asarray, found)


def kept_group(arrays: Mapping[str, np.ndarray], exact: bool) -> xr.Dataset:
    def dims(name: str, ndim: int) -> list[str]:
        own = [f"{name}_dim_{i}" for i in range(ndim - 1)]
        return ["sample", *(["move"] if name in Moves._fields else own)]

    if not exact:
        arrays = {**arrays, **{name: rounded(arrays[name], 1) for name in Moves._fields}}
    return xr.Dataset({name: (dims(name, a.ndim), a) for name, a in arrays.items()})


@dataclass(frozen=True, eq=False)
class Scorer:
    """Draws of a model's distribution of actions, which can be put to other trips.

    Attributes:
        draws: The fields of `Moves` [sample, move]; a built-in model's `beta`, or else the
            `Tabulated` `prior` or the one `alpha`; and any fields of the `kind`.
        eta: Reliabilities come from the likelihood to the power 1/η.
        kind: The model's subclass of `Choices`, if that has a policy of its own.
    """

    draws: xr.Dataset
    model: str
    eta: float
    kind: type[Choices] | None = None

    def each(self, most: int | None = None) -> Iterator[dict[str, np.ndarray]]:
        """Every draw, or this many, evenly spaced."""
        arrays, size = {str(n): v.values for n, v in self.draws.items()}, self.draws.sizes["sample"]
        for row in np.linspace(0, size - 1, most or size).round().astype(int):
            yield {name: array[row] for name, array in arrays.items()}

    @property
    def mean(self) -> dict[str, np.ndarray]:
        return {str(n): v.values.mean(0, dtype=float) for n, v in self.draws.items()}

    def choices(self, problem: Problem, draw: Mapping[str, ArrayLike]) -> Choices:
        values = {name: jnp.asarray(value, float) for name, value in draw.items()}
        moves = Moves._make(values[name] for name in Moves._fields)
        choices = Choices(problem, moves, values.get("alpha", 1.0))
        if self.model in PRIORS:
            choices = RobustChoices(problem, moves, PRIORS[self.model](values["beta"]), fine=True)
        elif self.model != "birl" and "prior" in values:
            choices = RobustChoices(problem, moves, Tabulated(values["prior"]), fine=True)
        if self.kind:
            bases = dict.fromkeys([self.kind, type(choices)])
            choices.__class__ = type(self.kind.__name__, tuple(bases), {})
            for name in _own(self.kind, "data"):
                setattr(choices, name, values[f"own_{name}"])
        return choices

    def option_log_probs(self, problem: Problem) -> np.ndarray:
        """[steps, width], for a fully reliable agent at the posterior mean."""
        log_probs = brief_jit(lambda mean: self.choices(problem, mean).option_log_probs(1.0))
        with jax.enable_x64():
            return np.asarray(log_probs(self.mean))

    def score(self, problem: Problem) -> pd.DataFrame:
        """`steps`, `log_prob`, `reliability` and `p_anomalous` for each trip."""
        actions = jnp.asarray(problem.actions)
        one = jax.jit(lambda draw: self.choices(problem, draw).scores(actions, self.eta))
        with jax.enable_x64():
            return mean_scores(problem, map(one, self.each()), self.draws.sizes["sample"])


def mean_scores(problem: Problem, draws: Iterator[Scores], size: int) -> pd.DataFrame:
    log_total, totals = np.full(problem.n_trips, -np.inf), np.zeros((2, problem.n_trips))
    with progress("scoring", size, "draw") as bar:
        for log_prob, *found in draws:
            log_total = np.logaddexp(log_total, log_prob)
            totals += found
            bar.update()
    mean, share = np.clip(totals / size, 0, 1)
    columns = {"steps": problem.trip_steps, "log_prob": np.minimum(log_total - np.log(size), 0)}
    columns |= {"reliability": mean, "p_anomalous": share}
    return pd.DataFrame(columns, pd.Index(problem.trip_ids, name="trip", dtype="str"))
