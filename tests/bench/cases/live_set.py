"""Plan an expiry that must read every entry, each with 20 columns of statistics, with an empty manifest cache."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench import avro, peers
from bench.options import Bench
from bench.report import Row, at_least, at_most, timed
from bench.wide_table import WideTable


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    table = WideTable(bench)
    ours = table.plan_expiry(folder / "data-dir")
    table.assert_reads()
    yield timed(f"{table.entries:,} entries: icesweep", ours)
    floor, inflated = avro.time_inflating(table.files)
    sizes = f"{sum(manifest.size for manifest in table.manifests) / 1e6:,.0f} MB to {inflated / 1e6:,.0f} MB"
    yield Row(f"Inflating on one thread, {avro.ZLIB}", f"{floor:.3f} s, {sizes}")
    yield at_most("icesweep / inflating", ours.seconds / floor, 2)
    if bench.wants("java"):
        java = peers.iceberg_core(bench, "read", table.location)
        paths, seconds = java.output.split()
        assert int(paths) == table.entries, java.output
        yield timed("Java's `readPaths`, warm, on every core", replace(java, seconds=float(seconds)))
        yield at_least("Java / icesweep", float(seconds) / ours.seconds, 1)
