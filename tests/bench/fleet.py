"""A cluster on PostgreSQL with many tables, and its queue."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bench.options import Bench
from bench.tables import Writer
from bench.timing import resident_mib
from harness.ha_cluster import Cluster
from harness.product import Daemon, Listening, binary
from harness.servers import Database, Postgres
from harness.waiting import wait_for

SLOTS = 24
# A queue that has not emptied by then is measured as far as it got.
DRAIN_SECONDS = 20
# The ids of the jobs that are measured start here, above those of any others.
FIRST_JOB = 1 << 40
# Every table has both schedules, which as good as never come round.
SCHEDULES = {
    "clean-orphan-file.enabled": "true",
    "clean-orphan-files.interval": "3650d",
    "table-expire.enabled": "true",
    "expire-snapshots.interval": "3650d",
}
SCHEDULED = [f"--property={name}={value}" for name, value in SCHEDULES.items()]
# The benchmark's own queries must not count as the product's scans.
NO_SCANS = "SET enable_seqscan = off;"


class BenchPostgres(Postgres):
    def __init__(self, bench: Bench) -> None:
        super().__init__()
        self._settings = [f"fsync={bench.fsync_setting}", "shared_buffers=1GB", "max_wal_size=16GB"]

    def command(self) -> list[str]:
        return [*super().command(), *(f"--{setting}" for setting in self._settings)]

    def stop(self) -> None:
        """Without a checkpoint, since the data is thrown away."""
        self.run_tool(self.tool("pg_ctl"), "stop", "-D", "data", "-m", "immediate")
        self.process.wait()


@dataclass(frozen=True)
class Drain:
    worker: str
    # Attempts that end later are those that the killed worker held.
    stopped_at: int
    coordinator_mib: float


@dataclass(frozen=True)
class Throughput:
    rate: float
    jobs: int
    drain: Drain

    def __str__(self) -> str:
        memory = f"coordinator {self.drain.coordinator_mib:.0f} MiB"
        return f"{self.rate:,.0f} jobs/s over {self.jobs:,} jobs, {self.drain.worker}; {memory}"


class Fleet(Cluster):
    """Its coordinators discover nothing by themselves, since a copied table has no files."""

    def __init__(self, postgres: Postgres, folder: Path, *flags: object) -> None:
        self.database: Database = postgres.new_database()
        self.folder = folder / str(self.database.name)
        self.folder.mkdir()
        super().__init__(self.database.url, self.folder, "--discovery-interval", "1d", *flags)

    def empty_tables(self, catalog: str, count: int) -> None:
        """Writes `db.t0`, `db.t1`…"""
        for number in range(count):
            Writer(self.folder / catalog / f"db/t{number}").commit()

    def discover(self, node: Listening, *catalogs: str) -> None:
        """Registers folders as filesystem catalogs, through a worker that then leaves."""
        worker = self.worker(node)
        for name in catalogs:
            node.cli("catalog", "add", name, "--type", "filesystem", "--warehouse", self.folder / name, *SCHEDULED)
        worker.terminate()

    def copy_tables(self, count: int) -> None:
        """Adds `lake.crowd.t1`, `t2`… by SQL, each with rows like those that discovery made for `lake.db.t0`."""
        self.database.sql(
            """INSERT INTO table_identifier (catalog_name, db_name, table_name)
               SELECT 'lake', 'crowd', 't' || n FROM generate_series(1, %s) n""",
            [count],
        )
        # A table takes those of these columns that it has.
        own = """jsonb_build_object(
            'table_id', copy.table_id, 'uuid', md5(copy.table_name)::uuid, 'table_key', md5(copy.table_name),
            'location', '/crowd/' || copy.table_name,
            'place', '/crowd/' || copy.table_name || (to_jsonb(model) ->> 'place'),
            'next_run_at', (extract(epoch FROM now() + interval '1 day') * 1000)::bigint + copy.table_id * 1000)"""
        for table in ("table_state", "table_place", "table_schedule"):
            self.database.sql(
                f"""INSERT INTO {table}
                    SELECT made.* FROM {table} model, table_identifier copy, jsonb_populate_record(model, {own}) made
                    WHERE model.table_id = %s AND copy.db_name = 'crowd'""",
                [self.table_ids("lake", "db")[0]],
            )

    def table_ids(self, catalog: str, namespace: str) -> list[int]:
        query = "SELECT table_id FROM table_identifier WHERE catalog_name = %s AND db_name = %s ORDER BY table_name"
        return [table_id for (table_id,) in self.database.sql(NO_SCANS + query, [catalog, namespace])]

    def queue(self, first_id: int, count: int, tables: list[int]) -> None:
        """Deals jobs out to the tables, by plain SQL with only Amoro's columns."""
        self.database.sql(
            """INSERT INTO table_process (process_id, table_id, external_process_identifier, status, process_type,
                   process_stage, execution_engine, retry_number)
               SELECT %s + n, (%s::bigint[])[1 + n %% %s], '', 'PENDING', 'CLEAN-ORPHAN-FILES', 'default', 'local', 0
               FROM generate_series(0, %s) n""",
            [first_id, tables, len(tables), count - 1],
        )

    def start_worker(self, program: str, node: Listening, slots: int) -> Daemon:
        command = [program, "--coordinator", node.url, "--concurrency", slots]
        return self.enter_context(Daemon(command, self._log("worker")))

    def drain(self, node: Listening, jobs: int) -> Drain:
        """Queues jobs over the tables of `lake.db`, and starts a worker once they are noticed."""
        sql, tables = self.database.sql, self.table_ids("lake", "db")
        self.queue(FIRST_JOB, jobs, tables)
        noticed = NO_SCANS + "SELECT count(*) FROM table_lock WHERE table_id = ANY(%s) AND ready_at IS NOT NULL"
        wait_for("the queue to be noticed", lambda: sql(noticed, [tables]) == [(len(tables),)], interval=0.2)
        sql("ANALYZE")
        found = [path for path in map(binary, ("idle-worker", "examples/idle-worker")) if Path(path).exists()]
        worker = self.start_worker(found[0] if found else binary("icesweep-worker"), node, SLOTS)
        # Each table's last job.
        unfinished = NO_SCANS + "SELECT 1 FROM table_process WHERE process_id >= %s AND finish_time IS NULL LIMIT 1"
        last = FIRST_JOB + jobs - len(tables)
        with suppress(TimeoutError):
            wait_for("the queue to empty", lambda: not sql(unfinished, [last]), DRAIN_SECONDS, interval=0.25)
        wait_for("any job to finish", lambda: self._has_run_a_job(worker), interval=0.25)
        worker.kill()
        [(now,)] = sql("SELECT (extract(epoch FROM now()) * 1000)::bigint")
        kind = "no-op worker" if found else "REAL worker (no idle-worker was built)"
        return Drain(kind, now, resident_mib(node.process.pid, peak=True))

    def _has_run_a_job(self, worker: Daemon) -> bool:
        assert worker.process.poll() is None, worker.log.read_text()
        query = "SELECT 1 FROM process_attempt WHERE process_id >= %s AND ended_at IS NOT NULL LIMIT 1"
        return bool(self.database.sql(NO_SCANS + query, [FIRST_JOB]))

    def throughput(self, drain: Drain) -> Throughput:
        """By the database's own times. Every job that ended must have succeeded at once, alone and in its turn."""
        [(jobs, milliseconds, wrong)] = self.database.sql(
            """SELECT count(*), max(ended_at) - min(started_at), count(*) FILTER (WHERE NOT is_right)
               FROM (SELECT started_at, ended_at,
                         status = 'SUCCESS' AND attempt = 1 AND (row_number() OVER turn = 1
                             OR coalesce(started_at >= lag(ended_at) OVER turn, FALSE)) AS is_right
                     FROM table_process LEFT JOIN process_attempt USING (process_id) WHERE process_id >= %s
                     WINDOW turn AS (PARTITION BY table_id ORDER BY process_id)) jobs
               WHERE ended_at <= %s""",
            [FIRST_JOB, drain.stopped_at],
        )
        assert jobs and not wrong, f"{wrong} of {jobs} jobs failed, were retried, or ran out of turn"
        return Throughput(jobs * 1000 / max(milliseconds, 1), jobs, drain)
