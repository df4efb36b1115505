"""PostgreSQL, MariaDB and Redis, each on a free loopback port with its own temporary folder."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psycopg2
import pymysql

from harness.waiting import wait_for

HOST = "127.0.0.1"


def free_port() -> int:
    """Below the kernel's ephemeral range, so that no outgoing connection takes it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(12_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
                return port
            except OSError:
                continue


class Server:
    """Running inside a `with` block. `stop` and `start` restart it on the same port and data."""

    stop_signal = signal.SIGTERM

    def __init__(self) -> None:
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="icesweep-server-"))
        # Database servers refuse to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)

    def __enter__(self) -> Self:
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self) -> None:
        pass

    def command(self) -> list[str]:
        raise NotImplementedError

    def ping(self) -> None:
        socket.create_connection((HOST, self.port)).close()

    def start(self) -> None:
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command(), user=self.user, cwd=self.folder, stdout=log, stderr=log)
        wait_for(f"{type(self).__name__} to answer", self._answers)

    def stop(self) -> None:
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def run_tool(self, *command: str) -> None:
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, capture_output=True)

    def _answers(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError((self.folder / "log").read_text())
        try:
            self.ping()
            return True
        except (OSError, psycopg2.Error, pymysql.Error):
            return False


class DatabaseServer(Server):
    scheme: str
    login: str

    def connect(self, database: str | None) -> Any:
        raise NotImplementedError

    def ping(self) -> None:
        self.connect(None).close()

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.login}@{HOST}:{self.port}"

    def new_database(self) -> "Database":
        name = f"test_{uuid.uuid4().hex}"
        Database(self, None).sql(f"CREATE DATABASE {name}")
        return Database(self, name)


@dataclass
class Database:
    server: DatabaseServer
    name: str | None

    @property
    def url(self) -> str:
        return f"{self.server.url}/{self.name}"

    def sql(self, statement: str, parameters: Sequence[object] | None = None) -> list[tuple[Any, ...]]:
        with closing(self.server.connect(self.name)) as connection, connection.cursor() as cursor:
            cursor.execute(statement, parameters)
            return list(cursor.fetchall()) if cursor.description else []


class Postgres(DatabaseServer):
    scheme = "postgresql"
    login = "postgres"
    # The fast shutdown, which does not wait for clients.
    stop_signal = signal.SIGINT

    def tool(self, name: str) -> str:
        return str(max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}")))

    def prepare(self) -> None:
        self.run_tool(self.tool("initdb"), "-A", "trust", "-U", self.login, "-E", "UTF8", "--no-sync", "-D", "data")

    def command(self) -> list[str]:
        return [self.tool("postgres"), "-D", "data", "-h", HOST, "-p", str(self.port), "-k", "", "-N", "300", "-F"]

    def connect(self, database: str | None) -> Any:
        connection = psycopg2.connect(host=HOST, port=self.port, user=self.login, dbname=database or "postgres")
        connection.autocommit = True
        return connection


class MariaDb(DatabaseServer):
    scheme = "mysql"
    login = "root"

    def options(self) -> list[str]:
        return ["--no-defaults", f"--datadir={self.folder}/data", "--innodb-log-file-size=16M"]

    def prepare(self) -> None:
        self.run_tool("mariadb-install-db", *self.options(), "--auth-root-authentication-method=normal")

    def command(self) -> list[str]:
        address = [f"--bind-address={HOST}", f"--port={self.port}", f"--socket={self.folder}/socket"]
        tuning = ["--innodb-flush-log-at-trx-commit=2", "--max-connections=300", "--character-set-server=utf8mb4"]
        return ["/usr/sbin/mariadbd", *self.options(), *address, *tuning]

    def connect(self, database: str | None) -> Any:
        return pymysql.connect(host=HOST, port=self.port, user=self.login, database=database, autocommit=True)


class Redis(Server):
    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}"

    def command(self) -> list[str]:
        return ["redis-server", "--bind", HOST, "--port", str(self.port), "--save", ""]
