"""Writes files of every kind through Iceberg's Java API, which is far faster than Spark's SQL and can do more."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from harness.spark import Spark
from harness.tables import local

COLUMNS = "id int, part string, day date"
OLD_DAY, FUTURE_DAY = "2020-01-01", "2200-01-01"
# With these properties, a file whose rows are all of OLD_DAY has expired.
A_YEAR_BY_FILE = {"data-expire.field": "day", "data-expire.retention-time": "365d", "data-expire.level": "file"}


def path_of(file: Any) -> Path:
    return local(file.location())


def key_of(file: Any) -> tuple[Path, int | None]:
    """As `Entry.key`."""
    return path_of(file), None if file.content().name() == "DATA" else file.contentOffset()


class JavaWriter:
    """For a table of COLUMNS. A file is written under the table's current spec, and is not committed until asked."""

    def __init__(self, spark: Spark) -> None:
        self.jvm, self.iceberg, self.table = spark.jvm, spark.iceberg, spark.table()
        self._gateway: Any = spark.session.sparkContext._gateway

    def data(self, ids: Iterable[int], part: str | None = "a", day: str = FUTURE_DAY) -> Any:
        self.table.refresh()
        records = [self._record(id_, part, day) for id_ in ids]
        spec, partition = self.table.spec(), self._partition(records[0])
        writer = self._factory(spec).newDataWriter(self._output(), self.iceberg.FileFormat.PARQUET, partition)
        return self._fill(writer, records).toDataFile()

    def equality_deletes(self, ids: Iterable[int], part: str | None = "a", day: str = FUTURE_DAY) -> Any:
        """By `id`. `part` and `day` only choose the partition."""
        self.table.refresh()
        key = self.table.schema().select(self.jvm.java.util.Collections.singletonList("id"))
        field_ids = self._gateway.new_array(self.jvm.int, 1)
        field_ids[0] = key.findField("id").fieldId()
        factory = self._factory(self.table.spec(), field_ids, key, None)
        partition = self._partition(self._record(0, part, day))
        writer = factory.newEqDeleteWriter(self._output(), self.iceberg.FileFormat.PARQUET, partition)
        empty = self.iceberg.data.GenericRecord.create(key)
        return self._fill(writer, [empty.copy("id", id_) for id_ in ids]).toDeleteFile()

    def position_deletes(self, *files: Any, file_format: str = "PARQUET") -> Any:
        """One file that deletes the first row of each of these data files, which share a partition."""
        spec, chosen = self.table.specs()[files[0].specId()], self.iceberg.FileFormat.valueOf(file_format)
        writer = self._factory(spec).newPosDeleteWriter(self._output(file_format), chosen, files[0].partition())
        names = sorted(file.location() for file in files)
        deletes = [self.iceberg.deletes.PositionDelete.create().set(name, 0) for name in names]
        return self._fill(writer, deletes).toDeleteFile()

    def vectors(self, *files: Any) -> list[Any]:
        """One Puffin file, with a deletion vector for the first row of each data file."""
        no_earlier_deletes = self.jvm.org.apache.hadoop.thirdparty.com.google.common.base.Functions.constant(None)
        writer = self.iceberg.deletes.BaseDVFileWriter(self._outputs("PUFFIN"), no_earlier_deletes)
        for file in files:
            writer.delete(file.location(), 0, self.table.specs()[file.specId()], file.partition())
        writer.close()
        by_data_file = {vector.referencedDataFile(): vector for vector in writer.result().deleteFiles()}
        return [by_data_file[file.location()] for file in files]

    def commit(self, *files: Any, branch: str = "main") -> None:
        """Adds data files and delete files, all with one sequence number."""
        if all(map(self._is_data, files)):
            update = self.table.newFastAppend()
            for file in files:
                update.appendFile(file)
        else:
            update = self.table.newRowDelta()
            for file in files:
                update.addRows(file) if self._is_data(file) else update.addDeletes(file)
        update.toBranch(branch).commit()

    def drop(self, *files: Any) -> None:
        update = self.table.newDelete()
        for file in files:
            update.deleteFile(file)
        update.commit()

    def compact(self, old: Sequence[Any], new: Any, sequence_number: int | None = None) -> None:
        """With a sequence number, the new file stays subject to the equality deletes after it."""
        update = self.table.newRewrite().validateFromSnapshot(self.table.currentSnapshot().snapshotId())
        for file in old:
            update.deleteFile(file)
        if sequence_number is not None:
            update.dataSequenceNumber(sequence_number)
        update.addFile(new).commit()

    def _is_data(self, file: Any) -> bool:
        return file.content().name() == "DATA"

    def _record(self, id_: int, part: str | None, day: str) -> Any:
        """By position, so that a column may have been renamed."""
        record = self.iceberg.data.GenericRecord.create(self.table.schema())
        for position, value in enumerate([id_, part, self.jvm.java.time.LocalDate.parse(day)]):
            record.set(position, value)
        return record

    def _partition(self, record: Any) -> Any:
        schema = self.table.schema()
        key = self.iceberg.PartitionKey(self.table.spec(), schema)
        key.partition(self.iceberg.data.InternalRecordWrapper(schema.asStruct()).wrap(record))
        return key

    def _factory(self, spec: Any, *equality_options: Any) -> Any:
        factory = self.iceberg.data.GenericAppenderFactory(self.table.schema(), spec, *equality_options)
        return factory.setAll(self.table.properties())

    def _outputs(self, file_format: str) -> Any:
        builder = self.iceberg.io.OutputFileFactory.builderFor(self.table, 0, 0)
        return builder.format(self.iceberg.FileFormat.valueOf(file_format)).build()

    def _output(self, file_format: str = "PARQUET") -> Any:
        return self._outputs(file_format).newOutputFile()

    def _fill(self, writer: Any, records: Iterable[Any]) -> Any:
        for record in records:
            writer.write(record)
        writer.close()
        return writer
