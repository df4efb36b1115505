"""Sweep empty orphans, in 100 folders on local disk, from a table of 300 snapshots."""

from collections.abc import Callable, Iterator
from pathlib import Path

from bench import peers
from bench.options import Bench
from bench.report import Row, at_least, at_most, timed
from bench.tables import History, names_below, orphan_names, sql_catalog
from bench.timing import Timing, time_process, time_run
from harness.tables import load_folder

SIZES = {"small": 60_000, "large": 600_000}


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    for size in filter(bench.wants, SIZES):
        yield from compare(bench, folder / size, bench.scaled(SIZES[size]))


def compare(bench: Bench, folder: Path, count: int) -> Iterator[Row]:
    table = History(folder / "db/t", bench.scaled(300, least=20))
    live, orphans = names_below(table.folder), list(orphan_names(count))

    def sweep(name: str, contender: Callable[[], Timing]) -> tuple[Timing, Row]:
        """Everyone gets the same tree."""
        table.plant(orphans)
        bench.settle()
        timing = contender()
        left = names_below(table.folder)
        assert live <= left and (left == live or timing.was_stopped), f"{name} left the wrong files"
        table.assert_reads(load_folder(table.folder), len(table.snapshots))
        note = f"{len(left - live):,} left" if timing.was_stopped else ""
        return timing, timed(f"{count:,} orphans: {name}", timing, note)

    find = ["find", table.folder, "-name", "orphan-*", "-delete"]
    floor, floor_row = sweep("`find -delete`", lambda: time_process(find))
    ours, row = sweep("icesweep", lambda: time_run(folder / "data-dir", "clean-orphan-files", table.folder))
    assert ours.json()["summary"]["files-deleted"] == str(count), ours.output
    yield from (row, floor_row, at_most("icesweep / `find`", ours.seconds / floor.seconds, 1.5))
    journal = sum(file.stat().st_size for file in (folder / "data-dir").iterdir() if file.is_file())
    yield Row("The journal", f"{journal / count:,.0f} bytes a file")
    if bench.wants("spark"):
        spark, row = sweep("Spark's call", lambda: peers.spark_sweep(bench, folder))
        yield from (row, at_least("Spark / icesweep", spark.seconds / ours.seconds, 20, spark.was_stopped))
    if bench.wants("zamboni"):
        sql_catalog(folder, table.metadata_file)
        zamboni, row = sweep("zamboni", lambda: peers.zamboni_sweep(bench, folder))
        yield from (row, at_least("zamboni / icesweep", zamboni.seconds / ours.seconds, 7, zamboni.was_stopped))
