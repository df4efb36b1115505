"""Turns what the binaries print into names: one line for each fact that a program may rely on."""

import csv
import re
import subprocess
from collections.abc import Iterator
from typing import Any

from harness.product import binary, environment

BINARIES = ["icesweep", "icesweep-coordinator", "icesweep-worker"]
# JSON fields whose values are words that a program compares.
WORDS = {"holder", "kind", "outcome", "plan", "processType", "reason", "state", "status"}
JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}


def of_help(program: str, *words: str) -> Iterator[str]:
    """The command and those below it, with their arguments, flags, variables, defaults and choices."""
    command = " ".join([program, *words])
    text = subprocess.check_output([binary(program), *words, "--help"], text=True, env=environment())
    yield f"command: {command}"
    for position, _ in enumerate(re.findall(r"^  [<\[][A-Z]", text, re.MULTILINE), 1):
        yield f"command: {command} takes argument {position}"
    for entry in re.split(r"^(?=  -\w, --|      --)", text, flags=re.MULTILINE)[1:]:
        yield from of_flag(command, re.split(r"^\S", entry, flags=re.MULTILINE)[0])
    listed = re.search(r"^Commands:\n((?:  .*\n)+)", text, re.MULTILINE)
    for name in re.findall(r"^  (\S+)", listed[1] if listed else "", re.MULTILINE):
        if name != "help":
            yield from of_help(program, *words, name)


def of_flag(command: str, entry: str) -> Iterator[str]:
    head = re.match(r"\s*(?:(-\w), )?(--[\w-]+)( <)?", entry)
    assert head, entry
    flag, entry = f"{command} {head[2]}", " ".join(entry.split())
    yield f"flag: {flag}{' VALUE' if head[3] else ''}"
    if head[1]:
        yield f"flag: {flag} is also {head[1]}"
    for variable in re.findall(r"\[env: (\w+)", entry):
        yield f"variable: {flag} is also {variable}"
    for default in re.findall(r'\[default: (\S+|"[^"]*")\]', entry):
        # These, like a default of several words, are prose.
        if default not in ("none", "nowhere"):
            yield f"flag: {flag} defaults to {default}"
    for choices in re.findall(r"\[possible values: ([^\]]+)\]", entry):
        yield from (f"flag: {flag} may be {choice}" for choice in choices.split(", "))


def of_json(command: str, value: Any, path: str = "") -> Iterator[str]:
    if path:
        yield f"json: {command}: {path} {JSON_TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, item in value.items():
            yield from of_json(command, item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from of_json(command, item, f"{path}[]")
    elif value and path.rpartition(".")[2] in WORDS and " " not in value:
        yield f"json: {command}: {path} may be {value}"


def of_csv(command: str, text: str) -> Iterator[str]:
    """A grid either has a heading, or a label and a value in each row."""
    for grid in filter(None, text.split("\n\n")):
        rows = list(csv.reader(grid.splitlines()))
        if len(rows[0]) == 2:
            yield from (f"csv: {command}: row {row[0]}" for row in rows)
        else:
            yield from (f"csv: {command}: column {position} {name}" for position, name in enumerate(rows[0], 1))


def of_metrics(program: str, page: str) -> Iterator[str]:
    for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", page, re.MULTILINE):
        yield f"metric: {program}: {name} {kind}"
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", page, re.MULTILINE):
        for label, value in re.findall(r'(\w+)="([^"]*)"', labels):
            yield f"metric: {program}: {name} has label {label}"
            # Which calls a worker has made by now is a matter of timing.
            if label not in ("method", "code"):
                yield f"metric: {program}: {name} has {label}={value}"


def of_settings(effective: Any) -> Iterator[str]:
    """From `policy show` for a catalog that sets nothing."""
    for setting in effective["settings"]:
        yield f"setting: {setting['name']} defaults to {setting['value']!r}"
