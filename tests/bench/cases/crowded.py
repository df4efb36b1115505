"""The jobs of `dispatch` among many tables, a long history, and a backlog behind one table whose job hangs."""

import json
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.cases import dispatch
from bench.fleet import BenchPostgres, Fleet
from bench.options import Bench
from bench.report import Row, at_least, judged, under
from bench.tables import History
from harness.product import Cli, Listening, binary
from harness.servers import Database
from harness.tables import Gate, local
from harness.waiting import wait_for
from harness.web import fetch

FIRST_BLOCKED = 1 << 39
# The oldest rows, which alone are cancelled, are purges, and are in the catalog `small`. They are the hardest to find.
RARE = 10
SUMMARY = json.dumps({"files-deleted": "12", "bytes-freed": "123456789", "snapshots-expired": "4"})
FILTERS = [
    "",
    "--table lake.crowd.t1",
    "--table stuck.db.t",
    "--catalog lake",
    "--catalog small",
    "--action expire-snapshots",
    "--action purge-trash",
    "--status success",
    "--status failed",
    "--status canceled",
    "--status running",
    "--status pending,running",
    "--since 1d",
    "--catalog lake --action expire-snapshots --status failed",
]


def add_history(fleet: Fleet, count: int) -> None:
    """Six days of it, so that none is trimmed. Indexes are built afterwards, which is quicker."""
    sql, crowd = fleet.database.sql, fleet.table_ids("lake", "crowd")
    [small] = fleet.table_ids("small", "db")
    indexes = sql(
        """SELECT indexname, indexdef FROM pg_indexes WHERE tablename IN ('table_process', 'process_attempt')
           AND indexname NOT IN (SELECT conname FROM pg_constraint)"""
    )
    for name, _ in indexes:
        sql(f"DROP INDEX {name}")
    start, step = int((time.time() - 6 * 86_400) * 1000), 6 * 86_400_000 // count
    series = (
        f"(SELECT n, {start} + n * {step} AS ms, n <= {RARE} AS is_rare FROM generate_series(1, {count}::bigint) n) s"
    )
    processes = f"""
        INSERT INTO table_process (process_id, table_id, external_process_identifier, status, process_type,
            process_stage, execution_engine, retry_number, create_time, finish_time, summary)
        SELECT n, CASE WHEN is_rare THEN {small} ELSE {min(crowd)} + n % {len(crowd)} END, '',
            CASE WHEN is_rare THEN 'CANCELED' WHEN n % 101 = 0 THEN 'FAILED' ELSE 'SUCCESS' END,
            CASE WHEN is_rare THEN 'PURGE-TRASH' WHEN n % 23 = 0 THEN 'CLEAN-ORPHAN-FILES' ELSE 'EXPIRE-SNAPSHOTS' END,
            'default', 'local', 0, to_timestamp(ms / 1000::float), to_timestamp(ms / 1000::float), '{SUMMARY}'
        FROM {series}"""
    attempts = f"""INSERT INTO process_attempt (process_id, attempt, worker_id, started_at, ended_at, outcome)
                   SELECT n, 1, 'worker', ms, ms, 'SUCCEEDED' FROM {series}"""
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(sql, [processes, attempts]))
        list(pool.map(sql, [f"SET maintenance_work_mem = '1GB'; {definition}" for _, definition in indexes]))


