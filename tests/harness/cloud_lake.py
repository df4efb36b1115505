"""Tables that PyIceberg writes to an Azure container or a GCS bucket, which icesweep reaches through a proxy."""

import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable, Table

from harness.azurite import Container
from harness.gcs import GcsBucket
from harness.http_proxy import HttpProxy
from harness.minio import property_flags
from harness.product import Cli
from harness.tables import SCHEMA, rows

# An object cannot be made to look old.
ANY_AGE = {"clean-orphan-file.min-existing-time-minutes": "0", "safety.min-orphan-age": "0"}
ORPHAN = b"x" * 100


class CloudLake:
    """A SQL catalog named `lake`, whose table `db.t` is in the store's folder `db/t`."""

    def __init__(
        self, store: Container | GcsBucket, proxy: HttpProxy, folder: Path, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        self.store, self.proxy = store, proxy
        self.properties = store.properties(proxy.url)
        # Whatever a test leaves unset, the client reaches only this folder and the proxy.
        monkeypatch.setenv("HOME", str(folder))
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setenv("IDENTITY_ENDPOINT", f"{proxy.url}/identity")
        monkeypatch.setenv("AZURE_AUTHORITY_HOST", f"{proxy.url}/authority")
        for name in ["GCE_METADATA_HOST", "GCE_METADATA_IP"]:
            monkeypatch.setenv(name, proxy.url.removeprefix("http://"))
        self.uri = f"sqlite:///{folder}/catalog.db"
        self.catalog = SqlCatalog("lake", uri=self.uri, **store.writer_properties)
        self.catalog.create_namespace("db")

    def register(self, cli: Cli, properties: Mapping[str, str] | None = None, env: Mapping[str, str] = {}) -> None:
        flags = property_flags(ANY_AGE | dict(properties or self.properties))
        cli("catalog", "add", "lake", "--type", "sql", "--uri", self.uri, *flags, env=env)

    def register_filesystem(self, cli: Cli) -> None:
        flags = property_flags(ANY_AGE | self.properties)
        cli("catalog", "add", "lake", "--type", "filesystem", "--warehouse", self.store.url, *flags)

    def create(self, location: str | None = None) -> Table:
        """Three snapshots: an append, and the delete and append of an overwrite."""
        table = self.catalog.create_table("db.t", SCHEMA, location=location or f"{self.store.url}/db/t")
        table.append(rows(range(10)))
        table.overwrite(rows(range(10, 20)))
        return table

    def create_in_folder(self) -> Table:
        """The same as a filesystem (Hadoop) table."""
        head = self.key(self.create().metadata_location)
        self.catalog.drop_table("db.t")
        self.store.put("db/t/metadata/v1.metadata.json", self.store.get(head))
        self.store.put("db/t/metadata/version-hint.text", b"1")
        self.store.delete(head)
        return self.load_version(1)

    def load_version(self, version: int) -> Table:
        file = f"{self.store.url}/db/t/metadata/v{version}.metadata.json"
        return StaticTable.from_metadata(file, self.store.writer_properties)

    @staticmethod
    def key(location: str) -> str:
        return location.split("/", 3)[3]

    def plant(self, names: Iterable[str] = ("orphan.parquet",), folder: str = "db/t/data") -> set[str]:
        """Writes objects that nothing names, and returns their keys once a sweep can tell that they are not new."""
        keys = {f"{folder}/{name}" for name in names}
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: self.store.put(key, ORPHAN), keys))
        # Azure's times are whole seconds.
        time.sleep(1 - time.time() % 1)
        return keys

    @contextmanager
    def removing(self, keys: Iterable[str] = ()) -> Iterator[None]:
        """Fails unless exactly these objects go, and none comes."""
        before, expected = self.store.names(), set(keys)
        assert expected <= before
        yield
        unexpected = self.store.names() ^ (before - expected)
        assert not unexpected, f"wrongly there, or wrongly gone: {sorted(unexpected)}"
