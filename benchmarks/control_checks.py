"""Could the control experiment's returns be had without learning the task?

    python benchmarks/control_checks.py FOLDER

FOLDER is that of `bayesirl experiment control`. Ant is paid for standing still, and a Breakout
policy that merely survives will score.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from gymnasium.wrappers.vector import TransformReward

import bayesirl as bi
from bayesirl.experiments.control_cells import EVALUATION_EPISODES
from bayesirl.rl.presets import settings_for

# In Ant's observation, and in seconds.
FORWARD_SPEED, STEP = 13, 0.05
folder = Path(sys.argv[1])

env = bi.envs.make_task("ant")
env.reset(seed=0)
still = sum(env.step(np.zeros(env.action_space.shape))[1].mean() for _ in range(1000))
print(f"Ant's return for standing still: {still:.0f}\nMetres that it goes forward in an episode:")
metres = pd.DataFrame()
for file in sorted(folder.glob("cells/ant-*/*/gr-irl/policy.npz")):
    played = bi.record(env, bi.Policy.load(file), EVALUATION_EPISODES)
    metres.loc[file.parts[-3], "gr-irl"] = np.mean(
        [STEP * one.observations[:, FORWARD_SPEED].sum() for one in played]
    )
print(metres.round(), "\nBreakout's score when the policy is paid 1 for every step:", flush=True)

for cells in sorted(folder.glob("cells/breakout-ram-*/seed-*")):
    steps, seed = (int(name.rsplit("-", 1)[1]) for name in cells.parts[-2:])
    if not (file := cells / "constant.json").exists():
        env = bi.envs.make_task("breakout")
        paid = TransformReward(env, np.ones_like)
        policy = bi.train_policy(paid, steps, settings_for("breakout"), ram=True, seed=seed).policy
        played = bi.record(env, policy, EVALUATION_EPISODES, seed)
        file.write_text(json.dumps(float(np.mean([one.rewards.sum() for one in played]))))
    print(seed, file.read_text(), flush=True)
