"""The reward that is worst for a policy as it now behaves, among those that are plausible."""

import numpy as np

from bayesirl.models.reward_network import Head, Reference

# A policy's behaviour is its mean features over about this many steps, and the mean length of
# about this many episodes.
STEPS, EPISODES = 4000, 16
# Where rankings say nothing of the reward's constant, its sd over an episode is this many times
# that of the fitted returns.
UNKNOWN_CONSTANT = 5.0


class Pessimist:
    """Follows a policy, and pays it the gradient of a lower bound on its gain over a `Reference`.

    With Δ the difference in the expected sum of features over an episode, and weights N(w, Σ), the
    gain is w·Δ ± √(ΔᵀΣΔ). Its bound `sds` below that is w′·Δ, for the weights
    w′ = w − sds·ΣΔ/√(ΔᵀΣΔ). So a policy is free to go where the rankings point, and is pulled back
    toward the reference in every other direction. Ending early or standing still are such
    directions too; a penalty on each step's sd would pay for them.
    """

    def __init__(self, head: Head, reference: Reference, sds: float, copies: int) -> None:
        self._head, self._sds, self._ages = head, sds, np.zeros(copies)
        self._mean, self._covariance, self._reference = head.mean, head.covariance, reference.basis
        if not reference.has_constant:
            self._mean = np.append(head.mean, 0)
            self._covariance = np.pad(head.covariance, (0, 1))
            self._covariance[-1, -1] = (UNKNOWN_CONSTANT * reference.spread / reference.length) ** 2
            self._reference = np.append(reference.basis, reference.length)
        self._length, self._usual = reference.length, self._reference / reference.length

    def __call__(self, rows: np.ndarray, real: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """[copies], from the network's `per_step` rows. Those that are not `real` are resets."""
        basis = np.column_stack([self._head.split(rows)[0], np.ones(len(rows))])
        basis = basis[:, : len(self._mean)]
        self._usual += (basis[real] - self._usual).sum(0) / max(STEPS, len(rows))
        self._ages += real
        for age in self._ages[ended]:
            self._length += (age - self._length) / EPISODES
        self._ages[ended] = 0
        gap = self._usual * self._length - self._reference
        direction = self._covariance @ gap
        gain_sd = np.sqrt(abs(gap @ direction) + 1e-300)
        return basis @ (self._mean - self._sds * direction / gain_sd)

    def restart(self, chosen: np.ndarray | slice) -> None:
        self._ages[chosen] = 0
