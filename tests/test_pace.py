"""Trips' times, what is usual for them, and drivers' pooled shares."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import network_of
from scipy import special, stats

import bayesirl as bi
from bayesirl.envs import TripSimulator, make_city
from bayesirl.models.drivers import pooled_shares
from bayesirl.models.pace import Pace, delays

LINE = network_of("a:0>1 b:1>2 c:2>3")
BY_LINK = {"trip": [1, 1, 1, 2, 2], "link": list("abcbc")}
BY_TRIP = {"trip": [1, 2], "path": ["a b c", "b c"]}
STAMPS = pd.to_datetime("2024-03-20 08:00:00") + pd.to_timedelta([0, 30, 90, 3600, 3645], "s")
BEGINS, ENDS = STAMPS[[0, 3]], STAMPS[[2, 4]]


@pytest.mark.parametrize(
    ("columns", "dated"),
    [
        (BY_TRIP | {"departure": BEGINS.astype(str), "seconds": [90, 45]}, True),
        (
            BY_TRIP
            | {"departure": BEGINS.strftime("%d/%m/%Y %H:%M"), "duration": ["0:01:30", "45"]},
            True,
        ),
        (
            BY_TRIP | {"departure": BEGINS.tz_localize("UTC"), "arrival": ENDS.tz_localize("UTC")},
            True,
        ),
        (BY_TRIP | {"Duration": pd.to_timedelta([90, 45], "s")}, False),
        (BY_LINK | {"timestamp": STAMPS}, True),
        (BY_LINK | {"timestamp": [stamp.timestamp() for stamp in STAMPS]}, True),
        (BY_LINK | {"timestamp": [1000 * stamp.timestamp() for stamp in STAMPS]}, True),
        (BY_LINK | {"date": STAMPS.date.astype(str), "time": STAMPS.time.astype(str)}, True),
        (BY_LINK | {"time": [0, 30, 90, 0, 45]}, False),
        (BY_LINK | {"seconds": [40, 20, 30, 25, 20]}, False),
        (BY_LINK | {"seconds": [90, 90, 90, 45, 45]}, False),
    ],
)
def test_times_are_read_however_they_are_given(columns, dated):
    trips = bi.read_trips(pd.DataFrame(columns), LINE)
    for one in trips, bi.read_trips(trips.to_frame(), LINE):
        np.testing.assert_allclose(one.times[:, 1], [90, 45])
        np.testing.assert_allclose(one.times[:, 0] % 86400 / 3600, [8, 9] if dated else np.nan)


def test_a_time_that_cannot_be_used_costs_no_trip(caplog):
    trips = bi.read_trips(pd.DataFrame(BY_TRIP | {"seconds": [90, -1]}), LINE)
    np.testing.assert_equal(trips.times[:, 1], [90, np.nan])
    for cell in "a while", "1,245,000":
        with caplog.at_level(logging.WARNING, "bayesirl"):
            trips = bi.read_trips(pd.DataFrame(BY_TRIP | {"seconds": [90, cell]}), LINE)
        assert len(trips) == 2 and trips.times is None and f"{cell!r} is neither" in caplog.text


@pytest.fixture(scope="module")
def timed():
    """Over four days, with a rush hour that doubles times, and one slow road."""
    network, costs = make_city(6)
    trips, rng = TripSimulator(network, costs, 5).trips(1500, bad=0)[0], np.random.default_rng(0)
    departure = 86400 * (44000 + rng.integers(4, size=1500)) + rng.uniform(6, 12, 1500) * 3600
    time = network.lengths * np.where(network.links["highway"] == "primary", 20, 40)
    seconds = np.array([time[path].sum() for path in trips]) * rng.lognormal(0, 0.1, 1500)
    seconds *= np.where(departure // 3600 % 24 == 8, 2, 1)
    return replace(trips, times=np.column_stack([departure, seconds]))


def test_rush_hour_and_slow_roads_are_usual(timed):
    delay = delays(timed)
    assert delay.std() < 0.13 and abs(delay[timed.times[:, 0] // 3600 % 24 == 8].mean()) < 0.03


def test_a_jam_that_others_share_is_usual_and_a_lone_delay_is_not(timed):
    times, hour = timed.times.copy(), timed.times[:, 0] // 3600
    west = np.array([(timed.network.segments[path, :, 0] < 700).all() for path in timed])
    jammed = west & (hour == hour[0])
    lone = np.flatnonzero(hour != hour[0])[:5]
    times[jammed, 1] *= 2
    times[lone, 1] *= 2
    delay = delays(replace(timed, times=times))
    assert jammed.sum() > 8 and delay[jammed].mean() < 0.35 and delay[lone].mean() > 0.55


def test_a_fitted_trip_is_not_its_own_yardstick_when_it_is_scored_again(timed):
    np.testing.assert_allclose(delays(timed.take(range(50)), timed), delays(timed)[:50], atol=0.01)


@pytest.mark.parametrize("slower", [0.0, 0.4])
def test_pace_counts_only_if_trips_with_odd_routes_are_slow(slower):
    rng = np.random.default_rng(0)
    bad = rng.random(4000) < 0.1
    log_odds = special.logit(0.1) + rng.normal(np.where(bad, 4.5, -4.5), 3)
    pace = Pace.learned(rng.normal(slower * bad, 0.2), log_odds)
    assert pace.slope > 2 if slower else pace.slope < 0.3
    assert list(pace.log_ratio(np.array([np.nan]))) == [0] and pace.log_ratio(np.array(99.0)) < 2.31


def test_one_odd_trip_in_two_convicts_nobody():
    rng = np.random.default_rng(0)
    driver = pd.Series([*np.repeat(range(40), 30), "unlucky", "unlucky", *["rogue"] * 40])
    bad = pd.Series([*(rng.random(1200) < 0.05), 1, 0, *[1, 0] * 20]).astype(float)
    table = pooled_shares(bad, driver)
    assert table.loc["unlucky", "lower"] < bad.mean() < table.loc["rogue", "lower"]
    assert table.loc["unlucky", "bad_share"] < 0.25 < table.loc["rogue", "bad_share"]


def test_drivers_intervals_cover_their_true_shares():
    rng, size = np.random.default_rng(1), 400
    share, driver = rng.beta(1, 6, size), np.repeat(np.arange(size), rng.integers(2, 40, size))
    bad = rng.random(len(driver)) < share[driver]
    evidence = rng.normal(np.where(bad, 2, -2), 2)
    p = pd.Series(special.expit(special.logit(1 / 7) + evidence))
    table = pooled_shares(p, pd.Series(driver))
    covered = ((table["lower"] < share) & (share < table["upper"])).sum()
    assert stats.binomtest(int(covered), size, 0.9).pvalue > 0.001
