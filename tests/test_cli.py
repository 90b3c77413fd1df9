import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import command

import bayesirl as bi
from bayesirl.cli import main
from bayesirl.inference import laplace


@pytest.fixture
def files(city, tmp_path):
    network, _, trips, _ = city
    network.links.to_csv(tmp_path / "links.csv")
    network.nodes.to_csv(tmp_path / "nodes.csv")
    broken = pd.DataFrame({"trip": "broken", "link": ["0-1", "nowhere"], "driver": "x"})
    pd.concat([broken, trips.to_frame()]).to_csv(tmp_path / "trips.csv", index=False)
    return tmp_path


def test_fit_then_score_in_another_process(files, city, city_run):
    fit = command(
        "routes fit links.csv trips.csv --nodes nodes.csv --model rbirl --draws 400 --out run",
        files,
    )
    assert fit.returncode == 0, fit.stderr
    assert "1 of 241 trips were left out" in fit.stderr and "features: length" in fit.stderr
    tables = {
        name: pd.read_csv(files / f"run/{name}.csv") for name in ("costs", "trips", "rejected")
    }
    assert list(tables["costs"]) == ["link", "mean", "sd", "lower", "upper"]
    assert list(tables["trips"]) == ["trip", "steps", "reliability", "p_anomalous"]
    assert tables["rejected"].to_dict("list") == {
        "trip": ["broken"],
        "reason": ["position 2: unknown link 'nowhere'"],
    }
    # The same seed gives the same result, from files or from Python.
    pd.testing.assert_frame_equal(
        tables["costs"].set_index("link"), city_run.costs, check_index_type=False, atol=0.02
    )

    (files / "links.csv").unlink()
    score = command("routes score run trips.csv", files)
    table = pd.read_csv(io.StringIO(score.stdout))
    assert list(table) == ["trip", "steps", "log_prob", "reliability", "p_anomalous", "problem"]
    assert list(table["trip"]) == ["broken", *city[2].ids]
    assert list(table["reliability"][1:]) == pytest.approx(list(tables["trips"]["reliability"]))

    plan = command("routes plan run --from 0-1 --to 14-15 --risk 0.9", files)
    route = pd.read_csv(io.StringIO(plan.stdout))
    assert list(route["link"]) == bi.load(files / "run").plan("0-1", "14-15", 0.9).links
    assert "is the cheapest with probability" in plan.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("routes fit missing.csv trips.csv --out run", "missing.csv: cannot be read"),
        ("routes fit links.csv nodes.csv --out run", "nodes.csv: no column named"),
        ("routes fit links.csv trips.csv --out links.csv", "links.csv is a file"),
        ("routes fit links.csv trips.csv --out run --model irl", "'irl' is not one of"),
        ("routes score . trips.csv", "is not a run"),
        ("routes fit links.csv trips.csv --out run --model birl --beta 2", "BIRL has no β"),
        ("routes score saved/routes nodes.csv", "nodes.csv: no column named"),
        ("routes plan saved/routes --from x --to y", "link 'x' is not in the network"),
        ("routes plan saved/routes --from x --to y --risk 95", "such as 0.95"),
        ("ranks suggest saved/ranks episodes.csv", "lack the feature 'x'"),
        ("compare saved/routes saved/ranks", "holds a ranks run"),
        ("experiment gridworld --out run --method irl", "method cannot be 'irl'"),
        ("experiment routes links.csv nodes.csv --out run", "nodes.csv: no column named"),
    ],
)
def test_bad_input_exits_with_2_and_one_message_before_jax_loads(files, arguments, message):
    shutil.copytree(Path(__file__).parent / "saved/format-1", files / "saved")
    (files / "episodes.csv").write_text("episode,y\na,1\n")
    (files / "jax.py").write_text("raise SystemExit('JAX takes seconds to load')")
    done = command(arguments, files)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "Traceback" not in done.stderr
    assert not (files / "run").exists()


@pytest.mark.filterwarnings("ignore::bayesirl.ConvergenceWarning")
def test_a_fit_that_did_not_converge_exits_with_3(files, monkeypatch, capsys):
    monkeypatch.setattr(laplace, "SETTLED", -1)
    monkeypatch.chdir(files)
    line = "bayesirl routes fit links.csv trips.csv --inference laplace --draws 20 --out run"
    monkeypatch.setattr(sys, "argv", line.split())
    with pytest.raises(SystemExit, match="3"):
        main()
    assert "did NOT converge" in capsys.readouterr().out
    assert not json.loads((files / "run/run.json").read_text(encoding="utf-8"))["convergence"][
        "converged"
    ]


@pytest.mark.slow
def test_the_demo_needs_no_extra_and_writes_a_run_beside_an_earlier_one(tmp_path):
    (tmp_path / "demo-run").mkdir()
    # xarray finds and imports an installed dask, so only its scheduler can be hidden.
    extras = "minari mujoco ale_py distributed geopandas pyogrio choix pytest"
    # A module that is None cannot be imported or found.
    code = f"import sys; sys.modules.update(dict.fromkeys({extras.split()})); "
    call = [sys.executable, "-c", code + "from bayesirl.cli import main; main()", "demo"]
    done = subprocess.run(call, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split("AUC ")[1][:5]) > 0.9
    assert bi.load(tmp_path / "demo-run-2").converged


def test_importing_is_light_and_leaves_jax_alone():
    code = """
import sys, bayesirl.cli, bayesirl as bi
bi.read_network, bi.read_trips
assert not {"jax", "numba"} & set(sys.modules)
import jax
before = jax.config.values
[getattr(module, name) for module in (bi, bi.envs, bi.models, bi.inference) for name in dir(module)]
assert before.items() <= jax.config.values.items()
jax.config.update("jax_num_cpu_devices", 3)
assert jax.device_count("cpu") == 3
"""
    subprocess.run([sys.executable, "-c", code], check=True)
