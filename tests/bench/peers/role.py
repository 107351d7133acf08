"""The role that every contender applies, and the checks that it did."""

from dataclasses import dataclass
from pathlib import Path

from .errors import Failure

FILES = [f"file{number:02}.conf" for number in range(1, 21)]
# Under a node's root.
DIRECTORY = "etc/role"
MODE = "0644"
SITE = "phoenix"
SERVERS = [f"server{number}" for number in range(1, 9)]


@dataclass(frozen=True)
class Node:
    name: str
    home: Path

    @property
    def root(self) -> Path:
        return self.home / "root"

    @property
    def files(self) -> list[Path]:
        return [self.root / DIRECTORY / file for file in FILES]


def template(file: str, node: str, site: str, servers: str) -> str:
    """A file's text, given how a template language says the node's name, a variable and a loop."""
    return f"# {file}\nnode = {node}\nsite = {site}\nservers ={servers}\nspool = /var/spool/{node}/{file}\n"


def jinja(file: str, node: str, prefix: str = "") -> str:
    loop = "{% for server in " + prefix + "servers %} {{ server }}{% endfor %};"
    return template(file, "{{ " + node + " }}", "{{ " + prefix + "site }}", loop)


def verify(node: Node) -> None:
    verify_under(node.root, node.name)


def verify_under(root: Path, name: str) -> None:
    for file in FILES:
        path = root / DIRECTORY / file
        expected = template(file, name, SITE, f" {' '.join(SERVERS)};").encode()
        if not path.is_file():
            raise Failure(f"{path} was not written")
        if path.read_bytes() != expected:
            raise Failure(f"{path} holds {path.read_bytes()!r}, not {expected!r}")
        if path.stat().st_mode & 0o7777 != int(MODE, 8):
            raise Failure(f"{path} does not have mode {MODE}")


def stamps(node: Node) -> list[tuple[int, int]]:
    """What differs after a file is replaced or written in place, even with the same bytes."""
    return [(stat.st_ino, stat.st_mtime_ns) for stat in map(Path.stat, node.files)]
