"""Plan the expiry of `live-set` twice in one data directory, with one more commit in between."""

from collections.abc import Iterator
from pathlib import Path

from bench.options import Bench
from bench.report import Row, at_least, timed
from bench.timing import median
from bench.wide_table import WideTable


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    firsts, seconds = [], []
    for number in bench.rounds:
        table, data_dir = WideTable(bench), folder / str(number)
        firsts.append(table.plan_expiry(data_dir))
        table.append()
        bench.settle()
        seconds.append(table.plan_expiry(data_dir))
    table.assert_reads()
    first, second = median(firsts), median(seconds)
    cache_bytes = sum(file.stat().st_size for file in (data_dir / "cache").rglob("*") if file.is_file())
    yield timed(f"{table.entries:,} entries: the first time", first)
    yield timed("The second time", second, f"{cache_bytes / 1e6:,.1f} MB of cache")
    yield at_least("First / second", first.seconds / second.seconds, 5)
