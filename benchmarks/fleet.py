"""Gaps, flows, live scores and false flags: python benchmarks/fleet.py SHANGHAI [PART...]"""

import logging
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import bayesirl as bi
from bayesirl.envs import TripSimulator, simulate_gps


def gaps():
    whole, names = train.take(range(3000)), network.links.index
    kept = [list(names[np.append(path[:-1][::5], path[-1])]) for path in whole]
    sets = {
        "every fifth link": bi.read_trips(
            pd.DataFrame({"trip": whole.ids, "path": kept}), network, fill_gaps=True
        )
    }
    sets |= {
        f"fixes every {every} s": bi.match(network, simulate_gps(whole, every, seed=100))
        for every in (10, 60, 120)
    }
    print(f"whole trips {bi.fit_routes(network, whole).score(test)['log_prob'].mean():.3f}")
    for name, trips in sets.items():
        summed, filled = (
            bi.fit_routes(network, one).score(test)["log_prob"]
            for one in (trips, replace(trips, filled=None))
        )
        print(
            f"{name}: summed {summed.mean():.3f}, filled {filled.mean():.3f}, gain {(summed - filled).mean():.3f} ± {(summed - filled).sem():.3f}",
            flush=True,
        )


def flows():
    run, links = bi.fit_routes(network, folder / "train_1000.csv"), network.links
    found, counts = (
        run.flows(test)["mean"],
        np.bincount(np.concatenate(test.paths), minlength=len(links)),
    )
    begin, end = (np.bincount([path[i] for path in test], minlength=len(links)) for i in (0, -1))
    balance = (
        (found - end)
        .groupby(links["v"])
        .sum()
        .sub((found - begin).groupby(links["u"]).sum(), fill_value=0)
    )
    drawn = np.mean(
        [
            np.bincount(
                np.concatenate(run.simulate_trips(test, seed=i).paths), minlength=len(links)
            )
            for i in range(10)
        ],
        0,
    )
    print(
        f"correlation with the counts {np.corrcoef(found, counts)[0, 1]:.4f}; worst imbalance {balance.abs().max():.1e}"
    )
    print(
        f"with ten simulations {np.corrcoef(found, drawn)[0, 1]:.5f}; totals {found.sum():.0f}, {drawn.sum():.0f} and {counts.sum()} counted"
    )


def live():
    run = bi.fit_routes(network, train.take(range(3000)))
    trips, kinds = TripSimulator(network, min_links=15, seed=100).plant(
        test, 0.1, ("vacant", "detour", "side")
    )
    table = run.score_live(trips).reset_index()
    each = table.groupby("trip", sort=False)
    table["position"] = table["position"].astype(float)
    first = table[table["p_anomalous"] > 0.5].groupby("trip")["position"].min().reindex(trips.ids)
    size, last = each.size(), each["p_anomalous"].last() > 0.5
    table = pd.DataFrame(
        {
            "at the end": last,
            "before it": first < size,
            "share driven": (first / size).where(last),
            "links left": (size - first).where(last),
        }
    )
    print(
        table.groupby(kinds)
        .agg(
            {
                "at the end": "mean",
                "before it": "mean",
                "share driven": "median",
                "links left": "median",
            }
        )
        .round(3)
    )


def flags():
    """Of the trips that are plainly direct when recorded whole, how many are flagged from fixes?"""
    rng, links = np.random.default_rng(100), pd.read_csv(folder / "links.csv", dtype=str)
    street = np.array([" ".join(sorted(ends)) for ends in links[["u", "v"]].values])
    missing = np.isin(
        street, rng.choice(np.unique(street), len(np.unique(street)) // 20, replace=False)
    )
    holed = bi.read_network(links[~missing], nodes=folder / "nodes.csv")
    fitted = train.take(range(3000))
    plain = test.take(
        np.flatnonzero(bi.fit_routes(network, fitted).score(test)["p_anomalous"] < 0.05)
    )
    for roads, every, noise, wild in (
        (network, 10, 10, 0),
        (network, 60, 10, 0),
        (network, 10, 30, 0),
        (network, 30, 50, 0),
        (network, 30, 10, 0.05),
        (holed, 30, 10, 0),
    ):
        logs = [simulate_gps(trips, every, noise, seed=100) for trips in (fitted, plain)]
        for fixes in logs:
            jumped = rng.random(len(fixes)) < wild
            fixes.loc[jumped, ["lon", "lat"]] += rng.normal(0, 0.002, (jumped.sum(), 2))
        scores = bi.fit_routes(roads, logs[0]).score(logs[1])
        print(
            f"{roads}, {every} s, {noise} m, {wild:.0%} wild: {(scores['p_anomalous'] > 0.5).mean():.2%} flagged, {(scores['match_quality'] < 0.6).mean():.1%} poor",
            flush=True,
        )


if __name__ == "__main__":
    logging.getLogger("bayesirl").setLevel(logging.ERROR)
    folder = Path(sys.argv[1])
    network = bi.read_network(folder / "links.csv", nodes=folder / "nodes.csv")
    train, test = (
        bi.read_trips(folder / f"{name}.csv", network) for name in ("train_10000", "test")
    )
    for part in sys.argv[2:] or ("gaps", "flows", "live", "flags"):
        globals()[part]()
