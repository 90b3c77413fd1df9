"""Local worker processes, each on cores of its own."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

import loky
import psutil
from tqdm import tqdm

from bayesirl import cache

# Workers may share a GPU, of which JAX would otherwise take most of the memory.
ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TQDM_DISABLE": "1",
}


class LocalWorkers(ThreadPoolExecutor):
    """An executor in which a process that dies fails its own call alone, and is replaced.

    XLA starts a thread for every core that it may use, and those of different workers would spend
    half of their time in each other's way.
    """

    def __init__(self, count: int | None = None) -> None:
        count = count or loky.cpu_count()
        super().__init__(count)
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        self._shares = [cores[i::count] for i in range(count)]
        self._pools = [self._start(share) for share in self._shares]
        self._free: SimpleQueue[int] = SimpleQueue()
        for i in range(count):
            self._free.put(i)

    def submit(self, function: Callable[..., Any], /, *args: Any) -> Future:  # type: ignore[override]
        return super().submit(self._call, function, args)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Stops the work in progress too, as after Ctrl-C."""
        super().shutdown(wait=False, cancel_futures=cancel_futures)
        for pool in self._pools:
            pool.shutdown(wait, kill_workers=True)

    def _call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        i = self._free.get()
        try:
            return self._pools[i].submit(function, *args).result()
        except BrokenExecutor:
            self._pools[i] = self._start(self._shares[i])
            raise
        finally:
            self._free.put(i)

    @staticmethod
    def _start(cores: list[int]) -> loky.ProcessPoolExecutor:
        arguments = cores, os.getpid()
        return loky.ProcessPoolExecutor(1, initializer=_settle, initargs=arguments, env=ENVIRONMENT)


def _settle(cores: list[int], parent: int) -> None:
    def leave_with_parent() -> None:
        psutil.Process(parent).wait()
        os._exit(1)

    cache.throughout = True
    # Its own lock is a semaphore, which a worker that is killed would leak.
    tqdm.set_lock(threading.RLock())
    if cores:
        os.sched_setaffinity(0, cores)
    threading.Thread(target=leave_with_parent, daemon=True).start()
