"""Demonstrations and rankings together, against either alone and against trusting everyone.

python benchmarks/joint.py [FIRST_SEED SEEDS]

A city of 80 links. 20 drivers make 3 trips each, and 6 of them choose nearly at random. 10 raters
compare 30 pairs each of 150 other trips; two answer at random, and one backwards.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from numpyro import handlers
from scipy import special

import bayesirl as bi
from bayesirl.envs import Trips, TripSimulator, make_city

DRIVERS, RATERS = np.repeat([1, 0.05], [14, 6]), np.repeat([1, 0, -1], [7, 2, 1])
FITS = {
    "joint": bi.models.joint,
    "joint, trusting": partial(bi.models.joint, robust=False),
    "demonstrations": handlers.block(bi.models.joint, hide=["ranks"]),
    "rankings": handlers.block(bi.models.joint, hide=["actions"]),
}


def one(seed):
    rng, (network, costs) = np.random.default_rng(seed), make_city(5, seed)
    simulator = TripSimulator(network, costs, min_links=4, seed=seed)

    def trips(alpha, drivers=None):
        return Trips(
            network, [str(i) for i in range(len(alpha))], [*map(simulator.honest, alpha)], drivers
        )

    shown, ranked = (
        trips(DRIVERS.repeat(3), [f"d{i // 3}" for i in range(60)]),
        trips(np.full(150, 0.7)),
    )
    returns = np.array([-costs[path[1:]].sum() for path in ranked])
    first, rater = rng.integers(150, size=300), np.arange(300) // 30
    second = (first + rng.integers(1, 150, 300)) % 150
    wins = rng.random(300) < special.expit(RATERS[rater] * (returns[first] - returns[second]))
    votes = pd.DataFrame(
        {
            "first": first,
            "second": second,
            "winner": np.where(wins, "first", "second"),
            "rater": rater,
        }
    )
    problem, comparisons = bi.Problem.of(shown, "driver"), bi.Comparisons.of_trips(ranked, votes)
    ends = [simulator.honest(1.0)[[0, -1]] for _ in range(300)]

    def spent(planned):
        return sum(
            costs[network.cheapest_path(planned[network.to_link], *pair)[1:]].sum() for pair in ends
        )

    for name, model in FITS.items():
        run = bi.fit(model, problem, comparisons, problem.actions, comparisons.ranks, seed=seed)
        mean = run.summary("cost")["mean"].to_numpy()
        row = {
            "seed": seed,
            "fit": name,
            "converged": run.converged,
            "nuts": run.info["settings"]["inference"] == "nuts",
        }
        row["error"] = (
            np.sqrt(np.mean((mean * (mean @ costs) / (mean @ mean) - costs) ** 2)) / costs.std()
        )
        row["regret_percent"] = 100 * (spent(mean) / spent(costs) - 1)
        if name == "joint":
            for site, truth in ("actions", DRIVERS), ("ranks", RATERS):
                row[f"{site}_sorted"] = np.mean(
                    (run.sources[site]["reliability"] < 0.5) == (truth < 0.5)
                )
        print(row, file=sys.stderr, flush=True)
        yield row


first, count = map(int, sys.argv[1:] or (100, 12))
table = pd.DataFrame([row for seed in range(first, first + count) for row in one(seed)]).set_index(
    ["fit", "seed"]
)
print(table.groupby("fit").mean().round(3).to_string())
behind = table[["error", "regret_percent"]] - table.loc["joint", ["error", "regret_percent"]]
print(
    "\nBehind the joint fit, paired:", behind.groupby("fit").agg(["mean", "sem"]).round(3), sep="\n"
)
