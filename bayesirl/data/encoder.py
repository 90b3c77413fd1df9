"""The normalisation of steps, which is learned once and saved with the model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesirl.data.episodes import Episodes
from bayesirl.errors import InputError

if TYPE_CHECKING:
    import jax

# Beyond this, sums of squares overflow.
LARGEST = 1e100


class Fence(NamedTuple):
    """Values outside `low` to `high` become `fill`, or without one are clipped."""

    low: float
    high: float
    fill: float | None

    def __call__(self, values: np.ndarray) -> np.ndarray:
        inside = np.clip(values, self.low, self.high)
        return inside if self.fill is None else np.where(inside == values, values, self.fill)


@dataclass(frozen=True)
class Encoder:
    """Standardises amounts, spreads codes into indicators, and puts frames channels-last.

    Attributes:
        amounts: Each one's mean and sd. Those that never varied say nothing, and are left out.
        codes: The levels that each code took.
        frame: The shape of a frame as it is given, if there are frames.
        frame_scale: What frames are divided by.
        fences: The `Fence` of each amount that had wild cells. It comes before the rest.
    """

    amounts: dict[str, list[float]]
    codes: dict[str, list[float]]
    frame: list[int] | None = None
    frame_scale: float = 1.0
    fences: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def fit(cls, episodes: Episodes) -> Encoder:
        amounts, codes = {}, {}
        for name, column in zip(episodes.names, episodes.features.T, strict=True):
            if abs(float(column[step := int(np.abs(column).argmax())])) > LARGEST:
                raise InputError(
                    f"{episodes.place(step)}: {name} is {column[step]:g}, which is too large to "
                    "work with; if it stands for a missing value, put a typical one in its place"
                )
            mean, sd = column.mean(dtype=float), column.std(dtype=float)
            if sd <= 4 * np.finfo(np.result_type(column, np.float32)).eps * abs(mean):
                continue
            if name in episodes.categorical:
                codes[name] = np.unique(column).tolist()
            else:
                amounts[name] = [float(mean), float(sd)]
        if episodes.frames is None:
            return cls(amounts, codes)
        largest = max(abs(float(episodes.frames.max())), abs(float(episodes.frames.min())))
        return cls(amounts, codes, list(episodes.frames.shape[1:]), largest or 1.0)

    def fenced(self, episodes: Episodes, fences: dict[str, Fence]) -> Encoder:
        """With these fences, and the means and sds of what they leave of these episodes."""
        amounts = dict(self.amounts)
        for name, fence in fences.items():
            column = fence(episodes.features[:, list(episodes.names).index(name)].astype(float))
            amounts[name] = [float(column.mean()), float(column.std()) or 1.0]
        return replace(self, amounts=amounts, fences=fences)

    @property
    def names(self) -> list[str]:
        levels = [f"{name}={level:.0f}" for name, levels in self.codes.items() for level in levels]
        return [*self.amounts, *levels]

    def checked(self, episodes: Episodes, source: str = "") -> Episodes:
        """The episodes with every feature that is needed, even one that their reader set aside."""
        episodes = episodes.including(needed := [*self.amounts, *self.codes])
        known = set(episodes.names)
        if missing := [name for name in needed if name not in known]:
            raise InputError(
                f"{source}the episodes lack the feature {', '.join(map(repr, missing[:10]))}"
            )
        shape = None if episodes.frames is None else list(episodes.frames.shape[1:])
        if self.frame and shape != self.frame:
            moved = shape and sorted(shape) == sorted(self.frame)
            hint = "; put the channels on the same axis" if moved else ""
            raise InputError(
                f"{source}frames have shape {shape}, and in training had {self.frame}{hint}"
            )
        return episodes

    def __call__(
        self, episodes: Episodes, steps: np.ndarray
    ) -> tuple[np.ndarray, jax.Array | None]:
        """The features and frames of some steps, in float32."""
        position = {name: i for i, name in enumerate(episodes.names)}
        rows = episodes.features[steps]
        for name, fence in self.fences.items():
            rows[:, position[name]] = Fence(*fence)(rows[:, position[name]])
        mean, sd = np.reshape(list(self.amounts.values()), (-1, 2)).T
        columns = [(rows[:, [position[name] for name in self.amounts]] - mean) / sd]
        columns += [rows[:, [position[name]]] == levels for name, levels in self.codes.items()]
        features = np.concatenate(columns, axis=1, dtype=np.float32)
        if not self.frame or episodes.frames is None:
            return features, None
        return features, _scaler()(episodes.frames[steps], np.float32(self.frame_scale))


@cache
def _scaler() -> Callable[..., jax.Array]:
    """Works on the device, which is then sent bytes and not floats."""
    import jax  # Late, so that `checked` is quick.

    def scaled(frames: jax.Array, scale: jax.Array) -> jax.Array:
        frames = frames.astype(np.float32) / scale
        # The channels are the shorter of the two end axes.
        return frames.transpose(0, 2, 3, 1) if frames.shape[1] < frames.shape[-1] else frames

    return jax.jit(scaled)
