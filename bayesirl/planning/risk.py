"""Risk measures. A `risk` of 0.95 looks at the worst 5% of outcomes, and one of 0 at them all."""

import numpy as np
from scipy import stats

from bayesirl.errors import InputError


def check_risk(risk: float) -> None:
    if not 0 <= risk < 1:
        raise InputError(f"the risk level must be at least 0 and under 1, such as 0.95, not {risk}")


def tail_weights(size: int, risk: float) -> np.ndarray:
    """The weight that CVaR gives to each of some equally likely outcomes, worst first."""
    check_risk(risk)
    tail = (1 - risk) * size
    return np.clip(tail - np.arange(size), 0, 1) / tail


def cvar(gains: np.ndarray, risk: float) -> float:
    """The mean of the lowest 1 − `risk` of these draws."""
    return float(np.sort(gains) @ tail_weights(len(gains), risk))


def gaussian_shortfall(risk: float) -> float:
    """How many sds a Gaussian's CVaR is below its mean."""
    check_risk(risk)
    return float(stats.norm.pdf(stats.norm.ppf(risk)) / (1 - risk))
