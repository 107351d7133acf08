"""Salt's master and minion, over ZeroMQ."""

import json
from pathlib import Path

from . import role
from .contender import Contender, Ways, write
from .errors import Failure
from .process import Command, Daemon, Finished, listens, run
from .role import Node

PUBLISH_PORT, REQUEST_PORT = 4505, 4506
# Naming the state spares the minion the top file.
APPLY = ["--out", "json", "state.apply", "bench"]
# Those that ask a metadata service, DNS or the PCI bus.
GRAINS = {"metadata_server_grains": False, "enable_fqdns_grains": False, "enable_gpu_grains": False}


class Salt(Contender):
    name = "Salt"
    # The master's workers take requests in turn, and each loads its modules on first use.
    warm_up = 3

    def programs(self) -> list[Path]:
        return [self._program(name) for name in ("salt", "salt-call", "salt-master", "salt-minion")]

    def version(self) -> str:
        return run([self._program("salt"), "--version"]).output.split()[1]

    def configure(self, nodes: list[Node]) -> None:
        self._write_role()
        write(self.home / "conf/master", json.dumps({
            "root_dir": str(self.home),
            "interface": "127.0.0.1",
            "auto_accept": True,
            "file_roots": {"base": [str(self.home / "states")]},
            "pillar_roots": {"base": []},
            **GRAINS,
        }))
        for node in nodes:
            write(node.home / "conf/minion", json.dumps({
                "root_dir": str(node.home),
                "id": node.name,
                "master": "127.0.0.1",
                "grains_cache": True,
                **GRAINS,
            }))

    def _write_role(self) -> None:
        states = {}
        for file in role.FILES:
            write(self.home / "states/bench" / file, role.jinja(file, "grains.id"))
            states[f"{self.home}/nodes/{{{{ grains.id }}}}/root/{role.DIRECTORY}/{file}"] = {"file.managed": [
                {"source": f"salt://bench/{file}"},
                {"template": "jinja"},
                {"mode": role.MODE},
                # A pillar would cost the master more.
                {"context": {"site": role.SITE, "servers": role.SERVERS}},
            ]}
        write(self.home / "states/bench.sls", "#!jinja|json\n" + json.dumps(states, indent=2))

    def start_server(self) -> Daemon:
        return Daemon(self._command("salt-master", self.home), self.home / "server.log")

    def await_server(self, server: Daemon) -> None:
        server.until("it serves", lambda: listens(PUBLISH_PORT) and listens(REQUEST_PORT))

    def first_run(self, node: Node) -> Finished:
        return _applied(self._command("salt-call", node.home, "--retcode-passthrough", *APPLY))

    def reruns(self) -> Ways:
        return {"salt-call": self.first_run}

    def pushes(self) -> Ways:
        return {"a push to a running minion": self._push}

    def start_agent(self, node: Node) -> Daemon:
        return Daemon(self._command("salt-minion", node.home, "--log-level", "info"), node.home / "agent.log")

    def await_agent(self, agent: Daemon, node: Node) -> None:
        agent.until("it takes jobs", lambda: "Minion is ready to receive requests" in agent.log())
        self._push(node)

    def _push(self, node: Node) -> Finished:
        # A short timeout would make the client send a second job, to ask after the first.
        return _applied(self._command("salt", self.home, "--timeout", "60", "--list", node.name, *APPLY))

    def _program(self, name: str) -> Path:
        return self.settings.virtualenvs / "salt/bin" / name

    def _command(self, name: str, home: Path, *arguments: str) -> Command:
        return [self._program(name), "--config-dir", home / "conf", *arguments]


def _applied(command: Command) -> Finished:
    """A run that did nothing at all would also leave the files alone, so its states are counted."""
    finished = run(command)
    if finished.output.count('"result": true') != len(role.FILES):
        raise Failure(f"Salt did not apply {len(role.FILES)} states\n{finished.output}")
    return finished
