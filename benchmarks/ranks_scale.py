"""Time and memory of a default fit to rankings, and the last layer's ESS per second.

python benchmarks/ranks_scale.py
"""

import resource
import subprocess
import sys
import time

import arviz_stats as azs

import bayesirl as bi

field = bi.envs.RewardField()
if len(sys.argv) == 1:
    for steps in 100_000, 300_000, 1_000_000:
        subprocess.run([sys.executable, __file__, str(steps)], check=True)
    episodes = field.episodes(2000)
    began = time.perf_counter()
    run = bi.fit_ranks(episodes, field.pairs(episodes, 5000), inference="nuts")
    seconds, ess = (
        time.perf_counter() - began,
        azs.ess(run.tree["posterior"]["weight"]).min().item(),
    )
    print(
        f"NUTS: smallest ESS {ess:.0f} in {seconds:.0f} s in all, {ess / seconds:.0f} a second. {run.verdict}"
    )
else:
    steps = int(sys.argv[1])
    episodes = field.episodes(steps // 20, steps=20)
    began = time.perf_counter()
    run = bi.fit_ranks(episodes, field.pairs(episodes, steps // 20))
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{steps} steps, {steps // 20} rankings: {seconds:.0f} s, {peak * 1024 / 1e9:.1f} GB. {run.verdict}"
    )
