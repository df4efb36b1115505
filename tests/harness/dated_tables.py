"""PyIceberg tables whose rows have a time, with control over which rows share a file, and with position deletes."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog import Catalog
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.update.snapshot import _FastAppendFiles

from harness.tables import local

ZONED = pa.timestamp("us", "UTC")
OLD, FUTURE = datetime(2020, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
# With these properties, a row at OLD has expired and one at FUTURE has not.
A_YEAR = {"data-expire.field": "at", "data-expire.retention-time": "365d"}
POSITION_SCHEMA = pa.schema(
    [
        pa.field("file_path", pa.string(), nullable=False, metadata={"PARQUET:field_id": "2147483546"}),
        pa.field("pos", pa.int64(), nullable=False, metadata={"PARQUET:field_id": "2147483545"}),
    ]
)


def utc(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def day(text: str) -> date:
    return date.fromisoformat(text)


def millis(time: datetime) -> int:
    return (time - datetime.fromtimestamp(0, UTC)) // timedelta(milliseconds=1)


def create_dated(
    catalog: Catalog, kind: Any = ZONED, transform: str | None = None, properties: Mapping[str, str] = A_YEAR
) -> Table:
    """The empty table `db.t`, of `id` and `at`, which is of type `kind` and is partitioned by `transform`."""
    schema = pa.schema([("id", pa.int64()), ("at", kind)])
    table = catalog.create_table("db.t", schema, properties=dict(properties))
    if transform:
        table.update_spec().add_field("at", transform).commit()
    return table


def append(table: Table, *files: Mapping[int, object]) -> list[DataFile]:
    """One commit with one manifest. Each argument, the `at` of each `id`, gives a file for each of its partitions."""
    written: list[DataFile] = []
    for file in files:
        rows = pa.Table.from_pylist([{"id": id_, "at": at} for id_, at in file.items()], table.schema().as_arrow())
        written += _dataframe_to_data_files(table.metadata, rows, table.io)
    with table.transaction() as commit, commit.update_snapshot().fast_append() as snapshot:
        for data_file in written:
            data_file.spec_id = table.spec().spec_id
            snapshot.append_data_file(data_file)
    return written


def drop(table: Table, *files: DataFile) -> None:
    """Removes data files, and leaves their delete files behind."""
    with table.transaction() as commit, commit.update_snapshot().overwrite() as snapshot:
        for file in files:
            snapshot.delete_data_file(file)


def delete_first_rows(table: Table, *files: DataFile, position: int = 0) -> Path:
    """Commits one position delete file, without bounds, for data files of one partition. Returns it."""
    output = table.io.new_output(f"{table.location()}/data/{uuid.uuid4()}-deletes.parquet")
    names = sorted(file.file_path for file in files)
    with output.create() as stream:
        pq.write_table(pa.table([names, [position] * len(names)], schema=POSITION_SCHEMA), stream)
    delete_file = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=output.location,
        file_format=FileFormat.PARQUET,
        partition=files[0].partition,
        record_count=len(names),
        file_size_in_bytes=len(output),
    )
    commit_deletes(table, delete_file)
    return local(output.location)


def commit_deletes(table: Table, *files: DataFile) -> None:
    with table.transaction() as commit, _AddDeletes(Operation.DELETE, commit, table.io) as snapshot:
        for file in files:
            snapshot.append_data_file(file)


def create_with_both_kinds_of_garbage(catalog: Catalog, properties: Mapping[str, str] = {}) -> Table:
    """Reads as [2, 4], of which 2 has expired. Of its three delete files, one dangles and one goes with that row."""
    table = create_dated(catalog, transform="day", properties={**A_YEAR, **properties})
    files = append(table, {1: OLD, 2: OLD}, {3: FUTURE, 4: FUTURE}, {5: FUTURE, 6: FUTURE})
    for file in files:
        delete_first_rows(table, file)
    drop(table, files[-1])
    return table


def read_ids(table: Table) -> list[int]:
    return sorted(table.refresh().scan(selected_fields=("id",)).to_arrow()["id"].to_pylist())


def head_of(table: Table) -> Path:
    return local(table.refresh().metadata_location)


def paths_of(files: Sequence[DataFile]) -> set[Path]:
    return {local(file.file_path) for file in files}


class _DeleteManifestWriter(ManifestWriterV2):
    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


class _AddDeletes(_FastAppendFiles):
    """PyIceberg reads position deletes, but has no call that commits them."""

    def new_manifest_writer(self, spec: PartitionSpec) -> ManifestWriterV2:
        output = self.new_manifest_output()
        return _DeleteManifestWriter(spec, self.schema(), output, self.snapshot_id, self._compression)
