"""From a GPS log to decisions, through one run that is fitted by period."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesirl as bi
from bayesirl.cli import routes
from bayesirl.data.groups import grouped, periods
from bayesirl.data.times import UNIX_EPOCH
from bayesirl.envs import Trips, TripSimulator, simulate_gps

ENDS = {"origin": ["1-2-0", "0-5-0"], "destination": ["22-23-0", "18-19-0"]}


def table_from(*arguments, **options):
    result = CliRunner().invoke(routes.app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout), **options)


def test_the_fit_accounts_for_every_fix_and_trip_and_finds_the_driver(fleet):
    run, info = fleet.run, json.loads((fleet.folder / "run/run.json").read_text("utf-8"))
    assert run.converged and info["settings"]["by"] == "period"
    assert pd.read_csv(fleet.folder / "run/fixes.csv")["fixes"].sum() == len(fleet.fixes)
    assert (run.rejected["reason"] == "the meter was off").sum() == 20 > len(run.rejected) - 10
    assert run.trips["match_quality"].median() > 0.9 and run.trips["filled"].sum() > 100
    assert run.drivers["lower"].idxmax() == "<b>Bo</b>"
    honest = run.trips["p_anomalous"][run.tables["visits"]["driver"] != "<b>Bo</b>"]
    assert (honest > 0.5).mean() < 0.01


def test_a_jam_at_one_time_of_day_is_found_where_it_was_planted(fleet):
    found = fleet.run.difference("weekday morning", "night")
    jammed = fleet.jam > 0
    assert found["mean"][jammed].mean() > 4 * abs(found["mean"][~jammed].mean())
    assert ((found["lower"] < fleet.jam) & (found["upper"] > fleet.jam)).mean() > 0.85
    costs = fleet.run.group_costs.loc["weekday morning"]
    np.testing.assert_allclose(2 * costs["difference"], found["mean"], atol=1e-5)


def test_plans_flows_and_scores_take_the_group_or_the_time(fleet):
    run, jammed = fleet.run, fleet.run.network.links.index[fleet.jam > 0]
    ends = "0-5-0", "14-19-0"
    plans = run.plan(*ends, group="night"), run.plan(*ends, at="2024-03-05 08:15")
    at_night, in_the_jam = (len(set(plan.links) & set(jammed)) for plan in plans)
    assert at_night == 4 and in_the_jam < 2
    demand = pd.DataFrame([[*ends, 10]], columns=["origin", "destination", "trips"])
    night, morning = run.flows(demand, at="23:00"), run.flows(demand, group="weekday morning")
    assert night["mean"][jammed].sum() > 1.3 * morning["mean"][jammed].sum()
    pd.testing.assert_frame_equal(run.flows(demand.assign(departure="2024-03-05 08:15")), morning)
    early = run.data.take(np.flatnonzero(run.data.groups == "weekday morning"))
    own, other = run.score(early), run.score(early, group="night")
    assert own["log_prob"].mean() > other["log_prob"].mean() + 0.1
    np.testing.assert_allclose(own["p_anomalous"], run.trips["p_anomalous"][own.index], atol=0.03)
    for wrong, cause in (
        ({"group": "noon"}, "they are 'weekday morning'"),
        ({"at": "soon"}, "cannot be read"),
    ):
        with pytest.raises(bi.InputError, match=cause):
            run.plan(*ends, **wrong)


def test_flows_agree_with_simulated_trips_and_a_closure_names_what_it_cuts_off(fleet, caplog):
    file, run = fleet.folder / "demand.csv", fleet.folder / "run"
    pd.DataFrame(ENDS | {"trips": [3000, 1000]}).to_csv(file, index=False)
    close = "--close", "12-17-0", "--close", "18-19-0"
    flows = table_from("flows", run, file, *close, index_col="link")
    assert "1000 trip(s) are cut off" in caplog.text and "'0-5-0' to '18-19-0'" in caplog.text
    assert list(flows)[:3] == ["mean", "lower", "upper"] and flows["mean"]["12-17-0"] == 0
    assert flows["before"]["12-17-0"] > 300 and flows["change_lower"].max() > 100
    assert fleet.run.cut_off(file, "18-19-0").values.tolist() == [["0-5-0", "18-19-0", 1000]]

    drawn = table_from("simulate", run, file, *close)
    trips = bi.read_trips(drawn, fleet.run.network)
    assert len(trips) == 3000 and not trips.rejected
    counts = drawn["link"].value_counts().reindex(flows.index, fill_value=0)
    # Each of 40 posterior draws makes some of the trips.
    variance = 2 * flows["mean"] + 2 + ((flows["upper"] - flows["lower"]) / 3.3) ** 2 / 30
    assert (abs(counts - flows["mean"]) < 4 * variance**0.5).all()
    again = fleet.run.simulate_trips(file, ["12-17-0", "18-19-0"]).to_frame()
    assert again["link"].tolist() == drawn["link"].tolist()


@pytest.mark.slow
def test_rbirl_has_flows_too_and_they_are_conserved(city_run):
    demand = pd.DataFrame({"origin": ["0-1"], "destination": ["14-15"], "trips": [5]})
    flows, links = city_run.flows(demand, "5-6")["mean"], city_run.network.links
    balance = flows.groupby(links["v"]).sum() - flows.groupby(links["u"]).sum()
    assert dict(balance[balance.abs() > 1e-9]) == pytest.approx({"0": -5, "15": 5})
    assert flows["5-6"] == 0 < flows["1-5"]
    drawn = city_run.simulate_trips(demand).to_frame().groupby("trip")["link"]
    assert list(drawn.first()) == ["0-1"] * 5 and list(drawn.last()) == ["14-15"] * 5
    with pytest.raises(bi.InputError, match="one set of costs"):
        city_run.flows(demand, group="a")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"origin": ["1", "0-5-0"]}, "row 0: origin '1' is not a link"),
        ({"trips": [1, -1]}, "row 1: trips '-1' is negative"),
        ({"trips": [1, 0.5]}, "not a whole number"),
        ({"trips": [1, 10**9]}, "too many to simulate"),
        ({"period": ["night", "dusk"]}, "row 1: period 'dusk' is not among"),
    ],
)
def test_a_demand_that_cannot_be_simulated_gets_the_cause(fleet, change, cause):
    with pytest.raises(bi.InputError, match=cause):
        fleet.run.simulate_trips(pd.DataFrame(ENDS | {"trips": 1} | change))


def test_a_detour_shows_before_it_ends_and_no_row_knows_the_future(fleet, town):
    network, simulator = town[0], TripSimulator(town[0], town[1].costs, 8, seed=9)
    paths = [
        *(simulator.detour(2.0, 3.0) for _ in range(10)),
        *(simulator.honest() for _ in range(10)),
    ]
    table = Trips(network, [*map(str, range(20))], paths).to_frame()
    table["destination"] = table.groupby("trip")["link"].transform("last")
    begun = table.groupby("trip").head(4).assign(trip=lambda t: t["trip"] + "b")
    lost = begun[:2].assign(trip="lost", destination="nowhere")
    pd.concat([table, begun, lost]).to_csv(file := fleet.folder / "live.csv", index=False)
    live = table_from(
        "score", fleet.folder / "run", file, "--live", "--at", "23:00", dtype={"trip": str}
    )
    p = live.groupby("trip")["p_anomalous"].agg(list)
    for trip in range(20):
        np.testing.assert_allclose(p[f"{trip}b"], p[str(trip)][:4], atol=1e-9)
    early = np.array([p[str(trip)][-3] for trip in range(20)])
    assert np.median(early[:10]) > 0.5 > early[10:].max()
    assert live["problem"].dropna().tolist() == ["unknown destination 'nowhere'"]


def test_a_poor_match_or_a_gap_makes_no_honest_trip_suspicious(fleet, town):
    honest = TripSimulator(town[0], town[1].costs, 5, seed=4).trips(100, bad=0)[0]
    cases = (10, 45), (10, 100), (60, 30), (200, 10)
    logs = [
        simulate_gps(honest, *case).assign(trip=lambda t, i=i: f"{i}:" + t["trip"])
        for i, case in enumerate(cases)
    ]
    scores = fleet.run.score(pd.concat(logs), group="night")
    assert (scores["match_quality"] < 0.6).sum() > 50 and (
        scores["p_anomalous"] > 0.5
    ).mean() < 0.01
    assert scores["p_anomalous"][scores["match_quality"] < 0.6].max() < 0.1


def test_a_fit_to_shuffled_positions_does_not_pass(fleet):
    fixes = fleet.fixes[:1500].copy()
    fixes[["lon", "lat"]] = np.random.default_rng(0).permutation(fixes[["lon", "lat"]].to_numpy())
    run = bi.fit_routes(fleet.run.network, fixes, model="birl", draws=20)
    assert "jump about" in run.verdict and "do not act on this page" in run.report()
    assert "jump about" not in fleet.run.verdict


def test_match_writes_what_a_fit_reads_and_replaces_nothing_unasked(fleet):
    folder, runner = fleet.folder, CliRunner()
    line = ["match", str(folder / "town.graphml"), str(folder / "gps.csv"), "--out"]
    assert runner.invoke(routes.app, [*line, str(folder / "trips.csv")]).exit_code == 0
    read = bi.read_trips(folder / "trips.csv", fleet.run.network)
    kept = read.take(np.flatnonzero((read.columns["meter_off"] == "0") & (read.quality >= 0.6)))
    columns = fleet.run.data.to_frame().columns
    pd.testing.assert_frame_equal(kept.to_frame()[columns], fleet.run.data.to_frame(), atol=1e-3)
    for name, flags, cause in (
        ("trips.csv", [], "already exists"),
        ("gps.csv", ["--overwrite"], "inputs"),
    ):
        assert cause in str(
            runner.invoke(routes.app, [*line, str(folder / name), *flags]).exception
        )


def test_periods_follow_the_clock_and_the_week():
    times = [
        "2024-03-08 06:59",
        "2024-03-08 07:00",
        "2024-03-08 15:59",
        "2024-03-08 18:59",
        "2024-03-09 08:00",
        "2024-03-10 19:00",
        "2024-03-11 09:00",
    ]
    found = periods(np.array([*(pd.Timestamp(t).timestamp() + UNIX_EPOCH for t in times), np.nan]))
    assert [name.split()[-1] for name in found[:-1]] == [
        "night",
        "morning",
        "midday",
        "evening",
        "day",
        "night",
        "morning",
    ]
    assert pd.isna(found[-1])


def test_groups_come_from_any_column_that_holds_for_a_whole_trip(city):
    table = city[2].to_frame()
    number = table["trip"].astype(int)
    table = table.assign(
        **{"Vehicle Type": np.array(["van", "", "007"])[number % 3]}, one=1, own=number
    )
    trips = bi.read_trips(table.assign(speed=table.index), city[0])
    assert grouped(trips, "vehicle type").groups[:3].tolist() == ["van", np.nan, "007"]
    assert len(grouped(trips, "driver").groups.categories) == 23
    causes = {
        "speed": "changes within trip '0'",
        "one": "1 group",
        "own": "240 group",
        "x": "no column",
        "period": "departure",
    }
    for by, cause in causes.items():
        with pytest.raises(bi.InputError, match=cause):
            bi.fit_routes(city[0], trips, by=by)
    with pytest.raises(bi.InputError, match="for the mixture"):
        bi.fit_routes(city[0], trips, by="driver", model="rbirl")
