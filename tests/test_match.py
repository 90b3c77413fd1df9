"""Matching, against the trips along which the fixes were simulated."""

import logging
from dataclasses import replace
from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesirl as bi
from bayesirl.envs import Trips, TripSimulator, make_city, simulate_gps

DEGREE = 111_000  # metres of latitude


@pytest.fixture(scope="module")
def trips(town):
    network, simulator = town
    return TripSimulator(network, simulator.costs, 5, seed=5).trips(80, bad=0)[0]


def inner_recall(trips, found):
    paths = dict(zip(found.ids, found, strict=True))
    hits = [np.isin(true[1:-1], paths.get(i, [])) for i, true in zip(trips.ids, trips, strict=True)]
    return np.concatenate(hits).mean()


def u_turns(trips):
    u, v = (trips.network.links[end].to_numpy() for end in "uv")
    return np.array([(u[path[:-1]] == v[path[1:]]).sum() for path in trips])


@given(st.integers(0, 10_000))
def test_any_walk_is_recovered_from_exact_fixes_with_its_u_turns_and_loops(town, seed):
    network, rng = town[0], np.random.default_rng(seed)
    path = [rng.integers(network.n_links)]
    for _ in range(12):
        path.append(rng.choice(network.to_link[network.from_link == path[-1]]))
    walk = Trips(network, ["w"], [np.array(path)])
    (found,) = bi.match(network, simulate_gps(walk, every=3, noise=0, seed=seed))
    assert " ".join(map(str, path[2:-2])) in " ".join(map(str, found))
    assert abs(len(found) - len(path)) <= 2


@pytest.mark.parametrize(("every", "least"), [(1, 0.99), (10, 0.99), (60, 0.85)])
def test_noisy_fixes_give_the_links_and_no_false_u_turn(trips, every, least):
    fixes = simulate_gps(trips, every)
    found = bi.match(trips.network, fixes)
    assert inner_recall(trips, found) > least and inner_recall(found, trips) > least
    assert (u_turns(found) <= u_turns(trips)[[*map(int, found.ids)]]).all()
    assert sum(found.fixes.values()) == len(fixes) and np.median(found.quality) > 0.9


def test_only_links_with_a_fix_are_evidence_and_the_rest_are_a_shortest_way(trips):
    network, found = trips.network, bi.match(trips.network, simulate_gps(trips, 60, noise=0))
    seen = [
        np.isin(p[1:-1][~f[1:-1]], t)
        for p, f, t in zip(found, found.filled, trips.take([*map(int, found.ids)]), strict=True)
    ]
    assert np.concatenate(seen).mean() > 0.99 and 0.3 < np.concatenate(found.filled).mean() < 0.7
    graph = nx.from_scipy_sparse_array(network.graph(), create_using=nx.DiGraph)
    two = bi.match(network, simulate_gps(trips, 1e6, noise=0))
    ratios = [
        network.lengths[p[1:]].sum() / nx.dijkstra_path_length(graph, p[0], p[-1]) for p in two
    ]
    assert min(ratios) > 0.999 and np.median(ratios) < 1.02  # A turn costs a little too.


def test_shuffled_repeated_and_wild_fixes_change_nothing_and_are_counted(trips):
    fixes = simulate_gps(trips)
    clean, some = bi.match(trips.network, fixes), fixes.groupby("trip").nth(4)
    later = some.assign(time=some["time"] + pd.Timedelta(seconds=1))
    extra = [
        fixes[:50],
        later[:7].assign(lon=0.0, lat=0.0),
        later[7:12].assign(lon=np.nan),
        later[12:15].assign(time=pd.NaT),
        later[15:26].assign(lat=later["lat"][15:26] + 500 / DEGREE),
        later[26:28].assign(lat=999.0),
        later[28:32].assign(trip=""),
    ]
    found = bi.match(trips.network, pd.concat([fixes, *extra]).sample(frac=1, random_state=0))
    frames = (
        t.to_frame()
        .drop(columns="match_quality")
        .sort_values("trip", kind="stable", ignore_index=True)
        for t in (clean, found)
    )
    pd.testing.assert_frame_equal(*frames)
    added = pd.Series(found.fixes).sub(pd.Series(clean.fixes), fill_value=0)
    assert dict(added[added != 0]) == {
        "repeated": 50,
        "without a position, or at 0,0": 14,
        "without a time": 3,
        "a jump, or a stray from the route": 11,
        "without a trip or driver": 4,
    }


def test_a_stray_fix_on_another_street_and_a_long_wait_invent_no_loop(trips):
    fixes, rng = simulate_gps(trips), np.random.default_rng(0)
    fixes.loc[fixes.groupby("trip").nth(5).index, "lat"] += 200 / DEGREE
    waiting = fixes.groupby("trip").nth(8)
    waiting = waiting.loc[waiting.index.repeat(60)]
    waiting["time"] += pd.to_timedelta(rng.uniform(0, 9, len(waiting)), "s")
    waiting[["lon", "lat"]] += rng.normal(0, 8 / DEGREE, (len(waiting), 2))
    found = bi.match(trips.network, pd.concat([fixes, waiting]))
    assert inner_recall(found, trips) > 0.98 and (u_turns(found) > u_turns(trips)).sum() <= 1


def joined(trips, pauses, **columns):
    """One driver's log of some trips, with so many seconds between each and the next."""
    fixes, parts, clock = simulate_gps(trips), [], 1.7e9
    for i, (_, own) in enumerate(fixes.groupby("trip", sort=False)):
        time = clock + (own["time"] - own["time"].min()).dt.total_seconds()
        parts.append(own.assign(time=time, **{k: v[i] for k, v in columns.items()}))
        clock = time.max() + pauses[i]
    return pd.concat(parts).drop(columns="trip").assign(driver="ana")


