"""A fresh container of the lab's guest, and its units' times."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from peers.contender import write
from peers.errors import Failure
from peers.process import Daemon, run

from . import role
from .lab import BRIDGE, NODE_ADDRESS, TESTS, Lab, mortal


@dataclass(frozen=True)
class Run:
    """Of a unit's main process. The times are on the monotonic clock, which the container shares with the host."""

    start: float
    end: float
    succeeded: bool


class Container:
    def __init__(self, daemon: Daemon, home: Path) -> None:
        self._daemon, self._home = daemon, home

    def until_written(self, path: str) -> None:
        """Looks from outside, which costs the container nothing."""
        self._daemon.until(f"{path} is written", (self._home / "changes" / path.lstrip("/")).exists)

    def path(self, path: str) -> Path:
        return Path(f"/proc/{self._init()}/root{path}")

    def output(self, *command: str) -> str:
        return run(mortal(["nsenter", "--target", str(self._init()), "--all", "--root", "--wd", *command])).output

    def properties(self, unit: str) -> dict[str, str]:
        lines = self.output("systemctl", "show", unit).splitlines()
        return {name: value for name, _, value in (line.partition("=") for line in lines)}

    def last_run(self, unit: str) -> Run:
        shown = self.properties(unit)
        start, end = (int(shown[f"ExecMain{event}TimestampMonotonic"]) / 1e6 for event in ("Start", "Exit"))
        return Run(start, end, end > 0 and shown["Result"] == "success")

    def _init(self) -> int:
        """The container's systemd is the child of nspawn, which is the child of the script."""
        for nspawn in _children(self._daemon.pid):
            for child in _children(nspawn):
                if Path(f"/proc/{child}/root/run/systemd/container").exists():
                    return child
        raise Failure(f"the container is not running\n{self._daemon.log()[-4000:]}")


def _children(pid: int) -> list[int]:
    return [int(child) for child in run(["ps", "-o", "pid=", "--ppid", str(pid)]).output.split()]


@contextmanager
def booted(lab: Lab, layer: Path, user_data: str) -> Iterator[Container]:
    home = lab.work / "container"
    interface = {"addresses": [f"{NODE_ADDRESS}/24"], "accept-ra": False, "link-local": []}
    write(home / "seed/user-data", user_data)
    write(home / "seed/meta-data", json.dumps({"instance-id": str(uuid.uuid4()), "local-hostname": role.NODE}))
    write(home / "seed/network-config", json.dumps({"version": 2, "ethernets": {"host0": interface}}))
    layers = ":".join(map(str, [layer, *lab.image]))
    script = TESTS / "lab/run-container.sh"
    daemon = Daemon(mortal(["unshare", "--mount", script, layers, home, role.NODE, BRIDGE]), lab.work / "container.log")
    try:
        yield Container(daemon, home)
    finally:
        daemon.terminate()
        shutil.rmtree(home)
