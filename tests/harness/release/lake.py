"""A lake that can be saved, and loaded on another machine.

Paths and their hashes are in the databases and in Iceberg's files, so a lake must come back under the same names. A
bucket can: its endpoint, like the SQL catalog's URI, reaches icesweep through variables and is never stored.
"""

import io
import json
import tarfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pyiceberg.table import Table

from harness.http_proxy import HttpProxy, Request, Response
from harness.minio import ACCESS_KEY, SECRET_KEY, Bucket, s3_client
from harness.s3_lake import S3Lake
from harness.s3_protocol import error, is_delete

CATALOG_VARIABLE = "ICESWEEP_SECRET_CATALOG_URI"


def refuse_deletes(request: Request) -> Response | None:
    """A rule for the proxy, which leaves a job's batch unsettled."""
    return error(403, "AccessDenied") if is_delete(request) else None


class FixedBucket(Bucket):
    """Always has the same name, so it needs a server of its own."""

    def __init__(self, endpoint: str) -> None:
        self.endpoint, self.access_key, self.secret_key = endpoint, ACCESS_KEY, SECRET_KEY
        self.name, self.url = "pinned", "s3://pinned"
        self.client = s3_client(endpoint)
        self.client.create_bucket(Bucket=self.name)

    def put_dated(self, location: str, contents: bytes, time: datetime) -> None:
        """Through the header with which MinIO's replication keeps an object's time."""

        def add_header(params: Any, **_: object) -> None:
            params["headers"]["x-minio-source-mtime"] = time.isoformat()

        self.client.meta.events.register("before-call.s3.PutObject", add_header)
        try:
            self.put(location, contents)
        finally:
            self.client.meta.events.unregister("before-call.s3.PutObject", add_header)


class PortableLake(S3Lake):
    bucket: FixedBucket

    def __init__(self, folder: Path, endpoint: str, proxy: HttpProxy) -> None:
        super().__init__(folder, FixedBucket(endpoint), proxy)

    def variables(self) -> dict[str, str]:
        return self.bucket.variables(self.proxy.url) | {CATALOG_VARIABLE: self.uri}

    def create_below(self, parent: str, name: str) -> str:
        """A filesystem table, apart from those of the SQL catalog. Returns its URL."""
        self.catalog.update_namespace_properties("db", updates={"location": f"{self.bucket.url}/{parent}"})
        try:
            return self.create_in_folder(name)
        finally:
            self.catalog.update_namespace_properties("db", removals={"location"})

    def table(self, name: str) -> Table:
        """By icesweep's name for it: `lake.…`, `files.…` or a URL."""
        catalog, _, rest = name.partition(".")
        if catalog == "lake":
            return self.catalog.load_table(rest)
        return self.load_folder(f"{self.bucket.url}/{name.replace('.', '/')}" if catalog == "files" else name)

    def save(self, folder: Path) -> None:
        """The archive keeps each object's time to the millisecond, since a saved plan holds only for that time."""
        heads = {
            ".".join(name): self.catalog.load_table(name).metadata_location for name in self.catalog.list_tables("db")
        }
        (folder / "catalog.json").write_text(json.dumps(heads, indent=1, sort_keys=True) + "\n")
        with tarfile.open(folder / "bucket.tar.xz", "w:xz", format=tarfile.PAX_FORMAT) as archive:
            for key, entry in sorted(self.bucket.objects().items()):
                member = tarfile.TarInfo(key)
                member.size, member.mtime = entry["Size"], entry["LastModified"].timestamp()
                archive.addfile(member, io.BytesIO(self.bucket.get(key)))

    def fill_from(self, folder: Path) -> None:
        with tarfile.open(folder / "bucket.tar.xz") as archive:
            for member in archive:
                contents = archive.extractfile(member)
                assert contents
                self.bucket.put_dated(member.name, contents.read(), datetime.fromtimestamp(member.mtime, UTC))
        for name, head in json.loads((folder / "catalog.json").read_text()).items():
            self.catalog.register_table(name, head)
