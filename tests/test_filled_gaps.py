"""Links that were put into a gap are guesses, so they count neither for nor against a trip."""

import json
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import network_of, path_log_prob, trips_of
from matplotlib.figure import Figure
from typer.testing import CliRunner

import bayesirl as bi
from bayesirl.cli import routes
from bayesirl.models.choices import Choices, Moves


def test_only_the_recorded_turns_are_in_the_likelihood():
    network = network_of("s:S>A a:A>B x:A>B b:B>C y:B>C c:C>D z:C>D d:D>E w:D>E e:E>F")
    whole, rng = trips_of(network, "s a b c d e"), np.random.default_rng(0)
    reward = -rng.uniform(1, 3, network.n_turns)
    moves = Moves(reward, rng.normal(size=network.n_turns), 0 * reward)
    problem = bi.Problem.of(replace(whole, filled=[np.arange(6) == 2]))
    found = jax.jit(lambda moves: Choices(problem, moves).log_prob(problem.actions))(moves)
    # The model is Markov, so the turns onto and off `b` are the difference of two tails.
    full, from_a, from_c = (path_log_prob(network, whole.paths[0][i:], moves, 1) for i in (0, 1, 3))
    assert found[0] == pytest.approx(full - (from_a - from_c), abs=1e-5)


def test_a_gap_is_no_evidence_however_odd_the_links_that_fill_it(city, city_run):
    network, _, trips, kinds = city
    odd = trips.take(np.flatnonzero(kinds != "honest"))
    inner = [np.arange(len(path)) % (len(path) - 1) > 0 for path in odd]
    ends = pd.DataFrame(
        {"trip": odd.ids, "path": [list(network.links.index[p[[0, -1]]]) for p in odd]}
    )
    guessed, shortest = city_run.score(replace(odd, filled=inner)), city_run.score(ends, True)
    gapped = shortest["filled"] > 0
    assert gapped.sum() > 3 and (shortest["steps"][gapped] == 0).all()
    assert list(guessed["filled"]) == [len(path) - 2 for path in odd]
    columns = ["log_prob", "reliability", "p_anomalous"]
    pd.testing.assert_frame_equal(guessed[gapped][columns], shortest[gapped][columns], atol=1e-6)
    assert guessed["p_anomalous"].max() < 0.5 < city_run.score(odd)["p_anomalous"].max()


def test_a_saved_run_keeps_its_gaps_its_two_way_streets_and_their_lines(tmp_path):
    lines = [f"LINESTRING ({x} 41, {x + 5e-4} 41.0003, {x + 1e-3} 41)" for x in np.arange(4) / 1e3]
    network = network_of("-1#0:A>B b:B>C c:C>D d:D>E", oneway="no", geometry=lines)
    trips = pd.DataFrame({"trip": ["whole", "gap"], "path": ["d c b -1#0", "d -1#0"]})
    bi.fit_routes(network, trips, model="birl", fill_gaps=True, draws=20).save(tmp_path / "run")
    run, table = bi.load(tmp_path / "run"), pd.read_csv(tmp_path / "run/trips.csv")
    assert table[["steps", "filled"]].values.tolist() == [[3, 0], [0, 2]]
    assert table["reliability"].notna().all()
    assert pd.read_csv(tmp_path / "run/costs.csv")["link"][0] == "-1#0"
    assert list(run.explain("gap")["probability"].isna()) == [True, True, True, False]
    assert "not counting 2 links that fill gaps" in (tmp_path / "run/report.html").read_text(
        "utf-8"
    )
    drawn = bi.plot_network(run, axes=Figure().subplots()).collections[0].get_segments()
    exported = json.loads((tmp_path / "run/costs.geojson").read_text())["features"]
    assert (
        {len(line) for line in drawn}
        == {len(f["geometry"]["coordinates"]) for f in exported}
        == {3}
    )
    trips.to_csv(tmp_path / "trips.csv", index=False)
    command = ["score", str(tmp_path / "run"), str(tmp_path / "trips.csv"), "--fill-gaps"]
    header, _, last = CliRunner().invoke(routes.app, command).stdout.splitlines()
    assert header.endswith("problem,filled") and last.startswith("gap,0,") and last.endswith(",2")
