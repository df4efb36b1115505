"""Policies, many small tables, and a way to tell that a server's schedules have come round."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from pyiceberg.table import Table

from harness.product import Cli
from harness.tables import SCHEMA, Lake, backdate, local, rows
from harness.waiting import wait_for


def set_policy(cli: Cli, target: str, settings: Mapping[str, object]) -> None:
    cli("policy", "set", target, *(f"{name}={value}" for name, value in settings.items()))


def policies(cli: Cli) -> dict[str, dict[str, str]]:
    return {policy["target"]: policy["settings"] for policy in cli.json("policy", "show")["policies"]}


def effective(cli: Cli, target: str) -> dict[str, tuple[str, str]]:
    """Each setting's value and source."""
    return {each["name"]: (each["value"], each["source"]) for each in cli.json("policy", "show", target)["settings"]}


def tables(cli: Cli) -> dict[str, Any]:
    return {table["name"]: table for table in cli.json("table", "list")["tables"]}


def schedules(cli: Cli, table: str) -> dict[str, Any]:
    """By action."""
    return {schedule["action"]: schedule for schedule in cli.json("table", "show", table)["schedules"]}


def next_run(cli: Cli, table: str, action: str) -> datetime:
    return datetime.fromisoformat(schedules(cli, table)[action]["nextRunTime"])


def start_of(process: Any) -> datetime:
    return datetime.fromisoformat(process["attempts"][0]["startTime"])


def small_table(lake: Lake, name: str, properties: Mapping[str, str] = {}, filled: bool = False) -> Table:
    """`name` includes the namespace. It has no snapshot, or one if `filled`, and its files are old."""
    lake.catalog.create_namespace_if_not_exists(name.rpartition(".")[0])
    table = lake.catalog.create_table(name, SCHEMA, properties=dict(properties))
    if filled:
        table.append(rows(range(10)))
    backdate(local(table.location()))
    return table


def add_folder_catalog(
    cli: Cli, folder: Path, size: int, properties: Mapping[str, str] = {}, filled: bool = False
) -> list[Path]:
    """Registers a filesystem catalog that is named after `folder`. Returns the folders of `db.t0`, `db.t1`…"""
    lake = Lake(folder)
    folders = [lake.to_filesystem(small_table(lake, f"db.t{number}", filled=filled)) for number in range(size)]
    flags = [f"--property={name}={value}" for name, value in properties.items()]
    cli("catalog", "add", folder.name, "--type", "filesystem", "--warehouse", lake.warehouse, *flags)
    return folders


class Clock:
    """A catalog named `clock` whose one table is swept every second: with an orphan age of 0 it is never idle."""

    def __init__(self, lake: Lake, cli: Cli) -> None:
        self.cli = cli
        restless = {
            "clean-orphan-file.enabled": "true",
            "clean-orphan-files.interval": "1s",
            "clean-orphan-file.min-existing-time-minutes": "0",
            "safety.min-orphan-age": "0",
        }
        add_folder_catalog(cli, lake.warehouse.with_name("clock"), 1, restless)

    def wait(self, ticks: int = 2) -> None:
        """After two ticks, every other schedule with an interval of a second has been due too."""

        def count() -> int:
            return len(self.cli.processes("--catalog", "clock", "--status", "success"))

        goal = count() + ticks
        wait_for(f"{ticks} more scheduled runs", lambda: count() >= goal, interval=0.2)
