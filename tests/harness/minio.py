"""A real MinIO server, and a bucket on it or on any other S3 server."""

import signal
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any
from urllib.request import urlopen

import boto3
from botocore.config import Config

from harness.servers import HOST, Server

ACCESS_KEY, SECRET_KEY, REGION = "icesweep-test", "not-a-real-secret", "us-east-1"


@cache
def s3_client(endpoint: str, access_key: str = ACCESS_KEY, secret_key: str = SECRET_KEY) -> Any:
    config = Config(s3={"addressing_style": "path"}, request_checksum_calculation="when_required")
    return boto3.Session(access_key, secret_key, region_name=REGION).client("s3", endpoint_url=endpoint, config=config)


def property_flags(properties: dict[str, str]) -> list[str]:
    """For `catalog add`."""
    return [f"--property={name}={value}" for name, value in properties.items()]


class Bucket:
    """Creates a bucket with a name of its own."""

    def __init__(self, endpoint: str, access_key: str = ACCESS_KEY, secret_key: str = SECRET_KEY) -> None:
        self.endpoint, self.access_key, self.secret_key = endpoint, access_key, secret_key
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self.client = s3_client(endpoint, access_key, secret_key)
        self.client.create_bucket(Bucket=self.name)

    def properties(self, endpoint: str | None = None) -> dict[str, str]:
        """For PyIceberg and icesweep alike. Give a proxy's URL to go through that."""
        return {
            "s3.endpoint": endpoint or self.endpoint,
            "s3.access-key-id": self.access_key,
            "s3.secret-access-key": self.secret_key,
            "s3.region": REGION,
        }

    def variables(self, endpoint: str | None = None) -> dict[str, str]:
        """The same as environment variables."""
        return {
            "AWS_ENDPOINT_URL": endpoint or self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_REGION": REGION,
        }

    def key(self, location: str) -> str:
        """The key of a URL in this bucket. A key stays as it is."""
        return location.partition(f"://{self.name}/")[2] or location

    def put(self, location: str, contents: bytes = b"x" * 100) -> str:
        """Takes a key or a URL, and returns the key."""
        self.client.put_object(Bucket=self.name, Key=self.key(location), Body=contents)
        return self.key(location)

    def put_all(self, locations: Iterable[str]) -> set[str]:
        with ThreadPoolExecutor(4) as pool:
            return set(pool.map(self.put, locations))

    def get(self, location: str) -> bytes:
        return self.client.get_object(Bucket=self.name, Key=self.key(location))["Body"].read()

    def delete(self, location: str) -> None:
        self.client.delete_object(Bucket=self.name, Key=self.key(location))

    def objects(self, prefix: str = "") -> dict[str, Any]:
        """By key: Size, LastModified and ETag."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=self.key(prefix))
        return {entry["Key"]: entry for page in pages for entry in page.get("Contents", [])}

    def keys(self, prefix: str = "") -> set[str]:
        return set(self.objects(prefix))

    def __iter__(self) -> Iterator[str]:
        return iter(self.objects())


class Minio(Server):
    # A clean stop takes seconds, and the data is thrown away.
    stop_signal = signal.SIGKILL

    def __init__(self) -> None:
        super().__init__()
        # It needs no other user, and `nobody` may not be allowed into the folder that it is installed in.
        self.user = None
        self.url = f"http://{HOST}:{self.port}"

    def command(self) -> list[str]:
        login = [f"MINIO_ROOT_USER={ACCESS_KEY}", f"MINIO_ROOT_PASSWORD={SECRET_KEY}"]
        quiet = ["MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_SCANNER_SPEED=slowest"]
        server = ["minio", "server", "data", "--address", f"{HOST}:{self.port}", "--certs-dir", "certs", "--quiet"]
        return ["env", *login, *quiet, *server]

    def ping(self) -> None:
        urlopen(f"{self.url}/minio/health/cluster").close()

    def new_bucket(self) -> Bucket:
        return Bucket(self.url)
