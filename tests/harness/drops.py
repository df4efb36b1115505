"""Checks a commit that drops files against the Iceberg spec, from its Avro and JSON alone."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any

import fastavro

from harness.tables import local
from harness.tamper import DELETED, Json, read_avro, read_metadata

DANGLING, EXPIRE_DATA = "clean-dangling-delete-files", "expire-data"
MARKS = {DANGLING: ("replace", "CLEAN_DANGLING_DELETE"), EXPIRE_DATA: ("delete", "DATA_EXPIRATION")}
EXISTING, ADDED = 0, 1
DATA, POSITIONS, EQUALITIES = 0, 1, 2
# What a new snapshot changes in the metadata.
CHANGING = {
    *("snapshots", "current-snapshot-id", "refs", "snapshot-log", "metadata-log"),
    *("last-updated-ms", "last-sequence-number", "next-row-id"),
}
# Each total of a summary, and the key for what a commit takes from it.
REMOVED = {
    "total-data-files": "deleted-data-files",
    "total-records": "deleted-records",
    "total-files-size": "removed-files-size",
    "total-delete-files": "removed-delete-files",
    "total-position-deletes": "removed-position-deletes",
    "total-equality-deletes": "removed-equality-deletes",
}


@dataclass(frozen=True)
class Entry:
    """A manifest entry, with all that it inherits filled in."""

    status: int
    snapshot_id: int
    sequence_number: int
    file_sequence_number: int
    first_row_id: int | None
    spec_id: int
    # The `data_file` record, without its null fields.
    file: Json

    @property
    def path(self) -> Path:
        return local(self.file["file_path"])

    @property
    def key(self) -> tuple[Path, int | None]:
        """Deletion vectors can share a path."""
        return self.path, self.file.get("content_offset")

    @property
    def size(self) -> int:
        return self.file.get("content_size_in_bytes") or self.file["file_size_in_bytes"]


def entries_of(manifest: Json) -> list[Entry]:
    """`manifest` is a row of a manifest list."""
    found, next_row_id = [], manifest.get("first_row_id")
    inherited = manifest.get("sequence_number", 0)
    for record in read_avro(local(manifest["manifest_path"])):
        file: Json = {"content": DATA} | {key: value for key, value in record["data_file"].items() if value is not None}
        file.pop("block_size_in_bytes", None)  # Only format v1 has it.
        # As text, NaN equals itself and -0.0 is not 0.0.
        file["partition"] = {
            name: value.hex() if isinstance(value, float) else value for name, value in file["partition"].items()
        }
        first_row_id = file.pop("first_row_id", None)
        if next_row_id is not None and first_row_id is None and record["status"] != DELETED:
            first_row_id, next_row_id = next_row_id, next_row_id + file["record_count"]
        data_number, file_number = (record.get(key) for key in ("sequence_number", "file_sequence_number"))
        assert data_number is not None or record["status"] == ADDED or inherited == 0, "only a new file may inherit"
        found.append(
            Entry(
                status=record["status"],
                snapshot_id=record["snapshot_id"] or manifest["added_snapshot_id"],
                sequence_number=inherited if data_number is None else data_number,
                file_sequence_number=inherited if file_number is None else file_number,
                first_row_id=first_row_id,
                spec_id=manifest["partition_spec_id"],
                file=file,
            )
        )
    return found


def manifest_rows(snapshot: Json) -> dict[str, Json]:
    return {row["manifest_path"]: row for row in read_avro(local(snapshot["manifest-list"]))}


def live(snapshot: Json) -> list[Entry]:
    return [entry for row in manifest_rows(snapshot).values() for entry in entries_of(row) if entry.status != DELETED]


def snapshot_of(metadata: Json, snapshot_id: int | None = None) -> Json:
    """The current one, unless an id is given."""
    wanted = snapshot_id or metadata["current-snapshot-id"]
    return next(snapshot for snapshot in metadata["snapshots"] if snapshot["snapshot-id"] == wanted)


def dropped_by(action: str, head: Path) -> list[Entry]:
    """Fails unless the commit that made `head` is `action`'s, and did no more than drop files. Returns those."""
    metadata = read_metadata(head)
    previous = read_metadata(local(metadata["metadata-log"][-1]["metadata-file"]))
    snapshot, parent = snapshot_of(metadata), snapshot_of(previous)
    check_metadata(metadata, previous)

    before, after = ({entry.key: entry for entry in live(each)} for each in (parent, snapshot))
    assert len(after) == len(live(snapshot)), "a file is listed twice"
    for key, entry in after.items():
        old = before[key]
        # The first commit after an upgrade to v3 gives every file its row ids.
        first_row_id = entry.first_row_id if old.first_row_id is None else old.first_row_id
        assert entry == replace(old, status=entry.status, first_row_id=first_row_id)
    dropped = [entry for key, entry in before.items() if key not in after]
    assert dropped and all(entry.path.exists() for entry in before.values())

    _check_manifests(snapshot, parent, dropped)
    _check_summary(action, snapshot["summary"], list(after.values()), dropped)
    if metadata["format-version"] >= 3:
        check_row_ids(metadata, previous, list(after.values()))
    return dropped


