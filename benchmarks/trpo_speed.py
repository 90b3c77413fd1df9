"""TRPO's steps per second, compilation included, as a share of the bare simulator's.

python benchmarks/trpo_speed.py STEPS TASK...

The simulator is timed on the steps of training itself, since a step's cost depends on the state.
"""

import sys
import time

from gymnasium.vector import VectorWrapper

import bayesirl as bi
from bayesirl.rl.presets import settings_for, uses_ram


class Timed(VectorWrapper):
    seconds = 0.0

    def step(self, actions):
        began = time.perf_counter()
        found = self.env.step(actions)
        self.seconds += time.perf_counter() - began
        return found


steps = int(sys.argv[1])
for task in sys.argv[2:]:
    env, began = Timed(bi.envs.make_task(task)), time.perf_counter()
    bi.train_policy(env, steps, settings_for(task), ram=uses_ram(task, None))
    seconds = time.perf_counter() - began
    print(
        f"{task}: {steps / seconds:.0f} steps a second, {env.seconds / seconds:.2f} of the simulator's {steps / env.seconds:.0f}",
        flush=True,
    )
