"""Risk measures. A `risk` of 0.95 looks at the worst 5% of outcomes, and one of 0 at them all."""

import numpy as np
from scipy import sparse, special

from bayesirl.errors import InputError, check_risk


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
    return float(np.exp(-(special.ndtri(risk) ** 2) / 2) / np.sqrt(2 * np.pi) / (1 - risk))


def maximise_cvar(
    gains: np.ndarray,
    balance: sparse.sparray,
    supply: np.ndarray,
    risk: float,
    caution: float = 1.0,
    whole: bool = False,
) -> np.ndarray:
    """The flow x ≥ 0 with `balance` @ x = `supply` whose `gains` [draws, n] @ x are best.

    Best is by (1 − `caution`)·mean + `caution`·CVaR. That is a linear programme, since CVaR is the
    maximum over t of t − E[max(t − gain, 0)]/(1 − risk) (Rockafellar and Uryasev, 2000).
    """
    check_risk(risk)
    if not 0 <= caution <= 1:
        raise InputError(f"caution must be from 0 to 1, not {caution}")
    draws, size = gains.shape
    # The unknowns are x, t, and each draw's shortfall from t.
    value = np.r_[(1 - caution) * gains.mean(0), caution, [-caution / (1 - risk) / draws] * draws]
    rows = [[balance, None, None], [gains, -np.ones((draws, 1)), sparse.eye_array(draws)]]
    low, high = np.r_[supply, np.zeros(draws)], np.r_[supply, np.full(draws, np.inf)]
    position = np.arange(len(value))
    from scipy import optimize  # It is slow to import.

    found = optimize.milp(
        -value,
        constraints=optimize.LinearConstraint(sparse.block_array(rows), low, high),
        bounds=optimize.Bounds(np.where(position == size, -np.inf, 0)),
        integrality=whole & (position < size),
        options={"mip_rel_gap": 1e-6},
    )
    if not found.success:
        raise InputError(f"there is no best plan, as when a cycle pays for ever: {found.message}")
    return found.x[:size]
