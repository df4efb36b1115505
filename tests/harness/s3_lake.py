"""Tables that PyIceberg writes to a bucket, which icesweep reaches through a proxy."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable, Table

from harness.http_proxy import HttpProxy
from harness.minio import Bucket, property_flags
from harness.product import Cli
from harness.tables import SCHEMA, read_snapshots, rows

# An object cannot be made to look old, so a sweep takes these settings to find any orphan.
ANY_AGE = {"clean-orphan-file.min-existing-time-minutes": "0", "safety.min-orphan-age": "0"}


def set_flags(settings: Mapping[str, str]) -> list[str]:
    return [f"--set={name}={value}" for name, value in settings.items()]


class S3Lake:
    """A PyIceberg SQL catalog named `lake` with the namespace `db`. PyIceberg itself goes past the proxy."""

    def __init__(self, folder: Path, bucket: Bucket, proxy: HttpProxy) -> None:
        self.bucket, self.proxy = bucket, proxy
        self.warehouse = f"{bucket.url}/warehouse"
        self.uri = f"sqlite:///{folder}/catalog.db"
        self.catalog = SqlCatalog("lake", uri=self.uri, warehouse=self.warehouse, **bucket.properties())
        self.catalog.create_namespace("db")

    def flags(self, properties: Mapping[str, str] = {}) -> list[str]:
        """For `catalog add`."""
        return property_flags(self.bucket.properties(self.proxy.url) | dict(properties))

    def register(self, cli: Cli, properties: Mapping[str, str] = {}) -> None:
        """The proxy then forgets the requests so far."""
        cli("catalog", "add", "lake", "--type", "sql", "--uri", self.uri, *self.flags(properties))
        self.proxy.requests.clear()

    def create(self, name: str = "t", properties: Mapping[str, str] = {}, location: str | None = None) -> Table:
        """Three snapshots: an append, and the delete and append of an overwrite."""
        table = self.catalog.create_table(f"db.{name}", SCHEMA, location=location, properties=dict(properties))
        table.append(rows(range(10)))
        table.overwrite(rows(range(10, 20)))
        return table

    def create_in_folder(self, name: str = "t") -> str:
        """The same as a filesystem (Hadoop) table. Returns its URL."""
        table = self.create(name)
        self.bucket.put(f"{table.location()}/metadata/v1.metadata.json", self.bucket.get(table.metadata_location))
        self.bucket.put(f"{table.location()}/metadata/version-hint.text", b"1")
        self.bucket.delete(table.metadata_location)
        self.catalog.drop_table(table.name())
        return table.location()

    def load(self, metadata_file: str) -> Table:
        return StaticTable.from_metadata(metadata_file, self.bucket.properties())

    def load_folder(self, folder: str) -> Table:
        """The version that the hint names."""
        version = int(self.bucket.get(f"{folder}/metadata/version-hint.text"))
        return self.load(f"{folder}/metadata/v{version}.metadata.json")

    def plant(self, table: Table, *names: str) -> set[str]:
        """Writes objects of 100 bytes below `data/` that nothing names. Returns their keys."""
        return self.bucket.put_all(f"{table.location()}/data/{name}" for name in names)

    def needed_keys(self, table: Table) -> set[str]:
        """What the table's version names, worked out without the product."""
        files = [table.metadata_location, *(entry.metadata_file for entry in table.metadata.metadata_log)]
        for snapshot in table.snapshots():
            files.append(snapshot.manifest_list)
            for manifest in snapshot.manifests(table.io):
                files.append(manifest.manifest_path)
                files += [entry.data_file.file_path for entry in manifest.fetch_manifest_entry(table.io)]
        return set(map(self.bucket.key, files))

    @contextmanager
    def removing(self, keys: set[str], table: Table) -> Iterator[None]:
        """Fails unless just these objects go, no other comes or changes, and every snapshot reads as before."""
        before, snapshots = self.bucket.objects(), read_snapshots(table)
        assert keys <= before.keys()
        yield
        self._assert_holds({key: entry for key, entry in before.items() if key not in keys})
        assert read_snapshots(table) == snapshots

    @contextmanager
    def untouched(self) -> Iterator[None]:
        before = self.bucket.objects()
        yield
        self._assert_holds(before)

    def _assert_holds(self, expected: dict[str, Any]) -> None:
        found = self.bucket.objects()
        wrong = sorted(key for key in found | expected if found.get(key) != expected.get(key))
        assert not wrong, f"wrongly there, gone or changed: {wrong}"

    def recorded(self, cli: Cli, process: Any) -> dict[str, str]:
        """The state of each file in a process's journal, by key."""
        return {self.bucket.key(file["path"]): file["state"] for file in cli.files(process["processId"])}
