"""Writes Iceberg's v2 manifests and manifest lists from pre-encoded parts, far faster than a library would."""

import io
import json
import random
import struct
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import cycle, repeat
from pathlib import Path
from typing import Any, NamedTuple

import fastavro
from pyiceberg.manifest import (
    MANIFEST_LIST_FILE_SCHEMAS,
    data_file_with_partition,
    manifest_entry_schema_with_data_file,
)
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import DoubleType, IntegerType, LongType, NestedField, StringType, TimestampType
from pyiceberg.utils.schema_conversion import AvroSchemaConversion

try:
    from zlib_ng import zlib_ng as zlib

    ZLIB = f"zlib-ng {zlib.ZLIBNG_VERSION}"
except ImportError:
    import zlib  # type: ignore[no-redef,unused-ignore]

    ZLIB = f"plain zlib {zlib.ZLIB_RUNTIME_VERSION}"

EXISTING, ADDED, DELETED = range(3)
# Java's.
BLOCK_BYTES = 64_000
SYNC = b"icesweep-bench-\n"
RAW_DEFLATE = -15

KINDS = [LongType(), StringType(), DoubleType(), TimestampType()]
SCHEMA = Schema(
    NestedField(1, "id", LongType()),
    NestedField(2, "day", IntegerType()),
    *(NestedField(number, f"c{number}", KINDS[number % len(KINDS)]) for number in range(3, 21)),
)
SPEC = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "day"))
_ENTRY = manifest_entry_schema_with_data_file(2, data_file_with_partition(SPEC.partition_type(SCHEMA), 2))
ENTRY_SCHEMA: Any = AvroSchemaConversion().iceberg_to_avro(_ENTRY, "manifest_entry")
LIST_SCHEMA: Any = AvroSchemaConversion().iceberg_to_avro(MANIFEST_LIST_FILE_SCHEMAS[2], "manifest_file")


class Files(NamedTuple):
    """Entries that differ only in path and statistics. A snapshot's id is also its sequence number."""

    status: int
    snapshot: int
    day: int
    locations: Iterable[str]


class Manifest(NamedTuple):
    location: str
    size: int
    snapshot: int
    added: int = 0
    existing: int = 0
    deleted: int = 0


@lru_cache(4096)
def long(value: int) -> bytes:
    """Of a value that is not negative."""
    value, encoded = value << 1, bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])


def text(value: str) -> bytes:
    encoded = value.encode()
    return long(len(encoded)) + encoded


def _header(schema: object, metadata: Mapping[str, str]) -> bytes:
    pairs = {"avro.schema": json.dumps(schema), "avro.codec": "deflate", "format-version": "2", **metadata}
    return (
        b"Obj\1" + long(len(pairs)) + b"".join(text(key) + text(value) for key, value in pairs.items()) + b"\0" + SYNC
    )


LIST_HEADER = _header(LIST_SCHEMA, {})
MANIFEST_HEADER = _header(
    ENTRY_SCHEMA,
    {
        "schema": SCHEMA.model_dump_json(),
        "partition-spec": json.dumps(json.loads(SPEC.model_dump_json())["fields"]),
        "partition-spec-id": "0",
        "content": "data",
    },
)


def _write(file: Path, header: bytes, records: Iterable[bytes]) -> None:
    def flush() -> None:
        packed = zlib.compress(b"".join(block), 6, RAW_DEFLATE)
        output.write(long(len(block)) + long(len(packed)) + packed + SYNC)
        block.clear()

    block: list[bytes] = []
    size = 0
    with file.open("wb") as output:
        output.write(header)
        for record in records:
            block.append(record)
            size += len(record)
            if size >= BLOCK_BYTES:
                flush()
                size = 0
        if block:
            flush()


