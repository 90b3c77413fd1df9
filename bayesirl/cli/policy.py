"""`bayesirl policy`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from bayesirl.cli.common import (
    Pixels,
    Risk,
    RunFolder,
    Seed,
    Steps,
    TaskName,
    check_kind,
    command_group,
)
from bayesirl.errors import InputError

app = command_group("Train a policy on a learned reward, and judge one without the true reward.")

Task = Annotated[
    TaskName,
    typer.Argument(metavar="TASK", help="hopper, halfcheetah, ant or breakout."),
]


@app.command()
def train(
    run: RunFolder,
    task: Task,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The npz file to write.")],
    steps: Steps = 1_000_000,
    risk: Risk = 0.0,
    pixels: Pixels = None,
    seed: Seed = 0,
) -> None:
    """Run TRPO on a run's reward, save the policy, and print its true return."""
    check_kind(run, "ranks")
    if out.exists() or not out.absolute().parent.is_dir():
        raise InputError(f"{out} must be a new file in a folder that exists")
    import bayesirl as bi
    from bayesirl.rl.presets import settings_for, uses_ram
    from bayesirl.runs.rank_run import RankRun

    env = bi.VectorLearnedReward(bi.envs.make_task(task), fitted := RankRun.load(run), risk)
    policy = bi.train_policy(
        env, steps, settings_for(task), ram=uses_ram(task, pixels), seed=seed
    ).policy
    policy.save(out)
    found = [episode.rewards.sum() for episode in bi.record(env.env, policy, env.num_envs, seed)]
    mean = sum(found) / len(found)
    print(f"The policy is in {out}. Its true return is {mean:.1f}, over {len(found)} episodes.")
    if not fitted.converged:
        raise typer.Exit(3)


@app.command()
def evaluate(
    run: RunFolder,
    task: Task,
    policy: Annotated[
        Path, typer.Argument(metavar="POLICY", exists=True, help="An npz file, as from `train`.")
    ],
    episodes: Annotated[int, typer.Option(min=2, help="How many to run.")] = 32,
    risk: Risk = 0.95,
    seed: Seed = 0,
) -> None:
    """Print a policy's expected return under the reward posterior, and lower bounds, as JSON."""
    check_kind(run, "ranks")
    import bayesirl as bi
    from bayesirl.rl.presets import load_for_task
    from bayesirl.runs.rank_run import RankRun

    fitted, acting = RankRun.load(run), load_for_task(policy, task)
    found = bi.record(bi.envs.make_task(task), acting, episodes, seed)
    print(json.dumps(fitted.policy_value(found, risk, seed), indent=2))
