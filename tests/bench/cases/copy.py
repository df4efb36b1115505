"""Files of one 10 MB row group each, which a merge copies without decoding. Verification is on."""

from collections.abc import Iterator
from pathlib import Path

from bench.options import Bench
from bench.report import Row, at_least, timed
from bench.rewrites import time_ours, time_spark
from bench.small_files import table_of_events
from bench.warm_spark import WarmSpark
from harness.compaction import ALL_FILES, REWRITE_DATA
from harness.s3_lake import set_flags


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    files, each = bench.scaled(24, least=2), 600_000 if bench.wants("large") else 20
    table = table_of_events(folder, files, each)
    table.seal()
    expected = table.checksum()
    ours = time_ours(bench, folder, REWRITE_DATA, table.folder, table.put_back)
    copied = int(ours.json()["summary"].get("row-groups-copied", 0))
    assert table.checksum() == expected and copied == files * bench.wants("large")
    yield timed(f"{files * each:,} rows in {files} files", ours, f"{table.written_bytes() / 1e6:.0f} MB written")
    encoded = time_ours(bench, folder, REWRITE_DATA, table.folder, table.put_back, *set_flags(ALL_FILES))
    yield timed("The same, encoded anew", encoded, f"{table.written_bytes() / 1e6:.0f} MB written")
    if bench.wants("spark"):
        with WarmSpark() as spark:
            seconds = time_spark(bench, spark, table.lake.warehouse, "rewrite_data_files('db.t')", table.put_back)
        assert table.checksum() == expected
        yield at_least(
            f"Against Spark's {seconds:.2f} s and {table.written_bytes() / 1e6:.0f} MB", seconds / ours.seconds, 15
        )
