"""The command line. It is parsed twice: as typed, and again inside the namespaces."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from . import isolation, report
from .ansible import Ansible
from .contender import Contender, Settings
from .errors import Failure
from .measure import measure
from .muster import Muster
from .puppet import Puppet
from .salt import Salt

CONTENDERS: dict[str, type[Contender]] = {"muster": Muster, "puppet": Puppet, "salt": Salt, "ansible": Ansible}
RESULTS = "results.json"

Kind = TypeVar("Kind")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"`{text}` is not a number from 1 up")
    return int(text)


def some_of(known: dict[str, Kind]) -> Callable[[str], list[Kind]]:
    def chosen(text: str) -> list[Kind]:
        names = text.lower().split(",")
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"`{name}` is not one of {', '.join(known)}")
        return [kind for name, kind in known.items() if name in names]

    return chosen


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="peers", description="Measures Muster beside Puppet, Salt and Ansible.")
    parser.add_argument("--bin", type=Path, required=True, metavar="DIR", help="holds muster and muster-agent")
    parser.add_argument("--runs", type=positive, default=5, metavar="N", help="samples for each median (5)")
    parser.add_argument("--only", type=some_of(CONTENDERS), default=list(CONTENDERS.values()), metavar="A,B",
                        help=f"some of {', '.join(CONTENDERS)}")
    parser.add_argument("--warm-up", type=positive, metavar="N",
                        help="nodes to run before measuring, in place of each contender's own number")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample here")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    # Found out now, and not after minutes of measuring.
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"argument --json: {options.json} is not a file in a directory that exists")
    return options


def outside(options: argparse.Namespace) -> int:
    if os.geteuid() != 0:
        raise Failure("making namespaces needs root")
    # As an exception, so that the namespaces and the directory go too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="peers-") as work:
        status = isolation.run([sys.executable, str(Path(__file__).parent), *sys.argv[1:], "--inside", work])
        if status == 0 and options.json:
            shutil.copyfile(Path(work, RESULTS), options.json)
    return status


def inside(options: argparse.Namespace) -> int:
    work: Path = options.inside
    cache = Path(os.environ.get("MUSTER_LAB_CACHE") or "/var/cache/muster-lab")
    settings = Settings(options.bin.resolve(), cache.resolve() / "peers", options.runs, options.warm_up)
    isolation.furnish(work)
    field: list[Contender] = [kind(work / kind.name.lower(), settings) for kind in options.only]
    for contender in field:
        contender.require_programs()
    results = [measure(contender) for contender in field]
    (work / RESULTS).write_text(report.as_json(results))
    print(report.as_markdown(results))
    return 0


def main() -> int:
    options = parse()
    try:
        return inside(options) if options.inside else outside(options)
    except (Failure, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
