#!/usr/bin/env python3
"""Checks the Rust modules against docs/architecture.md: no import circles, and nothing that a layer must not use.

It reads source as rustfmt writes it. Tests are left out, since they may use anything.
"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

CRATES = ["agent", "controller", "import", "inventory", "proto", "tpm"]

# A directory, a pattern that its code must not match, and why.
FORBIDDEN = [
    ("inventory/src", r"\b(tokio|tonic|rusqlite)::", "the inventory needs no runtime, network or database"),
    ("controller/src/rules", r"\b(async|tokio)\b|\b(store|core)::", "a rule is pure"),
    ("controller/src/rules", r"::now\(|\.elapsed\(|\bClock\b", "a rule is told the time"),
    ("controller/src/queries", r"\b(Core|Transaction|Writer)\b", "a query has only the read-only `View`"),
    ("controller/src/changes", r"::now\(|\.elapsed\(", "the time comes from the core's clock"),
    ("controller/src/nodes", r"::now\(|\.elapsed\(", "the time comes from the core's clock"),
    ("controller/src/store", r"SELECT \*|INSERT INTO \S+ (VALUES|SELECT)", "SQL names its columns"),
]

Name = tuple[str, ...]

USE = re.compile(r"^ *(?:pub(?:\([^)]*\))? )?use ([^;]+);", re.MULTILINE)
COMMENT_OR_STRING = re.compile(r"""//[^\n]*|r(#+)".*?"\1|'(?:[^'\\]|\\.)'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)


@dataclass
class Module:
    code: str
    # Each name that a `use` brings in, with its path as written.
    imports: dict[str, Name] = field(default_factory=dict)
    children: set[str] = field(default_factory=set)


def expand(tree: str) -> Iterator[str]:
    """`a::{b, c::{d}}` becomes `a::b` and `a::c::d`."""
    innermost = re.search(r"([\w:]*)\{([^{}]*)\}", tree)
    if innermost is None:
        yield from filter(None, map(str.strip, tree.split(",")))
        return
    leaves = ",".join(innermost[1] + leaf for leaf in expand(innermost[2]))
    yield from expand(tree[: innermost.start()] + leaves + tree[innermost.end():])


def without_tests(path: Path) -> str:
    return re.split(r"^#\[cfg\(test\)\]\nmod \w+ \{", path.read_text(), flags=re.MULTILINE)[0]


def load(path: Path, name: Name, modules: dict[Name, Module], files: list[Path]) -> None:
    files.append(path)
    module = modules[name] = Module(COMMENT_OR_STRING.sub("", without_tests(path)))
    for tree in USE.findall(module.code):
        for leaf in expand(tree):
            written, _, alias = leaf.partition(" as ")
            parts = tuple(written.removesuffix("::self").split("::"))
            module.imports[alias if alias not in ("", "_") else parts[-1]] = parts
    directory = path.parent if path.stem in ("lib", "main", "mod") else path.with_suffix("")
    for attribute, child in re.findall(r"^(#\[cfg\(test\)\]\n)?(?:pub\S* )?mod (\w+);", module.code, re.MULTILINE):
        if not attribute:
            module.children.add(child)
            file = directory / f"{child}.rs"
            load(file if file.exists() else directory / child / "mod.rs", (*name, child), modules, files)


def home(modules: dict[Name, Module], start: Name, path: Name) -> Name | None:
    """The module that defines what `path` names, through any re-exports. `None` for another crate's."""
    here = start
    for place, part in enumerate(path):
        imported = modules[here].imports.get(part)
        if part == "crate":
            here = ()
        elif part == "super":
            here = here[:-1]
        elif part in modules[here].children:
            here = (*here, part)
        elif imported is not None and imported[0] != part:
            return home(modules, here, imported + path[place + 1:])
        elif part != "self":
            return here if place > 0 else None
    return here


def circles(modules: dict[Name, Module]) -> Iterator[str]:
    """Among siblings, each taken with all that is beneath it."""
    uses: dict[Name, dict[Name, str]] = defaultdict(dict)
    for name, module in modules.items():
        inline = re.findall(r"(?<![\w:])\w+(?:::\w+)+", USE.sub("", module.code))
        for path in [*module.imports.values(), *(tuple(it.split("::")) for it in inline)]:
            used = home(modules, name, path) or ()
            depth = next((at for at, (ours, theirs) in enumerate(zip(name, used)) if ours != theirs), None)
            if depth is not None:
                uses[name[: depth + 1]].setdefault(used[: depth + 1], f"{'::'.join(name)} uses {'::'.join(path)}")
    while True:
        try:
            graphlib.TopologicalSorter(uses).prepare()
            return
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            yield "; ".join(uses[user][used] for user, used in zip(circle, circle[1:]))
            del uses[circle[0]][circle[1]]


def faults(root: Path) -> Iterator[str]:
    files: list[Path] = []
    for crate in CRATES:
        modules: dict[Name, Module] = {}
        load(root / crate / "src/lib.rs", (), modules, files)
        yield from (f"{crate}: a circle: {circle}" for circle in circles(modules))
    for directory, pattern, why in FORBIDDEN:
        inside = [file for file in files if file.is_relative_to(root / directory)]
        if not inside:
            yield f"{directory} has no source"
        for file in inside:
            for number, line in enumerate(without_tests(file).splitlines(), 1):
                if re.search(pattern, line) and not line.lstrip().startswith("//"):
                    yield f"{file.relative_to(root)}:{number}: {why}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).resolve().parents[2])) or None)
