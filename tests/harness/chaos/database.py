"""The test's own view of the process database: audit triggers, the server's activity, and restarts."""

import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from harness.servers import DatabaseServer, Postgres
from harness.waiting import wait_for

# For each table, what fills the columns of a Write.
AUDITED = {
    "table_process": "NEW.table_id, NEW.process_id, NULL, NEW.status",
    "process_attempt": "NULL, NEW.process_id, NEW.attempt, NEW.outcome",
    "table_lock": "NEW.table_id, NEW.process_id, NEW.attempt, NEW.worker_id",
    "journal_batch": "NEW.table_id, NEW.process_id, NEW.attempt, NEW.state",
    "process_task": "NEW.table_id, NEW.process_id, NEW.claim, NEW.state",
    "cluster_bucket": "NEW.bucket, NULL, NEW.epoch, NEW.node_id",
    "errand": "NULL, NEW.errand_id, NEW.attempt, NULL",
}


class Write(NamedTuple):
    """A committed write. Writes that one row lock orders, such as those of one table, are in their true order."""

    target: str
    is_insert: bool
    # The table id, or the bucket.
    place: int
    process_id: int
    # The attempt, a task's claim, or the epoch. A task's journal batch has minus its claim.
    number: int
    state: str | None


class ProcessDatabase:
    def __init__(self, server: DatabaseServer) -> None:
        self.server, self._database = server, server.new_database()
        self._is_postgres = isinstance(server, Postgres)
        self._connection: Any = None
        self._in_use = threading.Lock()
        # Held by a restart, and by whatever a restart would spoil.
        self.steady = threading.Lock()

    def url_for_new_user(self, user: str) -> str:
        """Each coordinator logs in under its own name, which tells its sessions from the others'."""
        if self._is_postgres:
            self.sql(f"CREATE USER {user} SUPERUSER")
        else:
            self.sql(f"CREATE USER {user}@localhost")
            self.sql(f"GRANT ALL ON *.* TO {user}@localhost")
        return self._database.url.replace(f"//{self.server.login}@", f"//{user}@")

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        """Waits while the server restarts."""
        with self._in_use:
            self._connection = self._connection or self.server.connect(self._database.name)
            with self._connection.cursor() as cursor:
                cursor.execute(statement)
                return list(cursor.fetchall()) if cursor.description else []

    def restart(self, crash: bool) -> None:
        with self.steady, self._in_use:
            self._connection = None
            if crash:
                # SIGQUIT is PostgreSQL's crash that takes its child processes along.
                self.server.process.send_signal(signal.SIGQUIT if self._is_postgres else signal.SIGKILL)
                self.server.process.wait()
            else:
                self.server.stop()
            self.server.start()

    def start_audit(self) -> None:
        self.sql(
            """CREATE TABLE audit (position serial PRIMARY KEY, target text, is_insert boolean,
                                   place bigint, process_id bigint, number bigint, state text)"""
        )
        for table, values in AUDITED.items():
            for event in ("INSERT", "UPDATE"):
                name = f"audit_{table}_{event}"
                body = f"""INSERT INTO audit ({", ".join(Write._fields)})
                           VALUES ('{table}', {event == "INSERT"}, {values})"""
                if self._is_postgres:
                    function = f"$$ BEGIN {body}; RETURN NULL; END $$ LANGUAGE plpgsql"
                    self.sql(f"CREATE FUNCTION {name}() RETURNS trigger AS {function}")
                    body = f"EXECUTE FUNCTION {name}()"
                self.sql(f"CREATE TRIGGER {name} AFTER {event} ON {table} FOR EACH ROW {body}")

    def writes(self) -> list[Write]:
        return [Write(*row) for row in self.sql(f"SELECT {', '.join(Write._fields)} FROM audit ORDER BY position")]

    @contextmanager
    def table_row_locked(self, table_id: int) -> Iterator[None]:
        with closing(self.server.connect(self._database.name)) as connection, connection.cursor() as cursor:
            cursor.execute("BEGIN")
            cursor.execute(f"SELECT 1 FROM table_lock WHERE table_id = {table_id} FOR UPDATE")
            yield

    def transactions_of(self, user: str) -> set[str]:
        """The states of a user's open transactions: "queued" behind a lock, "idle" or "busy"."""
        if self._is_postgres:
            query = f"""SELECT wait_event_type = 'Lock', state = 'idle in transaction' FROM pg_stat_activity
                        WHERE usename = '{user}' AND xact_start IS NOT NULL"""
        else:
            query = f"""SELECT trx_state = 'LOCK WAIT', command = 'Sleep' FROM information_schema.innodb_trx
                        JOIN information_schema.processlist ON id = trx_mysql_thread_id WHERE user = '{user}'"""
        return {"queued" if is_queued else "idle" if is_idle else "busy" for is_queued, is_idle in self.sql(query)}

    def wait_for_row(self, what: str, query: str) -> tuple[Any, ...]:
        return wait_for(what, lambda: self.sql(query), interval=0.1)[0]
