"""The methods that the experiments compare, as options of a fit."""

from collections.abc import Sequence
from typing import Any

from bayesirl.errors import InputError, check_choice

METHODS: dict[str, dict[str, Any]] = {
    "rbirl": {"model": "rbirl"},
    "gbirl": {"model": "gbirl"},
    "birl": {"model": "birl"},
    "rbirl-paper": {"preset": "paper"},
    "gbirl-paper": {"model": "gbirl", "preset": "paper"},
    "birl-paper": {"model": "birl", "preset": "paper", "inference": "laplace"},
    "mixture": {"model": "mixture"},
}
FITS: dict[str, dict[str, Any]] = {
    "t-rex": {"model": "t-rex", "preset": "paper"},
    "published": {"preset": "paper"},
    "gr-irl": {},
    "t-rex-default": {"model": "t-rex"},
}
# Each reward's fit, and its risk level.
REWARDS = {name: (name, 0.0) for name in FITS} | {"risk-averse": ("gr-irl", 0.9)}


def checked(methods: Sequence[str]) -> list[str]:
    if not methods:
        raise InputError("the experiment needs a method")
    for name in methods:
        check_choice("method", name, METHODS)
    return list(dict.fromkeys(methods))


def style(method: str) -> dict[str, Any]:
    """A colour for each model, dashed for the paper's preset."""
    model, _, preset = method.partition("-")
    colour = f"C{[name for name in METHODS if '-' not in name].index(model)}"
    return {"color": colour, "linestyle": "--" if preset else "-", "label": method}
