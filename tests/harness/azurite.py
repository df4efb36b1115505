"""Azurite, Microsoft's emulator of Azure Blob Storage, and a container on it."""

import base64
import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

from adlfs import AzureBlobFileSystem
from azure.storage.blob import ContainerClient, generate_container_sas
from pyiceberg.io.fsspec import FsspecFileIO

from harness.http_proxy import Request
from harness.servers import HOST, Server

ACCOUNT = "icesweeptest"
KEY = base64.b64encode(b"not a real key, only the emulator's").decode()
DFS_HOST, BLOB_HOST = f"{ACCOUNT}.dfs.core.windows.net", f"{ACCOUNT}.blob.core.windows.net"


class Azurite(Server):
    def __init__(self) -> None:
        super().__init__()
        # It needs no other user, and `nobody` may not be allowed into the folder that it is installed in.
        self.user = None
        self.url = f"http://{HOST}:{self.port}"

    def command(self) -> list[str]:
        address = ["--blobHost", HOST, "--blobPort", str(self.port)]
        # The Python SDK may ask for a newer version of the API than Azurite knows.
        options = ["--disableTelemetry", "--inMemoryPersistence", "--silent", "--skipApiVersionCheck"]
        return ["env", f"AZURITE_ACCOUNTS={ACCOUNT}:{KEY}", "azurite-blob", *address, *options]


def endpoint(server: str) -> str:
    return f"{server}/{ACCOUNT}"


def connection_string(server: str, credential: str = f"AccountKey={KEY}") -> str:
    return f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};{credential};BlobEndpoint={endpoint(server)};"


class _FileSystem(AzureBlobFileSystem):
    protocol = ("abfs", "abfss", "wasb", "wasbs")


class AnySchemeFileIO(FsspecFileIO):
    """PyIceberg's own knows no `wasb` or `wasbs`."""

    def _get_fs(self, scheme: str, hostname: str | None = None) -> Any:
        # Its cache of listings would hide what icesweep does.
        return _FileSystem(connection_string=self.properties["adls.connection-string"], use_listings_cache=False)


class Container:
    """Creates a container with a name of its own. A `server` is the URL of Azurite, or of a proxy in front of it."""

    batch_size = 256
    secret_property, secret = "adls.account-key", KEY

    def __init__(self, server: str) -> None:
        self.server, self.name = server, f"test-{uuid.uuid4().hex[:12]}"
        self.url = f"abfss://{self.name}@{DFS_HOST}"
        self.writer_properties = {
            "adls.connection-string": connection_string(server),
            "py-io-impl": f"{__name__}.AnySchemeFileIO",
        }
        self.client = ContainerClient.from_connection_string(connection_string(server), self.name)
        self.client.create_container()

    def properties(self, server: str) -> dict[str, str]:
        return {"adls.endpoint": endpoint(server), "adls.account-name": ACCOUNT, "adls.account-key": KEY}

    def sas(self, permissions: str = "rwdl", hours: float = 1) -> str:
        expiry = datetime.now(UTC) + timedelta(hours=hours)
        return generate_container_sas(ACCOUNT, self.name, KEY, permission=permissions, expiry=expiry)

    def authorize(self, request: Request) -> None:
        """Lets in a request that a proxy has changed, or whose token Azurite cannot check, by giving it a SAS."""
        del request.headers["authorization"]
        request.target += f"{'&' if '?' in request.target else '?'}{self.sas()}"

    def put(self, key: str, contents: bytes) -> None:
        self.client.upload_blob(key, contents, overwrite=True)

    def get(self, key: str) -> bytes:
        return self.client.download_blob(key).readall()

    def delete(self, key: str) -> None:
        self.client.delete_blob(key)

    def names(self) -> set[str]:
        return {blob.name for blob in self.client.list_blobs()}

    def drop(self) -> None:
        self.client.delete_container()
