"""Runs both actions on a table, and checks that exactly the files that it names are left."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.product import Cli
from harness.tables import EXPIRE_ALL, backdate, files_below, plant
from harness.tamper import reachable


def expire(cli: Cli, table: object, settings: Mapping[str, object] = EXPIRE_ALL) -> Any:
    """Returns the summary."""
    return cli.run("expire-snapshots", table, settings=settings)["summary"]


def sweep(cli: Cli, table: object, folder: Path, settings: Mapping[str, object] = {}) -> Any:
    """With every file old, so that age protects none, and a planted orphan that must go. Returns the summary."""
    orphan = plant(folder / "data/planted.parquet")
    backdate(folder)
    summary = cli.run("clean-orphan-files", table, settings=settings)["summary"]
    assert not orphan.exists(), summary
    return summary


def assert_tidy(head: Path) -> None:
    """The table's folder holds what `head` reaches, Hadoop's checksums of those files, and nothing else."""
    files, live = files_below(head.parent.parent), reachable(head)
    files -= {file.with_name(f".{file.name}.crc") for file in live}
    assert files == live, f"left over: {files - live}; lost: {live - files}"


def assert_refused(cli: Cli, table: object, folder: Path, *words: object) -> None:
    """Both actions fail at once with a message that has all of `words`, and change no file."""
    plant(folder / "data/planted.parquet")
    before = files_below(folder)
    for action in ("clean-orphan-files", "expire-snapshots"):
        done = cli("run", action, table, "--set=snapshot.keep.duration=0", status=1)
        assert all(str(word) in done.stdout + done.stderr for word in words), done
        assert files_below(folder) == before, action
