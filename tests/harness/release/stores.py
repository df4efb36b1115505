"""The three places in which icesweep keeps its record: how each is served, dumped and loaded."""

import json
import re
import sqlite3
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from harness.product import Cli, Listening, coordinator, worker
from harness.servers import HOST, Database, Postgres

STORES = ["data-dir", "postgres", "mariadb"]
# A recording only gets older, and its history and plans must outlast it.
FLAGS = ["--history-retention=36500d", "--lease-ttl=3s", "--retry-backoff=10ms"]


class DataDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def serving(self, logs: Path, variables: Mapping[str, str]) -> Iterator[Cli]:
        """Leaving the block kills the server."""
        cli = Cli("--data-dir", self.path)
        with Listening(cli.command("serve", *FLAGS), logs / "serve.log", variables):
            yield cli

    def save(self, folder: Path) -> None:
        with closing(sqlite3.connect(self.path / "icesweep.db")) as database:
            (folder / "dump.sql").write_text("\n".join(["PRAGMA journal_mode=WAL;", *database.iterdump(), ""]))
        others = [file for file in self.path.rglob("*") if file.is_file() and not file.name.startswith("icesweep.db")]
        texts = {str(file.relative_to(self.path)): file.read_text() for file in others}
        (folder / "files.json").write_text(json.dumps(texts, indent=1, sort_keys=True) + "\n")

    def fill_from(self, folder: Path) -> None:
        for name, text in json.loads((folder / "files.json").read_text()).items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)
        with closing(sqlite3.connect(self.path / "icesweep.db")) as database:
            database.executescript((folder / "dump.sql").read_text())


class ServerDatabase:
    def __init__(self, database: Database) -> None:
        self.database = database

    @contextmanager
    def serving(self, logs: Path, variables: Mapping[str, str]) -> Iterator[Cli]:
        """Leaving the block kills the coordinator and its worker."""
        with (
            coordinator(self.database.url, logs / "coordinator.log", *FLAGS) as node,
            worker(node.url, logs / "worker.log", env=variables),
        ):
            yield node.cli

    def save(self, folder: Path) -> None:
        text = self._client(
            ["pg_dump", "--no-owner", "--inserts"], ["mariadb-dump", "--hex-blob", "--skip-extended-insert"]
        )
        # Comments name the host, and only recent clients know the lines that restrict their commands.
        text = re.sub(r"^(--.*|\\(un)?restrict .*|/\*M!999999.*|)\n", "", text, flags=re.MULTILINE)
        (folder / "dump.sql").write_text(text)

    def fill_from(self, folder: Path) -> None:
        self._client(["psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1"], ["mariadb"], (folder / "dump.sql").read_text())

    def _client(self, for_postgres: list[str], for_mariadb: list[str], script: str = "") -> str:
        server = self.database.server
        if isinstance(server, Postgres):
            command = [server.tool(for_postgres[0]), *for_postgres[1:], self.database.url]
        else:
            login = ["--no-defaults", f"--host={HOST}", f"--port={server.port}", f"--user={server.login}"]
            command = [for_mariadb[0], *login, *for_mariadb[1:], str(self.database.name)]
        return subprocess.run(command, input=script, stdout=subprocess.PIPE, text=True, check=True).stdout


Store = DataDirectory | ServerDatabase