def _statistics(chance: random.Random) -> dict[str, object]:
    def bound(kind: object) -> bytes:
        if kind == StringType():
            return chance.randbytes(8).hex().encode()
        if kind == DoubleType():
            return struct.pack("<d", chance.uniform(0, 10_000))
        if kind == IntegerType():
            return struct.pack("<i", chance.randrange(20_000))
        return struct.pack("<q", chance.randrange(1 << 32) + (1_700_000_000_000_000 if kind == TimestampType() else 0))

    rows = chance.randrange(100_000, 2_000_000)
    columns = {field.field_id: field.field_type for field in SCHEMA.fields}
    maps: dict[str, Mapping[int, object]] = {
        "column_sizes": {id_: chance.randrange(10_000, 8_000_000) for id_ in columns},
        "value_counts": dict.fromkeys(columns, rows),
        "null_value_counts": {id_: 0 if id_ % 4 else chance.randrange(rows) for id_ in columns},
        "nan_value_counts": {id_: 0 for id_, kind in columns.items() if kind == DoubleType()},
        "lower_bounds": {id_: bound(kind) for id_, kind in columns.items()},
        "upper_bounds": {id_: bound(kind) for id_, kind in columns.items()},
    }
    found = {name: [{"key": key, "value": value} for key, value in pairs.items()] for name, pairs in maps.items()}
    return {"record_count": rows, "file_size_in_bytes": rows * 60, "split_offsets": [4], "sort_order_id": 0, **found}


@cache
def _tails(file_size: int | None) -> list[bytes]:
    """Encodings of what follows an entry's partition. There are enough that no block holds the same one twice."""
    fields = ENTRY_SCHEMA["fields"][-1]["type"]["fields"]
    fields = fields[[field["name"] for field in fields].index("record_count") :]
    schema = fastavro.parse_schema({"type": "record", "name": "tail", "fields": fields})

    def encode(record: object) -> bytes:
        fastavro.schemaless_writer(buffer := io.BytesIO(), schema, record)
        return buffer.getvalue()

    if file_size is not None:
        return [encode({"record_count": 1, "file_size_in_bytes": file_size})]
    chance = random.Random(1)
    return [encode(_statistics(chance)) for _ in range(499)]


def write_manifest(file: Path, groups: Iterable[Files], file_size: int | None) -> None:
    """Each data file has one row and `file_size`, or without that, statistics for all 20 columns."""

    def entries() -> Iterator[bytes]:
        tails = cycle(_tails(file_size))
        for status, snapshot, day, locations in groups:
            # The snapshot id and both sequence numbers are the second branch of a union; the content is data.
            head = long(status) + b"".join(repeat(long(1) + long(snapshot), 3)) + long(0)
            middle = text("PARQUET") + long(1) + long(day)
            yield from (b"".join((head, text(location), middle, next(tails))) for location in locations)

    _write(file, MANIFEST_HEADER, entries())


def write_list(file: Path, manifests: Iterable[Manifest]) -> None:
    def record(manifest: Manifest) -> bytes:
        location, size, snapshot, *counts = manifest
        # Spec, content, both sequence numbers, snapshot, files, rows; then no partition summaries and no key.
        return text(location) + b"".join(map(long, [size, 0, 0, snapshot, snapshot, snapshot, *counts, *counts, 0, 0]))

    _write(file, LIST_HEADER, map(record, manifests))


def time_inflating(files: Iterable[Path]) -> tuple[float, int]:
    """The seconds that one thread spends inflating these manifests' blocks, reading apart, and the bytes that gives."""
    seconds, total = 0.0, 0
    for file in files:
        for block in file.read_bytes().split(SYNC)[1:-1]:
            start = 0
            # Past the count and the size.
            for _ in range(2):
                while block[start] > 127:
                    start += 1
                start += 1
            packed, before = memoryview(block)[start:], time.perf_counter()
            total += len(zlib.decompress(packed, RAW_DEFLATE, 2 * BLOCK_BYTES))
            seconds += time.perf_counter() - before
    return seconds, total