def check_metadata(metadata: Json, previous: Json) -> None:
    snapshot = snapshot_of(metadata)
    snapshot_id, time = snapshot["snapshot-id"], snapshot["timestamp-ms"]
    # A server that writes the file itself may spell out a default, or leave it out.
    changed = {key for key in metadata.keys() & previous.keys() if metadata[key] != previous[key]}
    assert changed <= CHANGING and all(metadata.get(key) for key in previous if previous[key])
    assert len(metadata["snapshots"]) == len(previous["snapshots"]) + 1
    assert snapshot["parent-snapshot-id"] == previous["current-snapshot-id"]
    assert snapshot["schema-id"] == metadata["current-schema-id"]
    assert metadata["refs"] == previous["refs"] | {"main": previous["refs"]["main"] | {"snapshot-id": snapshot_id}}
    assert metadata["snapshot-log"] == [*previous["snapshot-log"], {"snapshot-id": snapshot_id, "timestamp-ms": time}]
    assert snapshot_of(previous)["timestamp-ms"] <= time <= metadata["last-updated-ms"]
    number = previous["last-sequence-number"] + 1 if metadata["format-version"] > 1 else 0
    assert snapshot.get("sequence-number", 0) == metadata.get("last-sequence-number", 0) == number


def _check_manifests(snapshot: Json, parent: Json, dropped: list[Entry]) -> None:
    old_rows, new_rows, gone = manifest_rows(parent), manifest_rows(snapshot), {entry.key for entry in dropped}
    for path, old in old_rows.items():
        keys = {entry.key for entry in entries_of(old) if entry.status != DELETED}
        if keys & gone:
            assert path not in new_rows
        elif keys:
            assert path in new_rows, "a manifest that did not change was written again"
            assert all(_field(new_rows[path], key) == value for key, value in old.items() if value is not None)

    written = [row for path, row in new_rows.items() if path not in old_rows]
    for row in written:
        check_new_manifest(row, snapshot)
        assert all(entry.status != ADDED for entry in entries_of(row))
    # Readers of a table's changes find a removal by its DELETED entry.
    marked = {entry.key: entry for row in written for entry in entries_of(row) if entry.status == DELETED}
    assert marked.keys() == gone
    for entry in dropped:
        mark = marked[entry.key]
        assert mark.snapshot_id == snapshot["snapshot-id"]
        assert (mark.sequence_number, mark.file) == (entry.sequence_number, entry.file)


def _field(row: Json, key: str) -> Any:
    """Writers have two names for each count of files."""
    return row.get(
        key, row.get(key.replace("_data_files_", "_files_"), row.get(key.replace("_files_", "_data_files_")))
    )


def check_new_manifest(row: Json, snapshot: Json) -> None:
    contents, entries = local(row["manifest_path"]).read_bytes(), entries_of(row)
    number = snapshot.get("sequence-number", 0)
    assert (row["manifest_length"], row["added_snapshot_id"]) == (len(contents), snapshot["snapshot-id"])
    assert row.get("sequence_number", 0) == number
    live_numbers = [entry.sequence_number for entry in entries if entry.status != DELETED]
    assert not live_numbers or row.get("min_sequence_number", 0) == min(live_numbers)
    for name, status in {"added": ADDED, "existing": EXISTING, "deleted": DELETED}.items():
        counts = [entry.file["record_count"] for entry in entries if entry.status == status]
        assert (_field(row, f"{name}_files_count"), row[f"{name}_rows_count"]) == (len(counts), sum(counts))
    assert {entry.file["content"] != DATA for entry in entries} == {bool(row.get("content"))}

    header = fastavro.reader(BytesIO(contents)).metadata
    assert header.get("content", "data") == ("deletes" if row.get("content") else "data")
    assert int(header["partition-spec-id"]) == row["partition_spec_id"] and json.loads(header["schema"])["fields"]
    # Readers differ on the order of UUIDs, so a manifest with several has no summaries.
    has_uuids = '"uuid"' in header["schema"] and len({str(entry.file["partition"]) for entry in entries}) > 1
    if row["partitions"] is not None or not has_uuids:
        assert len(row["partitions"] or []) == len(json.loads(header["partition-spec"]))


def totals_of(entries: list[Entry]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for entry in entries:
        content = entry.file["content"]
        totals["total-files-size"] += entry.size
        totals["total-data-files" if content == DATA else "total-delete-files"] += 1
        rows = {DATA: "total-records", POSITIONS: "total-position-deletes", EQUALITIES: "total-equality-deletes"}
        totals[rows[content]] += entry.file["record_count"]
    return totals


def _check_summary(action: str, summary: Json, left: list[Entry], dropped: list[Entry]) -> None:
    assert (summary["operation"], summary["snapshot.producer"]) == MARKS[action]
    totals, removed = totals_of(left), totals_of(dropped)
    expected = {key: totals[key] for key in REMOVED} | {name: removed[key] for key, name in REMOVED.items()}
    kinds = Counter((entry.file["content"], "content_offset" in entry.file) for entry in dropped)
    expected["removed-position-delete-files"] = kinds[POSITIONS, False]
    expected["removed-dvs"] = kinds[POSITIONS, True]
    expected["removed-equality-delete-files"] = kinds[EQUALITIES, False]
    assert {key: int(summary.get(key, 0)) for key in expected} == expected
    assert [key for key in summary if key.startswith(("added-", "flink.", "spark."))] == []


def check_row_ids(metadata: Json, previous: Json, left: list[Entry]) -> None:
    snapshot = snapshot_of(metadata)
    assert snapshot["first-row-id"] == previous["next-row-id"]
    assert metadata["next-row-id"] == snapshot["first-row-id"] + snapshot["added-rows"]
    ids: list[int] = []
    for entry in left:
        assert (entry.first_row_id is not None) == (entry.file["content"] == DATA)
        if entry.first_row_id is not None:
            ids += range(entry.first_row_id, entry.first_row_id + entry.file["record_count"])
    assert len(set(ids)) == len(ids) and all(id_ < metadata["next-row-id"] for id_ in ids)
