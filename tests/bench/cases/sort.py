"""The table of `compaction`, sorted and z-ordered on two columns, with verification on."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pyarrow.parquet as pq

from bench.options import Bench
from bench.report import Row, at_least, timed
from bench.rewrites import time_ours, time_spark
from bench.small_files import table_of_events
from bench.warm_spark import WarmSpark
from harness.compaction import REWRITE_DATA


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    files, each = bench.scaled(200, least=5), bench.scaled(15_000, least=20)
    table = table_of_events(folder, files, each)
    table.seal()
    expected = table.checksum()
    with ExitStack() as stack:
        spark = stack.enter_context(WarmSpark()) if bench.wants("spark") else None
        for order in ("country, account", "zorder(account, amount)"):
            flag = f"--set=rewrite-data-files.sort-order={order}"
            ours = time_ours(bench, folder, REWRITE_DATA, table.folder, table.put_back, flag)
            [output], size = table.folder.glob("data/icesweep-*"), table.written_bytes()
            keys = pq.read_table(output, columns=["country", "account"])
            assert table.checksum() == expected
            assert "zorder" in order or keys == keys.sort_by([("country", "ascending"), ("account", "ascending")])
            yield timed(f"{files * each:,} rows in {files} files, by {order}", ours, f"{size / 1e6:.1f} MB written")
            if spark:
                call = f"rewrite_data_files('db.t', 'sort', '{order}')"
                seconds = time_spark(bench, spark, table.lake.warehouse, call, table.put_back)
                assert table.checksum() == expected
                name = f"Against Spark's {seconds:.2f} s and {table.written_bytes() / 1e6:.1f} MB"
                yield at_least(name, seconds / ours.seconds, 4)
