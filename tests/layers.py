"""Fails if a crate or a module uses one that comes after it, or if files import each other in a circle.

Cargo forbids circles of crates but knows no direction, and the tools that draw a crate's modules need a full build.
"""

import graphlib
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED = {"proto", "settings", "runtime"}
# The icesweep crates that each crate may use, apart from its tests.
CRATES = {
    "proto": set(),
    "settings": set(),
    "runtime": {"settings"},
    "sample": set(),
    "rows": set(),
    "lake": {"settings"},
    "cleanup": {"settings", "lake", "rows"},
    "worker": SHARED | {"lake", "cleanup"},
    "coordinator": SHARED,
    "icesweep": SHARED | {"coordinator", "worker", "sample"},
}
# Each module may use only those before it.
LAYERS = {
    "coordinator": "model error metrics db cluster scheduler inventory dispatch background api options server",
    "cleanup": "journal error job reachability safety execute actions inspect",
}
# What the coordinator's lower layers must not mention.
FOREIGN = {"model": ["sea_orm", "icesweep_proto"], "db": ["icesweep_proto::v1"], "scheduler": ["icesweep_proto::v1"]}

Module = tuple[str, ...]


def paths_in(tree: str) -> Iterator[Module]:
    """Expands `a::{b, c::{self, d}}`."""
    while innermost := re.search(r"((?:\w+::)*)\{([^{}]*)\}", tree):
        prefix, names = innermost.groups()
        tree = tree.replace(innermost[0], ",".join(prefix + name.strip() for name in names.split(",") if name.strip()))
    for path in tree.split(","):
        yield tuple(path.split()[0].removesuffix("::self").split("::"))


class Crate:
    """The files of a crate, without their tests, and the files that each of them names."""

    def __init__(self, source: Path) -> None:
        self.texts: dict[Module, str] = {}
        for file in source.rglob("*.rs"):
            parts = file.relative_to(source).with_suffix("").parts
            if parts[0] not in ("tests", "testing") and not (parts == ("main",) and (source / "lib.rs").exists()):
                text = re.sub(r"(?m)^\s*//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
                self.texts[parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts] = text

    def absolute(self, user: Module, path: Module) -> Module | None:
        if path[0] == "crate":
            return path[1:]
        if path[0] == "super":
            return self.absolute(user[:-1], path[1:] if path[1:2] == ("super",) else ("self", *path[1:]))
        if path[0] == "self":
            return user + path[1:]
        return user + path if user + path[:1] in self.texts else None

    def home_of(self, path: Module) -> Module:
        """The file that defines what `path` names, through any re-exports."""
        module = next(path[:length] for length in range(len(path), -1, -1) if path[:length] in self.texts)
        for tree in re.findall(r"pub(?:\(\w+\))? use ([^;]+);", self.texts[module]):
            for exported in paths_in(tree):
                if exported[-1:] == path[len(module) :][:1] and (origin := self.absolute(module, exported)):
                    return self.home_of(origin)
        return module

    def used_by(self, user: Module) -> set[Module]:
        text = self.texts[user]
        trees = re.findall(r"(?m)^\s*use ([^;]+);", text) + re.findall(r"\b(?:crate|super)(?:::\w+)+\b(?!::)", text)
        paths = (self.absolute(user, path) for tree in trees for path in paths_in(tree))
        # A module and the files in its own folder are one unit.
        homes = {self.home_of(path) for path in paths if path is not None}
        return {home for home in homes if home != user[: len(home)]}


def faults_of(name: str, source: Path) -> Iterator[str]:
    crate, order = Crate(source), LAYERS.get(name, "").split()
    uses = {module: crate.used_by(module) for module in crate.texts}
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        yield f"{name} has a circle: {' <- '.join('::'.join(module) for module in error.args[1])}"
    if not order:
        return
    if unplaced := {module[0] for module in uses if module} - set(order):
        yield f"{name} has modules that LAYERS does not place: {', '.join(sorted(unplaced))}"
        return
    for user, used in uses.items():
        for foreign in FOREIGN.get(user[0], []) if user else []:
            if foreign in crate.texts[user]:
                yield f"in {name}, {'::'.join(user)} may not use {foreign}"
        for other in used:
            if user and order.index(other[0]) > order.index(user[0]):
                yield f"in {name}, {'::'.join(user)} uses {'::'.join(other)}, which comes after it"


def faults() -> Iterator[str]:
    metadata = subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=ROOT)
    for package in json.loads(metadata)["packages"]:
        name = package["name"].removeprefix("icesweep-")
        for used in package["dependencies"]:
            is_ours = "path" in used and used["kind"] != "dev"
            if is_ours and used["name"].removeprefix("icesweep-") not in CRATES.get(name, ()):
                yield f"{package['name']} may not use {used['name']}"
        yield from faults_of(name, Path(package["manifest_path"]).with_name("src"))


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
