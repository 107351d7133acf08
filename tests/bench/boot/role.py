"""The role that every contender applies. Its templated files are those of the other benchmark."""

from dataclasses import dataclass

from peers.role import DIRECTORY as RELATIVE_DIRECTORY

NODE = "node1"
ADMIN = "operator1"
DIRECTORY = f"/{RELATIVE_DIRECTORY}"

PACKAGES = ["hello", "munge", "oddjob", "slurm-client", "sqlite3"]
SERVICES = ["munge", "oddjobd"]
# Its package starts munge before this file is written, so it has to be restarted.
MUNGE_FILE, MUNGE_OPTION = "/etc/default/munge", "--num-threads=4"
MUNGE_TEXT = f'OPTIONS="{MUNGE_OPTION}"\n'

# Each network namespace has its own.
SYSCTLS = {
    "net.core.somaxconn": 8192,
    "net.ipv4.tcp_fin_timeout": 20,
    "net.ipv4.tcp_keepalive_time": 600,
    "net.ipv4.tcp_max_syn_backlog": 8192,
    "net.ipv4.tcp_mtu_probing": 1,
}
SYSCTL_FILE = "/etc/sysctl.d/role.conf"
SYSCTL_TEXT = "".join(f"{name} = {value}\n" for name, value in SYSCTLS.items())

# Where Muster keeps users' keys. It spares the others a directory for each user.
KEYS = "/etc/ssh/authorized_keys.d"
SSHD_FILE = "/etc/ssh/sshd_config.d/role.conf"
SSHD_TEXT = f"AuthorizedKeysFile .ssh/authorized_keys {KEYS}/%u\n"


@dataclass(frozen=True)
class User:
    name: str
    uid: int
    groups: list[str]


SHELL = "/bin/bash"
GROUPS = {"research": 6000, "physics": 6001, "biology": 6002}
USERS = [
    User(f"user{number:02}", 5000 + number, ["research", "physics" if number % 2 else "biology"])
    for number in range(1, 21)
]

APT_INSTALL = f"apt-get install --quiet --yes {' '.join(PACKAGES)}"
