"""Progress bars on standard error."""

import sys

from tqdm import tqdm


def progress(description: str, total: int | None = None, unit: str = "it") -> tqdm:
    """A bar that appears only once the work has proved slow, and is sparing in a log file."""
    interval = 0.2 if sys.stderr.isatty() else 5
    return tqdm(desc=description, total=total, unit=unit, delay=2, mininterval=interval)
