"""Whole trips and whole rankings, against enumeration."""

from collections import Counter
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import all_paths, episodes_of, network_of, path_log_prob, trips_of
from scipy import special, stats

import bayesirl as bi
from bayesirl.envs import Demonstrations, Rankings, TabularMDP
from bayesirl.models import Choices, Moves, RobustChoices
from bayesirl.planning import walks

pytestmark = pytest.mark.usefixtures("x64")

# It has a dead end, and a way round from each destination back to it.
NETWORK = network_of("a:0>1 b:1>2 c:1>3 d:3>2 e:2>4 f:4>1 g:3>5")
RNG = np.random.default_rng(0)
MOVES = Moves(*(RNG.uniform(*ends, NETWORK.n_turns) for ends in [(-1, -0.2), (-1, 0), (-0.3, 0.3)]))


def simulated(choices):
    return jax.device_get(jax.jit(choices.simulate)(jax.random.key(0)))


def assert_frequencies(found, chances):
    """Each is within four standard errors, and nothing else is too common."""
    counts, size = Counter(found), len(found)
    rest = size - sum(counts[outcome] for outcome in chances)
    pairs = [(counts[outcome], chance) for outcome, chance in chances.items()]
    for count, chance in [*pairs, (rest, max(1 - sum(chances.values()), 0))]:
        assert abs(count - size * chance) <= 4 * (size * chance * (1 - chance)) ** 0.5 + 1


@pytest.mark.parametrize("compiled", [True, False])
def test_paths_are_as_likely_as_enumeration_says(compiled, monkeypatch):
    monkeypatch.setattr(walks, "MOST_VALUES", NETWORK.n_links)  # A block for each destination.
    real = trips_of(NETWORK, *["a b e", "f c d"] * 3000, drivers=["x", "x", "y", "y"] * 1500)
    problem = bi.Problem.of(real, "driver", compiled)
    new = simulated(Choices(problem, jax.device_put(MOVES), jnp.array([1.0, 0.3])))
    paths = [tuple(path) for path in new.trips().paths]
    assert new.cut == 0 and list(walks.extent(problem, new)) == list(map(len, paths))
    for first, alpha in enumerate([1.0, 1.0, 0.3, 0.3]):
        possible = all_paths(NETWORK, *real.paths[first][[0, -1]], longest=9)
        chances = {tuple(p): np.exp(path_log_prob(NETWORK, p, MOVES, alpha)) for p in possible}
        assert_frequencies(paths[first::4], chances)


@pytest.mark.parametrize("per", ["trip", "action"])
def test_a_new_reliability_holds_for_as_long_as_its_source(per):
    rewards, gamma = np.array([0.0, -3.0]), stats.expon.ppf((np.arange(4000) + 0.5) / 4000)
    worse = special.expit(-3 * np.exp(-(gamma**2)))
    worse = worse if per == "trip" else worse.mean(keepdims=True)
    mdp = TabularMDP(np.ones((1, 2, 1)), discount=0.5)
    problem = bi.Problem.of(Demonstrations(mdp, [[0] * 4] * 5000, [[0] * 4] * 5000), per)
    new = simulated(RobustChoices(problem, Moves.of(rewards), bi.models.laplace(1.0))).trips()
    chances = {k: stats.binom.pmf(k, 4, worse).mean() for k in range(5)}
    assert_frequencies([actions.sum() for actions in new.actions], chances)


def test_a_trip_that_ended_early_may_go_on_until_the_clock_stops_it():
    # Staying is safe, and leaving reaches the terminal state with a chance of 0.6.
    mdp = TabularMDP([[[1, 0], [0.4, 0.6]], [[0, 1], [0, 1]]], 0.5, terminal=[1])
    real = Demonstrations(mdp, [[0, 1], [0, 0, 0, 0], [0, 0]] * 2000, [[1], [0] * 3, [0, 0]] * 2000)
    problem = bi.Problem.of(real)
    new = simulated(Choices(problem, Moves.of(jnp.zeros(4))))
    assert (walks.extent(problem, new) == 1).all()
    states = [tuple(trip) for trip in new.trips().states]
    ending = {(0,) * steps + (1,): 0.3 * 0.7 ** (steps - 1) for steps in (1, 2, 3)}
    for first in 0, 1:
        assert_frequencies(states[first::3], ending | {(0, 0, 0, 0): 0.7**3})
    assert_frequencies(states[2::3], {(0,): 0.3, (0, 0): 0.7})


class Restless(Choices):
    """Never stops where it could drive on."""

    def policy(self, q, options, alpha):
        return jax.nn.log_softmax(
            jnp.where((options >= 0) & (options < NETWORK.n_turns), 0, -np.inf)
        )


def test_a_subclass_drives_by_its_own_policy_and_is_cut_if_it_never_arrives():
    new = simulated(Restless(bi.Problem.of(trips_of(NETWORK, "a b e", "f b")), MOVES))
    assert new.cut == 2 and [len(path) for path in new.trips()] == [walks.LEAST_CUT + 1] * 2


def test_trips_are_not_simulated_wrongly():
    class Tempered(Choices):
        def log_prob(self, value):
            return 2 * super().log_prob(value)

    problem = bi.Problem.of(trips_of(NETWORK, "a b e"))
    with pytest.raises(NotImplementedError, match="more than the `policy`"):
        simulated(Tempered(problem, MOVES))
    with pytest.raises(bi.InputError, match="no finite policy"):
        simulated(Choices(problem, Moves.of(-MOVES.reward))).trips()


def test_a_ranking_is_summed_up_by_its_first_episode():
    rankings = Rankings(
        episodes_of(np.eye(3)),
        list("wxyz"),
        first_item=np.array([0, 3, 5, 7, 9]),
        episode=np.array([2, 1, 0, 0, 1, 2, 1, 0, 2]),
        rank=np.array([1, 2, 3, 1, 2, 1, 2, 1, 1]),
    )
    for one, expected in (
        (rankings, [-2, 1, -1, 0]),
        (replace(rankings, rank=4 - rankings.rank), [2, -1, 1, 0]),
    ):
        comparisons = bi.Comparisons.of(one)
        ranked = comparisons.ranked(jnp.zeros(3), threshold=1.0)
        assert list(ranked.statistic(comparisons.ranks)) == expected
