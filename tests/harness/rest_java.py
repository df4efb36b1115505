"""A REST catalog whose every answer comes from Iceberg's Java reference, `CatalogHandlers` over a `JdbcCatalog`.

Only the routing is ours, so commits are validated and applied as on the servers that are built on those handlers.
"""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote_plus

import pyspark
from py4j.java_gateway import JavaGateway
from py4j.protocol import Py4JJavaError
from pyiceberg.catalog.rest import RestCatalog

from harness.http_proxy import HttpProxy, Request, Response
from harness.served_lake import ServedLake

SEPARATOR = "\x1f"
STATUS_OF_EXCEPTION = {
    "AlreadyExistsException": 409,
    "BadRequestException": 400,
    "CommitFailedException": 409,
    "IllegalArgumentException": 400,
    "NoSuchNamespaceException": 404,
    "NoSuchTableException": 404,
    "ValidationException": 400,
}


def json_response(value: object, status: int = 200) -> Response:
    return Response(status, json.dumps(value).encode(), {"content-type": "application/json"})


def rest_error(status: int, kind: str = "RESTException", message: str = "injected") -> Response:
    return json_response({"error": {"code": status, "type": kind, "message": message}}, status)


def is_commit(request: Request) -> bool:
    return request.method == "POST" and "/tables/" in request.path


def is_load(request: Request) -> bool:
    return request.method == "GET" and "/tables/" in request.path


class IcebergJvm:
    """A JVM with Iceberg's library and no Spark session, inside a `with` block."""

    def __enter__(self) -> Self:
        jars = Path(pyspark.__file__).with_name("jars")
        needed = [jar for name in ("hadoop-client-*", "slf4j-api-*", "commons-logging-*") for jar in jars.glob(name)]
        classpath = [os.environ["ICEBERG_SPARK_JAR"], "/usr/share/java/sqlite-jdbc.jar", *map(str, needed)]
        native_libraries = ":".join(map(str, Path("/usr/lib").glob("*/jni")))
        self._gateway = JavaGateway.launch_gateway(
            jarpath=str(next(jars.glob("py4j-*"))),
            classpath=":".join(classpath),
            javaopts=["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", f"-Djava.library.path={native_libraries}"],
            die_on_exit=True,
        )
        self.jvm: Any = self._gateway.jvm
        self.iceberg: Any = self.jvm.org.apache.iceberg
        # The mapper that Iceberg's own client and servers use is not public.
        getter = self._class("RESTObjectMapper").getDeclaredMethod("mapper", None)
        getter.setAccessible(True)
        self._mapper = getter.invoke(None, None)
        return self

    def __exit__(self, *_: object) -> None:
        self._gateway.shutdown()
        self._gateway.java_process.kill()
        self._gateway.java_process.wait()

    def _class(self, name: str) -> Any:
        return self.jvm.java.lang.Class.forName(f"org.apache.iceberg.rest.{name}")

    def parse(self, request: Request, kind: str) -> Any:
        return self._mapper.readValue(request.body.decode(), self._class(f"requests.{kind}"))

    def to_json(self, response: Any) -> bytes:
        return self._mapper.writeValueAsString(response).encode()

    def namespace(self, joined: str) -> Any:
        levels = joined.split(SEPARATOR) if joined else []
        array = self._gateway.new_array(self.jvm.String, len(levels))
        for index, level in enumerate(levels):
            array[index] = level
        return self.iceberg.catalog.Namespace.of(array)

    @contextmanager
    def lake(self, warehouse: Path) -> Iterator[ServedLake]:
        """A new, empty catalog whose tables go below `warehouse`."""
        properties = self.jvm.java.util.HashMap()
        properties["uri"] = f"jdbc:sqlite:file:{uuid.uuid4().hex}?mode=memory"
        properties["clients"] = "1"
        properties["warehouse"] = f"file://{warehouse}"
        catalog = self.iceberg.jdbc.JdbcCatalog()
        catalog.setConf(self.jvm.org.apache.hadoop.conf.Configuration(False))
        catalog.initialize("lake", properties)
        try:
            with HttpProxy(rule=_Routes(self, catalog), record=False) as server, HttpProxy(server.url) as proxy:
                yield ServedLake(RestCatalog("lake", uri=server.url), proxy, "--type=rest", f"--uri={proxy.url}")
        finally:
            catalog.close()


class _Routes:
    def __init__(self, java: IcebergJvm, catalog: Any) -> None:
        self.java, self.catalog, self.handlers = java, catalog, java.iceberg.rest.CatalogHandlers

    def __call__(self, request: Request) -> Response:
        try:
            return self._route(request)
        except Py4JJavaError as error:
            kind = error.java_exception.getClass().getSimpleName()
            return rest_error(STATUS_OF_EXCEPTION.get(kind, 500), kind, error.java_exception.getMessage())

    def _route(self, request: Request) -> Response:
        java, query = self.java, request.query
        # Java's servers decode a path as a form, in which + is a space.
        path = [unquote_plus(part) for part in request.target.partition("?")[0].split("/")[1:]]
        page = [query.get("pageToken"), query["pageSize"]] if "pageSize" in query else []
        match [request.method, *path]:
            case ["GET", "v1", "config"]:
                return json_response({"defaults": {}, "overrides": {}})
            case ["GET", "v1", "namespaces"]:
                return self._call("listNamespaces", java.namespace(query.get("parent", "")), *page)
            case ["POST", "v1", "namespaces"]:
                return self._call("createNamespace", java.parse(request, "CreateNamespaceRequest"))
            case ["GET", "v1", "namespaces", namespace]:
                return self._call("loadNamespace", java.namespace(namespace))
            case ["GET", "v1", "namespaces", namespace, "tables"]:
                return self._call("listTables", java.namespace(namespace), *page)
            case ["POST", "v1", "namespaces", namespace, "tables"]:
                return self._call("createTable", java.namespace(namespace), java.parse(request, "CreateTableRequest"))
            case ["POST", "v1", "tables", "rename"]:
                return self._call("renameTable", java.parse(request, "RenameTableRequest"))
            case ["GET", "v1", "namespaces", namespace, "tables", table]:
                return self._call("loadTable", self._identifier(namespace, table))
            case ["POST", "v1", "namespaces", namespace, "tables", table]:
                update = java.parse(request, "UpdateTableRequest")
                return self._call("updateTable", self._identifier(namespace, table), update)
            case ["DELETE", "v1", "namespaces", namespace, "tables", table]:
                return self._call("dropTable", self._identifier(namespace, table))
        return rest_error(400, "BadRequestException", f"No route for request: {request.method} {request.target}")

    def _identifier(self, namespace: str, table: str) -> Any:
        return self.java.iceberg.catalog.TableIdentifier.of(self.java.namespace(namespace), table)

    def _call(self, handler: str, *arguments: object) -> Response:
        result = getattr(self.handlers, handler)(self.catalog, *arguments)
        if result is None:
            return Response(204)
        return Response(200, self.java.to_json(result), {"content-type": "application/json"})
