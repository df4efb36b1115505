"""Runs a rewrite, and checks its commit against the Iceberg spec, from the Avro, JSON and Parquet alone."""

import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from harness import drops
from harness.drops import ADDED, DATA, Entry, entries_of, live, manifest_rows, snapshot_of
from harness.product import Cli
from harness.spark import Spark
from harness.tables import Gate, files_below, local
from harness.tamper import DELETED, reachable, read_metadata

REWRITE_DATA, REWRITE_DELETES = "rewrite-data-files", "rewrite-position-delete-files"
REWRITE_MANIFESTS = "rewrite-manifests"
REWRITES = [REWRITE_DATA, REWRITE_DELETES, REWRITE_MANIFESTS]
ALL_FILES = {"rewrite-data-files.rewrite-all": "true"}


@dataclass
class Replaced:
    removed: list[Entry]
    added: list[Entry]
    # All that are live afterwards.
    files: list[Entry]

    @property
    def deletes(self) -> list[Entry]:
        return [entry for entry in self.files if entry.file["content"] != DATA]


def replaced_by(head: Path) -> Replaced:
    """Fails unless the commit that made `head` is a rewrite's, and kept all that it did not replace."""
    metadata = read_metadata(head)
    previous = read_metadata(local(metadata["metadata-log"][-1]["metadata-file"]))
    snapshot, parent = snapshot_of(metadata), snapshot_of(previous)
    drops.check_metadata(metadata, previous)

    before, after = ({(entry.key, entry.sequence_number): entry for entry in live(each)} for each in (parent, snapshot))
    assert len(after) == len(live(snapshot))
    for key in before.keys() & after.keys():
        old, new = before[key], after[key]
        # The first commit after an upgrade to v3 gives every file its row ids.
        first_row_id = new.first_row_id if old.first_row_id is None else old.first_row_id
        assert _plain(new) == replace(_plain(old), first_row_id=first_row_id)
    removed = [entry for key, entry in before.items() if key not in after]
    added = [entry for key, entry in after.items() if key not in before]
    assert all(
        entry.status == ADDED and entry.path.stat().st_size == entry.file["file_size_in_bytes"] for entry in added
    )

    written = [row for path, row in manifest_rows(snapshot).items() if path not in manifest_rows(parent)]
    for row in written:
        drops.check_new_manifest(row, snapshot)
    marked = {entry.key for row in written for entry in entries_of(row) if entry.status == DELETED}
    assert marked == {entry.key for entry in removed}
    summary = snapshot["summary"]
    assert (summary["operation"], summary["snapshot.producer"]) == ("replace", "OPTIMIZE")
    if removed:
        totals = drops.totals_of(live(snapshot))
        assert {key: int(summary[key]) for key in drops.REMOVED} == {key: totals[key] for key in drops.REMOVED}
    if metadata["format-version"] >= 3:
        drops.check_row_ids(metadata, previous, list(after.values()))
    return Replaced(removed, added, list(after.values()))


def _plain(entry: Entry) -> Entry:
    """Without what differs between Avro schemas that mean the same."""
    file = {key: value for key, value in entry.file.items() if value != []}
    return replace(entry, status=0, file=file | {"partition": repr([*map(_number, file["partition"].values())])})


def _number(value: Any) -> Any:
    """Writers give a day as a date or as a count."""
    return value.toordinal() - 719_163 if type(value).__name__ == "date" else value


def assert_no_leftovers(head: Path) -> None:
    """Every file that a rewrite wrote for the table is one that it names."""
    folder = head.parent.parent
    ours = {file for file in files_below(folder) if file.name.startswith("icesweep-")}
    assert ours <= reachable(head)


def all_rows(spark: Spark, where: str = "true") -> list[str]:
    """As text, in which NaN equals itself. In format v3 they have their lineage, once the table has given them one."""
    table = spark.table()
    has_ids = table.currentSnapshot().firstRowId() is not None
    lineage = ", _row_id, _last_updated_sequence_number" if has_ids else ""
    query = (
        f"SELECT to_json(struct(*{lineage}), map('timestampFormat', 'y-M-d H:m:s.SSSSSS')) FROM lake.db.t WHERE {where}"
    )
    return sorted(row[0] for row in spark.sql(query))


def rewrite(cli: Cli, spark: Spark, action: str = REWRITE_DATA, settings: Mapping[str, object] = {}) -> Replaced:
    """Fails unless it commits, and Spark reads the same rows."""
    before, head = all_rows(spark), spark.head()
    summary = cli.run(action, head.parent.parent, settings=settings)["summary"]
    assert spark.head() != head, summary
    assert all_rows(spark) == before
    return replaced_by(spark.head())


def assert_idle(cli: Cli, spark: Spark, action: str = REWRITE_DATA, settings: Mapping[str, object] = {}) -> Any:
    """Fails if it writes any file. Returns the summary."""
    folder = spark.head().parent.parent
    before = files_below(folder)
    summary = cli.run(action, folder, settings=settings)["summary"]
    assert files_below(folder) == before, summary
    return summary


def run_while(
    cli: Cli, head: Path, action: str, interfere: Callable[[], object], settings: Mapping[str, object] = {}
) -> Any:
    """`interfere` runs after the job has loaded the filesystem table, and before it commits. Returns the summary."""
    gate = Gate(local(snapshot_of(read_metadata(head))["manifest-list"]))
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(cli.run, action, head.parent.parent, settings=settings)
        try:
            gate.wait_for_reader()
            gate.put_back()
            interfere()
        finally:
            gate.open()
        return job.result()["summary"]


def with_id(name: str, kind: Any, field_id: int) -> Any:
    return pa.field(name, kind, metadata={"PARQUET:field_id": str(field_id)})


def delete_keys(spark: Spark, keys: Any, ids: list[int], like: Any = None) -> None:
    """Commits an Arrow table as equality deletes, in the partition of the Java data file `like`, or in none."""
    table = spark.table()
    file = local(table.location()) / f"data/keys-{uuid.uuid4()}.parquet"
    pq.write_table(keys, file)
    field_ids = spark.session.sparkContext._gateway.new_array(spark.jvm.int, len(ids))  # type: ignore[union-attr]
    for index, id_ in enumerate(ids):
        field_ids[index] = id_
    builder = spark.iceberg.FileMetadata.deleteFileBuilder(table.specs()[like.specId()] if like else table.spec())
    builder.ofEqualityDeletes(field_ids).withPath(str(file)).withFileSizeInBytes(file.stat().st_size)
    if like and like.partition().size():
        builder.withPartition(like.partition())
    table.newRowDelta().addDeletes(builder.withRecordCount(keys.num_rows).build()).commit()
