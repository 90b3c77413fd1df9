"""Compiling a kernel, with a cache on disk wherever one can be written."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit


def kernel(
    fastmath: bool = False, inline: bool = False, allocates: bool = True
) -> Callable[[Callable[..., Any]], Any]:
    """Numba's `njit`, for a function that lets other threads run.

    One that never `allocates` skips the counting of references to its arrays, which is slow where
    it has many.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        options: Any = {"fastmath": fastmath, "forceinline": inline, "_nrt": allocates}
        compiled: Any = njit(nogil=True, **options)(function)
        # Numba raises this for a read-only install with no writable home.
        with suppress(RuntimeError):
            compiled.enable_caching()
        return compiled

    return decorate
