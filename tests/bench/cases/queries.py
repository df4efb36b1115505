"""What a user gains: the same queries before a rewrite, after a merge, and after a sort by `account`."""

import random
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from bench.options import Bench
from bench.report import Row
from bench.small_files import table_of_events
from bench.timing import time_run
from bench.warm_spark import WarmSpark
from harness.compaction import REWRITE_DATA
from harness.engines import connect_duckdb
from harness.tables import head_file

QUERIES = {
    "Totals by country": "SELECT country, count(*), sum(quantity) FROM {table} GROUP BY 1 ORDER BY 1",
    "One account's orders": "SELECT id, amount, note FROM {table} WHERE account = 123456 ORDER BY 1",
}


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    files, each = bench.scaled(2_000, least=5), bench.scaled(5_000, least=20)
    table = table_of_events(folder, files, each, {"write.parquet.row-group-size-bytes": str(16 << 20)})
    table.delete_by_position(random.Random(1).sample(range(files * each), files * each // 100))
    table.seal()
    results: dict[str, list[str]] = {}
    answers: dict[str, object] = {}

    def in_duckdb(query: str) -> float:
        with connect_duckdb() as connection:
            start = time.perf_counter()
            answer = connection.sql(query.format(table=f"iceberg_scan('{head_file(table.folder)}')")).fetchall()
            assert answers.setdefault(query, answer) == answer
            return time.perf_counter() - start

    with ExitStack() as stack:
        engines = {"DuckDB": in_duckdb}
        if bench.wants("spark"):
            spark = stack.enter_context(WarmSpark())
            engines["Spark"] = lambda query: spark.sql(table.lake.warehouse, query.format(table="{lake}.db.t"))
        for flags in (None, [], ["--set=rewrite-data-files.sort-order=account"]):
            if flags is not None:
                time_run(folder / "data-dir", REWRITE_DATA, table.folder, *flags)
            for engine, seconds_for in engines.items():
                for name, query in QUERIES.items():
                    seconds = statistics.median(seconds_for(query) for _ in bench.rounds)
                    results.setdefault(f"{name}, in {engine}", []).append(f"{seconds:.3f} s")
    yield Row("The table", f"{files * each:,} rows in {files:,} files, a hundredth deleted by position")
    yield from (Row(name, "{} before, {} merged, {} sorted".format(*times)) for name, times in results.items())
