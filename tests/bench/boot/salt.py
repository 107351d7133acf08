"""`salt-call --local`, with no master."""

import json

from peers import role as files
from peers.contender import write
from peers.salt import GRAINS

from . import role
from .container import Container
from .contender import Contender

State = dict[str, list[dict[str, object]]]


class Salt(Contender):
    name = "Salt"
    command = ["/opt/salt/bin/salt-call", "--local", "--retcode-passthrough", "state.apply", "bench"]
    # Changes would be counted after the number.
    unchanged = r"(?m)^Succeeded: +\d+$"

    def install(self) -> None:
        write(self.layer / "etc/salt/minion", json.dumps({"id": role.NODE, "grains_cache": True, **GRAINS}))
        states = {name: _state("group.present", gid=gid) for name, gid in role.GROUPS.items()}
        for user in role.USERS:
            states[user.name] = _state("user.present", uid=user.uid, groups=user.groups, shell=role.SHELL)
            states[f"{role.KEYS}/{user.name}"] = _file(contents=self.lab.public_key(user.name) + "\n")
        states[role.SSHD_FILE] = _file(contents=role.SSHD_TEXT)
        states["systemctl reload ssh"] = _state("cmd.run", onchanges=[{"file": role.SSHD_FILE}])
        # It refreshes the lists only if it has something to install.
        states["packages"] = _state("pkg.installed", pkgs=role.PACKAGES)
        for file in files.FILES:
            write(self.layer / "srv/salt/bench" / file, files.jinja(file, "grains.id"))
            states[f"{role.DIRECTORY}/{file}"] = _file(
                source=f"salt://bench/{file}", template="jinja", context={"site": files.SITE, "servers": files.SERVERS})
        states[role.SYSCTL_FILE] = _file(contents=role.SYSCTL_TEXT)
        states[f"sysctl --load {role.SYSCTL_FILE}"] = _state("cmd.run", onchanges=[{"file": role.SYSCTL_FILE}])
        states[role.MUNGE_FILE] = _file(contents=role.MUNGE_TEXT)
        for service in role.SERVICES:
            states[service] = _state("service.running", enable=True)
        states["munge"]["service.running"].append({"watch": [{"file": role.MUNGE_FILE}]})
        write(self.layer / "srv/salt/bench.sls", "#!json\n" + json.dumps(states, indent=2))

    def version(self, container: Container) -> str:
        return container.output(self.command[0], "--version").split()[1]


def _state(function: str, **arguments: object) -> State:
    return {function: [{name: value} for name, value in arguments.items()]}


def _file(**arguments: object) -> State:
    return _state("file.managed", mode=files.MODE, makedirs=True, **arguments)
