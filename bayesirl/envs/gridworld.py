"""The RBIRL paper's grid world: escape to a terminal cell at the least cost."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bayesirl.data.mdp import Demonstrations, TabularMDP
from bayesirl.errors import InputError

STEPS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # Up, right, down, left.


class GridWorld(gym.Env):
    """A square board whose exits are two opposite corners, registered as `GridWorld-v0`.

    Entering a cell earns its reward, −|N(0, 10²)|, or 0 at an exit. A step off the board enters the
    same cell again.

    Attributes:
        rewards: [cells], row by row.
        mdp: The same world as a `TabularMDP`.
        P: Its transition table, as in Gymnasium's toy-text envs.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": []}  # type: ignore[misc]

    def __init__(self, size: int = 10, seed: int = 0) -> None:
        if not isinstance(size, int | np.integer) or size < 2:
            raise InputError(f"a grid's size must be a whole number, 2 or more, not {size!r}")
        cells = size * size
        self.observation_space = gym.spaces.Discrete(cells)
        self.action_space = gym.spaces.Discrete(4)
        self._exits = [0, cells - 1]
        self.rewards = -np.abs(np.random.default_rng(seed).normal(0, 10, cells))
        self.rewards[self._exits] = 0
        position = np.column_stack(np.divmod(np.arange(cells), size))
        self._next = np.clip(position[:, None] + STEPS, 0, size - 1) @ [size, 1]
        self.P = {
            cell: {
                a: [(1.0, to, float(self.rewards[to]), to in self._exits)]
                for a, to in enumerate(row)
            }
            for cell, row in enumerate(self._next.tolist())
        }
        self.mdp = TabularMDP.from_gymnasium(self, discount=1)
        self._cell = 1

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = int(self.np_random.integers(1, len(self.rewards) - 1))
        return self._cell, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        _, self._cell, reward, done = self.P[self._cell][int(action)][0]
        return self._cell, reward, done, False, {}

    def simulate(
        self, trips: int = 500, bad: float = 0.1, seed: int = 0, least_steps: int | None = None
    ) -> tuple[Demonstrations, np.ndarray]:
        """The paper's agents, and each one's α: Beta(10, 90) for a bad one, else Beta(90, 10).

        They start at least `least_steps` from an exit, by default half the board's size. The paper
        does not say where they start, and a trip of a step or two shows little of its α.
        """
        rng = np.random.default_rng(seed)
        is_bad = rng.permutation(trips) < round(bad * trips)
        alpha = np.where(is_bad, rng.beta(10, 90, trips), rng.beta(90, 10, trips))
        cells, to = len(self.rewards), self._next.ravel()
        backward = sparse.csr_array((-self.rewards[to], (to, np.arange(cells).repeat(4))))
        to_go = csgraph.dijkstra(backward, indices=self._exits, min_only=True)
        steps = csgraph.dijkstra(backward, indices=self._exits, min_only=True, unweighted=True)
        starts = np.flatnonzero(steps >= max(least_steps or int(cells**0.5) // 2, 1))
        q = (self.rewards - to_go)[self._next]
        return simulate_agents(self.mdp, q, alpha, rng, starts), alpha


def simulate_agents(
    mdp: TabularMDP,
    q: np.ndarray,
    alpha: np.ndarray,
    rng: np.random.Generator,
    starts: np.ndarray | None = None,
    steps: int = 10_000,
) -> Demonstrations:
    """A trip for each α, by softmax choices on `q` [S, A], until a terminal state or `steps`."""
    starts = np.flatnonzero(~mdp.terminal) if starts is None else starts
    all_states, all_actions = [], []
    q, transitions = np.where(mdp.allowed, q, 0), mdp.transitions
    for reliability in alpha:
        states = [rng.choice(starts)]
        actions: list[np.intp] = []
        while not mdp.terminal[state := states[-1]] and len(actions) < steps:
            logits = reliability * q[state] + rng.gumbel(size=mdp.n_actions)
            actions.append(np.where(mdp.allowed[state], logits, -np.inf).argmax())
            row = state * mdp.n_actions + actions[-1]
            outcomes = slice(*transitions.indptr[row : row + 2])
            chance = transitions.data[outcomes]
            states.append(rng.choice(transitions.indices[outcomes], p=chance / chance.sum()))
        all_states.append(np.array(states))
        all_actions.append(np.array(actions))
    return Demonstrations(mdp, all_states, all_actions)


gym.register("GridWorld-v0", entry_point=f"{__name__}:GridWorld")
