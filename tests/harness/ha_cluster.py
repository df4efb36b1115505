"""Several coordinators and workers on one database, and the faults that the failover tests deal them."""

import itertools
import os
import select
import socket
import socketserver
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from harness.product import Daemon, Listening, coordinator, worker
from harness.servers import HOST, Database
from harness.waiting import wait_for

BUCKETS = 16


class Cluster(ExitStack):
    """Starts coordinators with `flags`, and workers. Leaving a `with` block kills them all."""

    def __init__(self, database_url: str, logs: Path, *flags: object) -> None:
        super().__init__()
        self._database_url, self._logs, self._flags = database_url, logs, flags
        self._numbers = itertools.count(1)

    def coordinator(self, *flags: object) -> Listening:
        return self.enter_context(coordinator(self._database_url, self._log("coordinator"), *self._flags, *flags))

    def pair(self) -> tuple[Listening, Listening]:
        """Two coordinators with half the buckets each. The first keeps the low ones, and so the first tables."""
        first, second = self.coordinator(), self.coordinator()
        wait_for_balance(first, second)
        return first, second

    def worker(self, *nodes: Listening | str, flags: Iterable[object] = ()) -> Daemon:
        """It has reached the first of `nodes` on return."""
        urls = ",".join(node if isinstance(node, str) else node.url for node in nodes)
        started = self.enter_context(worker(urls, self._log("worker"), *flags))
        started.wait_for_log("connected to a coordinator")
        return started

    def _log(self, kind: str) -> Path:
        return self._logs / f"{kind}-{next(self._numbers)}.log"


def wait_for_balance(*nodes: Listening) -> list[Any]:
    """Waits until just these nodes share all the buckets evenly, and returns the buckets."""
    node_ids = {node.node_id for node in nodes}

    def probe() -> list[Any] | None:
        buckets = nodes[0].cli.json("cluster", "status")["buckets"]
        shares = Counter(bucket.get("nodeId") for bucket in buckets)
        return buckets if set(shares) == node_ids and max(shares.values()) - min(shares.values()) <= 1 else None

    return wait_for(f"{node_ids} to share the buckets", probe, interval=0.1)


def table_id(database: Database, name: str) -> int:
    return database.sql("SELECT table_id FROM table_identifier WHERE table_name = %s", [name])[0][0]


def owner_of(database: Database, table: int) -> str:
    return database.sql("SELECT node_id FROM cluster_bucket WHERE bucket = %s", [table % BUCKETS])[0][0]


def insert_process(
    database: Database,
    process_id: int,
    table: int,
    status: str = "RUNNING",
    process_type: str = "CLEAN-ORPHAN-FILES",
    external_id: str = "",
) -> None:
    """By plain SQL, with only Amoro's columns."""
    database.sql(
        """INSERT INTO table_process (process_id, table_id, external_process_identifier, status, process_type,
               process_stage, execution_engine, retry_number)
           VALUES (%s, %s, %s, %s, %s, 'default', 'local', 0)""",
        [process_id, table, external_id, status, process_type],
    )


def freeze(daemon: Daemon) -> None:
    """Returns once every thread has stopped, which is some time after the signal."""
    daemon.freeze()
    os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED | os.WNOWAIT)


def story(process: Any) -> list[tuple[str, str | None]]:
    """Each attempt's worker and outcome."""
    return [(attempt["workerId"], attempt.get("outcome")) for attempt in process["attempts"]]


@contextmanager
def balancer(nodes: Iterable[Listening]) -> Iterator[str]:
    """The URL of a TCP balancer that gives each new connection to the next node, alive or not."""
    ports = itertools.cycle([int(node.address.rpartition(":")[2]) for node in nodes])

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError), socket.create_connection((HOST, next(ports))) as backend:
                other_end = {self.request: backend, backend: self.request}
                for end in other_end:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                while True:
                    for source in select.select(list(other_end), [], [])[0]:
                        if not (data := source.recv(65_536)):
                            return
                        other_end[source].sendall(data)

    with socketserver.ThreadingTCPServer((HOST, 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://{HOST}:{server.server_address[1]}"
        finally:
            server.shutdown()
