"""Running kernels on every core."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import islice, pairwise
from typing import Any


def on_all_cores(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """The result for each tuple of arguments, in order and as soon as it is known."""
    with ThreadPoolExecutor(cores()) as pool:
        yield from pool.map(lambda arguments: function(*arguments), calls)


def cores() -> int:
    return os.process_cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(cores() - 1, 1))


def in_parts(kernel: Callable[..., Any], cuts: Sequence[int], *args: Any) -> list[Any]:
    """`kernel(start, stop, *args)` between each two cuts, on as many threads as are free."""
    parts = [(start, stop, *args) for start, stop in pairwise(cuts)]
    futures = [_pool().submit(kernel, *part) for part in parts[1:]]
    results = [kernel(*parts[0])]
    # Taking back the parts that have not begun keeps parallel chains from waiting on the pool.
    mine = {i: kernel(*parts[i + 1]) for i in reversed(range(len(futures))) if futures[i].cancel()}
    return results + [mine[i] if i in mine else job.result() for i, job in enumerate(futures)]


def overlapped(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map`, with two calls under way at once. Each keeps the cores busy while the other cannot.

    The first call runs alone, so that it can lay out whatever the rest share.
    """
    items, waiting = iter(items), deque[Future[Any]]()
    yield from map(function, islice(items, 1))
    with ThreadPoolExecutor(min(cores(), 2)) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2:
                yield waiting.popleft().result()
        yield from (job.result() for job in waiting)
