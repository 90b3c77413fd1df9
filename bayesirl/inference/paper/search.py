"""EM as a way to find the Gaussian of `rbirl` or `gbirl`."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bayesirl.inference.laplace import Approximation, gaussian_at, recentred
from bayesirl.inference.mode import find_mode
from bayesirl.inference.paper.em import EM, run_em
from bayesirl.inference.target import Target
from bayesirl.models.demonstrations import birl


@dataclass
class EMSearch:
    """It keeps the `history` of its last run."""

    settings: EM
    history: dict[str, np.ndarray] = field(default_factory=dict)

    def __call__(self, target: Target, seed: int) -> Approximation:
        self.settings.check_size(target.size)
        target, start = _from_birl(target)
        estimate = run_em(target, start, self.settings, seed)
        self.history, gaussian = estimate.history, gaussian_at(target, estimate.z)
        found = Approximation(target, gaussian, estimate.problems, estimate.diagnostics)
        return recentred(found, seed) if self.settings.exact else found


def _from_birl(target: Target) -> tuple[Target, np.ndarray]:
    """EM starts from the rewards that BIRL finds, and keeps its prior scales."""
    start, positions = target.start.copy(), target.sites.positions
    if positions.keys() == {"beta"}:
        return target, start
    model: Any = target.call.model
    trusting = Target.of(
        target.call._replace(model=partial(birl, rewards=model.keywords["rewards"]))
    )
    shared = np.concatenate([positions[name] for name in trusting.sites.positions])
    mode = find_mode(replace(trusting, inputs=target.inputs, start=start[shared]))
    start[shared] = mode.z
    return target.with_params(mode.target.params), start
