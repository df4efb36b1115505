"""Generated Iceberg tables, written file by file."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table

from bench import avro
from bench.avro import ADDED, DELETED, EXISTING, Files, Manifest
from harness.tables import DAY

LONG_AGO = int(time.time()) - 30 * DAY
# How many data files each snapshot of a `History` holds.
WINDOW = 10
# How many folders the files are spread over.
DAYS = 100


@cache
def parquet() -> bytes:
    """A data file of one row."""
    schema = pa.schema([pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})])
    pq.write_table(pa.table({"id": [1]}, schema), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def unique(seed: object) -> str:
    """Looks like a UUID, and compresses as badly."""
    digits = hashlib.md5(str(seed).encode()).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def data_name(number: int, day: int) -> str:
    return f"data/day={day}/00000-0-{unique(number)}-00001.parquet"


def orphan_names(count: int) -> Iterator[str]:
    for day in range(DAYS):
        yield from (f"data/day={day}/orphan-{unique(number)}.parquet" for number in range(day, count, DAYS))


def names_below(folder: Path) -> set[str]:
    """Without hidden ones, such as Hadoop's checksums."""
    start = len(str(folder)) + 1
    return {f"{parent}/{name}"[start:] for parent, _, names in os.walk(folder) for name in names if name[0] != "."}


def cached_folder(cache: Path, name: str) -> Path:
    """For manifests that are too large to write each time. A change to the generators starts another."""
    here = Path(__file__).parent
    sources = [here / name for name in ("avro.py", "tables.py", "wide_table.py", "generated_bucket.py")]
    return cache / "tables" / f"{name}-{hashlib.md5(b''.join(map(Path.read_bytes, sources))).hexdigest()[:8]}"


def sql_catalog(folder: Path, metadata_file: str, properties: Mapping[str, str] = {}) -> SqlCatalog:
    """`folder/catalog.db`, named as zamboni wants it, with the table as `db.t`."""
    catalog = SqlCatalog("local", uri=f"sqlite:///{folder}/catalog.db", **properties)
    catalog.create_namespace("db")
    catalog.register_table("db.t", metadata_file)
    return catalog


class Writer:
    """Writes a filesystem table's files into `folder`, as if that were `location`. They all look old."""

    def __init__(self, folder: Path, location: str | None = None) -> None:
        self.folder, self.location = folder, location or f"file://{folder}"
        self.snapshots: list[dict[str, Any]] = []
        (folder / "metadata").mkdir(parents=True, exist_ok=True)

    def url(self, name: str) -> str:
        return f"{self.location}/{name}"

    def name(self, url: str) -> str:
        return url.removeprefix(f"{self.location}/")

    def put(self, name: str, contents: bytes) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(contents)
        self._backdate(name)

    def manifest(self, snapshot: int, label: object, *groups: Files) -> Manifest:
        """Of real data files. Each group's locations must be a list."""
        name = f"metadata/{unique(label)}-m0.avro"
        avro.write_manifest(self.folder / name, groups, len(parquet()))
        self._backdate(name)
        counts = [
            sum(len([*group.locations]) for group in groups if group.status == s) for s in (ADDED, EXISTING, DELETED)
        ]
        return Manifest(self.url(name), (self.folder / name).stat().st_size, snapshot, *counts)

    def cached_manifest(self, number: int, count: int, groups: Iterable[Files]) -> Manifest:
        """Of `count` files that the first snapshot added, and that need not exist. An earlier run's is reused."""
        name = f"metadata/{unique(number)}-m1.avro"
        if not (file := self.folder / name).exists():
            avro.write_manifest(draft := file.with_name(f".{file.name}"), groups, None)
            draft.rename(file)
        self._backdate(name)
        return Manifest(self.url(name), file.stat().st_size, 1, added=count)

    def snapshot(self, manifests: Sequence[Manifest], operation: str = "overwrite") -> str:
        """Returns the name of its manifest list. Snapshots are numbered from 1."""
        number = len(self.snapshots) + 1
        name = f"metadata/snap-{number}-1-{unique(number)}.avro"
        avro.write_list(self.folder / name, manifests)
        self._backdate(name)
        total = sum(manifest.added + manifest.existing for manifest in manifests)
        self.snapshots.append(
            {
                "snapshot-id": number,
                **({"parent-snapshot-id": number - 1} if number > 1 else {}),
                "sequence-number": number,
                "timestamp-ms": LONG_AGO * 1000 + number,
                "manifest-list": self.url(name),
                "summary": {"operation": operation, "total-data-files": str(total), "total-delete-files": "0"},
                "schema-id": 0,
            }
        )
        return name

    def commit(self, version: int = 1) -> str:
        """Returns the URL of the metadata file."""
        head = len(self.snapshots)
        earlier = [self.url(f"metadata/v{number}.metadata.json") for number in range(1, version)]
        metadata = {
            "format-version": 2,
            "table-uuid": str(uuid.uuid5(uuid.NAMESPACE_URL, self.location)),
            "location": self.location,
            "last-sequence-number": head,
            "last-updated-ms": LONG_AGO * 1000 + head,
            "last-column-id": avro.SCHEMA.highest_field_id,
            "current-schema-id": 0,
            "schemas": [json.loads(avro.SCHEMA.model_dump_json())],
            "default-spec-id": 0,
            "partition-specs": [json.loads(avro.SPEC.model_dump_json())],
            "last-partition-id": 1000,
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": {},
            "current-snapshot-id": head or -1,
            "refs": {"main": {"snapshot-id": head, "type": "branch"}} if head else {},
            "snapshots": self.snapshots,
            "snapshot-log": [{key: each[key] for key in ("snapshot-id", "timestamp-ms")} for each in self.snapshots],
            "metadata-log": [{"metadata-file": url, "timestamp-ms": LONG_AGO * 1000} for url in earlier],
        }
        self.put(name := f"metadata/v{version}.metadata.json", json.dumps(metadata).encode())
        # Left young, since a peer that goes through a catalog takes it for an orphan.
        (self.folder / "metadata/version-hint.text").write_text(str(version))
        return self.url(name)

    def _backdate(self, name: str) -> None:
        os.utime(f"{self.folder}/{name}", (LONG_AGO, LONG_AGO))


