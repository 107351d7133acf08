"""The command line. It is parsed twice: as typed, and again inside the network namespace."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from peers.cli import positive, some_of
from peers.errors import Failure

from . import lab, report
from .ansible import Ansible
from .contender import Contender
from .measure import measure
from .muster import Muster
from .puppet import Puppet
from .salt import Salt
from .script import Script

CONTENDERS: dict[str, type[Contender]] = {
    "muster": Muster, "script": Script, "puppet": Puppet, "salt": Salt, "ansible": Ansible,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="boot", description="Times a container's first boot with Muster, a script, Puppet, Salt and Ansible.")
    parser.add_argument("--bin", type=Path, required=True, metavar="DIR", help="holds muster and muster-agent")
    parser.add_argument("--runs", type=positive, default=3, metavar="N", help="samples for each median (3)")
    parser.add_argument("--only", type=some_of(CONTENDERS), default=list(CONTENDERS.values()), metavar="A,B",
                        help=f"some of {', '.join(CONTENDERS)}")
    parser.add_argument("--inside", type=Path, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if Muster in options.only and not all((options.bin / name).is_file() for name in ("muster", "muster-agent")):
        parser.error(f"argument --bin: {options.bin} does not hold muster and muster-agent")
    return options


def prepared(script: str, *arguments: str) -> str:
    """What a script of the tests prints. It may download, and takes as long as it needs."""
    done = subprocess.run([lab.TESTS / script, *arguments], stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise Failure(f"tests/{script} ended with status {done.returncode}")
    return done.stdout.strip()


def outside() -> NoReturn:
    if os.geteuid() != 0:
        raise Failure("booting containers needs root")
    guest = prepared("lab/prepare.sh")
    prepared("bench/install-peers.sh")
    layer = prepared("bench/build-layer.sh", f"{guest}/root")
    again = [sys.executable, "-B", str(Path(__file__).parent), *sys.argv[1:], "--inside", guest, layer]
    os.execvp("unshare", ["unshare", "--net", *again])


def inside(options: argparse.Namespace) -> int:
    # As an exception, so that the container and the directory go too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # The layers' directories become the container's.
    os.umask(0o022)
    # Not /tmp, which may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix="muster-boot-", dir="/var/tmp") as work:
        with lab.started(Path(work), *options.inside) as started:
            results = measure([kind(started, options.bin.resolve()) for kind in options.only], options.runs)
    print(report.as_markdown(results))
    return 0


def main() -> int:
    options = parse()
    try:
        return inside(options) if options.inside else outside()
    except (Failure, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
