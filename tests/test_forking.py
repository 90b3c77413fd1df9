import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from helpers import bandit

import bayesirl as bi

POOL = """
import multiprocessing
import jax

def work(_):
    from bayesirl.errors import InputError
    from bayesirl.forking import exclusive
    try:
        return exclusive(lambda: float(jax.numpy.ones(2).sum()))()
    except InputError as error:
        return str(error)

def in_a_pool():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.map_async(work, [0]).get(120)[0])

in_a_pool()
jax.numpy.ones(2)
in_a_pool()  # The child is the first to import the library.
print(work(0))
in_a_pool()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_only_a_fork_after_jax_has_run_is_refused():
    output = subprocess.run([sys.executable, "-c", POOL], capture_output=True, text=True).stdout
    before, late_import, parent, after = output.splitlines()
    assert before == parent == "2.0"
    assert 'get_context("spawn")' in late_import and late_import == after


def test_a_fit_after_such_a_fork_is_refused_before_it_reads_anything(monkeypatch):
    monkeypatch.setattr("bayesirl.forking._forked", True)
    for fit in lambda: bi.fit_routes("no.csv", "such.csv"), lambda: bi.fit_mdp(bandit([0])):
        with pytest.raises(bi.InputError, match="spawn"):
            fit()


@pytest.mark.slow
def test_fits_and_scores_in_threads_are_as_they_would_be_alone():
    data = bandit([0, 0, 1], [0, 2])

    def fit(_=None):
        return bi.fit_mdp(data, rewards=bi.models.TabularRewards(on="action"), beta=2, draws=20)

    alone = fit()
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(fit, range(2))
        scores = alone.score(data)
        for run in runs:
            pd.testing.assert_frame_equal(run.rewards, alone.rewards)
    pd.testing.assert_frame_equal(scores, alone.score(data))
