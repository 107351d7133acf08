"""The method, which is the same for every contender."""

import os
import re
import sys
from dataclasses import dataclass, field

from peers.errors import Failure

from . import check, units
from .container import Container, booted
from .contender import Contender


@dataclass
class Result:
    name: str
    version: str = ""
    first_boot_seconds: list[float] = field(default_factory=list)
    # Empty for a contender that cannot be repeated.
    no_change_seconds: list[float] = field(default_factory=list)


def measure(contenders: list[Contender], runs: int) -> list[Result]:
    for contender in contenders:
        contender.install()
        units.write_setup(contender.layer, contender.command)
        units.hold_until_cloud_init_ends(contender.layer, contender.unit)
    results = [Result(contender.name) for contender in contenders]
    # In turns, so that a slow spell of the machine falls on all of them.
    for number in range(1, runs + 1):
        for contender, result in zip(contenders, results):
            try:
                _sample(contender, result)
            except (Failure, OSError) as error:
                raise Failure(f"{contender.name}: {error}") from error
            times = [*result.first_boot_seconds[-1:], *result.no_change_seconds[-1:]]
            print(f"{contender.name}, run {number}: {', '.join(f'{time:.3f} s' for time in times)}", file=sys.stderr)
    return results


def _sample(contender: Contender, result: Result) -> None:
    # The disk is not to be busy with the last container.
    os.sync()
    with contender.user_data() as user_data, booted(contender.lab, contender.layer, user_data) as container:
        ready = contender.await_ready(container)
        result.first_boot_seconds.append(ready - units.end_of_cloud_init(container, contender.unit))
        contender.stop(container)
        check.verify(contender.lab, container)
        if contender.unchanged:
            result.no_change_seconds.append(_repeat(contender, container, contender.unchanged))
        # Last, since a session leaves processes behind.
        check.log_in(contender.lab)
        result.version = result.version or contender.version(container)


def _repeat(contender: Contender, container: Container, unchanged: str) -> float:
    stamps = check.stamps(container)
    os.sync()
    run = units.repeat_setup(container)
    output = units.output(container)
    if not re.search(unchanged, output) or check.stamps(container) != stamps:
        raise Failure(f"the second run changed something\n{output[-4000:]}")
    check.verify(contender.lab, container)
    return run.end - run.start
