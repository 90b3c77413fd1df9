import re
from pathlib import Path

import osmnx
import pandas as pd
import pytest

import bayesirl as bi
from bayesirl.envs import RewardField, make_graph, simulate_gps

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/routes.md",
        "docs/gps.md",
        "docs/traffic.md",
        "docs/rbirl.md",
        "docs/ranks.md",
        "docs/policies.md",
        "docs/asking.md",
        "docs/decisions.md",
        "docs/models.md",
        "docs/leaderboard.md",
        "docs/workflow.md",
    ],
)
def test_the_examples_run(page, city, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    city[0].links.to_csv("links.csv")
    city[0].nodes.to_csv("nodes.csv")
    for name in "trips.csv", "new_trips.csv":
        city[2].to_frame().to_csv(name, index=False)
    if '"city.graphml"' in (text := (ROOT / page).read_text(encoding="utf-8")):
        osmnx.save_graphml(make_graph(4, seed=1)[0], "city.graphml")
        trips = bi.read_trips(
            city[2].to_frame().assign(link=lambda t: t["link"] + "-0"),
            bi.read_network("city.graphml"),
        )
        simulate_gps(trips).to_csv("gps.csv", index=False)
    episodes = RewardField().episodes(100)
    pd.DataFrame(episodes.features, pd.Index(episodes.ids, name="episode").repeat(5)).to_csv(
        "episodes.csv"
    )
    first, second = RewardField().pairs(episodes, 200).episode.reshape(-1, 2).T
    pairs = pd.DataFrame({"first": first, "second": second, "winner": "first"})
    pairs[:180].to_csv("pairs.csv", index=False)
    pairs[180:].to_csv("more_pairs.csv", index=False)
    winner = ["first", "first", "tie", "first", "second"] * 30
    votes = {"first": ["ada", "ada", "bo"] * 50, "second": ["bo", "cy", "cy"] * 50}
    for name in "votes.csv", "more_votes.csv":
        pd.DataFrame(votes).assign(winner=winner, rater=[1, 2] * 75).to_csv(name, index=False)

    names = {}
    for block in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(block, names)
        assert page == "docs/gps.md" or names["run"].converged
    assert names
