"""Two sets of rankings, each of its own episodes, as one."""

import numpy as np

from bayesirl.data.episodes import Episodes
from bayesirl.data.rankings import Rankings
from bayesirl.errors import InputError

# The rater of rankings that name none.
UNNAMED = "(earlier rankings)"


def join_episodes(one: Episodes, other: Episodes) -> Episodes:
    """With the features of `one`."""
    if missing := [name for name in one.names if name not in other.names]:
        raise InputError(f"the episodes lack the feature {', '.join(map(repr, missing[:10]))}")
    if shared := set(one.ids) & set(other.ids):
        raise InputError(f"two different episodes are called {min(shared)!r}")
    columns = [list(other.names).index(name) for name in one.names]
    return Episodes(
        [*one.ids, *other.ids],
        np.append(one.first_step, one.first_step[-1] + other.first_step[1:]),
        np.vstack([one.features, other.features[:, columns]]),
        one.names,
        one.categorical,
        None if one.frames is None else np.concatenate([one.frames, other.frames]),  # type: ignore[list-item]
        actions=one.actions,
    )


def join_rankings(one: Rankings, other: Rankings) -> Rankings:
    """Each keeps its weights, and shares no label with the other."""
    both, label = (one, other), None
    if one.label is not None or other.label is not None:
        first, second = (r.ranking if r.label is None else r.label for r in both)
        label = np.append(first, first.max() + 1 + second)
    return Rankings(
        join_episodes(one.episodes, other.episodes),
        [*one.ids, *other.ids],
        np.append(one.first_item, one.first_item[-1] + other.first_item[1:]),
        np.append(one.episode, len(one.episodes) + other.episode),
        np.append(one.rank, other.rank),
        [name for r in both for name in r.raters or [UNNAMED] * len(r)],
        np.vstack([r.spans - r.episodes.first_step[r.episode, None] for r in both]),
        np.append(one.weights, other.weights),
        label,
    )
