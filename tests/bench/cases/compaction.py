"""Whole commands with verification on, beside the calls alone of a Spark that has run each of them twice before."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from bench.avro import ADDED, Files
from bench.options import Bench
from bench.report import Row, at_least, at_most, timed
from bench.rewrites import time_ours, time_spark
from bench.small_files import checksum_without, events, table_of_events
from bench.tables import DAYS, Writer, data_name, sql_catalog
from bench.timing import median, time_process
from bench.warm_spark import WarmSpark
from harness.compaction import REWRITE_DATA, REWRITE_MANIFESTS
from harness.tables import files_below, head_file, load_folder

PLAIN_REWRITE = """
import sys, pyarrow.parquet as pq
pq.write_table(pq.read_table(sys.argv[1]), "merged.parquet", compression="zstd", compression_level=3)
"""


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    with ExitStack() as stack:
        spark = stack.enter_context(WarmSpark()) if bench.wants("spark") else None
        for deletes, target in (("", 3), ("position", 4), ("equality", 4)):
            yield from merge(bench, folder / f"merge-{deletes}", deletes, target, spark)
        yield from merge_manifests(bench, folder / "manifests", spark)


def merge(bench: Bench, folder: Path, deletes: str, target: int, spark: WarmSpark | None) -> Iterator[Row]:
    files, each = bench.scaled(200, least=5), bench.scaled(15_000, least=20)
    table, rows = table_of_events(folder, files, each), events(0, files * each)
    deleted = random.Random(1).sample(range(len(rows)), len(rows) // 10 if deletes else 0)
    if deletes == "position":
        table.delete_by_position(deleted)
    elif deletes:
        table.delete_by_id(deleted, files // 5)
    table.seal()
    name = f"{len(rows):,} rows in {files} files" + (f", a tenth deleted by {deletes}" if deletes else "")

    expected = checksum_without(rows, deleted)
    ours = time_ours(bench, folder, REWRITE_DATA, table.folder, table.put_back)
    assert table.checksum() == expected and ours.json()["summary"]["input-data-files(rewrite)"] == str(files)
    size = table.written_bytes()
    yield timed(name, ours, f"{size / 1e6:.1f} MB written")
    if spark:
        seconds = time_spark(bench, spark, table.lake.warehouse, "rewrite_data_files('db.t')", table.put_back)
        assert table.checksum() == expected
        yield at_least(f"Against Spark's {seconds:.2f} s", seconds / ours.seconds, target)
        yield at_most("Output, against Spark's", size / table.written_bytes(), 1.05)
    table.put_back()
    if not deletes:
        plain = median(time_process([sys.executable, "-c", PLAIN_REWRITE, table.folder / "data"]) for _ in bench.rounds)
        yield timed("pyarrow, with no commit and no check", plain, f"{plain.seconds / ours.seconds:.2f}x as long")
    if bench.wants("zamboni") and deletes != "equality":
        (catalog := folder / "zamboni").mkdir()
        sql_catalog(catalog, f"file://{head_file(table.folder)}")
        command = [bench.cache / "zamboni/bin/zamboni", "compact", "db.t", "--local-warehouse", catalog, "--yes"]
        peer = time_process(command, limit=bench.patience)
        assert table.written_bytes()
        yield timed("zamboni", peer, f"{peer.seconds / ours.seconds:.2f}x as long")


def merge_manifests(bench: Bench, folder: Path, spark: WarmSpark | None) -> Iterator[Row]:
    count, each = bench.scaled(2_000, least=2), 10
    writer = Writer(folder / "warehouse/db/t")

    def files_of(number: int) -> Iterator[Files]:
        for file in range(number * each, (number + 1) * each):
            yield Files(ADDED, 1, file % DAYS, [writer.url(data_name(file, file % DAYS))])

    writer.snapshot([writer.manifest(1, number, *files_of(number)) for number in range(count)], "append")
    writer.commit()
    original = files_below(writer.folder)

    def put_back() -> None:
        for file in files_below(writer.folder) - original:
            file.unlink()
        (writer.folder / "metadata/version-hint.text").write_text("1")

    def assert_merged(most: int) -> None:
        table = load_folder(writer.folder)
        assert len(table.inspect.manifests()) <= most and len(list(table.scan().plan_files())) == count * each

    ours = time_ours(bench, folder, REWRITE_MANIFESTS, writer.folder, put_back)
    assert_merged(1)
    yield timed(f"{count:,} manifests of {each} files", ours)
    if spark:
        seconds = time_spark(bench, spark, folder / "warehouse", "rewrite_manifests('db.t')", put_back)
        # It divides the size of the inputs by the target, and they are mostly headers.
        assert_merged(2)
        yield at_least(f"Against Spark's {seconds:.2f} s", seconds / ours.seconds, 10)
