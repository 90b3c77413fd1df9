"""Each driver's share of bad trips, pooled across drivers."""

import numpy as np
import pandas as pd
from scipy import special

# Shares are integrated over cells that are even in log-odds.
EDGES = special.expit(np.r_[-np.inf, np.linspace(-9, 7, 161), np.inf])
SHARES = (EDGES[1:] + EDGES[:-1]) / 2
# They are Beta among drivers. Its mean has a logistic prior, and the number of trips that it is
# worth a log-normal one.
MEANS, WORTHS = special.expit(np.linspace(-7, 3, 101)), np.geomspace(0.5, 2000, 19)
TYPICAL_WORTH, WORTH_SD = 20, 1.5


def pooled_shares(p_anomalous: pd.Series, driver: pd.Series) -> pd.DataFrame:
    """Each driver's posterior `bad_share`, and its 90% interval from `lower` to `upper`."""
    code, ids = pd.factorize(driver)
    # Dividing by the fleet's share leaves the evidence of each trip alone.
    p = p_anomalous.to_numpy()
    fleet = np.clip(p.mean(), 1e-4, 1 - 1e-4)
    bad, good = p / fleet, (1 - p) / (1 - fleet)
    fits = np.array([np.bincount(code, np.log(s * bad + (1 - s) * good)) for s in SHARES]).T
    likelihood = special.softmax(fits, 1)

    mean, worth = (grid.reshape(-1, 1) for grid in np.meshgrid(MEANS, WORTHS))
    priors = np.diff(special.betainc(mean * worth, (1 - mean) * worth, EDGES)).clip(1e-200)
    belief = np.log(mean * (1 - mean)) - (np.log(worth / TYPICAL_WORTH) / WORTH_SD) ** 2 / 2
    blocks = np.array_split(likelihood, -(-len(ids) // 1000))
    weight = special.softmax(belief[:, 0] + sum(np.log(b @ priors.T).sum(0) for b in blocks))
    posterior = np.vstack([b * (weight / (b @ priors.T) @ priors) for b in blocks])

    passed = np.pad(posterior.cumsum(1), ((0, 0), (1, 0)))
    limits = np.array([np.interp([0.05, 0.95], row, EDGES) for row in passed]).T
    return pd.DataFrame(
        {"bad_share": posterior @ SHARES, "lower": limits[0], "upper": limits[1]}, ids
    )
