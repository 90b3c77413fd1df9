"""Episodes from arrays of observations and actions."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from bayesirl.data.episodes import Episodes
from bayesirl.data.roles import FLAGS, Role, find_roles, named
from bayesirl.data.tables import as_text
from bayesirl.errors import InputError

log = logging.getLogger(__name__)


def episodes_from_arrays(
    observations: Iterable[Any],
    actions: Iterable[Any] | None = None,
    *,
    rewards: Iterable[Any] | None = None,
    terminated: Iterable[bool] | None = None,
    ids: Iterable[Any] | None = None,
) -> Episodes:
    """Episodes whose steps are an observation and the action taken on seeing it.

    Every argument has one entry per episode.

    Args:
        observations: T or T + 1 of them, as an array, a dict or tuple of arrays, or a list of
            steps. With neither actions nor rewards, every observation is a step. Entries that
            are not numbers are left out, and those named as rewards or flags set aside.
        actions: T of them, in the same forms.
        rewards: T true rewards, for evaluation only.
        terminated: Whether the episode ended in a terminal state. A timeout did not.
        ids: By default "0", "1", ...
    """
    observations = _entries(observations, "observations")
    if not (count := len(observations)):
        raise InputError("there are no episodes")
    actions, rewards = _entries(actions, "actions", count), _entries(rewards, "rewards", count)
    labels = _entries(range(count) if ids is None else ids, "ids", count)
    text = as_text(pd.Series(labels, dtype=object))
    if (bad := text.duplicated() | (text == "")).any():
        raise InputError(f"the episode id {text[bad].iloc[0]!r} is blank or repeated")
    ended = None if terminated is None else as_flags(terminated, "terminated", count)

    episodes, left_out = list[dict[str, np.ndarray]](), set[str]()
    for name, seen, taken, paid in zip(text, observations, actions, rewards, strict=True):
        with about(f"episode {name!r}"):
            episodes.append(_steps(seen, taken, paid, left_out))
            _check_alike(episodes[-1], episodes[0])
    if left_out:
        log.warning("left out, as they are not numbers: %s", ", ".join(sorted(left_out)))
    first_step = np.cumsum([0, *(len(next(iter(parts.values()))) for parts in episodes)])
    parts = {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}
    true = parts.pop("reward").astype(float) if "reward" in parts else None
    found = Episodes(text.tolist(), first_step, *_flatten(parts), terminated=ended, rewards=true)
    # The observations' columns come first.
    seen = _flatten({path: part[:1] for path, part in parts.items() if path.startswith("obs")})[1]
    return _without_rewards(replace(found, actions=found.names[len(seen) :]))


def flatten_steps(
    observations: Any, actions: Any = None
) -> tuple[np.ndarray, list[str], list[str], np.ndarray | None]:
    """A batch of steps as the `features`, `names`, `categorical` and `frames` of `Episodes`."""
    return _flatten(_steps(observations, actions))


def numeric_parts(value: Any, name: str, left_out: set[str] | None = None) -> dict[str, np.ndarray]:
    """The arrays of numbers in `value`. Other entries of an observation join `left_out`."""
    parts = _parts(value, name)
    others = [path for path, array in parts.items() if array.dtype.kind not in "biuf"]
    if others and (len(others) == len(parts) or not name.startswith(("obs", "state"))):
        raise InputError(f"{others[0]} must hold numbers only")
    if left_out is not None:
        left_out.update(others)
    return {path: array for path, array in parts.items() if path not in others}


def count_steps(value: Any, name: str) -> int:
    return _length(numeric_parts(value, name), name)


def _without_rewards(episodes: Episodes) -> Episodes:
    """Some environments put the last reward, or the flags, in a dict observation."""
    keys = {name: name.rpartition(".")[2] for name in episodes.names if name.startswith("obs.")}
    leaks = named(find_roles(keys.values()), Role.REWARD, Role.OUTCOME, *FLAGS)
    kept = np.array([keys.get(name) not in leaks for name in episodes.names], bool)
    if kept.all() or (not kept.any() and episodes.frames is None):
        return episodes
    aside = {
        episodes.names[i]: episodes.features[:, i].copy() for i in np.flatnonzero(~kept).tolist()
    }
    log.warning("set aside as rewards or flags: %s", ", ".join(aside))
    return replace(
        episodes,
        features=episodes.features[:, kept],
        names=[name for name in episodes.names if name not in aside],
        categorical=[name for name in episodes.categorical if name not in aside],
        aside=aside,
    )


def _entries(values: Any, name: str, count: int | None = None) -> list[Any]:
    if values is None and count:
        return [None] * count
    if isinstance(values, str | Mapping) or not np.iterable(values):
        raise InputError(f"{name} must be a list with an entry for each episode")
    entries = list(values)
    if count and len(entries) != count:
        raise InputError(f"{name} has {len(entries)} entries for {count} episodes")
    return entries


def as_flags(values: Any, name: str, count: int) -> np.ndarray:
    flags = as_numbers(values, name).ravel()
    if len(flags) != count or ((flags != 0) & (flags != 1)).any():
        raise InputError(f"{name} must be {count} values, each true or false")
    return flags == 1


def as_numbers(values: Any, name: str) -> np.ndarray:
    if (array := _array(values, name)).dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers only")
    return array


def _array(values: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
        if array.dtype == object and any(isinstance(x, Number | np.ndarray) for x in array.flat):
            # With a None or a word among numbers, it is faulty and must not be left out.
            return np.array(array.tolist(), float)
    except ValueError, TypeError:
        raise InputError(f"the entries of {name} differ in shape or are not all numbers") from None
    return array


def _parts(value: Any, name: str) -> dict[str, np.ndarray]:
    """The arrays within nested dicts and tuples, by their paths, in an order of their own."""
    if isinstance(value, list) and value and isinstance(value[0], Mapping | tuple):
        steps = [dict(enumerate(step)) if isinstance(step, tuple) else step for step in value]
        if any(not isinstance(step, Mapping) or step.keys() != steps[0].keys() for step in steps):
            raise InputError(f"the steps of {name} differ in their parts")
        value = {key: [step[key] for step in steps] for key in steps[0]}
    if isinstance(value, tuple):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        nested = (_parts(value[key], f"{name}.{key}") for key in sorted(value, key=str))
        return {path: array for parts in nested for path, array in parts.items()}
    if (array := _array(value, name)).dtype.names:
        return _parts({key: array[key] for key in array.dtype.names}, name)
    if not array.ndim and array.dtype.kind in "biuf":
        raise InputError(f"{name} must be an array or a list, with a row for each step")
    return {name: array}


def _length(parts: dict[str, np.ndarray], name: str) -> int:
    lengths = {path: len(array) for path, array in parts.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"the parts of {name} differ in length: {lengths}")
    return max(lengths.values(), default=0)


def _steps(
    observations: Any, actions: Any, rewards: Any = None, left_out: set[str] | None = None
) -> dict[str, np.ndarray]:
    """One episode's arrays, checked, each with one row per step."""
    given = {"obs": observations, "action": actions, "reward": rewards}
    found = {
        k: numeric_parts(value, k, left_out)
        for k, value in given.items()
        if value is not None or k == "obs"
    }
    rows = {name: _length(parts, name) for name, parts in found.items()}
    steps = rows.get("action", rows.get("reward", rows["obs"]))
    if rows["obs"] - steps not in (0, 1) or rows.get("reward", steps) != steps:
        counts = ", ".join(f"{n} {name.replace('obs', 'observation')}s" for name, n in rows.items())
        raise InputError(f"{counts}; T steps need T or T + 1 observations, and T of the rest")
    if not steps or not found["obs"]:
        raise InputError("there are no steps")
    parts = {path: array[:steps] for group in found.values() for path, array in group.items()}
    if rewards is not None:
        if "reward" not in parts or parts["reward"].size != steps:
            raise InputError("rewards must be an array or a list, with one number for each step")
        parts["reward"] = parts["reward"].ravel()
    for path, array in parts.items():
        if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
            raise InputError(f"{path} is {array[~finite][0]} at step {np.argwhere(~finite)[0, 0]}")
    return parts


