"""Does a policy trained on GR-IRL's reward beat one trained on T-REX's, and the demonstrations?"""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from bayesirl.envs.tasks import TASKS, check_task
from bayesirl.errors import InputError, check_choice, import_extra
from bayesirl.experiments import control_cells as work
from bayesirl.experiments.control_summary import write_summary
from bayesirl.experiments.methods import FITS, REWARDS
from bayesirl.experiments.runner import Cell, run_cells
from bayesirl.experiments.summary import read_result
from bayesirl.rl.presets import load_for_task, uses_ram

COMPARED = "t-rex", "published", "gr-irl", "gr-irl-mean"
# Steps for each policy. Ant is slow to walk, and Breakout slow to run.
STEPS, OWN_STEPS = 400_000, {"ant": 800_000, "breakout": 200_000}


def run(
    out: Path,
    tasks: Sequence[str] = TASKS,
    rewards: Sequence[str] = COMPARED,
    seeds: Sequence[int] = (0, 1, 2),
    steps: int | None = None,
    policies: Mapping[str, Path] | None = None,
    pixels: bool | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
) -> str:
    """Run tasks × rewards × seeds, write the tables and plots to a folder, and return the tables.

    Args:
        tasks: The built-in ones, or any Gymnasium ids.
        steps: For each policy, whether on a learned reward or on the true one. See `STEPS`.
        policies: For some tasks with continuous actions, the file of a policy whose noisy copies
            are to give the demonstrations, in place of checkpoints.
        pixels: Whether Breakout's policies see the frames, and not just the ball and the paddle.
    """
    tasks, rewards = list(dict.fromkeys(tasks)), list(dict.fromkeys(rewards))
    for task in tasks:
        check_task(task)
    for name in rewards:
        check_choice("reward", name, REWARDS)
    import_extra("minari", "minari", "saving demonstrations")
    if not (tasks and rewards and seeds):
        raise InputError("the experiment needs a task, a reward and a seed")
    if unused := set(policies or ()) - set(tasks):
        raise InputError(f"there is a policy for {min(unused)}, which is not a task to run")

    _refuse_other_protocol(out)

    cells: dict[str, Cell] = {}
    rows = []
    for seed, task in product(dict.fromkeys(seeds), tasks):
        ram, budget = uses_ram(task, pixels), steps or OWN_STEPS.get(task, STEPS)
        root = f"cells/{quote(task, safe='')}{'-ram' * ram}-{budget}/seed-{seed}"
        training: dict[str, Any] = {"task": task, "steps": budget, "ram": ram, "seed": seed}
        true = Cell(f"{root}/true", partial(work.true_reward, **training))
        demonstrate = partial(work.demonstrations, task=task, seed=seed)
        if file := (policies or {}).get(task):
            demonstrate = partial(demonstrate, policy=load_for_task(file, task))
            digest = hashlib.sha256(Path(file).expanduser().read_bytes()).hexdigest()
            root += f"/policy-{digest[:8]}"
        shown = Cell(f"{root}/demonstrations", demonstrate, () if file else (true.name,))
        cells |= {true.name: true, shown.name: shown}
        rows.append(
            ({"task": task, "reward": "true", "seed": seed, "steps": budget}, [shown, true])
        )
        for name in rewards:
            method, caution = REWARDS[name]
            fitting = partial(work.reward, options=FITS[method], seed=seed)
            fit = Cell(f"{root}/fit-{method}", fitting, (shown.name,))
            policy = Cell(
                f"{root}/{name}",
                partial(work.policy, caution=caution, **training),
                (fit.name, shown.name),
            )
            cells |= {fit.name: fit, policy.name: policy}
            rows.append(
                (
                    {"task": task, "reward": name, "seed": seed, "steps": budget},
                    [shown, fit, policy],
                )
            )
    run_cells(list(cells.values()), out, scheduler, workers)

    results, curves, fields = [], [], {}
    for key, parts in rows:
        folders = [out / cell.name for cell in parts]
        found = [read_result(folder) for folder in folders]
        results.append(key | {k: v for one in found for k, v in one.items()})
        curves.append(
            pd.read_csv(folders[-1] / "curve.csv", dtype=float).assign(**key).drop(columns="steps")
        )
        if key["reward"] == "gr-irl" and key["seed"] == seeds[0]:
            fields[key["task"]] = pd.read_csv(folders[1] / "field.csv")
    return write_summary(out, pd.DataFrame(results), pd.concat(curves), fields)


def _refuse_other_protocol(out: Path) -> None:
    """Before 0.8.0 cells had the same names, and another learner and default reward."""
    for file in out.glob("cells/*/*/true/result.json"):
        if not file.with_name(work.MARK).exists():
            raise InputError(f"{out} holds cells from an earlier version; name a new folder")
