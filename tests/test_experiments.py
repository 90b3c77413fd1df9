"""The RBIRL paper's experiments, briefly, and their measures."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayesirl as bi
from bayesirl.errors import CellError
from bayesirl.experiments import gridworld, methods, routes, runner
from bayesirl.experiments.metrics import dcg, route_similarity


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(runner, "LocalWorkers", lambda count: ThreadPoolExecutor(1))


def test_dcg_discounts_by_the_true_rank():
    true, learned = np.array([[0, 2, 1]]), np.log([[0.5, 0.2, 0.3]])
    assert dcg(true, learned) == pytest.approx(0.2 + 0.3 / np.log2(3) + 0.5 / 2)


def test_route_similarity_by_hand():
    assert route_similarity([1, 2, 3, 4, 5], [[9], [1, 2, 3, 4, 5]]) == pytest.approx((0, 1))
    # Matches: 4 of 5 links, 2 of 4 pairs, 1 of 3 triples and no quadruple, against 6 links.
    bleu = (4 / 5 * 2 / 4 * 1 / 3 * 0.1 / 2) ** 0.25 * np.exp(1 - 6 / 5)
    assert route_similarity([1, 2, 3, 9, 6], [[1, 2, 3, 4, 5, 6]]) == pytest.approx((2 / 6, bleu))
    assert route_similarity([*"kitten"], [[*"sitting"]])[0] == 3 / 7


@pytest.mark.slow
def test_the_grid_experiment_finds_the_bad_agents(in_this_process, tmp_path):
    text = gridworld.run(tmp_path, [5], ["rbirl-paper"], [0], trips=100)
    (row,) = pd.read_csv(tmp_path / "results.csv").to_dict("records")
    assert row["auc"] > 0.8 and row["ratio"] > 1.5 and row["rescaled_mse"] <= row["mse"]
    assert 1 < row["samples_within_25%"] < row["samples_within_10%"] < 2000
    assert "The paper's E-step" in text and (tmp_path / "gridworld.png").stat().st_size


def test_the_routes_experiment_takes_labelled_trips_in_place_of_planted_ones(
    in_this_process, city, tmp_path, monkeypatch
):
    monkeypatch.setattr(routes, "SUBSETS", 0)
    monkeypatch.setattr(routes, "_subset", lambda trips, subset: trips)
    monkeypatch.setattr(routes, "TripSimulator", None)
    labelled = replace(city[2], bad=1.0 * (city[3] != "honest"))
    with pytest.raises(bi.InputError, match="needs 73 trips labelled bad, not 24"):
        routes.run(tmp_path, labelled)
    routes.run(tmp_path, labelled, ["mixture"], shares=[0.1])
    (row,) = pd.read_csv(tmp_path / "results.csv").to_dict("records")
    # With the labels in sight, the AUC would be 1.
    assert 0.8 < row["auc"] < 1 and row["log_prob"] < -row["mean_nll"] < 0


def test_the_routes_experiment_resumes_only_on_the_same_trips(
    in_this_process, city, tmp_path, monkeypatch
):
    for name, value in {"SHARES": [0.1], "SUBSETS": 1, "BETAS_SQUARED": []}.items():
        monkeypatch.setattr(routes, name, value)
    honest = city[2].take(np.flatnonzero(city[3] == "honest"))
    text = routes.run(tmp_path, honest, ["birl-paper"])
    results = pd.read_csv(tmp_path / "results.csv")
    assert (results["auc"] > 0.7).all() and (results["log_prob"] < -results["mean_nll"]).all()
    assert "length ratio" in text and (tmp_path / "routes.png").stat().st_size

    monkeypatch.setitem(methods.METHODS, "birl-paper", {"model": "it was fitted again"})
    assert routes.run(tmp_path, honest, ["birl-paper"]) == text
    with pytest.raises(CellError):
        routes.run(tmp_path, honest.take(range(200)), ["birl-paper"])
    with pytest.raises(bi.InputError, match="needs 100 trips"):
        routes.run(tmp_path, honest.take(range(50)))
