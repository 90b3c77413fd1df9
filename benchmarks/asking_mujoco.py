"""Do a few hundred answers improve on the demonstrations' rankings alone?

    python benchmarks/asking_mujoco.py FOLDER [TASK]

FOLDER is that of `bayesirl experiment control`. Asking begins from the default's fit to each seed's
demonstrations, and trains for as many steps in all as the default's policy did.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesirl as bi
from bayesirl.experiments.control import OWN_STEPS, STEPS
from bayesirl.experiments.control_cells import EVALUATION_EPISODES
from bayesirl.experiments.methods import PESSIMISM
from bayesirl.experiments.summary import interval, read_result
from bayesirl.rl.presets import settings_for

ROUNDS, QUESTIONS = 3, 100

task, found = (sys.argv[2:] or ["ant"])[0], pd.DataFrame()
steps = OWN_STEPS.get(task, STEPS)
for cells in sorted(Path(sys.argv[1]).glob(f"cells/{task}-{steps}/seed-*")):
    seed, env = int(cells.name.removeprefix("seed-")), bi.envs.make_task(task)
    policy = bi.ask(
        env,
        cells / "asked",
        bi.SimulatedRater(mistakes=0.1),
        start=bi.load(cells / "fit-gr-irl/run"),
        rounds=ROUNDS,
        questions=QUESTIONS,
        steps=steps // (ROUNDS + 1),
        pessimism=PESSIMISM,
        settings=settings_for(task),
        seed=seed,
    ).policy
    played = bi.record(env, policy, EVALUATION_EPISODES, seed)
    found.loc[seed, "rankings alone"] = read_result(cells / "gr-irl")["return"]
    found.loc[seed, "with answers"] = np.mean([one.rewards.sum() for one in played])
found["gain"] = found["with answers"] - found["rankings alone"]
print(found.round(1), found.agg(interval, digits=1), sep="\n")
