"""Runs an experiment's cells on local processes or a Dask cluster, and saves each as it ends."""

import io
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from bayesirl.cluster import connected
from bayesirl.errors import CellError, InputError
from bayesirl.progress import progress
from bayesirl.workers import LocalWorkers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cell:
    """A piece of work that writes files.

    Attributes:
        name: Its folder, within the experiment's. A cell whose folder exists is not run again, so
            the name must hold every setting that the result depends on.
        work: Called with an empty folder to write in, and then the folder of each of `needs`.
        needs: The names of the cells that it reads.
    """

    name: str
    work: Callable[..., None]
    needs: tuple[str, ...] = ()


def run_cells(
    cells: Sequence[Cell], out: Path, scheduler: str | None = None, workers: int | None = None
) -> None:
    """Run the cells that are not yet in `out`, each once those that it needs are.

    Files travel to and from workers with the cells, so a cluster needs no shared disk.

    Args:
        scheduler: The address of a Dask scheduler.
        workers: How many local processes to use without one; by default, one for each core.
    """
    if scheduler and workers:
        raise InputError("a cluster has its own workers; give --scheduler or --workers, not both")
    if any(path.is_file() for path in (out, *out.parents)):
        raise InputError(f"{out} cannot be a folder, because a file is in the way")
    waiting = [cell for cell in cells if not (out / cell.name).exists()]
    if not waiting:
        return
    running: dict[Future[bytes], Cell] = {}
    failed: dict[str, BaseException] = {}
    with _executor(scheduler, workers) as pool, progress("cells", len(waiting), "cell") as bar:
        while True:
            pack = cache(_pack)  # Cells that become ready together mostly need the same ones.
            for cell in [c for c in waiting if all((out / n).exists() for n in c.needs)]:
                waiting.remove(cell)
                needs = [pack(out / name) for name in cell.needs]
                running[pool.submit(_work, cell.work, *needs)] = cell
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name = running.pop(future).name
                if error := future.exception():
                    log.error("%s failed: %s", name, failed.setdefault(name, error))
                else:
                    _save(future.result(), out / name)
                bar.update()
    if failed or waiting:
        names = ", ".join([*failed, *(cell.name for cell in waiting)])
        cause = next(iter(failed.values()), None)
        raise CellError(f"these cells did not finish, and the rest are saved: {names}") from cause


@contextmanager
def _executor(scheduler: str | None, workers: int | None) -> Iterator[Executor]:
    if scheduler is None:
        with LocalWorkers(workers) as pool:
            yield pool
        return
    with connected(scheduler) as cluster:
        yield cluster.client.get_executor(pure=False)  # type: ignore[union-attr]


def _work(work: Callable[..., Any], *needs: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        mine, *theirs = (Path(scratch, str(i)) for i in range(len(needs) + 1))
        mine.mkdir()
        for packed, folder in zip(needs, theirs, strict=True):
            ZipFile(io.BytesIO(packed)).extractall(folder)
        work(mine, *theirs)
        return _pack(mine)


def _pack(folder: Path) -> bytes:
    with ZipFile(packed := io.BytesIO(), "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(folder))
    return packed.getvalue()


def _save(packed: bytes, folder: Path) -> None:
    """Whole or not at all, even if this process is killed."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".unfinished-", dir=folder.parent))
    try:
        (whole := scratch / "cell").mkdir()
        ZipFile(io.BytesIO(packed)).extractall(whole)
        if not folder.exists():
            whole.rename(folder)
    finally:
        shutil.rmtree(scratch)
