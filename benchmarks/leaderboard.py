"""The figures in docs/leaderboard.md.

python benchmarks/leaderboard.py scale [ITEMS VOTES RATERS]
python benchmarks/leaderboard.py coverage [ITEMS VOTES RATERS REPEATS]
python benchmarks/leaderboard.py held_out TRAIN TEST
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bayesirl as bi


def simulate(items, votes, raters, seed=0):
    """Centred scores, and votes by raters who differ in reliability, ties and activity."""
    rng = np.random.default_rng(seed)
    score, first = rng.normal(size=items), rng.integers(items, size=votes)
    second = (first + rng.integers(1, items, votes)) % items
    table = pd.DataFrame({"first": first, "second": second}).astype(str)
    alpha, threshold = 1.0, 0.5
    if raters:
        table["rater"] = who = rng.choice(raters, votes, p=rng.dirichlet(np.ones(raters)))
        sign = np.where(rng.random(raters) < 0.02, -1, 1)
        alpha = (sign * np.exp(-(rng.exponential(1 / np.e, raters) ** 2)))[who]
        threshold = rng.lognormal(np.log(0.5), 0.5, raters)[who]
    felt = alpha * (score[first] - score[second]) + rng.logistic(size=votes)
    table["winner"] = np.select([felt > threshold, felt < -threshold], ["first", "second"], "tie")
    return pd.Series(score - score.mean(), np.arange(items).astype(str)), table


def covered(board, score):
    score, rank = score[board.index], score[board.index].rank(ascending=False)
    return {
        "score": (score - score.mean()).between(board["lower"], board["upper"]).mean(),
        "rank": rank.between(board["rank_lower"], board["rank_upper"]).mean(),
    }


def scale(items=2000, votes=1_000_000, raters=1000):
    score, table = simulate(int(items), int(votes), int(raters))
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(file := Path(folder, "votes.csv"), index=False)
        command, start = [sys.executable, "-m", "bayesirl", "ranks", "leaderboard"], time.time()
        subprocess.run([*command, file, "--out", Path(folder, "run")], check=False)
        wall, used = time.time() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        board = pd.read_csv(Path(folder, "run", "leaderboard.csv"), dtype={"episode": str})
    print(
        f"{wall:.0f} s, {used.ru_utime + used.ru_stime:.0f} CPU s, {used.ru_maxrss / 1e6:.1f} GB;",
        "90% intervals cover",
        pd.Series(covered(board.set_index("episode"), score)).round(3).to_dict(),
    )


def coverage(items=30, votes=1500, raters=20, repeats=30):
    rows = []
    for seed in range(int(repeats)):
        score, table = simulate(int(items), int(votes), int(raters), seed)
        run = bi.fit_leaderboard(table, draws=400)
        verdict = {"converged": run.converged, "describes_data": run.describes_data}
        rows.append(covered(run.board, score) | verdict)
    print(pd.DataFrame(rows).agg(["mean", "sem"]).round(3))


def held_out(train, test):
    print(bi.fit_leaderboard(train).evaluate(None, test))


if __name__ == "__main__":
    {"scale": scale, "coverage": coverage, "held_out": held_out}[sys.argv[1]](*sys.argv[2:])
