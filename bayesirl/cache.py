"""Where JAX keeps compiled models between fits. Importing this does not import JAX."""

import os
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

VARIABLE = "BAYESIRL_CACHE"
# Beyond this many bytes, the oldest entries are dropped.
MOST_BYTES = 500_000_000
# A process that is ours alone sets this before it loads JAX. Others cache only our own work.
throughout = False


def jax_options() -> dict[str, Any]:
    """JAX's settings for the cache, or none if there is no safe folder for it.

    JAX's key for an entry covers the program, its own version and the processor, so a stale entry
    is never found. One that fails its checksum is compiled again.
    """
    folder = _private_folder()
    if folder is None:
        return {}
    _trim(folder)
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    return {
        "jax_compilation_cache_dir": str(folder),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }


def _private_folder() -> Path | None:
    """Entries are machine code that holds the user's data, so they are for that user alone."""
    root = os.environ.get(VARIABLE, platformdirs.user_cache_dir("bayesirl"))
    if not root:
        return None
    user = os.getuid() if hasattr(os, "getuid") else 0
    folder = Path(root).expanduser().absolute() / f"compiled-{user}"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        found = folder.lstat()
    except OSError:
        return None
    is_private = os.name != "posix" or (found.st_uid == user and not found.st_mode & 0o077)
    return folder if is_private and os.access(folder, os.W_OK) else None


@cache
def _trim(folder: Path) -> None:
    """Once in a process. JAX's own limit would list the whole folder for each new entry."""
    with suppress(OSError):  # Another process may be trimming too.
        total = 0
        for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
            total += entry.stat().st_size
            if total > MOST_BYTES:
                Path(entry).unlink()
