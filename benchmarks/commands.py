"""Whole commands, timed in turns with another checkout of bayesirl.

    python benchmarks/commands.py DATA OTHER_CHECKOUT [NAME...]

Each command runs twice in each checkout. The first run meets data that it has not seen, and the
second has warm caches. The first row also compiles any kernels that a checkout has not yet cached.
`sanfrancisco` takes minutes, and runs only if it is named.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

data, other = (Path(name).resolve() for name in sys.argv[1:3])
CHECKOUTS = {"this": Path(__file__).resolve().parents[1], "other": other}


def routes_fit(city, trips, out):
    files = [data / city / "links.csv", data / city / trips, "--nodes", data / city / "nodes.csv"]
    return ["routes", "fit", *files, "--out", out, "--overwrite"]


delivery = [data / "delivery" / name for name in ("episodes.csv", "train.csv")]
COMMANDS = {
    "fit-100": routes_fit("shanghai", "train_100.csv", "roads"),
    "fit-10000": routes_fit("shanghai", "train_10000.csv", "roads"),
    "score": ["routes", "score", "roads", data / "shanghai/test.csv"],
    "plan": ["routes", "plan", "roads", "--from", "204", "--to", "67"],
    "ranks": ["ranks", "fit", *delivery, "--out", "reward", "--overwrite"],
    "sanfrancisco": routes_fit("sanfrancisco", "train_5000.csv", "city"),
}


def seconds(arguments, checkout, folder):
    folder.mkdir(exist_ok=True)
    environment = os.environ | {"PYTHONPATH": str(checkout), "BAYESIRL_CACHE": str(folder)}
    command, start = [sys.executable, "-m", "bayesirl", *arguments], time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


found = pd.DataFrame()
with tempfile.TemporaryDirectory() as scratch:
    for name in sys.argv[3:] or list(COMMANDS)[:-1]:
        for state in "first", "warm":
            for label, checkout in CHECKOUTS.items():
                taken = seconds(COMMANDS[name], checkout, Path(scratch, label))
                found.loc[name, f"{label}, {state}"] = taken
for state in "first", "warm":
    found[f"times as fast, {state}"] = found[f"other, {state}"] / found[f"this, {state}"]
print(found.round(1).to_string())
