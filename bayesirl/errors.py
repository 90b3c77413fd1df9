"""What the library raises and warns of."""

from collections.abc import Collection


class InputError(ValueError):
    """The user's data or settings cannot be used. The message names the place and the cause."""


class ConvergenceWarning(UserWarning):
    """A fit failed its diagnostics, so its results should not be trusted."""


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        known = ", ".join(repr(choice) for choice in choices if choice is not None)
        raise InputError(f"{name} cannot be {value!r}; the choices are {known}")
