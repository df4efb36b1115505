"""Tables that PyIceberg writes, and PyIceberg as the independent reader of any table."""

import errno
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable, Table
from pyiceberg.table.update import SetLocationUpdate

from harness.product import Cli
from harness.waiting import wait_for

DAY = 86_400
SCHEMA = pa.schema([("id", pa.int64()), ("part", pa.string())])
# Settings with which an expiry keeps only what it must.
EXPIRE_ALL = {"snapshot.keep.duration": "0"}


def rows(ids: Iterable[int], part: str = "a") -> pa.Table:
    return pa.Table.from_pylist([{"id": id_, "part": part} for id_ in ids], schema=SCHEMA)


def local(location: str) -> Path:
    return Path(re.sub(r"^file:(//)?", "", location))


def files_below(folder: Path) -> set[Path]:
    return {Path(parent) / name for parent, _, names in os.walk(folder) for name in names}


def backdate(path: Path, days: float = 30) -> None:
    """Makes a file, or every file below a folder, look old."""
    then = time.time() - days * DAY
    for file in files_below(path) if path.is_dir() else [path]:
        os.utime(file, (then, then), follow_symlinks=False)


def plant(file: Path, days: float = 30, size: int = 100) -> Path:
    """Writes an old file that nothing names."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(b"x" * size)
    backdate(file, days)
    return file


def read_snapshots(table: Table) -> dict[int, list[int]]:
    """The `id` of every row of every snapshot."""
    scans = {
        each.snapshot_id: table.scan(snapshot_id=each.snapshot_id, selected_fields=("id",))
        for each in table.snapshots()
    }
    return {snapshot_id: sorted(scan.to_arrow()["id"].to_pylist()) for snapshot_id, scan in scans.items()}


def head_file(folder: Path) -> Path:
    """A filesystem table's highest version."""
    return max((folder / "metadata").glob("v[0-9]*.metadata.json*"), key=lambda file: int(file.name[1:].split(".")[0]))


def load_folder(folder: Path) -> Table:
    return StaticTable.from_metadata(str(head_file(folder)))


class Lake:
    """A PyIceberg SQL catalog named `lake` with the namespace `db`; on SQLite unless a URI is given."""

    def __init__(self, folder: Path, uri: str | None = None) -> None:
        self.warehouse = folder / "warehouse"
        self.warehouse.mkdir(parents=True)
        self.uri = uri or f"sqlite:///{folder}/catalog.db"
        self.catalog = SqlCatalog("lake", uri=self.uri, warehouse=f"file://{self.warehouse}")
        self.catalog.create_namespace("db")

    def register(self, cli: Cli, *flags: object) -> None:
        cli("catalog", "add", "lake", "--type", "sql", "--uri", self.uri, *flags)

    def create(self, name: str = "t", properties: Mapping[str, str] = {}, location: Path | None = None) -> Table:
        """Three snapshots: an append, and the delete and append of an overwrite. Every file is old."""
        place = f"file://{location}" if location else None
        table = self.catalog.create_table(f"db.{name}", SCHEMA, location=place, properties=dict(properties))
        table.append(rows(range(10)))
        table.overwrite(rows(range(10, 20)))
        backdate(local(table.location()))
        return table

    def relocate(self, table: Table, location: Path) -> None:
        """As `ALTER TABLE … SET LOCATION` does: new files go there, and the old ones stay where they are."""
        self.catalog.commit_table(table, (), (SetLocationUpdate(location=f"file://{location}"),))

    def create_in_folder(self, name: str = "t", properties: Mapping[str, str] = {}) -> Path:
        """The same as a filesystem (Hadoop) table, at `warehouse/db/NAME`."""
        return self.to_filesystem(self.create(name, properties, self.warehouse / "db" / name))

    def to_filesystem(self, table: Table) -> Path:
        """Takes a table out of the SQL catalog, and makes its head `v1.metadata.json`."""
        folder = local(table.location())
        local(table.metadata_location).rename(folder / "metadata/v1.metadata.json")
        (folder / "metadata/version-hint.text").write_text("1")
        self.catalog.drop_table(table.name())
        backdate(folder)
        return folder


class Gate:
    """Holds a job inside its read of one file, which is a named pipe meanwhile."""

    def __init__(self, file: Path) -> None:
        self.file, self._contents = file, file.read_bytes()
        self._writer: int | None = None
        self._pipe = file.with_name(f".{file.name}.gate")
        os.mkfifo(self._pipe)
        file.unlink()
        os.link(self._pipe, file)

    def wait_for_reader(self) -> None:
        wait_for(f"a job to read {self.file}", self._has_reader)

    def put_back(self) -> None:
        """Others can then read the file, while its first reader still waits."""
        draft = self.file.with_name(f".{self.file.name}.draft")
        draft.write_bytes(self._contents)
        backdate(draft)
        draft.rename(self.file)

    def open(self) -> None:
        """Puts the file back, and lets a reader that waits have its contents."""
        if not self._pipe.exists():
            return
        self.put_back()
        if self._has_reader() and self._writer is not None:
            try:
                os.write(self._writer, self._contents)
            except BrokenPipeError:
                pass  # The reader was killed.
            finally:
                os.close(self._writer)
        self._pipe.unlink()

    def _has_reader(self) -> bool:
        try:
            self._writer = self._writer or os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
        return self._writer is not None


@contextmanager
def gate_on(table: Table) -> Iterator[Gate]:
    """Holds any job on `table` while it reads the current manifest list. Only one reader gets its contents."""
    snapshot = table.current_snapshot()
    assert snapshot
    gate = Gate(local(snapshot.manifest_list))
    try:
        yield gate
    finally:
        gate.open()
