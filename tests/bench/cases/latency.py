"""From a job's `create_time` to its start. It is submitted to one coordinator, and the idle worker is on another."""

import math
import random
import time
from collections.abc import Iterator
from pathlib import Path

from bench.fleet import BenchPostgres, Fleet
from bench.options import Bench
from bench.report import Row, under
from harness.servers import Redis

TABLES = 16


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    count, chance = bench.scaled(500, least=5), random.Random(1)
    with BenchPostgres(bench) as postgres, Redis() as redis, Fleet(postgres, folder, "--redis-url", redis.url) as fleet:
        front, back = fleet.pair()
        fleet.empty_tables("lake", TABLES)
        fleet.discover(front, "lake")
        fleet.worker(back)
        for number in range(count):
            # Each run is waited for. The pause keeps submissions out of step with any poll.
            time.sleep(chance.uniform(0.005, 0.025))
            front.cli.run("clean-orphan-files", f"lake.db.t{number % TABLES}")
        rows = fleet.database.sql(
            """SELECT started_at - extract(epoch FROM create_time) * 1000
               FROM table_process JOIN process_attempt USING (process_id) WHERE NOT scheduled ORDER BY 1"""
        )
    delays = [float(delay) for (delay,) in rows]
    assert len(delays) == count, f"{len(delays)} attempts for {count} jobs"
    yield Row(f"{count:,} jobs", f"median {delays[count // 2]:.0f} ms, worst {delays[-1]:.0f} ms")
    yield under("p99", delays[math.ceil(0.99 * count) - 1], 20, "ms")
