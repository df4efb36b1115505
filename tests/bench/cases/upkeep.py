"""What a cluster spends on each table whatever it holds: finding it, scheduling it, and a job with nothing to do."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from bench.fleet import SCHEDULED, SLOTS, BenchPostgres, Fleet
from bench.options import Bench
from bench.report import Row
from bench.tables import sql_catalog
from harness.product import Listening, binary
from harness.waiting import wait_for

PATIENCE = 600


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    tables = bench.scaled(20_000, least=2)
    with BenchPostgres(bench) as postgres, Fleet(postgres, folder) as fleet:
        fleet.empty_tables("lake", tables)
        with Fleet(postgres, folder) as other:
            uri = list_in_sql_catalog(other.folder, fleet.folder / "lake/db", tables)
            yield from discover(other, other.coordinator(), tables, "--type", "sql", "--uri", uri)
        node, empty = fleet.coordinator(), database_bytes(fleet)
        yield from discover(fleet, node, tables, "--type", "filesystem", "--warehouse", fleet.folder / "lake")
        discovered = database_bytes(fleet)

        def wait_until_all(status: str) -> None:
            query = "SELECT count(*) FROM table_process WHERE status = %s"
            wait_for(status, lambda: fleet.database.sql(query, [status]) == [(tables,)], PATIENCE, interval=0.25)

        fleet.database.sql("UPDATE table_schedule SET next_run_at = 0 WHERE process_type = 'EXPIRE-SNAPSHOTS'")
        yield rate("Queueing due schedules", tables, "jobs", lambda: wait_until_all("PENDING"))
        fleet.database.sql("ANALYZE")
        fleet.start_worker(binary("icesweep-worker"), node, SLOTS)
        yield rate("Expiries that find nothing to do", tables, "jobs", lambda: wait_until_all("SUCCESS"))
        sizes = (discovered - empty) / tables, (database_bytes(fleet) - discovered) / tables
        yield Row("The database", "{:,.0f} bytes a table, {:,.0f} bytes a finished job".format(*sizes))


def list_in_sql_catalog(folder: Path, namespace: Path, tables: int) -> str:
    """Returns the catalog's URI."""
    files = [f"file://{namespace}/t{number}/metadata/v1.metadata.json" for number in range(tables)]
    uri: str = sql_catalog(folder, files[0]).properties["uri"]
    with closing(sqlite3.connect(folder / "catalog.db")) as catalog, catalog:
        catalog.executemany(
            """INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
               VALUES ('local', 'db', 't' || ?, ?)""",
            enumerate(files[1:]),
        )
    return uri


def discover(fleet: Fleet, node: Listening, tables: int, *flags: object) -> Iterator[Row]:
    worker, name = fleet.worker(node), f"a {flags[1]} catalog of {tables:,} tables"
    yield rate(f"Adding {name}", tables, "tables", lambda: node.cli("catalog", "add", "local", *flags, *SCHEDULED))
    fleet.database.sql("ANALYZE")
    yield rate("Discovering it again, unchanged", tables, "tables", lambda: node.cli("catalog", "sync"))
    worker.terminate()
    assert fleet.database.sql("SELECT count(*) FROM table_schedule") == [(2 * tables,)]


def rate(measure: str, count: int, things: str, work: Callable[[], object]) -> Row:
    start = time.perf_counter()
    work()
    return Row(measure, f"{count / (time.perf_counter() - start):,.0f} {things}/s")


def database_bytes(fleet: Fleet) -> int:
    """With indexes, and without dead rows."""
    fleet.database.sql("VACUUM FULL")
    return int(fleet.database.sql("SELECT pg_database_size(current_database())")[0][0])
