"""Medians, and Muster's ratio to the best peer."""

import json
import os
import platform
from collections.abc import Callable
from dataclasses import asdict, dataclass
from statistics import median

from . import role
from .measure import Result
from .muster import Muster


@dataclass(frozen=True)
class Row:
    title: str
    samples: Callable[[Result], list[float]]
    show: Callable[[float], str]
    # How many times Muster's figure must go into the best peer's.
    target: int | None


@dataclass(frozen=True)
class Verdict:
    best_peer: str
    ratio: float
    met: bool | None


def show_time(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def _size(size: float) -> str:
    return f"{size / 2**20:,.1f} MiB"


ROWS = [
    Row("controller CPU for a new node", lambda result: result.server_cpu_seconds, show_time, 100),
    Row("first run: enrol, converge, report", lambda result: result.first_run_seconds, show_time, 50),
    Row("run with no change", lambda result: min(result.no_change_seconds.values(), key=median), show_time, 50),
    Row("idle agent memory (PSS)", lambda result: result.agent_pss_bytes, _size, 5),
    Row("idle controller memory (PSS)", lambda result: result.server_pss_bytes, _size, None),
]


def _medians(row: Row, results: list[Result]) -> dict[str, float]:
    return {result.name: median(samples) for result in results if (samples := row.samples(result))}


def _verdict(row: Row, results: list[Result]) -> Verdict | None:
    peers = _medians(row, results)
    own = peers.pop(Muster.name, None)
    if own is None or not peers:
        return None
    best = min(peers, key=peers.__getitem__)
    ratio = peers[best] / own
    return Verdict(best, ratio, None if row.target is None else ratio >= row.target)


def _cells(row: Row, results: list[Result]) -> list[str]:
    medians, verdict = _medians(row, results), _verdict(row, results)
    figures = [row.show(medians[result.name]) if result.name in medians else "" for result in results]
    # Rounded down, so that a miss never reads as its target.
    ratio = f"{int(verdict.ratio * 10) / 10}× ({verdict.best_peer})" if verdict else ""
    target = f"{row.target}×" if row.target else ""
    if verdict and row.target:
        target += ": met" if verdict.met else ": **missed**"
    return [row.title, *figures, ratio, target]


def _notes(result: Result) -> list[str]:
    notes = []
    if len(result.no_change_seconds) > 1:
        ways = ", ".join(f"{show_time(median(samples))} by {way}" for way, samples in result.no_change_seconds.items())
        notes.append(f"{result.name}'s run with no change is the better of: {ways}.")
    if result.server_cpu_seconds_ahead:
        ahead = show_time(result.server_cpu_seconds_ahead)
        notes.append(f"{result.name}'s controller CPU includes {ahead} spent on each node before it calls.")
    return notes


def as_markdown(results: list[Result]) -> str:
    head = ["", *(f"{result.name} {result.version}" for result in results), "best peer ÷ Muster", "target"]
    table = [head, ["---"] * len(head), *(_cells(row, results) for row in ROWS)]
    setting = f"Medians, for a role of {len(role.FILES)} templated files over loopback, on {machine()}."
    notes = [note for result in results for note in _notes(result)]
    return "\n".join([*(f"| {' | '.join(cells)} |" for cells in table), "", setting, *notes])


def as_json(results: list[Result]) -> str:
    rows = []
    for row in ROWS:
        verdict = _verdict(row, results)
        rows.append({"title": row.title, "medians": _medians(row, results), "target": row.target,
                     "verdict": asdict(verdict) if verdict else None})
    samples = [asdict(result) for result in results]
    return json.dumps({"machine": machine(), "rows": rows, "samples": samples}, indent=2) + "\n"


def machine() -> str:
    return f"{len(os.sched_getaffinity(0))} {platform.machine()} cores"
