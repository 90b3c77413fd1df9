"""A general tabular MDP, and demonstrations in it."""

import logging
from collections.abc import Mapping, Sequence, Set, Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph, linalg

from bayesirl.data.terms import labelled, term_table
from bayesirl.errors import InputError, is_number

log = logging.getLogger(__name__)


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
            transitions = _numbers("transitions", transitions)
            if transitions.ndim != 3 or not 0 < len(transitions) == transitions.shape[2]:
                raise InputError(f"transitions must have shape [S, A, S], not {transitions.shape}")
            transitions = transitions.reshape(-1, transitions.shape[2])
        self.transitions = sparse.csr_array(transitions, dtype=float, copy=True)
        self.transitions.sum_duplicates()
        self.transitions.eliminate_zeros()
        rows, self.n_states = self.transitions.shape
        self.n_actions, leftover = divmod(rows, self.n_states)
        if leftover:
            raise InputError(f"sparse transitions need S·A rows, not {rows} for {self.n_states}")
        if not (is_number(discount) and 0 < discount <= 1):
            raise InputError(f"the discount must be a number in (0, 1], not {discount!r}")
        self.discount = float(discount)
        terminal = np.ravel([*terminal] if isinstance(terminal, Set) else terminal)
        if terminal.dtype == bool:
            terminal = np.flatnonzero(terminal)
        if unknown := set(terminal.tolist()) - set(range(self.n_states)):
            raise InputError(
                f"terminal state {unknown.pop()!r} is not among {self.n_states} states"
            )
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
    def from_gymnasium(cls, env: Any, discount: float = 0.95) -> TabularMDP:
        """The MDP of a Gymnasium env that exposes `P`, such as FrozenLake, CliffWalking or Taxi.

        Its states and actions are numbered from 0, whatever the `start` of the env's spaces.
        """
        if not hasattr(env, "unwrapped"):
            raise InputError(f"this needs an env from `gymnasium.make`, not {type(env).__name__}")
        env = env.unwrapped
        state, action, probability, successor, reward, done = _outcomes(env)
        n_states, first = _numbering("state", np.append(state, successor), env, "observation_space")
        n_actions, first_action = _numbering("action", action, env, "action_space")
        row, successor = (state - first) * n_actions + action - first_action, successor - first
        shape = n_states * n_actions, n_states
        rewards = np.bincount(row, probability * reward, shape[0]).reshape(n_states, n_actions)
        terminal = np.unique(successor[done & (probability > 0)])
        going_on = ~done & (probability > 0)
        # The states where an episode can still be under way.
        starts = getattr(env, "initial_state_distrib", ~np.isin(range(n_states), terminal))
        live = np.asarray(starts) > 0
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
        rewards = _numbers("rewards", rewards)
        if rewards.shape != self.allowed.shape or not np.isfinite(rewards).all():
            raise InputError(f"rewards must be finite numbers of shape {self.allowed.shape}")
        if self.discount == 1 and (rewards > 0).any() and (rewards[self.repeatable] > 0).any():
            rows = np.flatnonzero(self.repeatable)
            # The best long-run average reward, over all stationary flows.
            leaving = sparse.eye_array(self.n_states, format="csr")[rows // self.n_actions]
            balance = sparse.vstack([(self.transitions[rows] - leaving).T, np.ones((1, len(rows)))])
            from scipy import optimize  # It is slow to import.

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
            self._drop(inside, np.unique(row[escaping]))

    def _drop(self, inside: np.ndarray, rows: np.ndarray) -> None:
        """Drop these actions, and in turn those that can enter a state with no way left back.

        A pass over the whole graph for each state would take minutes on a long chain.
        """
        row, successor = self.transitions.nonzero()
        away = successor != row // self.n_actions
        entering = sparse.csr_array(
            (np.ones(away.sum()), (successor[away], row[away])), self.transitions.shape[::-1]
        )
        leaves = np.bincount(row[away], minlength=len(inside)) > 0
        exits = (inside & leaves).reshape(self.allowed.shape).sum(1)
        waiting = rows.tolist()
        while waiting:
            if inside[dropped := waiting.pop()]:
                inside[dropped], state = False, dropped // self.n_actions
                exits[state] -= 1
                if not exits[state]:
                    waiting += entering.indices[slice(*entering.indptr[state : state + 2])].tolist()

    @cached_property
    def steps_to_end(self) -> np.ndarray:
        """[S], the fewest steps in which a terminal state can be reached, or ∞."""
        row, successor = self.transitions.nonzero()
        edges = np.ones(len(row)), (successor, row // self.n_actions)
        backward = sparse.csr_array(edges, (self.n_states,) * 2)
        ends = np.flatnonzero(self.terminal)
        return csgraph.dijkstra(backward, indices=ends, min_only=True, unweighted=True)

    def _horizon(self) -> np.ndarray:
        """[S], the expected discounted number of steps under some policy for which it is finite."""
        if self.discount < 1:
            return ~self.terminal / (1 - self.discount)
        if np.isinf(steps := self.steps_to_end).any():
            raise InputError(
                f"state {steps.argmax()} cannot reach a terminal state, so without discounting it "
                "cycles for ever; use a discount below 1"
            )
        step = self.transitions.tocoo()
        nearer = steps[step.col] < steps[step.row // self.n_actions]
        chance = np.bincount(step.row, step.data * nearer, self.allowed.size)
        policy = chance.reshape(self.allowed.shape).argmax(1)
        return linalg.spsolve(self.policy_matrix(policy), 1.0 * ~self.terminal)

    def policy_matrix(self, policy: np.ndarray) -> sparse.csc_array:
        """I − γP under a deterministic policy, which maps values to rewards."""
        followed = self.transitions[np.arange(self.n_states) * self.n_actions + policy]
        going_on = sparse.diags_array(self.discount * ~self.terminal)
        return sparse.csc_array(sparse.eye_array(self.n_states) - going_on @ followed)


def _outcomes(env: Any) -> list[np.ndarray]:
    """State, action, probability, successor, reward and end flag of each entry in `env.P`."""

    def items(table: Any) -> Any:
        return table.items() if isinstance(table, Mapping) else enumerate(table)

    if getattr(env, "P", None) is None:
        raise InputError(f"{env} has no transition table `P`")
    try:
        rows = [
            (state, action, *outcome)
            for state, actions in items(env.P)
            for action, outcomes in items(actions)
            for outcome in outcomes
        ]
        kinds = int, int, float, int, float, bool
        return [x.astype(kind) for x, kind in zip(np.array(rows, float).T, kinds, strict=True)]
    except TypeError, ValueError:
        raise InputError(
            "`P[state][action]` must be a list of (probability, next state, reward, terminated), "
            "with a number for each state and action"
        ) from None


def _numbering(name: str, used: np.ndarray, env: Any, space_name: str) -> tuple[int, int]:
    """How many states or actions there are, and the number that `P` gives the first."""
    space, low, high = getattr(env, space_name, None), int(used.min()), int(used.max())
    size, start = int(getattr(space, "n", high - low + 1)), int(getattr(space, "start", low))
    # Some envs add the start only in `step`, and keep their table from 0.
    fitting = [first for first in (start, 0) if first <= low and high < first + size]
    if not fitting:
        raise InputError(f"`P` has {name}s from {low} to {high}, which are not all in {space}")
    if start:
        log.warning("the env's %s %d is %s 0 in the MDP and its demonstrations", name, start, name)
    return size, fitting[0]


def _numbers(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None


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

    def __post_init__(self) -> None:
        if not isinstance(self.mdp, TabularMDP):
            raise InputError(
                f"demonstrations need a `TabularMDP`, not {type(self.mdp).__name__}; "
                "`TabularMDP.from_gymnasium` makes one from an env"
            )
        for name in "states", "actions", "ids", "drivers":
            column = getattr(self, name)
            if not (isinstance(column, Sized) or (column is None and name in ("ids", "drivers"))):
                raise InputError(f"{name} must be a list with an entry for each trip")

    def __repr__(self) -> str:
        return f"Demonstrations({len(self)} trips)"

    def __len__(self) -> int:
        return len(self.states)

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in (range(len(self)) if self.ids is None else self.ids)]

    def take(self, positions: Sequence[int] | np.ndarray) -> Demonstrations:
        """The trips at these positions."""
        states, actions, ids, drivers = (
            column if column is None else [column[i] for i in positions]
            for column in (self.states, self.actions, self.names, self.drivers)
        )
        return Demonstrations(self.mdp, states, actions, ids, drivers)  # type: ignore[arg-type]

    @property
    def terms(self) -> pd.DataFrame:
        """See `term_table`."""
        trip, state, action = self.steps()
        position = np.arange(len(trip)) - np.searchsorted(trip, trip)
        parts = {"trip": labelled(trip, self.names), "at": position, "in": state, "took": action}
        return term_table(self.names, trip, parts, {"trip": self.names, "driver": self.drivers})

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
        states = _numbers(f"the states of {where}", self.states[i])
        actions = _numbers(f"the actions of {where}", self.actions[i])
        if states.ndim != 1 or actions.ndim != 1 or len(states) - len(actions) not in (0, 1):
            raise InputError(f"{where} has {states.size} states for {actions.size} actions")
        for name, values, size in (
            ("state", states, mdp.n_states),
            ("action", actions, mdp.n_actions),
        ):
            if (bad := (values != np.clip(values.round(), 0, size - 1))).any():
                step = bad.argmax()
                raise InputError(f"{where}, step {step}: there is no {name} {values[step]:.15g}")
        states, actions = states[: len(actions)].astype(int), actions.astype(int)
        acting = ~mdp.terminal[states]
        if (bad := acting & ~mdp.allowed[states, actions]).any():
            step = bad.argmax()
            raise InputError(f"{where}, step {step}: state {states[step]} has no such action")
        return np.column_stack([states, actions])[acting]
