"""The lab as tests/src/lab makes it: a bridge with no uplink, the guest's image, and its apt repository."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from peers.errors import Failure
from peers.process import Command, Daemon, listens, run

from . import role

TESTS = Path(__file__).resolve().parents[2]
BRIDGE, HOST_ADDRESS, NODE_ADDRESS = "br0", "10.77.0.1", "10.77.0.11"
# The guest's sources.list names it.
MIRROR_PORT = 8080


@dataclass(frozen=True)
class Lab:
    work: Path
    # Overlay layers, from the top down.
    image: list[Path]

    @property
    def private_key(self) -> Path:
        return self.work / "key"

    def public_key(self, user: str) -> str:
        """One key serves all accounts, and its comment tells their files apart."""
        return " ".join([*(self.work / "key.pub").read_text().split()[:2], user])


def mortal(command: Command) -> Command:
    """The command ends when this process does, and cannot set the host's clock."""
    return ["setpriv", "--pdeathsig", "TERM", "--bounding-set", "-sys_time", *command]


@contextmanager
def started(work: Path, guest: Path, layer: Path) -> Iterator[Lab]:
    if run(["ip", "link", "show", "up"]).output:
        raise Failure("this is not a new network namespace; run without --inside")
    # Proxies, MUSTER_CONTROLLER and the like would lead a contender elsewhere.
    os.environ.clear()
    os.environ.update(PATH="/usr/sbin:/usr/bin:/sbin:/bin", LANG="C.UTF-8")
    for words in ("link set lo up", f"link add {BRIDGE} address 52:54:00:77:00:01 type bridge",
                  f"address add {HOST_ADDRESS}/24 dev {BRIDGE}", f"link set {BRIDGE} up"):
        run(["ip", *words.split()])

    installed = run(["dpkg-query", f"--admindir={layer}/var/lib/dpkg", "--show", "--showformat=${Package}\n"]).output
    if present := set(role.PACKAGES) & set(installed.split()):
        raise Failure(f"the image already has {', '.join(sorted(present))}")
    lab = Lab(work, [layer, guest / "root"])
    run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", lab.private_key])

    serve: Command = [sys.executable, "-m", "http.server", "--bind", HOST_ADDRESS, str(MIRROR_PORT)]
    repository = Daemon(mortal([*serve, "--directory", guest / "repository"]), work / "repository.log")
    try:
        repository.until("it serves", lambda: listens(MIRROR_PORT, HOST_ADDRESS))
        yield lab
    finally:
        repository.stop()
