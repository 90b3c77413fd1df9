"""What may run in forked processes and in threads. Importing this does not import JAX."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from functools import wraps
from pathlib import Path

import psutil

from bayesirl.errors import InputError


def _jax_has_run() -> bool:
    # Its own `backends_are_initialized` takes a lock, which a fork can leave held.
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def _forked_before_import() -> bool:
    """Linux shows such a fork: JAX has run, and its threads are gone."""
    if not (sys.platform == "linux" and multiprocessing.parent_process() and _jax_has_run()):
        return False
    names = (Path(f"/proc/self/task/{thread.id}/comm") for thread in psutil.Process().threads())
    return not any("XLA" in name.read_text() for name in names if name.exists())


_forked, _lock = _forked_before_import(), threading.RLock()


def _in_child() -> None:
    global _forked, _lock
    _forked, _lock = _jax_has_run(), threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_in_child)


def forked_after_jax() -> bool:
    """Whether this process was forked from one in which JAX had run. JAX would hang here."""
    return _forked


def refuse_if_forked() -> None:
    """Call this before anything that needs JAX."""
    if _forked:
        raise InputError(
            "this process was forked after JAX had run in its parent, and JAX would hang here; "
            'start workers with `multiprocessing.get_context("spawn")`'
        )


def exclusive[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """For whatever runs a NumPyro model. It is refused after a fork, and threads take turns.

    NumPyro keeps one stack of handlers for all threads, so two models at once would mix.
    """

    @wraps(function)
    def alone(*args: P.args, **kwargs: P.kwargs) -> R:
        refuse_if_forked()
        with _lock:
            return function(*args, **kwargs)

    return alone
