"""Posterior draws, and NUTS's verdict on its own."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesirl.inference.curvature import Gaussian
from bayesirl.inference.nuts import Sampler
from bayesirl.inference.target import Target

log = logging.getLogger(__name__)

MOST_R_HAT = 1.02
LEAST_ESS = 400
MOST_DIVERGENT = 0.001
CHAINS = 4
TARGET_ACCEPT, CAUTIOUS_ACCEPT = 0.7, 0.95
# A posterior that no Gaussian suits needs short steps.
ADAPTED_ACCEPTS = 0.9, 0.99
# NUTS gives up after this many times the draws asked for.
MOST_BATCHES = 8


@dataclass(frozen=True)
class Posterior:
    """Unconstrained draws [chain, draw, parameters], and what is known of their quality.

    Attributes:
        target: With its params as they were fitted.
        method: What made the draws.
        problems: Each failed diagnostic, in words. A fit has converged if there are none.
        diagnostics: The figures behind that verdict.
        statistics: NUTS's, [chain, draw].
        gaussian: What the draws are from, if they are from one.
    """

    target: Target
    method: str
    z: np.ndarray
    problems: list[str]
    diagnostics: dict[str, Any]
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    gaussian: Gaussian | None = None

    def thinned(self, draws: int) -> np.ndarray:
        """[n, parameters], about this many draws from all the chains."""
        z = self.z.reshape(-1, self.z.shape[-1])
        return z[:: max(len(z) // draws, 1)]


def from_nuts(target: Target, start: Gaussian | np.ndarray, draws: int, seed: int) -> Posterior:
    """NUTS, which answers divergences with a smaller step and poor mixing with more draws.

    A Gaussian gives the starting points and the mass matrix. From points [chains, parameters]
    alone, a longer warm-up learns one.
    """
    batch, adapt = max(-(-draws // CHAINS), 4), isinstance(start, np.ndarray)
    first, cautious = ADAPTED_ACCEPTS if adapt else (TARGET_ACCEPT, CAUTIOUS_ACCEPT)
    sampler = Sampler(target, first, adapt)
    if isinstance(start, np.ndarray):
        sampler.start_at(start, seed)
    else:
        sampler.start(start, CHAINS, seed)
    for again in False, True:
        if again:
            sampler.retune(cautious)
        batches = [sampler.run(batch)]
        while True:
            statistics = {
                name: np.concatenate([b.statistics[name] for b in batches], axis=1)
                for name in batches[0].statistics
            }
            z = np.concatenate([b.z for b in batches], axis=1)
            posterior = Posterior(target, "nuts", z, *judge(z, statistics), statistics)
            diverged = statistics["diverging"].mean() > MOST_DIVERGENT
            if diverged or not posterior.problems or z.shape[1] >= MOST_BATCHES * batch:
                break
            log.info("drawing more, because %s", " and ".join(posterior.problems))
            batches.append(sampler.run(batch // 2))
        if not diverged:
            break
    return posterior


def judge(z: np.ndarray, statistics: dict[str, np.ndarray]) -> tuple[list[str], dict[str, Any]]:
    """Problems and diagnostics, from each parameter's R̂ and bulk ESS, and from divergences."""
    from arviz_stats.base import array_stats  # It is slow to import.

    with np.errstate(all="ignore"):
        r_hat = float(np.max(array_stats.rhat(z, chain_axis=0, draw_axis=1)))
        ess = float(np.min(array_stats.ess(z, chain_axis=0, draw_axis=1, method="bulk")))
    diverging = statistics["diverging"]
    checks = {
        f"the largest R̂ is {r_hat:.3f}, not under {MOST_R_HAT}": r_hat < MOST_R_HAT,
        f"the smallest effective sample size is {ess:.0f}, not over {LEAST_ESS}": ess > LEAST_ESS,
        f"{diverging.sum()} of {diverging.size} draws diverged": diverging.mean() <= MOST_DIVERGENT,
    }
    diagnostics = {"r_hat": r_hat, "ess_bulk": ess, "divergences": int(diverging.sum())}
    return [text for text, ok in checks.items() if not ok], diagnostics
