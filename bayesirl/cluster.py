"""A Dask cluster, on which experiments run their cells and routes split their trips."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from bayesirl.errors import InputError, import_extra


class Cluster:
    """Work is only ever submitted, never scattered, so Dask redoes what a lost worker held."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def __reduce__(self) -> tuple[type, tuple[None]]:
        return Cluster, (None,)

    @property
    def is_open(self) -> bool:
        return self.client is not None

    @property
    def workers(self) -> int:
        return max(len(self.client.nthreads()), 1)

    def hold(self, function: Callable[..., Any], *args: Any) -> Any:
        """The result stays on the workers, and what is returned stands for it in other calls."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *args, pure=False)

    def each(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """The result for each tuple of arguments, in order."""
        return (future.result() for future in [self.hold(function, *args) for args in calls])


@contextmanager
def connected(scheduler: str | None) -> Iterator[Cluster | None]:
    """The cluster at this address, if there is an address."""
    if scheduler is None:
        yield None
        return
    distributed = import_extra("distributed", "dask", "a scheduler")
    try:
        client = distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    cluster = Cluster(client)
    try:
        yield cluster
    finally:
        cluster.client = None
        client.close()
