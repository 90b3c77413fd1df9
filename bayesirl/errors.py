"""What the library raises and warns of."""

from collections.abc import Collection
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """The user's data or settings cannot be used. The message names the place and the cause."""


class CellError(RuntimeError):
    """Some cells of an experiment failed. The others are saved."""


class ConvergenceWarning(UserWarning):
    """A fit failed its diagnostics, so its results should not be trusted."""


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        known = ", ".join(repr(choice) for choice in choices if choice is not None)
        raise InputError(f"{name} cannot be {value!r}; the choices are {known}")


def check_sampling(draws: int | None, seed: int) -> None:
    if draws is not None and draws < 20:
        raise InputError(f"intervals need at least 20 draws, not {draws}")
    if not 0 <= seed < 2**32:
        raise InputError(f"the seed must be from 0 to 2³² − 1, not {seed}")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """An optional dependency, or an error that names the extra to install."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f'{purpose} needs the extra {extra}: `pip install ".[{extra}]"`') from None
