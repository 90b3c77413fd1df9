"""The smallest ESS per second on the 12×12 grid with 500 trips: python benchmarks/samplers.py

Each sampler runs one chain on the same posterior. Only its sampling phase is timed.
"""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from arviz_stats.base import array_stats
from numpyro.infer import MCMC, NUTS

import bayesirl as bi
from bayesirl.inference.laplace import approximate
from bayesirl.inference.nuts import Sampler
from bayesirl.inference.paper.policy_walk import policy_walk
from bayesirl.inference.posterior import TARGET_ACCEPT
from bayesirl.inference.strategy import nuts_frame
from bayesirl.inference.target import Call, Target
from bayesirl.models import Moves, rbirl
from bayesirl.models.rewards import _SoftlyPositive

jax.config.update("jax_enable_x64", True)
world = bi.envs.GridWorld(12)
problem, inner = bi.Problem.of(world.simulate(500)[0]), ~world.mdp.terminal
target = Target.of(Call(rbirl, (problem, problem.actions), traced=True))
costs_of = jax.jit(jax.vmap(lambda z: -target.values(z)["reward"][inner]))


def report(name, costs, began, ended, note):
    ess = array_stats.ess(np.asarray(costs)[None], chain_axis=0, draw_axis=1, method="bulk").min()
    seconds = time.perf_counter() - ended
    print(
        f"{name}: set-up {ended - began:.0f} s, ESS {ess:.1f} in {seconds:.0f} s; {note}",
        flush=True,
    )
    return ess / seconds


began, sampler = time.perf_counter(), Sampler(target, TARGET_ACCEPT)
sampler.start(nuts_frame(approximate(target, 0), 0), 1, 0)
costs_of(sampler.run(1).z[0].repeat(2000, 0))
ended = time.perf_counter()
chain = sampler.run(2000)
note = f"{chain.statistics['n_steps'].mean():.0f} steps a draw"
ours = report("preconditioned NUTS", costs_of(chain.z[0]), began, ended, note)


class LogCost(dist.TransformedDistribution):
    """Declaring a cost positive makes NumPyro sample its log."""

    support = dist.constraints.positive


def log_costs(problem):
    raw = _SoftlyPositive(5.0, 7.0).expand([int(inner.sum())])
    prior = LogCost(raw, dist.transforms.SoftplusTransform())
    reward = jnp.zeros(len(inner)).at[inner].set(-numpyro.sample("cost", prior))
    reward = reward.at[~inner].set(numpyro.sample("exit", dist.Normal(0.0, 10.0).expand([2])))
    return Moves.of(reward[world.mdp.transitions.indices])


began = time.perf_counter()
mcmc = MCMC(
    NUTS(partial(rbirl, rewards=log_costs)), num_warmup=200, num_samples=600, progress_bar=False
)
mcmc.warmup(jax.random.key(0), problem, problem.actions, extra_fields=["num_steps"])
ended = time.perf_counter()
mcmc.run(jax.random.key(1), problem, problem.actions, extra_fields=["num_steps"])
note = f"{mcmc.get_extra_fields()['num_steps'].mean():.0f} steps a draw"
stock = report("NumPyro's defaults", mcmc.get_samples()["cost"], began, ended, note)

# PolicyWalk starts from a posterior draw, with each axis's spacing tuned to accept 44% of steps.
began, z, spacing = time.perf_counter(), chain.z[0, -1], chain.z[0].std(0) / 2
walk = jax.jit(
    lambda i, z, spacing: policy_walk(target.potential, jax.random.key(i), z, jnp.diag(spacing), 20)
)
for i in range(12):
    positions, accepted = walk(i, z, spacing)
    z, spacing = positions[-1], spacing * np.exp(3 * (accepted - 0.44) / (1 + i / 3))
ended, walked = time.perf_counter(), [np.asarray(positions)]
while time.perf_counter() - ended < 240:
    positions, accepted = walk(100 + len(walked), walked[-1][-1], spacing)
    walked.append(np.asarray(positions))
note = f"{20 * (len(walked) - 1)} sweeps, {accepted.mean():.0%} accepted"
slow = report("PolicyWalk", costs_of(np.concatenate(walked[1:])), began, ended, note)
print(
    f"{ours:.2f} a second: {ours / stock:.0f} times NumPyro's defaults, {ours / slow:.0f} times PolicyWalk"
)
