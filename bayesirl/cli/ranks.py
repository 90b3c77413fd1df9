"""`bayesirl ranks`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import bayesirl as bi
from bayesirl.cli.common import (
    Draws,
    Out,
    Overwrite,
    Preset,
    RunFolder,
    Seed,
    check_kind,
    command_group,
    finish,
)
from bayesirl.errors import InputError, check_prior_sd
from bayesirl.runs.folder import check_destination, read_info

if TYPE_CHECKING:
    from bayesirl.data.episodes import Episodes
    from bayesirl.runs.rank_run import RankRun

app = command_group("Learn a reward from rankings of episodes, and flag the careless raters.")

SHOWN = 10

EpisodesFile = Annotated[
    str,
    typer.Argument(
        metavar="EPISODES",
        help="episode,step and features; imitation .npz; D4RL .hdf5; Minari."
        " For a leaderboard, episode alone.",
    ),
]
RankingsFile = Annotated[
    Path,
    typer.Argument(
        metavar="RANKINGS", help="first,second,winner; group,episode,rank; or episode,score."
    ),
]
LabelOne = Annotated[
    Literal["first", "second"] | None, typer.Option(help="The side that a winner of 1 means.")
]


@app.command()
def fit(
    episodes: EpisodesFile,
    rankings: RankingsFile,
    out: Out,
    model: Annotated[
        Literal["gr-irl", "t-rex"], typer.Option(help="T-REX has no noise.")
    ] = "gr-irl",
    reward: Annotated[
        Literal["smooth", "linear", "quadratic", "gp", "mlp", "cnn"] | None,
        typer.Option(
            help="By default smooth, which is linear unless the rankings show a curve;"
            " cnn for frames; gp with --snippets, which is the one to train a policy on."
        ),
    ] = None,
    inference: Annotated[
        Literal["laplace", "nuts", "point"] | None,
        typer.Option(
            help="For the last layer. By default laplace, or nuts if that fails its test."
        ),
    ] = None,
    preset: Preset = None,
    prior_sd: Annotated[
        float | None,
        typer.Option(help="Of the last layer's weights; inf is flat. By default learned."),
    ] = None,
    snippets: Annotated[
        int | None,
        typer.Option(min=1, help="Fit this many rankings of snippets, not whole episodes."),
    ] = None,
    snippet_length: Annotated[int | None, typer.Option(min=1, help="By default 50 steps.")] = None,
    raters: Annotated[bool, typer.Option(help="Give each rater a reliability.")] = True,
    label_one: LabelOne = None,
    draws: Annotated[int, typer.Option(min=20, help="Posterior draws to keep.")] = 1000,
    overwrite: Overwrite = False,
    seed: Seed = 0,
) -> None:
    """Fit a reward to rankings and write a run folder."""
    check_destination(out, overwrite)
    check_prior_sd(prior_sd, inference, preset)
    if snippet_length and not snippets:
        raise InputError("--snippet-length needs --snippets")
    ranked = bi.read_rankings(rankings, bi.read_episodes(episodes), label_one=label_one)
    if snippets:
        ranked = ranked.snippets(snippets, snippet_length or 50, seed)
    run = bi.fit_ranks(
        ranked.episodes,
        ranked,
        model=model,
        reward=reward,
        inference=inference,
        preset=preset,
        raters=raters,
        prior_sd=prior_sd,
        draws=draws,
        seed=seed,
    )
    if (fitted := run.info["fitted"])["accuracy"] is not None:
        print(
            f"The reward orders {fitted['accuracy']:.1%} of these untied pairs correctly; "
            f"length alone orders {fitted['length_only_accuracy']:.1%}."
        )
    finish(run, out, overwrite)


@app.command()
def leaderboard(
    rankings: RankingsFile,
    out: Out,
    prior_sd: Annotated[
        float | None, typer.Option(help="Of the scores; inf is flat. By default learned.")
    ] = None,
    raters: Annotated[
        bool, typer.Option(help="Give each rater a reliability and a tie threshold.")
    ] = True,
    label_one: LabelOne = None,
    inference: Annotated[
        Literal["laplace", "mode", "nuts"] | None,
        typer.Option(
            help="By default laplace, or nuts if that fails its test; mode with a flat prior."
        ),
    ] = None,
    draws: Draws = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
) -> None:
    """Score and rank items that have no features, and write a run folder."""
    check_destination(out, overwrite)
    run = bi.fit_leaderboard(
        rankings,
        prior_sd=prior_sd,
        raters=raters,
        label_one=label_one,
        inference=inference,
        draws=draws,
        seed=seed,
    )
    leaders = run.board.loc[:, :"upper"].head(SHOWN)
    print(leaders.reset_index().to_string(index=False, float_format="%.2f"))
    finish(run, out, overwrite)


@app.command()
def score(
    run: RunFolder,
    episodes: EpisodesFile,
    per_step: Annotated[
        bool, typer.Option("--per-step", help="Score rewards, not returns.")
    ] = False,
) -> None:
    """Print each episode's return, with its noise and posterior uncertainty, as CSV."""
    read = _read_for(run, episodes)
    from bayesirl.data.tables import write_table

    write_table(_suited_to(read, episodes, run).score(read, per_step).reset_index(), sys.stdout)


@app.command()
def evaluate(
    run: RunFolder, episodes: EpisodesFile, rankings: RankingsFile, label_one: LabelOne = None
) -> None:
    """Print the accuracy and log-probability on some rankings as JSON."""
    ranked = bi.read_rankings(rankings, _read_for(run, episodes), label_one=label_one)
    fitted = _suited_to(ranked.episodes, episodes, run)
    print(json.dumps(fitted.evaluate(ranked.episodes, ranked), indent=2))


@app.command()
def suggest(
    run: RunFolder,
    episodes: EpisodesFile,
    count: Annotated[int, typer.Option(min=1, help="How many pairs.")] = 10,
    among: Annotated[
        Path | None, typer.Option(help="first,second: the pairs that can be asked.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Print the pairs that are most worth asking about next, as CSV."""
    check_kind(run, "ranks")
    from bayesirl.data.tables import write_table

    read = bi.read_episodes(episodes)
    pairs = _suited_to(read, episodes, run).suggest(read, count, among, seed)
    write_table(pairs.round(5), sys.stdout)


def _read_for(run: Path, source: str) -> Episodes:
    if read_info(run)["kind"] == "leaderboard":
        from bayesirl.data.read_rankings import read_items

        return read_items(source)
    check_kind(run, "ranks")
    return bi.read_episodes(source)


def _suited_to(episodes: Episodes, source: str, run: Path) -> RankRun:
    """The run, which is slow to load, if the episodes have what it needs."""
    from bayesirl.data.encoder import Encoder

    if (info := read_info(run))["kind"] == "ranks":
        Encoder(**info["encoder"]).checked(episodes, f"{source}: ")
    return bi.load(run)
