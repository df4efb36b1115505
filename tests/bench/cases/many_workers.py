"""One table on one worker and on four, each held to a quarter of a core. Verification is on."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from bench.options import Bench
from bench.report import Row, at_least
from bench.small_files import table_of_events
from bench.timing import own_cpu_seconds
from harness.compaction import REWRITE_DATA
from harness.ha_cluster import Cluster
from harness.product import Daemon
from harness.servers import Postgres

SHARE, TICK = 0.25, 0.02
# The most CPU time that a worker can save up, as in a cgroup's period.
BURST = 0.05


@contextmanager
def throttled(workers: list[Daemon]) -> Iterator[None]:
    """Stops each worker for as long as it is over its share. That needs no cgroup, and so no privilege."""
    done = threading.Event()

    def govern(worker: Daemon) -> None:
        credit, used, then = 0.0, own_cpu_seconds(worker.process.pid), time.monotonic()
        while not done.wait(TICK):
            now_used, now = own_cpu_seconds(worker.process.pid), time.monotonic()
            credit, used, then = min(credit + SHARE * (now - then) - (now_used - used), BURST), now_used, now
            worker.freeze() if credit < 0 else worker.thaw()
        worker.thaw()

    with ThreadPoolExecutor(len(workers)) as threads:
        governors = threads.map(govern, workers)
        try:
            yield
        finally:
            done.set()
        list(governors)


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    files, each = bench.scaled(1_600, least=8), bench.scaled(15_000, least=20)
    # A table of 100 tasks, at a thirty-second of the usual sizes.
    size = str(bench.scaled(4 << 20, least=16_384))
    table = table_of_events(
        folder, files, each, {"write.target-file-size-bytes": size, "self-optimizing.max-task-size-bytes": size}
    )
    table.seal()
    expected, seconds = table.checksum(), {}
    with Postgres() as server:
        for count in (1, 4):
            table.put_back()
            bench.settle()
            with Cluster(server.new_database().url, folder) as cluster:
                node = cluster.coordinator()
                with throttled([cluster.worker(node) for _ in range(count)]):
                    start = time.perf_counter()
                    process = node.cli.run(REWRITE_DATA, table.folder)
                    seconds[count] = time.perf_counter() - start
            assert table.checksum() == expected and process["summary"]["input-data-files(rewrite)"] == str(files)
            work = f"{len(process['tasks'])} tasks, {process['summary']['commits']} commits"
            yield Row(f"{files * each:,} rows in {files:,} files, on {count}", f"{seconds[count]:.1f} s, {work}")
    yield at_least("One worker / four", seconds[1] / seconds[4], 3)
