"""Plan the expiry of `live-set` twice in one data directory, with one more commit in between."""

from collections.abc import Iterator
from pathlib import Path

from bench.options import Bench
from bench.report import Row, at_least, timed
from bench.wide_table import WideTable


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    table, data_dir = WideTable(bench), folder / "data-dir"
    first = table.plan_expiry(data_dir)
    yield timed(f"{table.entries:,} entries: the first time", first)
    table.append()
    bench.settle()
    second = table.plan_expiry(data_dir)
    table.assert_reads()
    cache_bytes = sum(file.stat().st_size for file in (data_dir / "cache").rglob("*") if file.is_file())
    yield timed("The second time", second, f"{cache_bytes / 1e6:,.1f} MB of cache")
    yield at_least("First / second", first.seconds / second.seconds, 5)
