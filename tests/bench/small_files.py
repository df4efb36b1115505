"""Tables of many small files to compact, which can be put back as they were after each run."""

import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import parquet_file_to_data_file, schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record

from harness.dated_tables import POSITION_SCHEMA, commit_deletes
from harness.engines import connect_duckdb
from harness.tables import Lake, files_below, head_file

# Keys, times, categories, amounts and text, as in a table of events.
EVENTS = """
    SELECT range AS id, (hash(range) % 1000000)::INT AS account,
        TIMESTAMPTZ '2026-01-01 00:00:00+00' + to_microseconds(range * 1000 + (hash(range, 1) % 1000)::BIGINT) AS at,
        'country-' || hash(range, 2) % 50 AS country, (hash(range, 3) % 100000) / 100 AS amount,
        (hash(range, 4) % 20)::INT AS quantity, hash(range, 5) % 3 = 0 AS is_paid,
        CASE WHEN range % 9 > 0 THEN 'order ' || hash(range, 6) % 100000 || ' of the shop' END AS note
    FROM range({}, {})"""
CHECKSUM = "SELECT count(*), sum(hash(t)) FROM {} t"
PATH_ID = 2147483546


def events(start: int, end: int) -> Any:
    with connect_duckdb() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        return connection.sql(EVENTS.format(start, end)).to_arrow_table()


def checksum_without(rows: Any, ids: Sequence[int]) -> tuple[int, int]:
    """Not read from the table, since DuckDB takes many minutes over so many equality deletes."""
    with connect_duckdb() as connection:
        connection.register("kept", rows.filter(~pc.field("id").isin(pa.array(ids, pa.int64()))))
        return connection.sql(CHECKSUM.format("kept")).fetchone()


class SmallFiles:
    """`db.t` of a Hadoop catalog in `folder/warehouse`, once it is sealed."""

    def __init__(self, folder: Path, schema: Any, properties: Mapping[str, str] = {}) -> None:
        self.lake = Lake(folder)
        self.folder = self.lake.warehouse / "db/t"
        properties = {"write.parquet.compression-codec": "zstd", **properties}
        self.table = self.lake.catalog.create_table("db.t", schema, f"file://{self.folder}", properties=properties)
        self.data: list[DataFile] = []
        self._sealed: set[Path] = set()

    def write(self, rows: Any) -> DataFile:
        schema = schema_to_pyarrow(self.table.schema())
        path = self._put(pa.table(rows.columns, schema=schema))
        return parquet_file_to_data_file(self.table.io, self.table.metadata, f"file://{path}")

    def append(self, files: Iterable[DataFile]) -> None:
        with self.table.transaction() as commit, commit.update_snapshot().fast_append() as snapshot:
            for file in files:
                snapshot.append_data_file(file)
                self.data.append(file)

    def linked(self, file: DataFile) -> DataFile:
        """The same contents under another name, which takes no space."""
        path = self.folder / f"data/{uuid.uuid4()}.parquet"
        os.link(file.file_path.removeprefix("file://"), path)
        return _described(path, DataFileContent.DATA, file.record_count)

    def delete_by_position(self, ids: Sequence[int]) -> None:
        """With one delete file for each data file, as Spark writes them. Those must be equally long."""
        each, files = self.data[0].record_count, []
        for number, own in groupby(sorted(ids), lambda id_: id_ // each):
            file, positions = self.data[number], [id_ % each for id_ in own]
            rows = pa.table([[file.file_path] * len(positions), positions], schema=POSITION_SCHEMA)
            bounds = {PATH_ID: file.file_path.encode()}
            files.append(
                self._deletes(rows, DataFileContent.POSITION_DELETES, lower_bounds=bounds, upper_bounds=bounds)
            )
        commit_deletes(self.table, *files)

    def delete_by_id(self, ids: Sequence[int], files: int) -> None:
        schema = schema_to_pyarrow(self.table.schema().select("id"))
        parts = (pa.table([ids[number::files]], schema=schema) for number in range(files))
        commit_deletes(
            self.table, *(self._deletes(part, DataFileContent.EQUALITY_DELETES, equality_ids=[1]) for part in parts)
        )
        # PyIceberg declares the ids as longs, which Java cannot read. Avro encodes both types alike.
        for manifest in self.folder.glob("metadata/*.avro"):
            manifest.write_bytes(manifest.read_bytes().replace(b'136, "items": "long"', b'136, "items":  "int"'))

    def _deletes(self, rows: Any, content: DataFileContent, **more: Any) -> DataFile:
        return _described(self._put(rows), content, rows.num_rows, **more)

    def _put(self, rows: Any) -> Path:
        """With v1 pages, as Java writes them. Spark's vectorized reader fails on the others."""
        (path := self.folder / f"data/{uuid.uuid4()}.parquet").parent.mkdir(exist_ok=True)
        pq.write_table(rows, path, compression="zstd", data_page_version="1.0")
        return path

    def seal(self) -> None:
        if not self._sealed:
            self.lake.to_filesystem(self.table)
            self._sealed = files_below(self.folder)

    def written_bytes(self) -> int:
        return sum(file.stat().st_size for file in files_below(self.folder) - self._sealed if file.suffix == ".parquet")

    def put_back(self) -> None:
        for file in files_below(self.folder) - self._sealed:
            file.unlink()
        (self.folder / "metadata/version-hint.text").write_text("1")

    def checksum(self) -> tuple[int, int]:
        with connect_duckdb() as connection:
            return connection.sql(CHECKSUM.format(f"iceberg_scan('{head_file(self.folder)}')")).fetchone()


def table_of_events(folder: Path, files: int, each: int, properties: Mapping[str, str] = {}) -> SmallFiles:
    """Not yet sealed."""
    table = SmallFiles(folder, events(0, 1).schema, properties)
    step = max(1, 1_000_000 // each)
    batches = (events(first * each, min(first + step, files) * each) for first in range(0, files, step))
    table.append(table.write(rows.slice(start, each)) for rows in batches for start in range(0, len(rows), each))
    return table


def _described(path: Path, content: DataFileContent, rows: int, **more: Any) -> DataFile:
    return described(f"file://{path}", path.stat().st_size, content, rows, **more)


def described(url: str, size: int, content: DataFileContent, rows: int, **more: Any) -> DataFile:
    return DataFile.from_args(
        content=content,
        file_path=url,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=rows,
        file_size_in_bytes=size,
        **more,
    )