def _check_alike(episode: dict[str, np.ndarray], first: dict[str, np.ndarray]) -> None:
    for path in first | episode:
        here, there = (e[path].shape[1:] if path in e else None for e in (episode, first))
        if here != there:
            says = ["is absent" if s is None else f"has shape {s}" for s in (here, there)]
            raise InputError(f"{path} {says[0]}, but {says[1]} in the first episode")


def _flatten(
    parts: dict[str, np.ndarray],
) -> tuple[np.ndarray, list[str], list[str], np.ndarray | None]:
    steps = len(next(iter(parts.values())))
    columns, names, categorical, frames = [np.empty((steps, 0), np.float32)], [], [], None
    for path, array in parts.items():
        if path.startswith("obs") and array.ndim >= (3 if array.dtype == np.uint8 else 4):
            if frames is not None or array.ndim > 4:
                raise InputError(f"{path}: a step holds one image of up to 3 axes; stack channels")
            frames = array if array.ndim == 4 else array[..., None]
            continue
        columns.append(array.reshape(steps, -1))
        names += [path] if array.ndim == 1 else [f"{path}_{i}" for i in range(array[0].size)]
        if array.ndim == 1 and array.dtype.kind in "iu":
            categorical.append(path)
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise InputError(f"two features would be named {repeated[0]!r}; rename a key")
    dtype = np.float64 if any(column.dtype == np.float64 for column in columns) else np.float32
    return np.concatenate(columns, axis=1, dtype=dtype), names, categorical, frames


@contextmanager
def about(place: object, reading: bool = False) -> Iterator[None]:
    """Say where a fault lies. Other libraries raise errors of any type on reading a bad file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except Exception as error:
        if not reading:
            raise
        cause = getattr(error, "strerror", None) or str(error) or "it is damaged"
        raise InputError(f"{place}: cannot be read: {cause}") from error
