"""Sweep empty orphans, in 100 folders on local disk, from a table of 300 snapshots."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import peers
from bench.options import Bench
from bench.report import Row, at_least, at_most, timed
from bench.tables import History, names_below, orphan_names, sql_catalog
from bench.timing import Timing, median, time_process, time_run
from harness.tables import load_folder

SIZES = {"small": 60_000, "large": 600_000}


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    for size in filter(bench.wants, SIZES):
        yield from compare(bench, folder / size, bench.scaled(SIZES[size]))


def compare(bench: Bench, folder: Path, count: int) -> Iterator[Row]:
    table = History(folder / "db/t", bench.scaled(300, least=20))
    live, orphans = names_below(table.folder), list(orphan_names(count))

    def sweep(contender: Callable[[], Timing]) -> Timing:
        """Everyone gets the same tree."""
        table.plant(orphans)
        bench.settle()
        timing = contender()
        left = names_below(table.folder)
        assert live <= left and (left == live or timing.was_stopped), sorted(left ^ live)[:10]
        table.assert_reads(load_folder(table.folder), len(table.snapshots))
        return timing

    def against(peer: str, contender: Callable[[], Timing], target: float) -> Iterator[Row]:
        timing = sweep(contender)
        note = f"{len(names_below(table.folder) - live):,} left" if timing.was_stopped else ""
        yield timed(f"{count:,} orphans: {peer}", timing, note)
        yield at_least(f"{peer} / icesweep", timing.seconds / ours.seconds, target, timing.was_stopped)

    def icesweep() -> Timing:
        shutil.rmtree(folder / "data-dir", ignore_errors=True)
        timing = time_run(folder / "data-dir", "clean-orphan-files", table.folder)
        assert timing.json()["summary"]["files-deleted"] == str(count), timing.output
        return timing

    find = ["find", table.folder, "-name", "orphan-*", "-delete"]
    turns = [(sweep(lambda: time_process(find)), sweep(icesweep)) for _ in bench.rounds]
    floor, ours = map(median, zip(*turns, strict=True))
    yield timed(f"{count:,} orphans: icesweep", ours)
    yield timed(f"{count:,} orphans: `find -delete`", floor)
    yield at_most("icesweep / `find`", ours.seconds / floor.seconds, 1.5)
    journal = sum(file.stat().st_size for file in (folder / "data-dir").iterdir() if file.is_file())
    yield Row("The journal", f"{journal / count:,.0f} bytes a file")
    if bench.wants("spark"):
        yield from against("Spark's call", lambda: peers.spark_sweep(bench, folder), 20)
    if bench.wants("zamboni"):
        sql_catalog(folder, table.metadata_file)
        yield from against("zamboni", lambda: peers.zamboni_sweep(bench, folder), 7)
