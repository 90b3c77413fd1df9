"""Refuse at once a fit that would run out of memory, or never end."""

import math
import os
from pathlib import Path

import numpy as np
import psutil

from bayesirl.data.mdp import Demonstrations, TabularMDP
from bayesirl.data.trips import Trips
from bayesirl.errors import InputError
from bayesirl.inference.information import DENSE_LIMIT
from bayesirl.inference.target import Target
from bayesirl.kernels.elimination import BEHAVIOURS
from bayesirl.kernels.simd import LANES
from bayesirl.models.behaviours import Behaviours
from bayesirl.models.choices import Choices
from bayesirl.planning.dissection import Dissection
from bayesirl.planning.problem import Problem
from bayesirl.planning.tabular import TabularPlanner

# Bellman backups for one plan. With this many, a fit takes about an hour.
MOST_BACKUPS = 2e9
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def machine_memory() -> int:
    """In bytes, within the limit of this process's cgroup and of each one above it."""
    limits = [psutil.virtual_memory().total]
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 1 mounts each controller apart. In a container, the mount is the group itself.
        name, own = "memory.limit_in_bytes" if controllers else "memory.max", Path(group[1:])
        files = [CGROUP_ROOT / controllers / folder / name for folder in (own, *own.parents)]
        texts = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
        limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)


def refuse_beyond_memory(parts: dict[str, float]) -> None:
    """`parts` are a fit's peak bytes, by the advice that would reduce them."""
    if (needed := sum(parts.values())) > (memory := machine_memory()):
        raise InputError(
            f"this fit needs about {needed / 1e9:,.1f} GB of memory, and may use "
            f"{memory / 1e9:,.1f} GB here; {max(parts, key=parts.__getitem__)}"
        )


def estimate(
    trips: Trips | Demonstrations, draws: int, kernels: bool, target: Target | None = None
) -> dict[str, float]:
    """Peak bytes, by what would reduce them. benchmarks/city.py sets it beside the real peak.

    `kernels` is whether those of `Choices` serve, which keep little for each step. Without a
    `target`, the prior is taken to be the default one for roads.
    """
    if isinstance(trips, Demonstrations):
        assert target is not None
        steps, parameters = target.sites.observations, target.size
        planning = _contrast_bytes(TabularPlanner(trips.mdp, trips.steps()[1]))
        smaller = "use an MDP with fewer states, or a lower discount"
    else:
        network, steps = trips.network, sum(map(len, trips))
        parameters = target.size if target else network.n_links + network.n_turns
        planning = 3 * network.n_links * len({path[-1] for path in trips})
        smaller = "cut the network down to the area that is driven"
    kept = sum(map(math.prod, target.sites.shapes.values())) if target else 0
    matrices = 50 * parameters**2 if parameters <= DENSE_LIMIT else 2000 * parameters
    if target and Behaviours in target.sites.kinds.values():
        assert isinstance(trips, Trips)
        factors = 1 + len(trips.members) * (1 + (trips.filled is not None))
        # Each factor's four arrays, and the costs of the draws that are kept for scoring.
        matrices += 4 * 8 * LANES * len(Dissection.of(trips.network).tree.upper) * factors
        matrices += 5 * BEHAVIOURS * min(draws, 200) * trips.network.n_turns
    by_step = 1500.0 * steps
    if kernels and isinstance(trips, Trips):
        # Beyond about a million steps, the curvature is thinned and grows no more.
        by_step = min(by_step, 1.5e9 + 150 * steps)
    return {
        "fit a sample of the trips, then score them all": 7e8 + by_step + planning,
        smaller: matrices,
        "lower --draws": int(draws) * (max(30 * parameters, 12 * kept) + 10 * len(trips)),
    }


def _contrast_bytes(planner: TabularPlanner) -> float:
    """The Fisher information's root, judged from a few decisions under random costs."""
    rng, allowed = np.random.default_rng(0), planner.options >= 0
    count = allowed.sum(1)
    pairs, choices = (count * (count - 1) // 2).sum(), np.flatnonzero(count > 1)
    if pairs * planner.mdp.n_states < 10**7:
        return 0
    decision = rng.choice(choices, 16)
    pair = np.argsort(rng.random(allowed[decision].shape) - allowed[decision])[:, :2]
    return 40 * pairs * planner.contrasts(-rng.random(planner.n_moves), decision, pair).nnz / 16


def check_memory(problem: Problem, draws: int, target: Target) -> None:
    (kind,) = target.sites.kinds.values()
    kernels = issubclass(kind, Choices) and kind.has_kernels(problem) and problem.per != "action"
    refuse_beyond_memory(estimate(problem.data, draws, kernels, target))


def check_planning(mdp: TabularMDP) -> None:
    """Every gradient runs value iteration, and a fit takes hundreds of gradients or more."""
    table = mdp.allowed.size * int(np.diff(mdp.transitions.indptr).max())
    if mdp.discount < 1:
        sweeps = math.log(np.finfo(float).eps) / math.log(mdp.discount)
    else:
        sweeps = mdp.steps_to_end.max()
    if table * sweeps > MOST_BACKUPS:
        raise InputError(
            f"this MDP is too large to fit: each of its many plans would take about "
            f"{sweeps:,.0f} sweeps over {table:,} transitions, and their product may be "
            f"{MOST_BACKUPS:.0e} at most; use fewer states, or a lower discount"
        )
