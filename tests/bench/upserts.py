"""A writer that commits upserts through Iceberg's Java library, and keeps its own account of the table."""

import uuid
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from py4j.protocol import Py4JJavaError

from harness.compaction import with_id
from harness.dated_tables import POSITION_SCHEMA
from harness.spark import Spark
from harness.tables import local

SCHEMA = pa.schema(
    [with_id("id", pa.int64(), 1), with_id("version", pa.int64(), 2), with_id("amount", pa.float64(), 3)]
)


class Upserts:
    """It deletes by equality, as Flink does, or by position, as a merge-on-read MERGE does."""

    def __init__(self, spark: Spark, name: str, keys: int, by_position: bool, properties: dict[str, str]) -> None:
        pairs = ", ".join(f"'{key}'='{value}'" for key, value in properties.items())
        columns = "id bigint, version bigint, amount double"
        spark.sql(f"CREATE TABLE lake.db.{name} ({columns}) USING iceberg TBLPROPERTIES ({pairs})")
        self.name, self._spark, self._by_position, self._rng = name, spark, by_position, np.random.default_rng(1)
        self._table = spark.table(name)
        # Each key's version, and where its row is.
        self._versions, self._positions = np.zeros(keys, np.int64), np.zeros(keys, np.int64)
        self._files, self._indexed = np.empty(keys, object), set[str]()
        self.commits, self.lost_races, self.conflicts = 0, 0, 0
        append = self._table.newAppend()
        for ids in np.array_split(np.arange(keys), 4):
            append.appendFile(self._data(ids, 0))
        append.commit()

    def commit(self, count: int) -> None:
        ids, version = np.sort(self._rng.choice(len(self._versions), count, replace=False)), self.commits + 1
        data = self._data(ids, version)
        while True:
            self._table.refresh()
            delta = self._table.newRowDelta().addRows(data).set("version", str(version))
            self._delete_by_position(delta, ids) if self._by_position else self._delete_by_key(delta, ids)
            try:
                delta.commit()
                break
            except Py4JJavaError as error:
                assert error.java_exception.getClass().getSimpleName() == "ValidationException", error
                self.conflicts += 1
        self._versions[ids], self.commits = version, version
        # The library repeats a commit that has lost a race, and counts its tries in the manifest list's name.
        snapshot = self._table.currentSnapshot()
        while snapshot.summary().get("version") != str(version):
            snapshot = self._table.snapshot(snapshot.parentId())
        self.lost_races += snapshot.manifestListLocation().rpartition("/")[2].split("-")[2] != "1"

    def file_counts(self) -> tuple[int, int]:
        """Data files and delete files, as of its last commit."""
        summary = self._table.currentSnapshot().summary()
        return int(summary["total-data-files"]), int(summary["total-delete-files"])

    def rewrites(self) -> int:
        return self._spark.sql(f"SELECT count(*) FROM lake.db.{self.name}.snapshots WHERE operation = 'replace'")[0][0]

    def assert_table_is_as_written(self) -> None:
        ids, totals = (
            np.arange(len(self._versions)),
            "count(*), count(DISTINCT id), sum(version), sum((id % 9973) * version)",
        )
        expected = (len(ids), len(ids), self._versions.sum(), (ids % 9973 * self._versions).sum())
        assert tuple(self._spark.sql(f"SELECT {totals} FROM lake.db.{self.name}")[0]) == expected

    def _delete_by_key(self, delta: Any, ids: Any) -> None:
        field_ids = self._spark.session.sparkContext._gateway.new_array(self._spark.jvm.int, 1)  # type: ignore[union-attr]
        field_ids[0] = 1
        builder = self._spark.iceberg.FileMetadata.deleteFileBuilder(self._table.spec()).ofEqualityDeletes(field_ids)
        delta.addDeletes(self._put(builder, pa.table([ids], pa.schema([SCHEMA.field(0)]))))

    def _delete_by_position(self, delta: Any, ids: Any) -> None:
        snapshot_id = self._table.currentSnapshot().snapshotId()
        tasks = self._table.newScan().useSnapshot(snapshot_id).planFiles().iterator()
        live = set()
        while tasks.hasNext():
            live.add(tasks.next().file().location())
        for file in live - self._indexed:
            own, versions = (column.to_numpy() for column in pq.read_table(local(file), columns=["id", "version"]))
            positions = np.flatnonzero(self._versions[own] == versions)
            self._files[own[positions]], self._positions[own[positions]] = file, positions
        self._indexed = live
        rows = pa.table([self._files[ids], self._positions[ids]], POSITION_SCHEMA)
        builder = self._spark.iceberg.FileMetadata.deleteFileBuilder(self._table.spec()).ofPositionDeletes()
        delta.addDeletes(self._put(builder, rows.sort_by([("file_path", "ascending"), ("pos", "ascending")])))
        named = self._spark.jvm.java.util.ArrayList(list(set(self._files[ids])))
        delta.validateFromSnapshot(snapshot_id).validateDataFilesExist(named).validateDeletedFiles()

    def _data(self, ids: Any, version: int) -> Any:
        rows = pa.table([ids, np.full(len(ids), version), self._rng.random(len(ids))], SCHEMA)
        return self._put(self._spark.iceberg.DataFiles.builder(self._table.spec()), rows)

    def _put(self, builder: Any, rows: Any) -> Any:
        file: Path = local(self._table.location()) / f"data/{uuid.uuid4()}.parquet"
        file.parent.mkdir(exist_ok=True)
        pq.write_table(rows, file, compression="zstd", data_page_version="1.0")
        return builder.withPath(str(file)).withFileSizeInBytes(file.stat().st_size).withRecordCount(len(rows)).build()
