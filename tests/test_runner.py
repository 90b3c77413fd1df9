"""The runner, with real processes that are really killed."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pytest
from distributed import Client

import bayesirl as bi
from bayesirl.cluster import Cluster
from bayesirl.data.gps import pieces
from bayesirl.envs import TripSimulator, simulate_gps
from bayesirl.errors import CellError, InputError
from bayesirl.experiments.runner import Cell, run_cells

HERE = Path(__file__).parent


def add(out, *needs, name, log, gate=None):
    """Writes one more than the sum of its needs. With a gate, it waits with the file half done."""
    (out / "value").write_text("half")
    (log / f"{name}-{os.getpid()}-{time.time_ns()}").touch()
    while gate and not gate.exists():
        time.sleep(0.02)
    (out / "value").write_text(str(1 + sum(int((need / "value").read_text()) for need in needs)))


def cells(root):
    """a and b, then c, which waits for the file `gate`, then d."""
    (log := root / "log").mkdir(exist_ok=True)
    needs = {"a": (), "b": (), "c": ("a", "b"), "d": ("a", "c")}
    return [
        Cell(name, partial(add, name=name, log=log, gate=root / "gate" if name == "c" else None), n)
        for name, n in needs.items()
    ]


def values(out):
    return {path.name: int((path / "value").read_text()) for path in out.iterdir()}


def started(root):
    return "".join(sorted(path.name[0] for path in (root / "log").iterdir()))


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def process_running_c(root):
    return psutil.Process(int(until(lambda: [*root.glob("log/c-*")])[0].name.split("-")[1]))


def test_a_killed_run_resumes_without_redoing_or_corrupting_a_cell(tmp_path):
    code = f"from test_runner import *; r = Path({str(tmp_path)!r}); run_cells(cells(r), r / 'out')"
    with subprocess.Popen([sys.executable, "-c", code], cwd=HERE) as first:
        try:
            worker = process_running_c(tmp_path)
        finally:
            first.kill()
    until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert values(tmp_path / "out") == {"a": 1, "b": 1}
    (tmp_path / "gate").touch()
    for _ in range(2):
        run_cells(cells(tmp_path), tmp_path / "out", workers=2)
    assert values(tmp_path / "out") == {"a": 1, "b": 1, "c": 3, "d": 5}
    assert started(tmp_path) == "abccd"


def test_a_cell_that_fails_or_dies_costs_only_itself_and_what_needs_it(tmp_path):
    a, b, c, _ = cells(tmp_path)
    failing = [Cell("b", lambda out: 1 / 0), Cell("dies", lambda out: os._exit(1)), a, c]
    with pytest.raises(CellError, match=r"saved: (b, dies|dies, b), c$"):
        run_cells(failing, tmp_path / "out", workers=1)
    assert values(tmp_path / "out") == {"a": 1}
    with pytest.raises(InputError, match="a file is in the way"):
        run_cells([b], tmp_path / "out/a/value")


@contextmanager
def two_workers(folder):
    """A scheduler's address, and its workers' processes."""

    def dask(*arguments):
        line = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        line += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", folder / "address"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE), *sys.path])}
        return subprocess.Popen(line, cwd=folder, env=environment)

    processes = [dask("scheduler", "--port", "0")]
    processes += [dask("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
    try:
        with Client(scheduler_file=folder / "address", timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, {process.pid: process for process in processes[1:]}
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_dask_cluster_outlives_a_worker_that_is_killed_part_way(tmp_path):
    pool = ThreadPoolExecutor(1)
    with two_workers(tmp_path) as (address, workers):
        running = pool.submit(run_cells, cells(tmp_path), tmp_path / "out", address)
        pool.shutdown(wait=False)
        workers[process_running_c(tmp_path).pid].kill()
        (tmp_path / "gate").touch()
        running.result(120)
    assert values(tmp_path / "out") == {"a": 1, "b": 1, "c": 3, "d": 5}
    # Dask may also redo a result that the dead worker had handed over an instant before.
    assert started(tmp_path).endswith("bccd")


@pytest.mark.slow
@pytest.mark.parametrize("killed_in", ["_match_part", "gradient"])
def test_routes_on_a_cluster_that_loses_a_worker_are_as_they_are_here(
    killed_in, town, tmp_path, monkeypatch
):
    network, calls, hold = town[0], [], Cluster.hold
    trips = TripSimulator(network, town[1].costs, 5).trips(150)[0]
    fixes = simulate_gps(trips, every=20)
    monkeypatch.setattr(pieces, "POINTS_PER_PART", 100)

    def killing(cluster, function, *args):
        """The worker dies with the third such piece of work on it."""
        calls.append(getattr(function, "func", function).__name__)
        future = hold(cluster, function, *args)
        if calls[-1] == killed_in and calls.count(killed_in) == 3:
            future.result()
            (holder, *_) = cluster.client.who_has([future])[future.key]
            workers[cluster.client.run(os.getpid)[holder]].kill()
        return future

    monkeypatch.setattr(Cluster, "hold", killing)
    with two_workers(tmp_path) as (address, workers):
        if killed_in == "gradient":
            found, expected = (
                bi.fit_routes(network, fixes, draws=20, scheduler=a) for a in (address, None)
            )
            pd.testing.assert_frame_equal(found.costs, expected.costs, atol=1e-3)
            before = calls.count("log_probs")
            scores = (expected.score(fixes, scheduler=a) for a in (address, None))
            pd.testing.assert_frame_equal(*scores)
            assert calls.count("log_probs") >= before + 20
            assert len(found.simulate()[0]) == len(found.trips)  # With the cluster closed.
        else:
            both = (bi.match(network, fixes, scheduler=a).to_frame() for a in (address, None))
            pd.testing.assert_frame_equal(*both)
        until(lambda: sum(worker.poll() is None for worker in workers.values()) == 1)


def test_a_scheduler_that_cannot_be_used_is_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Dask scheduler at nonsense://"):
        run_cells(cells(tmp_path), tmp_path / "out", "nonsense://")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"\.\[dask\]"):
        run_cells(cells(tmp_path), tmp_path / "out", "nonsense://")
