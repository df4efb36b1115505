"""A real Hive 2.3 metastore, from the jars that PySpark ships, tables in it, and a proxy in front of it."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Any, Self

import pyspark
from hive_metastore import ThriftHiveMetastore
from hive_metastore.ttypes import (
    LockComponent,
    LockLevel,
    LockRequest,
    LockState,
    LockType,
    MetaException,
    ShowLocksRequest,
    UnlockRequest,
)
from pyiceberg.catalog.hive import HiveCatalog
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.Thrift import TMessageType, TType
from thrift.transport.TTransport import TMemoryBuffer, TTransportBase

from harness.product import Cli
from harness.servers import HOST, Server
from harness.tables import Lake


class Metastore(Server):
    """Keeps its data in memory, so it comes back empty from a restart."""

    def __init__(self) -> None:
        super().__init__()
        # It needs no other user, and `nobody` may not be allowed into the folder that the jars are in.
        self.user = None
        self.uri = f"thrift://{HOST}:{self.port}"

    def command(self) -> list[str]:
        settings = {
            "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
            "datanucleus.schema.autoCreateAll": "true",
            "hive.metastore.schema.verification": "false",
            "hive.metastore.warehouse.dir": f"file://{self.folder}/warehouse",
        }
        return [
            *["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"],
            *["-cp", f"{Path(pyspark.__file__).parent}/jars/*"],
            *[f"-D{name}={value}" for name, value in settings.items()],
            *[str(Path(__file__).with_name("hive_metastore.java")), HOST, str(self.port)],
        ]


class HiveLake(Lake):
    """Empties the metastore, and gives it the database `db`. Its files are local, so `Lake`'s methods all work."""

    def __init__(self, metastore: Metastore, folder: Path) -> None:
        self.warehouse = folder / "warehouse"
        self.warehouse.mkdir(parents=True)
        self.uri = metastore.uri
        self.catalog: Any = HiveCatalog("lake", uri=self.uri, **{"hive.hive2-compatible": "true"})
        for lock in self.locks():
            self.call("unlock", UnlockRequest(lock.lockid))
        for database in set(self.call("get_all_databases")) - {"default"}:
            self.call("drop_database", database, False, True)
        self.create_database("db")

    def register(self, cli: Cli, *flags: object, uri: str | None = None) -> None:
        cli("catalog", "add", "lake", "--type", "hive", "--uri", uri or self.uri, *flags)

    def create_database(self, name: str) -> None:
        self.catalog.create_namespace(name, {"location": f"file://{self.warehouse}/{name}"})

    def call(self, method: str, *arguments: object) -> Any:
        """One call of the Thrift API."""
        with self.catalog._client as client:
            return getattr(client, method)(*arguments)

    def record(self, name: str = "t") -> Any:
        """What the metastore holds about a table."""
        return self.call("get_table", "db", name)

    def set_parameters(self, parameters: Mapping[str, str], name: str = "t") -> None:
        """Changes the record behind Iceberg's back, and takes no lock."""
        record = self.record(name)
        record.parameters |= parameters
        self.call("alter_table", "db", name, record)

    def locks(self) -> list[Any]:
        """Those held, and those waited for."""
        return self.call("show_locks", ShowLocksRequest()).locks

    @contextmanager
    def locked(self, name: str = "t") -> Iterator[int]:
        """Holds a table's lock as a writer in mid-commit does. Gives the lock's id."""
        component = LockComponent(LockType.EXCLUSIVE, LockLevel.TABLE, "db", name)
        lock = self.call("lock", LockRequest([component], user="writer", hostname=socket.gethostname()))
        try:
            assert lock.state == LockState.ACQUIRED
            yield lock.lockid
        finally:
            self.call("unlock", UnlockRequest(lock.lockid))


@dataclass
class Call:
    method: str
    arguments: Any
    # Sends the call to the metastore, and returns its reply.
    forward: Callable[[], bytes]
    sequence: int

    def refuse(self, message: str) -> bytes:
        """The reply of a metastore that throws a MetaException."""
        result = getattr(ThriftHiveMetastore, f"{self.method}_result")()
        slot = next(spec[2] for spec in result.thrift_spec if spec and spec[0] and spec[3][0] is MetaException)
        setattr(result, slot, MetaException(message))
        protocol = TBinaryProtocol(TMemoryBuffer())
        protocol.writeMessageBegin(self.method, TMessageType.REPLY, self.sequence)
        result.write(protocol)
        return protocol.trans.getvalue()


class MetastoreProxy(ThreadingTCPServer):
    """Records calls and passes them on unchanged, inside a `with` block.

    Its `rule` may return a reply of its own, or raise ConnectionError to hang up.
    """

    daemon_threads = True

    def __init__(self, metastore: Metastore) -> None:
        super().__init__((HOST, 0), _Relay)
        self.upstream = (HOST, metastore.port)
        self.uri = f"thrift://{HOST}:{self.server_address[1]}"
        self.calls: list[Call] = []
        self.rule: Callable[[Call], bytes | None] = lambda _: None

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def methods(self) -> list[str]:
        return [call.method for call in self.calls]


class _Message(TTransportBase):
    """Reads one message. The protocol has no frames, so only parsing finds its end."""

    def __init__(self, stream: BufferedIOBase) -> None:
        self._stream, self.raw = stream, b""

    def read(self, size: int) -> bytes:
        if not (chunk := self._stream.read(size)):
            raise ConnectionError
        self.raw += chunk
        return chunk


class _Relay(StreamRequestHandler):
    server: MetastoreProxy

    def handle(self) -> None:
        with suppress(ConnectionError), socket.create_connection(self.server.upstream) as upstream:
            while True:
                call = self.read_call(upstream)
                self.server.calls.append(call)
                self.wfile.write(self.server.rule(call) or call.forward())

    def read_call(self, upstream: socket.socket) -> Call:
        request = TBinaryProtocol(_Message(self.rfile))
        method, _, sequence = request.readMessageBegin()
        arguments = getattr(ThriftHiveMetastore, f"{method}_args")()
        arguments.read(request)

        def forward() -> bytes:
            upstream.sendall(request.trans.raw)
            with upstream.makefile("rb") as stream:
                reply = TBinaryProtocol(_Message(stream))
                reply.readMessageBegin()
                reply.skip(TType.STRUCT)
            return reply.trans.raw

        return Call(method, arguments, forward, sequence)
