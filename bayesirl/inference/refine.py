"""A second try for a Gaussian that failed its test: variational Bayes in its covariance too."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from bayesirl.inference.curvature import DenseCurvature, Gaussian
from bayesirl.inference.laplace import Approximation, Probes
from bayesirl.inference.target import Target
from bayesirl.progress import progress

# A round takes four gradients for each parameter.
MOST_PARAMETERS, ROUNDS, FEWEST_PAIRS = 1000, 10, 100
# Parameters times observations. Beyond it the rounds would take minutes.
MOST_WORK = 10**7
# In sds, as root mean squares: the longest step, and the mean gradient that counts as settled.
LONGEST_STEP, SETTLED = 0.3, 0.13
# Gradients that miss the Gaussian's own by more show walls that no Gaussian can follow.
MOST_MISS = 1.3


def can_refine(target: Target) -> bool:
    return target.size <= MOST_PARAMETERS and target.size * target.sites.observations <= MOST_WORK


def refined(found: Approximation) -> tuple[Approximation, bool]:
    """Natural-gradient steps (Khan and Lin, 2017), and whether they ended at a good fit.

    The Hessian's mean over the Gaussian is the regression of the gradient on the draw.
    """
    target, (centre, curvature), size = found.target, found.gaussian, found.target.size
    if not can_refine(target):
        return found, False
    rng, root = np.random.default_rng(0), curvature.unwhiten(np.eye(size))
    with progress("refining the Gaussian", unit="round") as bar:
        for done in range(ROUNDS + 1):
            half = rng.standard_normal((max(2 * size, FEWEST_PAIRS), size))
            white = np.stack([half, -half], axis=1).reshape(-1, size)
            probes = Probes.around(target.value_and_grad, centre, white @ root)
            if not np.isfinite(excess := probes.gradients @ root.T - white).all():
                return found, False
            miss, pull = _size(excess), excess.mean(0)
            if (good := miss < MOST_MISS and _size(pull) < SETTLED) or done == ROUNDS:
                break
            # A few draws beyond a wall make the regression noisy, so a large miss shortens steps.
            rate, bend = 0.5 / max(miss, 1), white.T @ excess / len(white)
            values, vectors = linalg.eigh((bend + bend.T) / 2)
            precision = 1 + rate * np.maximum(values, -2 * rate)
            step = rate * pull @ vectors / precision
            centre = centre - step / max(_size(step) / LONGEST_STEP, 1) @ vectors.T @ root
            root = (vectors / np.sqrt(precision)).T @ root
            bar.update()
    inverse = np.linalg.inv(root)
    gaussian = Gaussian(centre, DenseCurvature(inverse @ inverse.T))
    diagnostics = found.diagnostics | {"refinements": done, "gradient_miss": miss}
    return replace(found, gaussian=gaussian, probes=probes, diagnostics=diagnostics), good


def _size(white: np.ndarray) -> float:
    return float(np.sqrt(np.mean(white**2)))
