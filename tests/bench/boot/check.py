"""The one check that a container has the role, whoever applied it."""

from peers import role as files
from peers.errors import Failure
from peers.process import run

from . import role
from .container import Container
from .lab import NODE_ADDRESS, Lab


def verify(lab: Lab, container: Container) -> None:
    _packages(container)
    _accounts(lab, container)
    _services(container)
    _sysctls(container)
    files.verify_under(container.path("/"), role.NODE)


def log_in(lab: Lab) -> None:
    """Shows that the running sshd reads the keys."""
    user = role.USERS[-1].name
    options = ["BatchMode=yes", "IdentitiesOnly=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"]
    ssh = run(["ssh", "-F", "none", "-i", lab.private_key, *(f"-o{option}" for option in options),
               f"{user}@{NODE_ADDRESS}", "whoami"])
    _expect("the user who logged in", ssh.output.strip(), user)


def stamps(container: Container) -> list[object]:
    """What differs after a file is written, a package installed or a service restarted."""
    paths = ["/etc/passwd", "/etc/group", "/var/lib/dpkg/status", role.MUNGE_FILE,
             *(f"{role.KEYS}/{user.name}" for user in role.USERS),
             *(f"{role.DIRECTORY}/{file}" for file in files.FILES)]
    root = container.path("/")
    written = [(root / path.lstrip("/")).stat().st_mtime_ns for path in paths]
    return [*written, *(container.properties(service)["InvocationID"] for service in role.SERVICES)]


def _packages(container: Container) -> None:
    states = container.output("dpkg-query", "--show", "--showformat=${db:Status-Status}\n", *role.PACKAGES)
    _expect(f"the state of {role.PACKAGES}", states.split(), ["installed"] * len(role.PACKAGES))


def _accounts(lab: Lab, container: Container) -> None:
    root = container.path("/")
    users, groups = (
        {line.split(":")[0]: line.split(":")[2:] for line in container.output("getent", table).splitlines()}
        for table in ("passwd", "group"))
    for name, gid in role.GROUPS.items():
        found, members = groups.get(name, ["", ""])
        _expect(f"group {name}", (found, sorted(members.split(","))),
                (str(gid), [user.name for user in role.USERS if name in user.groups]))
    for user in role.USERS:
        uid, primary, _, home, shell = users.get(user.name, [""] * 5)
        _expect(f"user {user.name}", (uid, primary, home, shell),
                (str(user.uid), str(user.uid), f"/home/{user.name}", role.SHELL))
        _expect(f"the owner of {home}/.profile", (root / home.lstrip("/") / ".profile").stat().st_uid, user.uid)
        lines = (root / role.KEYS.lstrip("/") / user.name).read_text().splitlines()
        _expect(f"the keys of {user.name}", [line for line in lines if not line.startswith("#")],
                [lab.public_key(user.name)])


def _services(container: Container) -> None:
    for service in role.SERVICES:
        shown = container.properties(service)
        _expect(f"service {service}", (shown["SubState"], shown["UnitFileState"]), ("running", "enabled"))
    arguments = container.output("ps", "-o", "args=", container.properties("munge")["MainPID"]).split()
    _expect("munged's options", arguments[1:], [role.MUNGE_OPTION])


def _sysctls(container: Container) -> None:
    at_boot = container.output("/lib/systemd/systemd-sysctl", "--cat-config").replace(" ", "").splitlines()
    for name, value in role.SYSCTLS.items():
        _expect(name, container.output("sysctl", "--values", name).strip(), str(value))
        _expect(f"{name} at the next boot", [line for line in at_boot if line.startswith(f"{name}=")][-1:],
                [f"{name}={value}"])


def _expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failure(f"{what} is {found!r}, not {wanted!r}")
