"""The page on which a person compares snippets."""

import base64
import hashlib
import io
from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from bayesirl.data.episodes import Recording
from bayesirl.report.page import embedded, templates

# A clip is about this many pixels wide, and shows a step for this many milliseconds.
WIDTH, STEP = 320, 50
# A plot has a legend if it has no more lines than this.
NAMED = 6

Side = tuple[Recording, np.ndarray | None]


def questions_page(number: int, questions: Sequence[int], pairs: Iterable[Sequence[Side]]) -> str:
    """Each side is a snippet, with any frames that were rendered of it."""
    shown = [_pictures(pair) for pair in pairs]
    # So that answers kept by the browser never turn up under other questions.
    key = hashlib.sha256(str(shown).encode()).hexdigest()[:16]
    rows = zip(questions, shown, strict=True)
    return templates().get_template("questions.html").render(number=number, rows=rows, key=key)


def _pictures(pair: Sequence[Side]) -> list[dict[str, object]]:
    snippets, found = [snippet for snippet, _ in pair], []
    for snippet, frames in pair:
        if frames is None and snippet.observations.ndim == 4:
            frames = snippet.observations[:, -1]
        picture = _plot(snippet, snippets) if frames is None else _clip(frames)
        found.append({"src": picture, "steps": len(snippet.actions), "ends": snippet.terminated})
    return found


def _clip(frames: np.ndarray) -> str:
    if frames.dtype != np.uint8:
        frames = (255 * (frames - frames.min()) / (np.ptp(frames) or 1)).astype(np.uint8)
    size = WIDTH, WIDTH * frames.shape[1] // frames.shape[2]
    first, *rest = (Image.fromarray(frame).resize(size, Image.Resampling.BOX) for frame in frames)
    # It rests at the end, so that the loop can be told from the motion.
    times = [STEP] * len(rest) + [12 * STEP]
    first.save(
        file := io.BytesIO(), "GIF", append_images=rest, save_all=True, duration=times, loop=0
    )
    return f"data:image/gif;base64,{base64.b64encode(file.getvalue()).decode()}"


def _plot(snippet: Recording, both: Sequence[Recording]) -> str:
    """Observations over actions, on axes that the two sides share."""
    figure = Figure((4.4, 3.2))
    figure.subplots_adjust(0.14, 0.14, 0.98, 0.98, hspace=0.08)
    panels = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    for part, (axes, name) in enumerate(zip(panels, ("obs", "action"), strict=True)):
        values = np.reshape(snippet[part], (len(snippet[part]), -1))  # type: ignore[arg-type]
        lines = axes.plot(values, linewidth=1, marker="." * (len(values) < 3))
        every = np.concatenate([np.ravel(one[part]) for one in both]).astype(float)
        margin = 0.05 * np.ptp(every) or 0.5
        axes.set(ylabel=name, ylim=(every.min() - margin, every.max() + margin))
        if 1 < len(lines) <= NAMED:
            axes.legend(lines, range(len(lines)), ncols=NAMED, fontsize=7, columnspacing=0.8)
    axes.set(xlabel="step", xlim=(0, max(len(one.actions) for one in both)))
    return embedded(figure, "png")
