"""What the library raises and warns of."""

import math
from collections.abc import Collection
from importlib import import_module
from numbers import Integral
from types import ModuleType
from typing import Any

# Beyond this, keeping and scoring the draws of even the smallest fit takes hours.
MOST_DRAWS = 10**7


class InputError(ValueError):
    """The user's data or settings cannot be used. The message names the place and the cause."""


class CellError(RuntimeError):
    """Some cells of an experiment failed. The others are saved."""


class ConvergenceWarning(UserWarning):
    """A fit failed its diagnostics, so its results should not be trusted."""


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if getattr(value, "ndim", 0) or value not in list(choices):
        known = ", ".join(repr(choice) for choice in choices if choice is not None)
        raise InputError(f"{name} cannot be {value!r}; the choices are {known}")


def is_number(value: Any) -> bool:
    """Whether it is one real number, of Python, NumPy or JAX."""
    value = value.item() if getattr(value, "shape", None) == () else value
    return isinstance(value, int | float) and not isinstance(value, bool)


def check_sampling(draws: int | None, seed: int) -> None:
    if not isinstance(draws, Integral | None):
        raise InputError(f"draws must be a whole number, not {draws!r}")
    if draws is not None and draws < 20:
        raise InputError(f"intervals need at least 20 draws, not {draws}")
    if draws is not None and draws > MOST_DRAWS:
        raise InputError(
            f"{draws:,} draws would take too much time and memory (the most is {MOST_DRAWS:,}); "
            "lower --draws"
        )
    if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**32):
        raise InputError(f"the seed must be a whole number from 0 to 2³² − 1, not {seed!r}")


def check_risk(risk: float) -> None:
    if not 0 <= risk < 1:
        raise InputError(f"the risk level must be at least 0 and under 1, such as 0.95, not {risk}")


def check_beta(beta: Any, model: str | None) -> None:
    if beta is not None and model in ("birl", "mixture"):
        raise InputError(f"{'BIRL' if model == 'birl' else 'the mixture'} has no β")
    if hasattr(beta, "log_prob") and hasattr(beta, "pytree_data_fields"):
        support = None if isinstance(beta, type) else beta.support
        lowest = getattr(support, "lower_bound", -1)
        if support is None or support.is_discrete or beta.shape() or not lowest >= 0:
            raise InputError(
                "a prior on β must be a continuous distribution of one positive number, such as "
                "`dist.LogNormal(1.0, 1.0)`"
            )
    elif beta is not None and not (is_number(beta) and 0 < beta < math.inf):
        raise InputError(f"β must be a positive number or a NumPyro distribution, not {beta!r}")


def check_prior_sd(prior_sd: float | None, inference: str | None, preset: str | None) -> None:
    point = inference == "point" or (preset and not inference)
    if prior_sd is not None and (not prior_sd > 0 or point):
        raise InputError("the prior sd must be positive, and needs laplace or nuts inference")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """An optional dependency, or an error that names the extra to install."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f'{purpose} needs the extra {extra}: `pip install ".[{extra}]"`') from None


def check_pessimism(sds: float, risk: float = 0.0) -> None:
    if not 0 <= sds < float("inf"):
        raise InputError(f"pessimism is a number of sds, 0 or more, not {sds}")
    if sds and risk:
        raise InputError("risk and pessimism are two ways to be cautious; choose one")
