"""The mixture's log density and gradient on one Dask worker and on two, each with one core.

python benchmarks/workers.py LINKS TRIPS
"""

import subprocess
import sys
import time
from statistics import median

import jax
import psutil
from distributed import LocalCluster

import bayesirl as bi
from bayesirl.cluster import connected
from bayesirl.inference.target import Call, Target


def seconds(address):
    with connected(address) as cluster, jax.enable_x64():
        problem = bi.Problem.of(trips, cluster=cluster)
        target, found = Target.of(Call(bi.models.mixture, (problem, problem.actions))), []
        for step in range(12):
            began = time.perf_counter()
            jax.block_until_ready(target.value_and_grad(target.start + 1e-3 * step))
            found.append(time.perf_counter() - began)
    return median(found)


if __name__ == "__main__":
    trips, taken = bi.read_trips(sys.argv[2], bi.read_network(sys.argv[1])), []
    with LocalCluster(0, host="127.0.0.1", dashboard_address=None) as local:
        address, workers = local.scheduler_address, []
        command = [sys.executable, "-m", "dask", "worker", address, "--nthreads", "1"]
        try:
            for core in psutil.Process().cpu_affinity()[:2]:
                pinned = ["taskset", "-c", str(core), *command, "--no-nanny", "--no-dashboard"]
                workers.append(subprocess.Popen(pinned, stderr=subprocess.DEVNULL))
                local.wait_for_workers(len(workers), timeout=60)
                taken.append(seconds(address))
        finally:
            for worker in workers:
                worker.terminate()
    print(
        f"{len(trips):,} trips: {taken[0]:.2f} s, {taken[1]:.2f} s, ratio {taken[0] / taken[1]:.2f}"
    )
