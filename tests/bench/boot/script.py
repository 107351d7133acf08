"""The commands alone, one after another. It looks at nothing first, so it works only once."""

import shlex

from peers import role as files
from peers.contender import write

from . import role
from .container import Container
from .contender import Contender


class Script(Contender):
    name = "Script"
    command = ["/bin/sh", "-e", "/srv/setup.sh"]
    unchanged = None

    def install(self) -> None:
        lines = [
            *(f"groupadd --gid {gid} {name}" for name, gid in role.GROUPS.items()),
            *(f"useradd --create-home --uid {user.uid} --groups {','.join(user.groups)} --shell {role.SHELL} "
              f"{user.name}" for user in role.USERS),
            f"mkdir {role.KEYS} {role.DIRECTORY}",
            *(_put(f"{role.KEYS}/{user.name}", self.lab.public_key(user.name) + "\n") for user in role.USERS),
            _put(role.SSHD_FILE, role.SSHD_TEXT),
            "systemctl reload ssh",
            "apt-get update --quiet",
            # The packages enable and start their services.
            role.APT_INSTALL,
            f"read -r node </etc/hostname; site={files.SITE}; servers='{' '.join(files.SERVERS)}'",
            *(f'printf %s "{files.template(file, "$node", "$site", " $servers;")}" >{role.DIRECTORY}/{file}'
              for file in files.FILES),
            _put(role.SYSCTL_FILE, role.SYSCTL_TEXT),
            f"sysctl --load {role.SYSCTL_FILE}",
            _put(role.MUNGE_FILE, role.MUNGE_TEXT),
            "systemctl restart munge",
        ]
        write(self.layer / "srv/setup.sh", "\n".join(lines) + "\n")

    def version(self, container: Container) -> str:
        return ""


def _put(path: str, text: str) -> str:
    return f"printf %s {shlex.quote(text)} >{path}"
