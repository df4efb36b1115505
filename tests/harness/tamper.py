"""Reads and rewrites a table's metadata JSON and Avro files, to make what no writer at hand makes."""

import gzip
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import fastavro

from harness.tables import DAY, backdate, local

Json = dict[str, Any]
DAY_MS = DAY * 1000
DELETED = 2
SYNC_BYTES = 16


def overwrite(file: Path, contents: bytes) -> None:
    """The file stays old. Hadoop's checksum goes, since it no longer matches."""
    file.write_bytes(contents)
    file.with_name(f".{file.name}.crc").unlink(missing_ok=True)
    backdate(file)


def read_metadata(file: Path) -> Json:
    contents = file.read_bytes()
    return json.loads(gzip.decompress(contents) if contents.startswith(b"\x1f\x8b") else contents)


@contextmanager
def edit_metadata(file: Path) -> Iterator[Json]:
    metadata = read_metadata(file)
    yield metadata
    overwrite(file, json.dumps(metadata).encode())


def space_out_by_days(metadata: Json) -> list[int]:
    """Makes the snapshots ... 2.5, 1.5 and 0.5 days old, so that no cutoff in whole days is near one.

    Returns their ids, oldest first.
    """
    snapshots = sorted(metadata["snapshots"], key=lambda snapshot: snapshot["timestamp-ms"])
    for days, snapshot in enumerate(reversed(snapshots)):
        snapshot["timestamp-ms"] = int(time.time() * 1000 - (days + 0.5) * DAY_MS)
    return [snapshot["snapshot-id"] for snapshot in snapshots]


def read_avro(file: Path) -> list[Any]:
    return list(fastavro.reader(BytesIO(file.read_bytes())))


def rewrite_avro(
    file: Path,
    change_record: Callable[[Any], object] = lambda _: None,
    change_schema: Callable[[Json], object] = lambda _: None,
    codec: str = "deflate",
) -> None:
    """Writes one record to each block."""
    reader = fastavro.reader(BytesIO(file.read_bytes()))
    schema, records = json.loads(reader.metadata["avro.schema"]), list(reader)
    header = {key: value for key, value in reader.metadata.items() if not key.startswith("avro.")}
    change_schema(schema)
    for record in records:
        change_record(record)
    contents = BytesIO()
    fastavro.writer(contents, schema, records, codec=codec, metadata=header, sync_interval=1)
    overwrite(file, contents.getvalue())


def cut_last_block(file: Path) -> None:
    """What is left is a valid Avro file."""
    contents = file.read_bytes()
    marker = contents[-SYNC_BYTES:]
    overwrite(file, contents[: contents.rindex(marker, 0, -SYNC_BYTES) + SYNC_BYTES])


def manifests_of(snapshot: Json) -> list[str]:
    if "manifest-list" not in snapshot:
        return snapshot["manifests"]
    return [row["manifest_path"] for row in read_avro(local(snapshot["manifest-list"]))]


def live_entries(snapshot: Json) -> list[Json]:
    """The `data_file` record of each data file, delete file and deletion vector."""
    entries = (entry for manifest in manifests_of(snapshot) for entry in read_avro(local(manifest)))
    return [entry["data_file"] for entry in entries if entry["status"] != DELETED]


def inline_manifests(metadata: Json) -> None:
    """Names each snapshot's manifests in the metadata, as the first writers of format v1 did."""
    for snapshot in metadata["snapshots"]:
        snapshot["manifests"] = manifests_of(snapshot)
        del snapshot["manifest-list"]


def reachable(head: Path) -> set[Path]:
    """Every file that this version of a table names, worked out without the product."""
    metadata = read_metadata(head)
    statistics = metadata.get("statistics", []) + metadata.get("partition-statistics", [])
    paths = [entry["statistics-path"] for entry in statistics]
    for snapshot in metadata["snapshots"]:
        paths += [snapshot["manifest-list"]] if "manifest-list" in snapshot else []
        paths += manifests_of(snapshot) + [entry["file_path"] for entry in live_entries(snapshot)]
    # A logged version need not exist, and only a filesystem table has a hint.
    optional = [local(entry["metadata-file"]) for entry in metadata["metadata-log"]]
    optional.append(head.with_name("version-hint.text"))
    return {file.resolve() for file in [head, *map(local, paths), *filter(Path.exists, optional)]}