class History(Writer):
    """A readable table. Each snapshot adds a data file, and deletes the one from `WINDOW` snapshots before."""

    def __init__(self, folder: Path, snapshots: int, location: str | None = None) -> None:
        super().__init__(folder, location)
        self._lists: list[str] = []
        self._manifests: list[Manifest] = []
        for number in range(1, snapshots + 1):
            self.put(self._data(number), parquet())
            changes = [(ADDED, number), (DELETED, number - WINDOW)]
            groups = [Files(status, number, n % DAYS, [self.url(self._data(n))]) for status, n in changes if n > 0]
            self._manifests.append(self.manifest(number, number, *groups))
            self._lists.append(self.snapshot(self._manifests[-WINDOW:]))
        self.metadata_file = self.commit()

    def _data(self, number: int) -> str:
        return data_name(number, number % DAYS)

    def reached_by_last(self, count: int) -> set[str]:
        """The manifest lists, manifests and data files of the newest snapshots."""
        numbers = range(max(1, len(self.snapshots) - count - WINDOW + 2), len(self.snapshots) + 1)
        manifests = (self.name(self._manifests[number - 1].location) for number in numbers)
        return {*self._lists[-count:], *manifests, *map(self._data, numbers)}

    def plant(self, names: Iterable[str]) -> None:
        """Old, empty files. Those that are there already stay."""
        for day in range(DAYS):
            (self.folder / f"data/day={day}").mkdir(exist_ok=True)
        base = os.open(self.folder, os.O_RDONLY)
        for name in names:
            with suppress(FileExistsError):
                os.mknod(name, 0o644, dir_fd=base)
                os.utime(name, (LONG_AGO, LONG_AGO), dir_fd=base)
        os.close(base)

    def assert_reads(self, table: Table, snapshots: int) -> None:
        """PyIceberg must see just the newest snapshots, and read the first and last of those."""
        numbers = [snapshot.snapshot_id for snapshot in table.snapshots()]
        assert sorted(numbers) == [each["snapshot-id"] for each in self.snapshots[-snapshots:]], numbers
        for number in (min(numbers), max(numbers)):
            rows = table.scan(snapshot_id=number, selected_fields=("id",)).to_arrow().num_rows
            assert rows == min(number, WINDOW), f"snapshot {number} has {rows} rows"
