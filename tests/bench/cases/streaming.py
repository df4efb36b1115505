"""Two tables each get a commit of upserts every second, for ten minutes, and are compacted every 10 seconds."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.options import Bench
from bench.report import Row, judged
from bench.upserts import Upserts
from bench.warm_spark import SparkError, WarmSpark
from harness.product import serve
from harness.servers import HOST, Database, Postgres
from harness.spark import Spark

INTERVAL = 10
TABLES = {"by_key": "equality deletes", "by_position": "position deletes"}
# The four files that a table starts with are then large.
PROPERTIES = {"write.target-file-size-bytes": str(5 << 20), "commit.retry.num-retries": "10"}
# It then goes by the same count of delete files as icesweep, and drops those that it has applied.
SPARK_OPTIONS = "map('delete-file-threshold', '12', 'remove-dangling-deletes', 'true')"


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    with Postgres() as server:
        yield from stream(bench, folder / "icesweep", server.new_database())
        if bench.wants("spark"):
            yield from stream(bench, folder / "Spark", server.new_database())


def stream(bench: Bench, folder: Path, database: Database) -> Iterator[Row]:
    """The folder's name says who compacts."""
    seconds, keys, each = bench.scaled(600, least=4), bench.scaled(2_000_000, least=100), bench.scaled(500, least=5)
    uri = f"jdbc:postgresql://{HOST}:{database.server.port}/{database.name}?user={database.server.login}"
    catalog = {"type": "jdbc", "uri": uri, "warehouse": str(folder / "warehouse"), "jdbc.schema-version": "V1"}
    failures = Counter[str]()
    with Spark(catalog) as spark:
        spark.sql("CREATE NAMESPACE lake.db")
        writers = [Upserts(spark, name, keys, name == "by_position", PROPERTIES) for name in TABLES]

        def write(writer: Upserts) -> tuple[list[tuple[int, int]], float]:
            start, counts = time.monotonic(), []
            for second in range(seconds):
                time.sleep(max(0, start + second - time.monotonic()))
                writer.commit(each)
                counts.append(writer.file_counts())
            return counts, time.monotonic() - start

        compactor = (
            by_icesweep(folder, database, failures) if folder.name == "icesweep" else by_spark(catalog, failures)
        )
        with compactor, ThreadPoolExecutor() as threads:
            histories = list(threads.map(write, writers))
        for writer, (counts, took) in zip(writers, histories, strict=True):
            writer.assert_table_is_as_written()
            name = f"{folder.name}, {TABLES[writer.name]}"
            yield Row(f"{name}: rewrites", f"{writer.rewrites()} committed, {failures[writer.name]} failed")
            repeated = f"{writer.lost_races} lost a race, {writer.conflicts} had to be written again"
            yield Row(f"{name}: the writer's commits", f"{writer.commits} in {took:.0f} s; {repeated}")
            halves = [counts[: seconds // 2], counts[seconds // 2 :]]
            (data, deletes), (later_data, later_deletes) = (
                [max(kind) for kind in zip(*half, strict=True)] for half in halves
            )
            result = f"{data} and {deletes} in the first half, {later_data} and {later_deletes} in the second"
            measure = f"{name}: most data and delete files"
            is_bounded = max(later_data, later_deletes) <= 6 * INTERVAL
            yield (
                judged(measure, result, f"at most {6 * INTERVAL}", is_bounded)
                if folder.name == "icesweep"
                else Row(measure, result)
            )


@contextmanager
def by_icesweep(folder: Path, database: Database, failures: Counter[str]) -> Iterator[None]:
    with serve(folder / "data-dir", folder / "serve.log", f"--discovery-interval={INTERVAL // 2}s") as server:
        server.cli("catalog", "add", "lake", "--type=sql", "--uri", database.url)
        for action in ("rewrite-data-files", "rewrite-position-delete-files"):
            server.cli("policy", "set", "lake.db.*", f"{action}.enabled=true", f"{action}.interval={INTERVAL}s")
        yield
        for process in server.cli.processes("--status=FAILED"):
            print(process, file=sys.stderr)
            failures[process["table"].rpartition(".")[2]] += 1


@contextmanager
def by_spark(catalog: dict[str, str], failures: Counter[str]) -> Iterator[None]:
    """Each table has a Spark of its own, so that neither waits for the other."""
    done = threading.Event()

    def compact(name: str, spark: WarmSpark) -> None:
        start = time.monotonic()
        while not done.wait(max(0, start + INTERVAL - time.monotonic())):
            start = time.monotonic()
            try:
                spark.sql(
                    catalog,
                    f"CALL {{lake}}.system.rewrite_data_files(table => 'db.{name}', options => {SPARK_OPTIONS})",
                )
            except SparkError as error:
                assert "Cannot commit rewrite" in str(error), error
                failures[name] += 1

    with ExitStack() as stack:
        sparks = [stack.enter_context(WarmSpark()) for _ in TABLES]
        for spark in sparks:
            spark.sql(catalog, "SELECT count(DISTINCT id) FROM {lake}.db.by_key")
        loops = stack.enter_context(ThreadPoolExecutor()).map(compact, TABLES, sparks)
        try:
            yield
        finally:
            done.set()
        list(loops)
