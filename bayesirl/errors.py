"""What the library raises and warns of."""


class InputError(ValueError):
    """The user's data or settings cannot be used. The message names the place and the cause."""


class ConvergenceWarning(UserWarning):
    """A fit failed its diagnostics, so its results should not be trusted."""
