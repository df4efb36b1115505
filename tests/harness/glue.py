"""moto's emulation of AWS Glue, and a proxy rule for what it leaves out: signatures, `VersionId` and pages."""

import json
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.request import urlopen

from botocore.validate import validate_parameters
from pyiceberg.catalog.glue import GlueCatalog

from harness.http_proxy import HttpProxy, Request, Response
from harness.minio import property_flags
from harness.served_lake import ServedLake
from harness.servers import HOST, Server
from harness.sigv4 import is_signed

ACCESS_KEY, SECRET_KEY, REGION = "glue-test", "not-a-real-glue-secret", "eu-west-1"
LOGIN = {"glue.access-key-id": ACCESS_KEY, "glue.secret-access-key": SECRET_KEY, "glue.region": REGION}
LISTS = {"GetDatabases": "DatabaseList", "GetTables": "TableList"}
PAGE_SIZE = 2


def operation(request: Request) -> str:
    return request.headers["x-amz-target"].removeprefix("AWSGlue.")


def glue_response(value: object, status: int = 200) -> Response:
    return Response(status, json.dumps(value).encode(), {"content-type": "application/x-amz-json-1.1"})


def glue_error(kind: str, status: int = 400) -> Response:
    return glue_response({"__type": kind, "Message": "injected"}, status)


class Moto(Server):
    stop_signal = signal.SIGKILL

    def __init__(self) -> None:
        super().__init__()
        self.user = None
        self.url = f"http://{HOST}:{self.port}"

    def command(self) -> list[str]:
        return ["moto_server", "-H", HOST, "-p", str(self.port)]

    @contextmanager
    def lake(self, warehouse: str, storage: dict[str, str] | None = None) -> Iterator[ServedLake]:
        """A new, empty catalog. Faults go in the lake's proxy; `StrictGlue` stands behind that."""
        urlopen(f"{self.url}/moto-api/reset", data=b"").close()
        properties: dict[str, Any] = {**LOGIN, "glue.endpoint": self.url, **(storage or {})}
        catalog = GlueCatalog("lake", warehouse=warehouse, **properties)
        with HttpProxy(self.url, record=False) as strict, HttpProxy(strict.url) as proxy:
            strict.rule = StrictGlue(strict, catalog.glue)
            flags = property_flags({"glue.endpoint": proxy.url, **(storage or {})})
            yield ServedLake(catalog, proxy, "--type=glue", *flags)


class StrictGlue:
    """Also fails the test on a request that does not fit botocore's model of the API."""

    def __init__(self, proxy: HttpProxy, client: Any) -> None:
        self.proxy, self.client = proxy, client
        self._updating = threading.Lock()

    def __call__(self, request: Request) -> Response | None:
        if not is_signed(request, ACCESS_KEY, SECRET_KEY, REGION, "glue"):
            return glue_error("InvalidSignatureException")
        name, body = operation(request), json.loads(request.body)
        validate_parameters(body, self.client.meta.service_model.operation_model(name).input_shape)
        if name == "UpdateTable":
            return self._update(request, body)
        return self._page(request, LISTS[name], int(body.get("NextToken", 0))) if name in LISTS else None

    def _update(self, request: Request, body: Any) -> Response:
        with self._updating:
            table = self.client.get_table(DatabaseName=body["DatabaseName"], Name=body["TableInput"]["Name"])["Table"]
            if body.get("VersionId", table["VersionId"]) != table["VersionId"]:
                return glue_error("ConcurrentModificationException")
            return self.proxy.forward(request)

    def _page(self, request: Request, field: str, start: int) -> Response:
        whole = self.proxy.forward(request)
        if whole.status != 200:
            return whole
        entries, end = json.loads(whole.body)[field], start + PAGE_SIZE
        return glue_response({field: entries[start:end]} | ({"NextToken": str(end)} if end < len(entries) else {}))
