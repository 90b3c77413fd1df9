"""Call a function in a new interpreter, for processes in which JAX would hang.

`multiprocessing` will not do: the workers of vector environments are daemons, which it allows no
children.
"""

import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle


class Remote:
    """Stands for `function`. The interpreter ends when this is closed or its process ends."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # The parent may hold all of a GPU's memory.
                env=os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self.owner = os.getpid()
        self.close = weakref.finalize(self, _stop, process, self._pipe, self.owner)
        self._pipe.send_bytes(cloudpickle.dumps(function))

    def __call__(self, argument: Any) -> Any:
        self._pipe.send(argument)
        if isinstance(result := self._pipe.recv(), Exception):
            raise result
        return result


def _stop(process: subprocess.Popen, pipe: Any, owner: int) -> None:
    pipe.close()
    if os.getpid() == owner:
        process.kill()
        process.wait()


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Its owner decides what Ctrl-C means.
    with suppress(EOFError, ConnectionError):
        function = cloudpickle.loads(pipe.recv_bytes())
        while True:
            argument = pipe.recv()
            try:
                result = function(argument)
            except Exception as error:
                result = error
            pipe.send(result)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
