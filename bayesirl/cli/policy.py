"""`bayesirl policy`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import bayesirl as bi
from bayesirl.cli.common import (
    TASKS,
    Pixels,
    Risk,
    RunFolder,
    Seed,
    Steps,
    check_kind,
    command_group,
)
from bayesirl.errors import InputError, check_pessimism
from bayesirl.experiments.methods import PESSIMISM
from bayesirl.runs.folder import read_info

if TYPE_CHECKING:
    from bayesirl.runs.rank_run import RankRun

app = command_group("Train a policy on a learned reward, judge one, or ask a rater about one.")

Task = Annotated[str, typer.Argument(metavar="TASK", help=TASKS)]
EpisodesFile = Annotated[
    str | None, typer.Option(help="The run's episodes, if it does not hold them.")
]


@app.command()
def train(
    run: RunFolder,
    task: Task,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The npz file to write.")],
    steps: Steps = 1_000_000,
    pessimism: Annotated[
        float | None,
        typer.Option(
            metavar="SDS",
            help=f"Of the lower bound; 0 pays the mean. By default {PESSIMISM:g}, unless there is"
            " --risk or the run has no posterior.",
        ),
    ] = None,
    risk: Risk = 0.0,
    clone: Annotated[
        bool | None,
        typer.Option(
            help="Start from a clone of the run's best episodes. By default, if it holds them and"
            " they have the task's observations and actions."
        ),
    ] = None,
    episodes: EpisodesFile = None,
    pixels: Pixels = None,
    seed: Seed = 0,
) -> None:
    """Run TRPO on a run's reward, save the policy, and print its true return."""
    check_kind(run, "ranks")
    if out.exists() or not out.absolute().parent.is_dir():
        raise InputError(f"{out} must be a new file in a folder that exists")
    if pessimism is None:
        pessimism = 0 if risk or read_info(run)["settings"]["inference"] == "point" else PESSIMISM
    check_pessimism(pessimism, risk)
    env = bi.envs.make_task(task)
    from bayesirl.rl.cloning import can_clone, clone_best
    from bayesirl.rl.presets import settings_for, uses_ram

    fitted, ram = _load(run, episodes), uses_ram(task, pixels)
    clone = can_clone(env, fitted) if clone is None else clone
    start = clone_best(env, fitted, seed) if clone else None
    paid = bi.VectorLearnedReward(env, fitted, risk, pessimism=pessimism)
    policy = bi.train_policy(
        paid, steps, settings_for(task), start=start, ram=ram, seed=seed
    ).policy
    policy.save(out)
    found = [episode.rewards.sum() for episode in bi.record(env, policy, env.num_envs, seed)]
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
    env = bi.envs.make_task(task)
    from bayesirl.rl.presets import load_for_task

    fitted, acting = _load(run, None), load_for_task(policy, task)
    found = bi.record(env, acting, episodes, seed)
    print(json.dumps(fitted.policy_value(found, risk, seed), indent=2))


@app.command()
def ask(
    task: Task,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or one to go on with.")],
    start: Annotated[
        Path | None, typer.Option(metavar="RUN", help="A fit to ranked episodes, to begin from.")
    ] = None,
    episodes: EpisodesFile = None,
    rounds: Annotated[int, typer.Option(min=1, help="In all, counting those that are done.")] = 10,
    questions: Annotated[int, typer.Option(min=1, help="In each round.")] = 20,
    steps: Annotated[int, typer.Option(min=1, help="Of training, in each round.")] = 20_000,
    snippet_length: Annotated[int, typer.Option(min=1, help="In steps.")] = 50,
    simulated: Annotated[
        bool, typer.Option("--simulated", help="Answer from the true reward, in place of a person.")
    ] = False,
    mistakes: Annotated[
        float, typer.Option(min=0, max=1, help="The share that --simulated answers at random.")
    ] = 0.1,
    render: Annotated[
        bool, typer.Option("--render", help="Show clips that the task draws, in place of plots.")
    ] = False,
    pessimism: Annotated[float, typer.Option(metavar="SDS", help="As for `train`.")] = 0.0,
    pixels: Pixels = None,
    seed: Seed = 0,
) -> None:
    """Train a policy, write questions about it, and stop. Run it again once they are answered."""
    if start:
        check_kind(start, "ranks")
    env = bi.envs.make_task(task, render=render)
    from bayesirl.rl.presets import settings_for, uses_ram

    asked = bi.ask(
        env,
        out,
        {"simulated": bi.SimulatedRater(mistakes, seed=seed)} if simulated else None,
        start=_load(start, episodes) if start else None,
        rounds=rounds,
        questions=questions,
        steps=steps,
        length=snippet_length,
        pessimism=pessimism,
        settings=settings_for(task),
        ram=uses_ram(task, pixels),
        seed=seed,
    )
    if asked.waiting:
        print(
            f"{len(asked.unanswered)} question(s) wait for an answer, from number "
            f"{asked.unanswered[0]}. Open {asked.waiting / 'questions.html'}, save the answers in "
            f"that folder or fill in its answers.csv, and run this command again."
        )
    else:
        last = out / f"round-{rounds:02}"
        print(
            f"After {len(asked.answers)} answers, the reward is in {last / 'run'} and the policy "
            f"in {last / 'policy.npz'}. Raise --rounds to go on."
        )
    if asked.run and not asked.run.converged:
        raise typer.Exit(3)


def _load(run: Path, episodes: str | None) -> RankRun:
    fitted = bi.load(run)
    return fitted.with_episodes(episodes) if episodes else fitted
