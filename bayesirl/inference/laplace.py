"""The Gaussian approximation of a posterior."""

from dataclasses import dataclass

import numpy as np

from bayesirl.inference.curvature import CorrectedCurvature, Curvature
from bayesirl.inference.mode import Information, descend
from bayesirl.inference.target import Target
from bayesirl.progress import progress

# The centre has settled once a round moves it by less than this many sds.
SETTLED = 0.15


@dataclass(frozen=True)
class Gaussian:
    """N(centre, curvature⁻¹) over a target's unconstrained vector.

    Attributes:
        shift: How far the centre moved in its last round, as a root mean square in sds.
    """

    centre: np.ndarray
    curvature: Curvature | CorrectedCurvature
    shift: float = 0.0

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.centre + self.curvature.sample(rng, size)


def gaussian_at(information: Information, z: np.ndarray) -> Gaussian:
    """Laplace's approximation, if `z` is the mode."""
    return Gaussian(z, information.marginal(z))


def recentre(
    target: Target, information: Information, gaussian: Gaussian, seed: int, rounds: int = 12
) -> Gaussian:
    """Move the Gaussian to where the potential's mean over it is least, as variational Bayes does.

    With an effect for every link, the mode explains the bad trips better than a typical draw does,
    so it finds too few of them. The mean is taken over fixed pairs of opposite draws. The curvature
    is renewed once, after the first round: renewing it every time can oscillate.
    """
    z, curvature = gaussian.centre, gaussian.curvature
    pairs = int(np.clip(16_000 // len(z), 4, 24))

    def averaged(z: np.ndarray) -> tuple[float, np.ndarray]:
        return target.mean_value_and_grad(z + offsets)

    with progress("centring the Gaussian", unit="round") as bar:
        for done in range(rounds):
            if done < 2:
                half = curvature.sample(np.random.default_rng(seed), pairs)
                offsets = np.stack([half, -half], axis=1).reshape(2 * pairs, -1)
            z, _, gain = descend(averaged, z, curvature, 8, SETTLED**2 * len(z) / 4)
            shift = float(np.sqrt(2 * gain / len(z)))
            bar.update()
            if done == 0:
                curvature = information.marginal(z)
            elif not shift > SETTLED:
                break
    return Gaussian(z, curvature, shift)
