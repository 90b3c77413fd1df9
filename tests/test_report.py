"""The report in a real browser, and the tables and plots behind it."""

import json
import shutil
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from helpers import path_log_prob, random_network
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import spatial

import bayesirl as bi
from bayesirl.envs import RewardField, RoadNetwork, make_city
from bayesirl.report.layout import schematic

HOSTILE = "</script><b>$x^$ 成都</b>"
QUIET = "disable-gpu disable-quic no-first-run disable-background-networking disable-sync"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    flags = [f"--{flag}" for flag in (*QUIET.split(), "disable-component-update")]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def visit(browser, tmp_path):
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))

    def visit(run):
        (tmp_path / "report.html").write_text(run.report(), encoding="utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert not page.query_selector("b")
        return page

    yield visit
    assert not faults


def with_tables(run, **tables):
    return replace(run, tables={k: v for k, v in (run.tables | tables).items() if v is not None})


def test_the_map_zooms_recolours_and_names_the_link_under_the_pointer(city_run, visit):
    links, visits = city_run.tables["links"], city_run.tables["visits"]
    page = visit(
        with_tables(
            city_run,
            links=links.assign(name=HOSTILE),
            visits=visits.assign(driver=HOSTILE + visits["driver"]),
        )
    )
    assert page.inner_text(".verdict") == city_run.verdict
    assert len(page.query_selector_all("img")) == 3
    assert city_run.trips["p_anomalous"][page.inner_text("h3").removeprefix("Trip ")] > 0.5

    # Just to the right of the middle of a link, in a map that fills 94% of the height.
    box, ends = page.locator("#map").bounding_box(), city_run.network.segments
    low, high = ends.min((0, 1)), ends.max((0, 1))
    start, end = (ends[7] - (low + high) / 2) * [1, -1] * 0.94 * box["height"] / (high - low)[1]
    right = (end - start)[::-1] * [-1, 1] / np.linalg.norm(end - start)
    x, y = (start + end) / 2 + 4 * right + [box["width"] / 2, box["height"] / 2]
    page.hover("#map", position={"x": x, "y": y})
    mean, _, lower, upper = city_run.costs.iloc[7].round(3)
    assert page.inner_text("#tip").splitlines()[:2] == [
        f"{HOSTILE} link {links.index[7]}",
        f"cost {mean:.2f} (90% interval {lower:.2f} to {upper:.2f})",
    ]

    def picture():
        return page.evaluate("document.getElementById('map').toDataURL()")

    page.click("#whole")
    whole = picture()
    page.click("#closer")
    assert picture() != whole
    page.click("#whole")
    assert picture() == whole
    page.select_option("#layer", "uncertainty")
    assert picture() != whole


def test_the_page_opens_with_what_a_manager_asks(fleet, visit):
    page, run = visit(fleet.run), fleet.run
    findings, flagged = page.inner_text(".findings"), run.trips.query("p_anomalous > 0.5")
    assert f"{len(flagged)} trips" in findings and "does: <b>Bo</b>." in findings
    assert f"of {len(fleet.fixes):,} GPS fixes" in findings and "20 had no fare" in findings
    assert [heading.inner_text() for heading in page.query_selector_all("h1, h2")][1:7] == [
        *("Drivers to review", "Trips to review", "Roads avoided and favoured"),
        *("What differs by period", "How much of the data was usable", "The statistics"),
    ]
    # Main roads are fast in this town, and Avenue 2 is jammed in the morning.
    assert "Beech Street" in page.inner_text("table:has-text('Favoured')")
    assert run.streets["upper"]["Beech Street"] < 1 < run.streets["mean"]["Cedar Street"]
    assert "Avenue 2 +" in page.inner_text(".wordy tr:has-text('morning')")
    trip, text = page.inner_text("h3").removeprefix("Trip "), page.inner_text(".cards > div")
    metres = flagged["excess_metres"][trip]
    assert (f"{metres / 1000:.1f} km" if metres > 995 else f"{round(metres, -1):.0f} m") in text
    assert "minute" in text and "link" not in text
    colours = """() => [...document.querySelectorAll(".cards canvas")].map((canvas) => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const seen = new Set(new Uint32Array(data.buffer));
        return seen.has(0xff2b39c0) && seen.has(0xffe1ca9e);
    })"""
    drawn = page.evaluate(colours)
    assert len(drawn) >= 12 and all(drawn)


def test_a_failed_fit_without_coordinates_says_both(city_run, visit):
    failed = {"convergence": {"converged": False, "problems": ["R̂ is 2"]}}
    page = visit(replace(with_tables(city_run, nodes=None), info=city_run.info | failed))
    assert "did NOT converge: R̂ is 2. Do not rely" in page.inner_text(".verdict.failed")
    assert "do not act on this page" in page.inner_text(".caution")
    assert "schematic" in page.inner_text("body")


def test_a_fit_with_no_finite_draws_is_still_saved(city_run, tmp_path):
    tree = city_run.tree.copy()
    for group in "moves", "posterior":
        tree[group] = tree[group].to_dataset() * np.nan
    replace(city_run, tree=tree).save(tmp_path)
    with pytest.raises(bi.InputError, match="not finite"):
        bi.load(tmp_path).plan("0-1", "1-2")


def test_the_ranks_page_has_every_picture(visit):
    episodes = replace(RewardField().episodes(60), ids=[f"{HOSTILE}{i}" for i in range(60)])
    pairs = RewardField().pairs(episodes, 300, raters=3, careless=1)
    page = visit(bi.fit_ranks(episodes, pairs, model="t-rex", reward="linear", inference="nuts"))
    assert [image.get_attribute("alt").split()[-1] for image in page.query_selector_all("img")] == [
        *("intervals", "weights", "uncertainty", "curve", "raters", "chains")
    ]
    assert f"{HOSTILE}7" in page.text_content("body")


def test_a_schematic_has_the_shape_of_the_city():
    city = make_city(8)[0]
    bare = RoadNetwork(city.links[["length"]], city.turns)
    assert spatial.procrustes(schematic(bare)[:, 0], city.segments[:, 0])[2] < 0.02


@given(st.integers(0, 10_000), st.integers(1, 12))
def test_any_network_has_a_schematic_whose_turns_meet(seed, nodes):
    network = random_network(np.random.default_rng(seed), nodes, 8)
    ends = schematic(network)
    assert np.isfinite(ends).all()
    np.testing.assert_array_equal(ends[network.from_link, 1], ends[network.to_link, 0])


def test_the_turns_of_a_trip_multiply_to_its_probability(city, city_run):
    trip = city_run.trips["reliability"].idxmin()
    choices, path = city_run.explain("3", trip).loc[trip], city[2].paths[int(trip)]
    mean = [draws.mean(0) for draws in city_run.moves]
    assert np.log(choices["probability"]).sum() == pytest.approx(
        path_log_prob(city[0], path, mean, 1)
    )
    assert list(choices["took"]) == [*city[0].links.index[path[1:]], "(stop)"]
    assert ((choices["took"] == choices["expected"]) | (choices["probability"] < 0.5)).all()
    with pytest.raises(bi.InputError, match="nobody"):
        city_run.explain("nobody")


def test_the_predictive_check_sees_the_bad_trips_that_birl_trusts(city_run, trusting_run):
    assert trusting_run.predictive_check()["outside"].any()
    assert not city_run.predictive_check()["outside"].any()


def test_plots_draw_the_run_on_the_axes_given(city_run):
    axes = Figure().subplots(3)
    assert bi.plot_network(city_run, "cost", axes[0]) is axes[0]
    assert list(axes[0].collections[0].get_array()) == list(city_run.costs["mean"])
    assert bi.plot_effects(city_run, axes[1]) is axes[1]
    assert list(axes[1].lines[1].get_xdata()) == list(city_run.effects["mean_per_sd"])
    route = city_run.plan("0-1", "14-15")
    (line,) = bi.plot_route(city_run, route, axes=axes[2]).lines
    assert len(line.get_xdata()) == 2 * len(route.links)


def test_costs_go_to_geojson_only_in_degrees(city_run, tmp_path):
    assert "costs.geojson" not in city_run.documents()
    nodes = (city_run.tables["nodes"] / 1e5 + [121, 31]).drop("15")
    with_tables(city_run, nodes=nodes).save(tmp_path)
    found = json.loads((tmp_path / "costs.geojson").read_text(encoding="utf-8"))["features"]
    assert found[0]["geometry"]["coordinates"] == nodes.loc[["0", "1"]].values.tolist()
    assert sum(feature["geometry"] is None for feature in found) == 4
    table = pd.DataFrame([feature["properties"] for feature in found]).set_index("link")
    assert dict(table["cost_upper"]) == pytest.approx(dict(city_run.costs["upper"]))
    with pytest.raises(bi.InputError, match="needs coordinates"):
        with_tables(city_run, nodes=None).to_geojson()


def test_costs_go_back_onto_the_graph_that_was_fitted(city_run):
    assert city_run.to_networkx()["0"]["1"]["0-1"]["cost"] == city_run.costs["mean"]["0-1"]
    graph = nx.MultiGraph([(1, 2, {"cost": 7}), (1, 2), (2, 3)])
    trips = pd.DataFrame({"trip": "a", "link": ["1-2-1", "2-3-0"]})
    run = bi.fit_routes(graph, trips, model="birl", draws=20)
    found = run.to_networkx(graph)
    costs = {f"{u}-{v}-{key}": cost for u, v, key, cost in found.edges(keys=True, data="cost")}
    assert costs == dict(run.costs["mean"])
    assert found[1][2][0]["input_cost"] == 7 and graph[1][2][0] == {"cost": 7}
    with pytest.raises(bi.InputError, match="no edge"):
        city_run.to_networkx(graph)
