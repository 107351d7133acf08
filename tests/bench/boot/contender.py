"""What the method needs from each system. The defaults are for one that runs a command and exits."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from . import role, units
from .container import Container
from .lab import Lab


class Contender(ABC):
    name: ClassVar[str]
    # Applies the role inside the container.
    command: ClassVar[list[str]]
    # The command's output holds this only if it changed nothing. None if the command cannot be repeated.
    unchanged: ClassVar[str | None]
    # What runcmd starts.
    unit: ClassVar[str] = units.SETUP

    def __init__(self, lab: Lab, binaries: Path) -> None:
        self.lab, self.binaries = lab, binaries
        # Lies over the image that all share.
        self.layer = lab.work / self.name.lower()

    @abstractmethod
    def install(self) -> None:
        """Fills the layer."""

    @abstractmethod
    def version(self, container: Container) -> str:
        """As the program itself gives it."""

    @contextmanager
    def user_data(self) -> Iterator[str]:
        """Whatever the node will call stays up meanwhile."""
        admin = {"name": role.ADMIN, "sudo": "ALL=(ALL) NOPASSWD:ALL",
                 "ssh_authorized_keys": [self.lab.public_key(role.ADMIN)]}
        yield "#cloud-config\n" + json.dumps({
            "users": [admin],
            "ssh_genkeytypes": ["ed25519"],
            # Nobody waits for the node's own name to resolve.
            "manage_etc_hosts": "localhost",
            "runcmd": [["systemctl", "start", "--no-block", self.unit]],
        })

    def await_ready(self, container: Container) -> float:
        """Returns the moment, on the monotonic clock."""
        return units.await_setup(container).end

    def stop(self, container: Container) -> None:
        """Ends whatever would go on working."""
