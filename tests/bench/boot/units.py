"""The systemd units through which every contender is started and timed."""

import shlex
from pathlib import Path

from peers.contender import write
from peers.errors import Failure

from .container import Container, Run

CLOUD_INIT, SETUP = "cloud-final.service", "setup.service"
LOG, ENDED = "/var/log/setup.log", "/var/log/setup.ended"


def write_setup(layer: Path, command: list[str]) -> None:
    write(layer / "etc/systemd/system" / SETUP, f"""[Service]
Type=oneshot
RemainAfterExit=yes
User=root
Environment=LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive
ExecStart={shlex.join(command)}
ExecStartPost=touch {ENDED}
ExecStopPost=touch {ENDED}
StandardOutput=append:{LOG}
""")


def hold_until_cloud_init_ends(layer: Path, unit: str) -> None:
    """runcmd starts the unit, which would otherwise work while cloud-init finishes, before the clock runs."""
    write(layer / f"etc/systemd/system/{unit}.d/hold.conf", f"[Unit]\nAfter={CLOUD_INIT}\n")


def end_of_cloud_init(container: Container, held: str) -> float:
    cloud_init = container.last_run(CLOUD_INIT)
    if not cloud_init.succeeded:
        raise Failure(f"cloud-init failed\n{container.output('tail', '-n', '40', '/var/log/cloud-init-output.log')}")
    if container.last_run(held).start < cloud_init.end:
        raise Failure(f"{held} started before cloud-init ended")
    return cloud_init.end


def await_setup(container: Container) -> Run:
    container.until_written(ENDED)
    setup = container.last_run(SETUP)
    if not setup.succeeded:
        raise Failure(f"{SETUP} failed\n{output(container)[-4000:]}")
    return setup


def repeat_setup(container: Container) -> Run:
    container.output("systemctl", "stop", SETUP)
    for path in (ENDED, LOG):
        container.path(path).unlink(missing_ok=True)
    container.output("systemctl", "start", "--no-block", SETUP)
    return await_setup(container)


def output(container: Container) -> str:
    return container.path(LOG).read_text(errors="replace")
