"""Commands that are timed, and daemons that are waited for."""

import contextlib
import os
import select
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from .errors import Failure

Command = Sequence[str | Path]

# Seconds. It only turns a hang into an error.
PATIENCE = 300


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    cpu_seconds: float


def run(command: Command, status: int = 0, environment: Mapping[str, str] | None = None) -> Finished:
    """Runs a command that must end with this status."""
    with _scratch() as stdout, _scratch() as stderr:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=environment)
        # A wait with a timeout polls, which would add up to half to a run of some milliseconds.
        handle = os.pidfd_open(child.pid)
        ended = select.select([handle], [], [], PATIENCE)[0]
        seconds = time.perf_counter() - start
        os.close(handle)
        if not ended:
            child.kill()
            child.wait()
            raise Failure(f"{_quoted(command)}: still running after {PATIENCE} s")
        _, outcome, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(outcome)
        stdout.seek(0)
        stderr.seek(0)
        output, complaints = stdout.read(), stderr.read()
    if child.returncode != status:
        raise Failure(f"{_quoted(command)}: status {child.returncode}, not {status}\n{_tail(output + complaints)}")
    return Finished(output, seconds, usage.ru_utime + usage.ru_stime)


class Daemon:
    def __init__(self, command: Command, log: Path) -> None:
        self._command, self._log = command, log
        with log.open("w") as file:
            self._child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True)

    @property
    def pid(self) -> int:
        """Of a daemon that is alive: a dead one would be measured as very frugal."""
        if self._child.poll() is not None:
            raise self._failure(f"ended with status {self._child.returncode}")
        return self._child.pid

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def until(self, what: str, holds: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while self.pid and not holds():
            if time.monotonic() > deadline:
                raise self._failure(f"waited {PATIENCE} s until {what}")
            time.sleep(0.2)

    def stop(self) -> None:
        """Its state is thrown away, so it needs no time to shut down."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()

    def terminate(self) -> None:
        """For one that has to clean up after itself."""
        self._child.terminate()
        self._child.wait(PATIENCE)

    def _failure(self, problem: str) -> Failure:
        return Failure(f"{_quoted(self._command)}: {problem}\n{_tail(self.log())}")


def listens(port: int, address: str = "127.0.0.1") -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def _scratch() -> IO[str]:
    return tempfile.TemporaryFile("w+", errors="replace")


def _quoted(command: Command) -> str:
    return shlex.join(map(str, command))


def _tail(output: str) -> str:
    return "\n".join(output.splitlines()[-40:])
