"""Muster, with its defaults and a new controller. Only the agent's program is in the image."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from peers import role as files
from peers.contender import write
from peers.process import Command, Daemon, listens, run

from . import role
from .container import Container
from .contender import Contender
from .lab import HOST_ADDRESS, NODE_ADDRESS, mortal

AGENT = "/usr/local/bin/muster-agent"
PORT = 7443


class Muster(Contender):
    name = "Muster"
    command = [AGENT, "run", "--once", "--timeout", "1m"]
    unchanged = r"(?m)^ready: .*, 0 changes$"
    unit = "muster-agent.service"

    def install(self) -> None:
        agent = self.layer / AGENT.lstrip("/")
        agent.parent.mkdir(parents=True)
        shutil.copy(self.binaries / "muster-agent", agent)
        templated = {
            f"{role.DIRECTORY}/{file}": {"content": files.jinja(file, "node.name", "vars."), "mode": files.MODE}
            for file in files.FILES
        }
        write(self.lab.work / "muster.yaml", json.dumps({
            "version": 1,
            "cluster": "bench",
            "controller": {"addresses": [HOST_ADDRESS]},
            "admin": {"user": role.ADMIN, "ssh_keys": [self.lab.public_key(role.ADMIN)]},
            "vars": {"site": files.SITE, "servers": files.SERVERS},
            "nodes": {role.NODE: {"roles": ["bench"], "ip": NODE_ADDRESS}},
            "roles": {"bench": {
                "packages": dict.fromkeys(role.PACKAGES, "present"),
                "groups": {name: {"gid": gid} for name, gid in role.GROUPS.items()},
                "users": {
                    user.name: {"uid": user.uid, "groups": user.groups, "ssh_keys": [self.lab.public_key(user.name)]}
                    for user in role.USERS
                },
                "kernel": {"sysctl": role.SYSCTLS},
                "files": templated | {role.MUNGE_FILE: {"content": role.MUNGE_TEXT}},
                "services": dict.fromkeys(role.SERVICES, "running") | {"munge": {"restart_on": [role.MUNGE_FILE]}},
            }},
        }, indent=2))

    def version(self, container: Container) -> str:
        return container.output(AGENT, "--version").split()[-1]

    @contextmanager
    def user_data(self) -> Iterator[str]:
        run(self._muster("apply", self.lab.work / "muster.yaml", "--create"))
        serve = self._muster("serve", "--listen", f"{HOST_ADDRESS}:{PORT}")
        controller = Daemon(mortal(serve), self.lab.work / "controller.log")
        try:
            controller.until("it serves", lambda: listens(PORT, HOST_ADDRESS))
            yield run(self._muster("user-data", role.NODE)).output
        finally:
            controller.stop()
            shutil.rmtree(self.lab.work / "state")

    def await_ready(self, container: Container) -> float:
        run(mortal(self._muster("wait", role.NODE, "--timeout", "2m")))
        return time.monotonic()

    def stop(self, container: Container) -> None:
        container.output("systemctl", "stop", self.unit)

    def _muster(self, *arguments: str | Path) -> Command:
        return [self.binaries / "muster", "--state", self.lab.work / "state", *arguments]