@pytest.fixture(scope="module")
def onward(town):
    """Three trips, each from where the last one ended."""
    network = town[0]
    ends = [network.position(link) for link in ("0-1-0", "13-14-0", "21-20-0", "7-2-0")]
    paths = [network.cheapest_path(None, a, b) for a, b in pairwise(ends)]
    return Trips(network, list("abc"), paths)


def test_a_log_is_cut_at_a_silence_at_a_stop_and_where_the_meter_changes(onward):
    network = onward.network
    assert bi.match(network, joined(onward, [20] * 3)).ids == ["ana"]
    silent = bi.match(network, joined(onward, [900] * 3))
    assert silent.ids == ["ana_1", "ana_2", "ana_3"] and silent.drivers == ["ana"] * 3
    assert inner_recall(onward, replace(silent, ids=onward.ids)) == 1

    log = joined(onward, [900, 20, 0], fare=[1, 1, 2], occupied=[1, 0, 0])
    parked = log[log["occupied"] == 1].iloc[[-1] * 29]
    parked = parked.assign(time=parked["time"] + 30 * np.arange(1, 30))
    log = pd.concat([log, parked])
    stopped = bi.match(network, log.drop(columns="occupied"))
    assert len(stopped) == 2 and stopped.fixes["during a stop"] > 25
    assert stopped.times[0, 1] == pytest.approx(silent.times[0, 1], abs=25)
    assert len(bi.match(network, log.drop(columns="occupied").assign(meter=range(len(log))))) == 2
    cut = bi.match(network, log, cut_at="Fare")
    assert cut.columns.to_dict("list") == {
        "fare": ["1", "1", "2"],
        "occupied": ["1", "0", "0"],
        "meter_off": ["0", "1", "1"],
    }


def test_a_trace_that_leaves_the_network_is_split_and_one_with_nothing_on_it_is_named(onward):
    network, fixes = onward.network, joined(onward.take([0, 1]), [600, 0]).assign(trip="t")
    start = fixes["time"][fixes["time"].diff(-1) < -500].item()
    away = fixes[:8].assign(time=start + 60 * np.arange(1, 9), lon=-8.59 + np.arange(8) / 1e3)
    others = [away.assign(trip="t_1"), fixes[:1].assign(trip="one")]
    found = bi.match(network, pd.concat([fixes, away, *others]))
    assert found.input_order == ["t__1", "t__2", "t_1", "one"]
    assert inner_recall(onward.take([0, 1]), replace(found, ids=["a", "b"])) == 1
    assert "8 off the network" in found.rejected["t_1"] and "too short" in found.rejected["one"]
    assert len(bi.match(network, fixes[:1])) == 0


def test_noise_is_matched_poorly_and_none_of_its_links_is_evidence(trips):
    fixes, rng = simulate_gps(trips), np.random.default_rng(0)
    fixes[["lon", "lat"]] = rng.permutation(fixes[["lon", "lat"]].to_numpy())
    found = bi.match(trips.network, fixes)
    assert np.median(found.quality) < 0.6
    assert all(marks.all() for marks, q in zip(found.filled, found.quality, strict=True) if q < 0.6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t.rename(columns={"lon": "lat", "lat": "lon"}), "swapped"),
        (lambda t: t.assign(lon=t["lon"] + 3), "network is in another place.*around -5.6"),
        (lambda t: t.assign(lon=t["lon"] * 1e7, lat=t["lat"] * 1e7), "not in degrees"),
        (lambda t: t.assign(lon=0, lat=0), "no fix has a position"),
        (lambda t: t.drop(columns="lat"), "no column named 'lat'"),
        (lambda t: t.assign(time=20240131081500), "row 0: time .* is no Unix time"),
        (lambda t: t.assign(time=45322 + t.index / 8640), "count of days"),
        (lambda t: t.assign(lat="41.2 N"), "row 0: lat '41.2 N' is not a plain"),
    ],
)
def test_fixes_that_cannot_be_on_the_network_get_the_cause(trips, change, cause):
    with pytest.raises(bi.InputError, match=cause):
        bi.match(trips.network, change(simulate_gps(trips.take([0, 1]))))


def test_a_network_needs_coordinates_of_the_fixes_kind(trips, caplog):
    fixes, (flat, costs) = simulate_gps(trips.take([0])), make_city(4)
    with pytest.raises(bi.InputError, match="not in longitude and latitude"):
        bi.match(replace(flat, nodes=flat.nodes + 5e5), fixes)
    with pytest.raises(bi.InputError, match="without coordinates"):
        bi.match(replace(flat, nodes=None), fixes)
    own = TripSimulator(flat, costs).trips(10, bad=0)[0]
    with caplog.at_level(logging.INFO):
        assert inner_recall(own, bi.match(flat, simulate_gps(own))) > 0.95
    assert "10 trips, of which 0 are matched poorly" in caplog.text


def test_a_town_on_the_equator_is_in_degrees():
    flat, costs = make_city(4)
    network = replace(flat, nodes=flat.nodes / DEGREE + [32.5, 0.0])
    own = TripSimulator(network, costs).trips(10, bad=0)[0]
    fixes = simulate_gps(own)
    assert fixes["lon"].between(32.49, 32.52).all()
    assert inner_recall(own, bi.match(network, fixes)) > 0.95
