"""A Runner in a process of its own, so that a crash or a hang ends one case and not the run."""

import collections
import contextlib
import ctypes
import os
import resource
import signal
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from eaves.qualify.errors import InputError
from eaves.qualify.planning import Task
from eaves.qualify.runner import Options, Result, Runner
from eaves.qualify.verdicts import CRASH, MEMORY, NOT_RUN, PASS, TIMEOUT, WRONG

_STARTING_SECONDS = 600
_MOST_LOSSES = 2  # One after another, for an operator and a direction. Each costs a new process.


class _LostError(Exception):
    def __init__(self, result: Result) -> None:
        self.result = result


class Worker:
    """It has the methods of a Runner."""

    def __init__(self, options: Options, seconds: float) -> None:
        self._options, self._seconds = options, seconds
        self._process: subprocess.Popen[bytes] | None = None
        self._losses: collections.Counter[object] = collections.Counter()

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        try:
            self._exchange(self._options, _STARTING_SECONDS)
        except _LostError as lost:
            raise InputError(f"--device {self._options.device}: {lost.result.detail}") from None

    def close(self) -> None:
        if self._process is not None:
            if self._process.poll() is None:
                os.killpg(self._process.pid, signal.SIGKILL)
            self._connection.close()
            self._output.close()
            process = self._process
            self._process = None
            # One that is stuck in a driver cannot even be killed.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)

    def _death(self, said_from: int) -> Result:
        assert self._process is not None
        status = self._process.wait()
        if status == -signal.SIGKILL:
            return Result(NOT_RUN, "the process was killed, as when memory runs out", MEMORY)
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self._output.seek(max(said_from, os.fstat(self._output.fileno()).st_size - 500))
        last = self._output.read().decode(errors="replace").strip().splitlines()[-1:]
        return Result(WRONG, ": ".join([f"the process ended ({how})", *last]), CRASH)

    def _exchange(self, request: object, seconds: float) -> Any:
        said = os.fstat(self._output.fileno()).st_size
        try:
            self._connection.send(request)
            if self._connection.poll(seconds):
                answer = self._connection.recv()
                if isinstance(answer, InputError):
                    raise answer
                return answer
            lost = Result(WRONG, f"no answer in {seconds:g} s", TIMEOUT)
        except (EOFError, ConnectionError):
            lost = self._death(said)
        self.close()
        raise _LostError(lost)

    def _ask(self, method: str, *arguments: object) -> Any:
        if self._process is None:
            self._start()
        return self._exchange((method, arguments), self._seconds)

    def _fact(self, method: str) -> Any:
        try:
            return self._ask(method)
        except _LostError as lost:
            raise InputError(f"--device {self._options.device}: {lost.result.detail}") from None

    def machine(self) -> dict[str, Any]:
        return dict(self._fact("machine"))

    def free_memory(self) -> int:
        return int(self._fact("free_memory"))

    def product_rate(self) -> Any:
        with contextlib.suppress(InputError):
            return self._fact("product_rate")

    def run(self, task: Task) -> Result | None:
        key = task.case.name, task.direction, next((x.dtype for x in task.case.tensors()), None)
        if self._losses[key] >= _MOST_LOSSES:
            return Result(
                NOT_RUN, f"left out after {_MOST_LOSSES} crashes or hangs in a row", CRASH
            )
        try:
            result: Result | None = self._ask("run", task)
        except _LostError as lost:
            self._losses[key] += lost.result.verdict == WRONG
            return lost.result
        del self._losses[key]
        with contextlib.suppress(_LostError):
            if result and result.verdict != PASS and not self._ask("is_sound"):
                self.close()
        return result


def _serve(connection: Connection) -> None:
    parent_death_signal = 1
    ctypes.CDLL(None).prctl(parent_death_signal, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # If memory runs out, this is the process to end.
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        runner = Runner(connection.recv())
    except InputError as error:
        connection.send(error)
        return
    connection.send(None)
    while True:
        method, arguments = connection.recv()
        connection.send(getattr(runner, method)(*arguments))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
