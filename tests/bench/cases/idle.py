"""A coordinator and a worker with nothing due, between two discoveries. Each table has two schedules."""

import time
from collections.abc import Iterator
from pathlib import Path

from bench.fleet import BenchPostgres, Fleet
from bench.options import Bench
from bench.report import Row, under
from bench.timing import cpu_seconds, resident_mib
from harness.ha_cluster import wait_for_balance


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    tables, seconds = bench.scaled(100_000, least=2), bench.scaled(20)
    with BenchPostgres(bench) as postgres, Fleet(postgres, folder) as fleet:
        fleet.empty_tables("lake", 1)
        fleet.discover(first := fleet.coordinator(), "lake")
        first.terminate()
        fleet.copy_tables(tables - 1)
        fleet.database.sql("VACUUM ANALYZE")
        wait_for_balance(node := fleet.coordinator())
        pids = {"coordinator": node.process.pid, "worker": fleet.worker(node).process.pid}
        watched = pids | {"database": postgres.process.pid}
        before = {name: cpu_seconds(pid) for name, pid in watched.items()}
        time.sleep(seconds)
        percent = {name: (cpu_seconds(pid) - before[name]) / seconds * 100 for name, pid in watched.items()}
        for name, pid in pids.items():
            yield under(f"{tables:,} tables: the {name}'s RSS", resident_mib(pid), 40, "MiB")
            yield under(f"The {name}'s CPU over {seconds} s", percent[name], 1, "% of a core")
        yield Row("PostgreSQL's CPU", f"{percent['database']:.1f} % of a core")
        assert fleet.database.sql("SELECT count(*) FROM table_schedule") == [(2 * tables,)]
        assert node.cli.json("table", "show", f"lake.crowd.t{tables - 1}")["schedules"]
