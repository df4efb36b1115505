"""Writes the first inputs of each fuzz target into FOLDER/<target>/. Each target's file says how it cuts an input."""

import gzip
import io
import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fastavro

SEPARATOR = b"\n--\n"


def record(name: str, *fields: tuple[int, Any]) -> dict[str, Any]:
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": f"f{field_id}", "type": kind, "field-id": field_id} for field_id, kind in fields],
    }


def row(values: dict[int, Any]) -> dict[str, Any]:
    return {f"f{field_id}": value for field_id, value in values.items()}


def compact(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def avro_file(schema: dict[str, Any], rows: list[dict[str, Any]], codec: str | None) -> bytes:
    out = io.BytesIO()
    if codec:
        fastavro.writer(out, schema, rows, codec=codec)
        return out.getvalue()
    for each in rows:
        fastavro.schemaless_writer(out, schema, each)
    return compact(schema) + bytes([0, 2 * len(rows)]) + out.getvalue()


def avro() -> Iterator[bytes]:
    maybe = ["null", "long"]
    decimal = {"type": "fixed", "name": "d", "size": 2, "logicalType": "decimal", "precision": 4}
    partition = record("p", (1000, ["null", "string"]), (1001, decimal), (1002, ["null", "d"]), (1003, "double"))
    bounds = ["null", {"type": "array", "items": record("kv", (129, "int"), (130, "bytes"))}]
    skipped = {"type": "map", "values": {"type": "array", "items": "boolean"}}
    for version in range(3):
        newer = [(134, "int"), (143, ["null", "string"]), (144, maybe)] if version else []
        file = record("f", (100, "string"), (102, partition), (103, "long"), (128, bounds), (9, skipped), *newer)
        entry = record("e", (0, "int"), (1, maybe), *[(3, maybe)] * bool(version), (2, file))
        values = {
            102: row({1000: "eu", 1001: b"ab", 1002: None, 1003: 0.5}),
            103: 5,
            128: [row({129: 1, 130: b"z"})],
            9: {"k": [True]},
            134: 0,
        }
        entries = [
            row({0: status, 1: 1, 3: 1, 2: row({100: f"s3://b/t/data/{status}", **values})}) for status in (1, 2, 0)
        ]
        numbers = {501: 9, 502: 0, 503: 1, 504: 1, 505: 1, 506: 1}
        numbers |= {512: 5, 513: 5, 514: 5, 515: 1, 516: 1, 517: 0} if version else {}
        listed = record("m", (500, "string"), *[(field_id, "long") for field_id in numbers])
        listing = avro_file(listed, [row({500: "s3://b/t/metadata/m.avro", **numbers})], None)
        for codec in [None] if version else [None, "null", "deflate", "snappy", "bzip2", "xz"]:
            yield bytes([version]) + listing + SEPARATOR + avro_file(entry, entries, codec)


def metadata() -> Iterator[bytes]:
    column = {"id": 1, "name": "a", "required": True, "type": "date"}
    nested = {**column, "id": 2, "type": {"type": "struct", "fields": [column]}}
    field = {"name": "a", "transform": "day", "source-id": 1}
    snapshots = [{"snapshot-id": n, "parent-snapshot-id": n - 1, "timestamp-ms": n} for n in (1, 2, 3)]
    both = {"table-uuid": "AB", "last-updated-ms": 3, "current-snapshot-id": 3}
    old = {
        **both,
        "format-version": 1,
        "location": "t",
        "schema": {"fields": [column]},
        "partition-spec": [field],
        "snapshots": [{**snapshot, "manifests": ["m"]} for snapshot in snapshots],
    }
    new = {
        **both,
        "format-version": 3,
        "location": "s3://b/t",
        "properties": {"write.data.path": "s3://b//d", "write.metadata.previous-versions-max": 1},
        "schemas": [{"schema-id": n, "fields": [nested]} for n in (0, 1)],
        "partition-specs": [{"spec-id": n, "fields": [field]} for n in (0, 1)],
        "snapshots": [{**snapshot, "manifest-list": "l", "summary": {"a": 1}} for snapshot in snapshots],
        "refs": {"main": {"snapshot-id": 3, "type": "branch"}, "old": {"snapshot-id": 1, "type": "tag"}},
        "statistics": [{"snapshot-id": 1, "statistics-path": "s"}],
        "snapshot-log": snapshots[:2],
        "metadata-log": [{"metadata-file": "v0", "timestamp-ms": 0}],
    }
    zipped = {**old, "properties": {"write.metadata.compression-codec": "gzip"}}
    yield from (compact(old), compact(new), gzip.compress(compact(zipped)))


def paths() -> Iterator[bytes]:
    for text in [
        "file:///t/data/f\n/t",
        "s3a://b/t//./f/\ns3://b",
        "wasbs://c@a.blob.core.windows.net/t\nabfs://c@a.dfs.core.windows.net",
        "hdfs:/t/../f\nfile://./t",
        "jdbc:postgresql://db:5/lake?user=me&currentSchema=a&sslmode=require\np%w@",
        "mysql+pymysql://me:pw@db/lake?token=x\n?sig=1",
        "sqlite:////a/c.db?x=y",
        "t/data/a%3D1+b/%2E%2E/f",
    ]:
        yield text.encode()


def settings() -> Iterator[bytes]:
    for name, value, text in [
        ("expire-snapshots.interval", "1h 30min", ""),
        ("expire-snapshots.cron", "*/5 2 1-9,L * MON#2", "xx"),
        ("expire-snapshots.cron", "0 30 2 * * *", ""),
        ("expire-snapshots.window", "Mon-Fri,Sun 22:00-02:30", "x"),
        ("tag.auto-create.trigger.offset.minutes", "-90", ""),
        ("data-expire.datetime-string-pattern", "yyyy-MM-dd'T'HH:mm:ss.SSS", "2024-01-01T10:3:"),
        ("tag.auto-create.tag-format", "d/M/yy", "1/12/24"),
        ("discovery.include", "sales.*, hr.{a,[b-d]?}", "hr.a"),
        ("safety.brake.max-percent", "50 %", ""),
    ]:
        # Shortly before Berlin's clocks go forward, and in the hour that they repeat.
        for time in (1774745000000, 1792890600000):
            yield f"{name}\n{value}\n{text}\nEurope/Berlin\n{time}".encode()


def wire() -> Iterator[bytes]:
    text = struct.pack(">i", 1) + b"a"
    numbers = struct.pack(">bh?bhibhqbhd", 2, 1, True, 8, 2, 7, 10, 3, 7, 4, 4, 0.5)
    pairs = struct.pack(">bhbbi", 13, 5, 11, 11, 1) + text + text
    yield b"T" + numbers + pairs + struct.pack(">bhbi", 15, 6, 12, 1) + numbers + b"\0\0"
    yield b"B--b\r\nContent-ID: <response-2>\r\n\r\nHTTP/1.1 404 No\r\n\r\n--b\r\ncontent-id: 0\r\n\r\nHTTP/1.1 202 OK"
    columns = "Bucket, Key, Size, LastModifiedDate, IsLatest, IsDeleteMarker"
    report = compact({"sourceBucket": "b", "fileFormat": "CSV", "fileSchema": columns, "files": [{"key": "k"}]})
    rows = b'"b","t/data/a%3D1+b","5","2026-01-01T00:00:00.000Z","true","false"\n'
    yield from (b"I" + report + SEPARATOR + contents for contents in (rows, gzip.compress(rows)))


if __name__ == "__main__":
    for target in (avro, metadata, paths, settings, wire):
        folder = Path(sys.argv[1], target.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        for number, contents in enumerate(target()):
            (folder / f"seed-{number}").write_bytes(contents)
