"""What a command did to the disk, and what it said when it failed."""

import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pyiceberg.table import Table

from harness.tables import files_below, local, plant


def plant_orphan(table: Table, name: str = "orphan.parquet", days: float = 30, size: int = 100) -> Path:
    return plant(local(table.location()) / "data" / name, days, size)


def size_of(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files)


@contextmanager
def untouched(folder: Path) -> Iterator[None]:
    """Fails if any file below `folder` comes, goes or changes."""

    def state() -> dict[Path, tuple[int, int]]:
        return {file: (file.lstat().st_size, file.lstat().st_mtime_ns) for file in files_below(folder)}

    before = state()
    assert before, f"{folder} holds no files"
    yield
    after = state()
    assert after == before, f"changed: {sorted({file for file, _ in before.items() ^ after.items()})}"


def error_line(done: subprocess.CompletedProcess[str]) -> str:
    """The one line of a failure. A slow machine may print progress before it."""
    lines = [line for line in done.stderr.splitlines() if not line.startswith("process ")]
    assert len(lines) == 1 and lines[0].startswith("error: "), done.stderr
    return lines[0]