def time_page(cli: Cli, flags: list[str]) -> tuple[float, str]:
    """Milliseconds for the whole `process list` command, as the median of three; and the next page's token."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        page = cli.json("process", "list", "--limit", 50, *flags)
        times.append((time.perf_counter() - start) * 1000)
        assert page["processes"], f"nothing matches {flags}"
    return statistics.median(times), page.get("nextPageToken", "")


def listings(cli: Cli) -> Iterator[Row]:
    for flags in FILTERS:
        slowest, token = time_page(cli, flags.split())
        if token and "--since" not in flags:
            slowest = max(slowest, time_page(cli, [*flags.split(), "--page-token", token])[0])
        yield under(f"`{f'process list {flags}'.strip()}`, the slower of two pages", slowest, 50, "ms")


def dashboard(node: Listening) -> Iterator[Row]:
    calls = {
        "overview": ("GetOverview", {}),
        "first page of tables": ("ListTables", {}),
        "search that finds no table": ("ListTables", {"search": "nothing"}),
        "catalogs": ("ListCatalogs", {}),
    }
    for name, (method, request) in calls.items():
        times = []
        for _ in range(3):
            start = time.perf_counter()
            answer = fetch(
                f"http://{node.http_address}/api/{method}", json.dumps(request), {"Content-Type": "application/json"}
            )
            times.append((time.perf_counter() - start) * 1000)
            assert answer.status == 200, answer.text
        yield Row(f"The dashboard's {name}", f"{statistics.median(times):.0f} ms")


def wait_for_statistics(database: Database) -> None:
    """A connection hands in the last of its counts when it closes."""
    others = """SELECT 1 FROM pg_stat_activity
                WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""
    wait_for("the coordinator's connections to close", lambda: not database.sql(others))


def scans(database: Database, least_rows: int) -> Iterator[Row]:
    """A table of fewer rows does not grow with the crowd, and a planner is right to scan it."""
    tables = database.sql(
        """SELECT stats.relname, seq_scan, seq_tup_read,
               (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes own WHERE own.relid = stats.relid)
           FROM pg_stat_user_tables stats JOIN pg_class ON pg_class.oid = relid WHERE reltuples >= %s ORDER BY 1""",
        [least_rows],
    )
    for name, count, rows, index_rows in tables:
        result = f"{count:,}, of {rows:,} rows in all; {index_rows:,} rows through indexes"
        yield judged(f"Sequential scans of `{name}`", result, "none", count == 0)


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    active, jobs = dispatch.sizes(bench)
    tables, blocked = bench.scaled(100_000, least=4 * active), bench.scaled(100_000, least=2)
    history = bench.scaled(5_000_000, least=1_000)
    with BenchPostgres(bench) as postgres:
        plain = dispatch.measure(bench, postgres, folder)
        yield Row(f"{active:,} tables alone", str(plain))
        with Fleet(postgres, folder) as fleet:
            fleet.empty_tables("lake", active)
            fleet.empty_tables("small", 1)
            stuck = History(fleet.folder / "stuck/db/t", 1)
            fleet.discover(first := fleet.coordinator(), "lake", "small", "stuck")
            first.terminate()
            fleet.copy_tables(tables - active)
            add_history(fleet, history)
            fleet.queue(FIRST_BLOCKED, blocked, fleet.table_ids("stuck", "db"))
            fleet.database.sql("VACUUM ANALYZE")
            fleet.database.sql("CHECKPOINT")
            bench.settle()
            wait_for_statistics(fleet.database)
            fleet.database.sql("SELECT pg_stat_reset()")

            node, gate = fleet.coordinator(), Gate(local(stuck.snapshots[0]["manifest-list"]))
            holder = fleet.start_worker(binary("icesweep-worker"), node, slots=1)
            gate.wait_for_reader()
            drain = fleet.drain(node, jobs)
            rows = list(listings(node.cli))
            holder.kill()
            node.kill()
            wait_for_statistics(fleet.database)
            rows += scans(fleet.database, 2 * active)

            waiting = "SELECT count(*) FROM table_process WHERE status = 'PENDING' AND process_id BETWEEN %s AND %s"
            assert fleet.database.sql(waiting, [FIRST_BLOCKED, FIRST_BLOCKED + blocked]) == [(blocked - 1,)]
            crowded = fleet.throughput(drain)
            yield Row(f"Among {tables:,} tables, {history:,} history rows, {blocked:,} blocked jobs", str(crowded))
            yield at_least("Crowded / alone", crowded.rate / plain.rate, 0.8)
            yield from rows
            yield from dashboard(fleet.coordinator())
