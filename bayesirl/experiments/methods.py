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
# How many sds below its mean the bound is that a policy is trained on.
PESSIMISM = 1.0
FITS: dict[str, dict[str, Any]] = {
    "t-rex": {"model": "t-rex", "preset": "paper"},
    "published": {"preset": "paper"},
    "gr-irl": {},
    "t-rex-default": {"model": "t-rex"},
}
# Each reward's fit, and the options of the wrapper that pays it.
REWARDS: dict[str, tuple[str, dict[str, float]]] = {
    "t-rex": ("t-rex", {}),
    "published": ("published", {}),
    "gr-irl": ("gr-irl", {"pessimism": PESSIMISM}),
    "gr-irl-mean": ("gr-irl", {}),
    "risk-averse": ("gr-irl", {"risk": 0.9}),
    "t-rex-default": ("t-rex-default", {"pessimism": PESSIMISM}),
}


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
