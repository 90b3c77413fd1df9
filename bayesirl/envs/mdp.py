"""A general tabular MDP, and demonstrations in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse
from scipy.sparse import csgraph, linalg

from bayesirl.errors import InputError


class TabularMDP:
    """States, actions and sparse stochastic transitions. Nothing is earned after a terminal state.

    Args:
        transitions: Probabilities, dense [S, A, S] or sparse [S·A, S]. A row of zeros means that
            the action is not available in that state.
        discount: In (0, 1]. Without discounting, every state must be able to reach a terminal one.
        terminal: The terminal states' numbers.
        rewards: The true expected reward [S, A], if known, for simulation and comparison.
    """

    def __init__(
        self,
        transitions: ArrayLike | sparse.sparray,
        discount: float,
        terminal: Sequence[int] | np.ndarray = (),
        rewards: ArrayLike | None = None,
    ) -> None:
        if not sparse.issparse(transitions):
            transitions = np.asarray(transitions, float)
            if transitions.ndim != 3 or len(transitions) != transitions.shape[2]:
                raise InputError(f"transitions must have shape [S, A, S], not {transitions.shape}")
            transitions = transitions.reshape(-1, transitions.shape[2])
        self.transitions = sparse.csr_array(transitions, dtype=float, copy=True)
        self.transitions.sum_duplicates()
        self.transitions.eliminate_zeros()
        rows, self.n_states = self.transitions.shape
        self.n_actions, leftover = divmod(rows, self.n_states)
        if leftover:
            raise InputError(f"sparse transitions need S·A rows, not {rows} for {self.n_states}")
        if not 0 < discount <= 1:
            raise InputError(f"the discount must be in (0, 1], not {discount}")
        self.discount = float(discount)
        if np.asarray(terminal).dtype == bool:
            terminal = np.flatnonzero(terminal)
        if unknown := set(terminal) - set(range(self.n_states)):
            raise InputError(f"terminal state {min(unknown)} is not among {self.n_states} states")
        self.terminal = np.isin(np.arange(self.n_states), terminal)

        total = self.transitions.sum(axis=1)
        negative = self.transitions.min(axis=1).toarray() < 0
        if (wrong := negative | ~(np.isclose(total, 1) | (total == 0))).any():
            state, action = divmod(int(wrong.argmax()), self.n_actions)
            raise InputError(f"state {state}, action {action}: not a probability distribution")
        self.allowed = (total > 0).reshape(self.n_states, -1) & ~self.terminal[:, None]
        if (stuck := ~self.allowed.any(1) & ~self.terminal).any():
            raise InputError(f"state {stuck.argmax()} has no action, but is not terminal")
        self.horizon = self._horizon()
        self.rewards = None if rewards is None else self.checked(rewards)

    @classmethod
    def from_gymnasium(cls, env: Any, discount: float = 0.95) -> "TabularMDP":
        """The MDP of a Gymnasium env that exposes `P`, such as FrozenLake, CliffWalking or Taxi."""
        table: Mapping[int, Mapping[int, Any]] | None = getattr(env.unwrapped, "P", None)
        if table is None:
            raise InputError(f"{env.unwrapped} has no transition table `P`")
        n_states, n_actions = len(table), int(env.action_space.n)
        outcomes = [
            (state * n_actions + action, *outcome)
            for state, actions in table.items()
            for action, possible in actions.items()
            for outcome in possible
        ]
        row, probability, successor, reward, done = map(np.array, zip(*outcomes, strict=True))
        shape = n_states * n_actions, n_states
        rewards = np.bincount(row, probability * reward, shape[0]).reshape(n_states, n_actions)
        terminal, going_on = (
            np.unique(successor[done & (probability > 0)]),
            ~done & (probability > 0),
        )
        # The states where an episode can still be under way.
        live = (
            getattr(env.unwrapped, "initial_state_distrib", ~np.isin(range(n_states), terminal)) > 0
        )
        while not live[ahead := successor[going_on & live[row // n_actions]]].all():
            live[ahead] = True
        if live[terminal].any():
            # Here it is the move that ends an episode, so such moves lead to one more state.
            successor, terminal = np.where(done, n_states, successor), np.array([n_states])
            shape, rewards = (shape[0] + n_actions, n_states + 1), np.pad(rewards, ((0, 1), (0, 0)))
        return cls(
            sparse.coo_array((probability, (row, successor)), shape), discount, terminal, rewards
        )

    def __repr__(self) -> str:
        return f"TabularMDP({self.n_states} states, {self.n_actions} actions, γ={self.discount})"

    def checked(self, rewards: ArrayLike) -> np.ndarray:
        """Rewards [S, A] as an array, provided that they give finite values."""
        rewards = np.asarray(rewards, float)
        if rewards.shape != self.allowed.shape or not np.isfinite(rewards).all():
            raise InputError(f"rewards must be finite numbers of shape {self.allowed.shape}")
        rows = np.flatnonzero(self.repeatable)
        if self.discount == 1 and (rewards.flat[rows] > 0).any():
            # The best long-run average reward, over all stationary flows.
            leaving = sparse.eye_array(self.n_states, format="csr")[rows // self.n_actions]
            balance = sparse.vstack([(self.transitions[rows] - leaving).T, np.ones((1, len(rows)))])
            best = optimize.linprog(
                -rewards.flat[rows], A_eq=balance, b_eq=[0] * self.n_states + [1]
            )
            if -best.fun > 1e-12:
                states = np.unique(rows[best.x > 1e-12] // self.n_actions).tolist()
                raise InputError(
                    f"states {states} form a positive cycle, so without discounting their value "
                    "is infinite; use a discount below 1"
                )
        return rewards

    @cached_property
    def repeatable(self) -> np.ndarray:
        """[S, A], whether some policy can take the action again and again for ever."""
        row, successor = self.transitions.nonzero()
        state, inside = row // self.n_actions, self.allowed.flatten()
        while True:
            kept = inside[row]
            edges = np.ones(kept.sum()), (state[kept], successor[kept])
            graph = sparse.csr_array(edges, shape=(self.n_states, self.n_states))
            component = csgraph.connected_components(graph, connection="strong")[1]
            escaping = kept & (component[state] != component[successor])
            if not escaping.any():
                return inside.reshape(self.allowed.shape)
            inside[row[escaping]] = False

    def _horizon(self) -> np.ndarray:
        """[S], the expected discounted number of steps under some policy for which it is finite."""
        if self.discount < 1:
            return ~self.terminal / (1 - self.discount)
        policy, reached = np.zeros(self.n_states, int), self.terminal.copy()
        while not reached.all():
            chance = (self.transitions @ reached).reshape(self.allowed.shape) * self.allowed
            new = ~reached & chance.any(1)
            if not new.any():
                raise InputError(
                    f"state {reached.argmin()} cannot reach a terminal state, so without "
                    "discounting it cycles for ever; use a discount below 1"
                )
            policy[new], reached = chance.argmax(1)[new], reached | new
        return linalg.spsolve(self.policy_matrix(policy), 1.0 * ~self.terminal)

    def policy_matrix(self, policy: np.ndarray) -> sparse.csc_array:
        """I − γP under a deterministic policy, which maps values to rewards."""
        followed = self.transitions[np.arange(self.n_states) * self.n_actions + policy]
        going_on = sparse.diags_array(self.discount * ~self.terminal)
        return sparse.csc_array(sparse.eye_array(self.n_states) - going_on @ followed)


@dataclass(frozen=True, eq=False, repr=False)
class Demonstrations:
    """Trips through a tabular MDP.

    Attributes:
        mdp: The MDP that they were made in.
        states: Each trip's states. The state after the last action may be included.
        actions: Each trip's actions. Those taken at a terminal state are ignored.
        ids: A text id for each trip; by default its position.
        drivers: A text id for each trip's agent, if known.
    """

    mdp: TabularMDP
    states: Sequence[ArrayLike]
    actions: Sequence[ArrayLike]
    ids: Sequence[str] | None = None
    drivers: Sequence[str] | None = None

    def __repr__(self) -> str:
        return f"Demonstrations({len(self)} trips)"

    def __len__(self) -> int:
        return len(self.states)

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in (range(len(self)) if self.ids is None else self.ids)]

    def take(self, positions: Sequence[int] | np.ndarray) -> "Demonstrations":
        """The trips at these positions."""
        states, actions, ids, drivers = (
            column if column is None else [column[i] for i in positions]
            for column in (self.states, self.actions, self.names, self.drivers)
        )
        return Demonstrations(self.mdp, states, actions, ids, drivers)  # type: ignore[arg-type]

    def steps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The trip, state and action of every choice made, once checked against the MDP."""
        sizes = {
            len(x) for x in (self.states, self.actions, self.ids, self.drivers) if x is not None
        }
        if len(sizes) > 1 or len(set(self.names)) < len(self):
            raise InputError("each trip needs its states, its actions and an id of its own")
        found = [self._choices(i) for i in range(len(self))]
        counts = [len(choices) for choices in found]
        if not sum(counts):
            raise InputError("the demonstrations hold no action outside a terminal state")
        state, action = np.concatenate(found).T
        return np.repeat(np.arange(len(self)), counts), state, action

    def _choices(self, i: int) -> np.ndarray:
        mdp, where = self.mdp, f"trip {self.names[i]!r}"
        states, actions = np.asarray(self.states[i]), np.asarray(self.actions[i])
        if states.ndim != 1 or actions.ndim != 1 or len(states) - len(actions) not in (0, 1):
            raise InputError(f"{where} has {states.size} states for {actions.size} actions")
        for name, values, size in (
            ("state", states, mdp.n_states),
            ("action", actions, mdp.n_actions),
        ):
            if (bad := ~np.isin(values, np.arange(size))).any():
                step = bad.argmax()
                raise InputError(f"{where}, step {step}: there is no {name} {values[step]}")
        states, actions = states[: len(actions)].astype(int), actions.astype(int)
        acting = ~mdp.terminal[states]
        if (bad := acting & ~mdp.allowed[states, actions]).any():
            step = bad.argmax()
            raise InputError(f"{where}, step {step}: state {states[step]} has no such action")
        return np.column_stack([states, actions])[acting]
