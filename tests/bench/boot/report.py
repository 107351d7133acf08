"""Medians, and Muster's ratios to the script and to the best peer."""

import math
from statistics import median

from peers.report import machine, show_time
from peers.role import FILES

from . import role
from .measure import Result
from .muster import Muster
from .script import Script

TIMES_THE_SCRIPT, TIMES_FASTER_WITH_NO_CHANGE = 1.2, 20

Medians = dict[str, float]


def _against_script(medians: Medians) -> list[str]:
    if not {Muster.name, Script.name} <= medians.keys():
        return []
    ratio = medians[Muster.name] / medians[Script.name]
    # Each ratio is rounded against Muster, so that a miss never reads as its target.
    return [_row("first boot: Muster ÷ script", f"{math.ceil(ratio * 100) / 100:.2f}×",
                 f"at most {TIMES_THE_SCRIPT}×: {_verdict(ratio <= TIMES_THE_SCRIPT)}")]


def _against_peers(title: str, medians: Medians, target: int) -> list[str]:
    peers = medians.keys() - {Muster.name, Script.name}
    if Muster.name not in medians or not peers:
        return []
    best = min(peers, key=medians.__getitem__)
    ratio = medians[best] / medians[Muster.name]
    return [_row(f"{title}: best peer ÷ Muster", f"{math.floor(ratio * 10) / 10}× ({best})",
                 f"over {target}×: {_verdict(ratio > target)}")]


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _head(*cells: str) -> list[str]:
    return [_row(*cells), _row(*["---"] * len(cells))]


def as_markdown(results: list[Result]) -> str:
    first_boot = {result.name: median(result.first_boot_seconds) for result in results}
    no_change = {result.name: median(result.no_change_seconds) for result in results if result.no_change_seconds}
    lines = _head("", *(f"{result.name} {result.version}".strip() for result in results))
    for title, medians in (("first boot: end of cloud-init to ready", first_boot), ("run with no change", no_change)):
        lines.append(_row(title, *(show_time(medians[name]) if name in medians else "" for name in first_boot)))
    ratios = [*_against_script(first_boot), *_against_peers("first boot", first_boot, 1),
              *_against_peers("no change", no_change, TIMES_FASTER_WITH_NO_CHANGE)]
    if ratios:
        lines += ["", *_head("", "ratio", "target"), *ratios]
    setting = (f"Medians of {len(results[0].first_boot_seconds)}, for a role of {len(role.PACKAGES)} packages, "
               f"{len(role.USERS)} users, {len(role.SERVICES)} services, {len(role.SYSCTLS)} sysctls and "
               f"{len(FILES)} templated files in a container, on {machine()}.")
    return "\n".join([*lines, "", setting])
