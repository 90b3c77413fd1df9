"""Does a policy trained on GR-IRL's reward beat one trained on T-REX's, and the demonstrations?"""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from bayesirl.envs.tasks import MUJOCO, TASKS, check_task
from bayesirl.errors import InputError, check_choice, import_extra
from bayesirl.experiments import control_cells as work
from bayesirl.experiments.control_summary import write_summary
from bayesirl.experiments.methods import FITS, REWARDS
from bayesirl.experiments.runner import Cell, run_cells
from bayesirl.experiments.summary import read_result
from bayesirl.rl.presets import load_for_task, uses_ram

COMPARED = "t-rex", "published", "gr-irl", "risk-averse"


def run(
    out: Path,
    tasks: Sequence[str] = TASKS,
    rewards: Sequence[str] = COMPARED,
    seeds: Sequence[int] = (0, 1, 2),
    steps: int = 1_000_000,
    policies: Mapping[str, Path] | None = None,
    pixels: bool | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
) -> str:
    """Run tasks × rewards × seeds, write the tables and plots to a folder, and return the tables.

    Args:
        steps: For each policy, whether on a learned reward or on the true one.
        policies: For some MuJoCo tasks, the file of a policy whose noisy copies are to give the
            demonstrations, in place of checkpoints.
        pixels: Whether Breakout's policies see the frames, or the RAM. By default frames on a GPU.
    """
    tasks, rewards = list(dict.fromkeys(tasks)), list(dict.fromkeys(rewards))
    for task in tasks:
        check_task(task)
    for name in rewards:
        check_choice("reward", name, REWARDS)
    import_extra("minari", "minari", "saving demonstrations")
    if not (tasks and rewards and seeds):
        raise InputError("the experiment needs a task, a reward and a seed")
    if unused := set(policies or ()) - (set(tasks) & set(MUJOCO)):
        raise InputError(f"there is a policy for {min(unused)}, which is not a MuJoCo task to run")

    cells: dict[str, Cell] = {}
    rows = []
    for seed, task in product(dict.fromkeys(seeds), tasks):
        ram = uses_ram(task, pixels)
        root = f"cells/{task}{'-ram' * ram}-{steps}/seed-{seed}"
        training: dict[str, Any] = {"task": task, "steps": steps, "ram": ram, "seed": seed}
        true = Cell(f"{root}/true", partial(work.true_reward, **training))
        demonstrate = partial(work.demonstrations, task=task, seed=seed)
        if file := (policies or {}).get(task):
            demonstrate = partial(demonstrate, policy=load_for_task(file, task))
            digest = hashlib.sha256(Path(file).expanduser().read_bytes()).hexdigest()
            root += f"/policy-{digest[:8]}"
        shown = Cell(f"{root}/demonstrations", demonstrate, () if file else (true.name,))
        cells |= {true.name: true, shown.name: shown}
        rows.append(({"task": task, "reward": "true", "seed": seed}, [shown, true]))
        for name in rewards:
            method, risk = REWARDS[name]
            fitting = partial(work.reward, options=FITS[method], seed=seed)
            fit = Cell(f"{root}/fit-{method}", fitting, (shown.name,))
            policy = Cell(
                f"{root}/{name}", partial(work.policy, risk=risk, **training), (fit.name,)
            )
            cells |= {fit.name: fit, policy.name: policy}
            rows.append(({"task": task, "reward": name, "seed": seed}, [shown, fit, policy]))
    run_cells(list(cells.values()), out, scheduler, workers)

    results, curves, fields = [], [], {}
    for key, parts in rows:
        folders = [out / cell.name for cell in parts]
        found = [read_result(folder) for folder in folders]
        results.append(key | {"steps": steps} | {k: v for one in found for k, v in one.items()})
        curves.append(pd.read_csv(folders[-1] / "curve.csv", dtype=float).assign(**key))
        if key["reward"] == "gr-irl" and key["seed"] == seeds[0]:
            fields[key["task"]] = pd.read_csv(folders[1] / "field.csv")
    return write_summary(out, pd.DataFrame(results), pd.concat(curves), fields)
