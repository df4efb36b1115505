"""Writes an S3 Inventory report in the layout that AWS documents. No server at hand writes one."""

import csv
import gzip
import hashlib
import io
import json
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote_plus

import pyarrow as pa
import pyarrow.parquet as pq

from harness.minio import Bucket

# By the name in a CSV report's schema.
PARQUET_COLUMNS = {
    "Bucket": pa.field("bucket", pa.string(), nullable=False),
    "Key": pa.field("key", pa.string(), nullable=False),
    "VersionId": pa.field("version_id", pa.string()),
    "IsLatest": pa.field("is_latest", pa.bool_()),
    "IsDeleteMarker": pa.field("is_delete_marker", pa.bool_()),
    "Size": pa.field("size", pa.int64()),
    "LastModifiedDate": pa.field("last_modified_date", pa.timestamp("ms", "UTC")),
    "ETag": pa.field("e_tag", pa.string()),
}
Row = dict[str, Any]


def days_ago(days: float) -> datetime:
    return datetime.now(UTC).replace(microsecond=0) - timedelta(days=days)


def rows_of(bucket: Bucket) -> dict[str, Row]:
    """A row for each object, by key."""
    version = {"Bucket": bucket.name, "VersionId": None, "IsLatest": True, "IsDeleteMarker": False}
    return {
        key: version | entry | {"LastModifiedDate": entry["LastModified"], "ETag": entry["ETag"].strip('"')}
        for key, entry in bucket.objects().items()
    }


@dataclass
class Inventory:
    """The reports about `source` that are delivered to `destination`."""

    source: Bucket
    destination: Bucket
    # csv, csv.gz, parquet or orc. An ORC report has no real contents.
    extension: str = "csv.gz"
    columns: Sequence[str] = ("Bucket", "Key", "Size", "LastModifiedDate", "ETag")
    data_keys: list[str] = field(default_factory=list)

    @property
    def folder(self) -> str:
        return f"{self.destination.url}/reports/{self.source.name}/daily"

    def deliver(self, rows: Iterable[Row], days_old: float = 0) -> str:
        """Spreads the rows over two files. Returns the manifest's URL."""
        rows, made = list(rows), days_ago(days_old)
        file_format = {"parquet": "Parquet", "orc": "ORC"}.get(self.extension, "CSV")
        manifest = {
            "sourceBucket": self.source.name,
            "destinationBucket": f"arn:aws:s3:::{self.destination.name}",
            "version": "2016-11-30",
            "creationTimestamp": str(int(made.timestamp() * 1000)),
            "fileFormat": file_format,
            "fileSchema": ", ".join(self.columns) if file_format == "CSV" else "message s3.inventory { }",
            "files": [self._write(rows[0::2]), self._write(rows[1::2])],
        }
        contents, dated = json.dumps(manifest).encode(), f"{self.folder}/{made:%Y-%m-%dT%H-%MZ}"
        self.destination.put(f"{self.folder}/hive/dt={made:%Y-%m-%d-%H-%M}/symlink.txt")
        self.destination.put(f"{dated}/manifest.json", contents)
        self.destination.put(f"{dated}/manifest.checksum", hashlib.md5(contents).hexdigest().encode())
        return f"{dated}/manifest.json"

    def _write(self, rows: list[Row]) -> dict[str, object]:
        contents = self._parquet(rows) if self.extension == "parquet" else self._csv(rows)
        contents = gzip.compress(contents) if self.extension.endswith(".gz") else contents
        self.data_keys.append(self.destination.put(f"{self.folder}/data/{uuid.uuid4()}.{self.extension}", contents))
        return {"key": self.data_keys[-1], "size": len(contents), "MD5checksum": hashlib.md5(contents).hexdigest()}

    def _csv(self, rows: list[Row]) -> bytes:
        def cell(column: str, value: Any) -> object:
            if isinstance(value, datetime):
                return f"{value:%Y-%m-%dT%H:%M:%S}.000Z"
            if isinstance(value, bool):
                return str(value).lower()
            # Only a CSV report encodes its keys, as a form does: a space is `+`.
            return quote_plus(value, safe="/") if column == "Key" else value

        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerows([cell(column, row[column]) for column in self.columns] for row in rows)
        return text.getvalue().encode()

    def _parquet(self, rows: list[Row]) -> bytes:
        schema = pa.schema(PARQUET_COLUMNS[column] for column in self.columns)
        table = pa.table([[row[column] for row in rows] for column in self.columns], schema=schema)
        contents = io.BytesIO()
        pq.write_table(table, contents, compression="snappy", row_group_size=4)
        return contents.getvalue()
