"""`ansible-playbook` with a local connection and pipelining. It gathers no facts, since the role needs none."""

import json

from peers import role as files
from peers.contender import write

from . import role
from .container import Container
from .contender import Contender


class Ansible(Contender):
    name = "Ansible"
    command = ["/opt/ansible/bin/ansible-playbook", "--connection=local", f"--inventory={role.NODE},", "/srv/play.yaml"]
    unchanged = r" ok=[1-9]\d* +changed=0 "

    def install(self) -> None:
        write(self.layer / "etc/ansible/ansible.cfg", "[connection]\npipelining = true\n")
        for file in files.FILES:
            write(self.layer / "srv/templates" / file, files.jinja(file, "inventory_hostname"))
        users = [{"name": user.name, "uid": user.uid, "groups": user.groups, "key": self.lab.public_key(user.name)}
                 for user in role.USERS]
        user = {key: "{{ item." + key + " }}" for key in ("name", "uid", "groups")}
        tasks: list[dict[str, object]] = [
            {"group": {"name": "{{ item.0 }}", "gid": "{{ item.1 }}"}, "loop": list(role.GROUPS.items())},
            {"user": {**user, "shell": role.SHELL}, "loop": users},
            {"file": {"path": "{{ item }}", "state": "directory"}, "loop": [role.KEYS, role.DIRECTORY]},
            {**_copy(role.KEYS + "/{{ item.name }}", "{{ item.key }}\n"), "loop": users},
            {**_copy(role.SSHD_FILE, role.SSHD_TEXT), "notify": "sshd"},
            # A run with no change then skips the update.
            {"apt": {"name": role.PACKAGES, "cache_valid_time": 3600}},
            {"template": {"src": "{{ item }}", "dest": role.DIRECTORY + "/{{ item }}", "mode": files.MODE},
             "loop": files.FILES},
            {**_copy(role.SYSCTL_FILE, role.SYSCTL_TEXT), "notify": "sysctl"},
            {**_copy(role.MUNGE_FILE, role.MUNGE_TEXT), "notify": "munge"},
            {"systemd_service": {"name": "{{ item }}", "state": "started", "enabled": True}, "loop": role.SERVICES},
        ]
        write(self.layer / "srv/play.yaml", json.dumps([{
            "hosts": "all",
            "gather_facts": False,
            "vars": {"ansible_python_interpreter": "/usr/bin/python3", "site": files.SITE, "servers": files.SERVERS},
            "tasks": tasks,
            "handlers": [
                {"name": "sshd", "systemd_service": {"name": "ssh", "state": "reloaded"}},
                {"name": "sysctl", "command": f"sysctl --load {role.SYSCTL_FILE}"},
                {"name": "munge", "systemd_service": {"name": "munge", "state": "restarted"}},
            ],
        }], indent=2))

    def version(self, container: Container) -> str:
        # The first line is `ansible-playbook [core 2.19.0]`.
        return container.output(self.command[0], "--version").partition("[")[2].partition("]")[0]


def _copy(path: str, text: str) -> dict[str, object]:
    return {"copy": {"dest": path, "content": text, "mode": files.MODE}}
