"""Run no-op jobs through gRPC and PostgreSQL in 24 slots, with history and in each table's order."""

from collections.abc import Iterator
from pathlib import Path

from bench import peers
from bench.fleet import DRAIN_SECONDS, SLOTS, BenchPostgres, Fleet, Throughput
from bench.options import Bench
from bench.report import Row, at_least
from harness.servers import Postgres


def sizes(bench: Bench) -> tuple[int, int]:
    """Tables and jobs."""
    tables = bench.scaled(1_000, least=4)
    return tables, bench.scaled(30_000, least=2 * tables)


def measure(bench: Bench, postgres: Postgres, folder: Path) -> Throughput:
    tables, jobs = sizes(bench)
    with Fleet(postgres, folder) as fleet:
        node = fleet.coordinator()
        fleet.empty_tables("lake", tables)
        fleet.discover(node, "lake")
        return fleet.throughput(fleet.drain(node, jobs))


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    tables, jobs = sizes(bench)
    with BenchPostgres(bench) as postgres:
        ours = measure(bench, postgres, folder)
        yield Row(f"{tables:,} tables: icesweep", str(ours))
        modes = [("its defaults", 0, 1.5), ("one queue a table", tables, 5)] if bench.wants("graphile") else []
        for mode, queues, target in modes:
            rate, mib = peers.graphile_rate(bench, postgres.new_database(), jobs, queues, SLOTS, DRAIN_SECONDS)
            yield Row(f"Graphile Worker, {mode}", f"{rate:,.0f} jobs/s, {mib:.0f} MiB")
            yield at_least(f"icesweep / Graphile Worker, {mode}", ours.rate / rate, target)
