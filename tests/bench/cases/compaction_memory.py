"""Rewrites that are far larger than `--memory-limit`, with verification on."""

import random
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bench.options import Bench
from bench.report import Row, judged, timed
from bench.small_files import SmallFiles, events
from bench.timing import time_run
from bench.wide_table import WideTable
from harness.compaction import ALL_FILES, REWRITE_DATA
from harness.s3_lake import set_flags
from harness.tables import local


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    yield many_equality_deletes(bench, folder / "keys")
    yield from long_strings(bench, folder / "strings")
    yield from many_bytes(bench, folder / "bytes")
    yield large_plan(bench, folder / "plan")


def rewrite(name: str, table: SmallFiles, rows_left: int, *flags: str, limit_mib: int = 512) -> Row:
    table.seal()
    flags += (f"--memory-limit={limit_mib}MiB", f"--spill-dir={table.lake.warehouse}/spill")
    timing = time_run(table.lake.warehouse / "data-dir", REWRITE_DATA, table.folder, *flags)
    summary = timing.json()["summary"]
    assert (summary["output-data-records"], summary["verified"]) == (str(rows_left), "true"), summary
    table.put_back()
    result = f"{timing.seconds:.1f} s, {timing.peak_mib:.0f} MiB"
    return judged(name, result, f"at most {limit_mib} MiB", timing.peak_mib <= limit_mib)


def many_equality_deletes(bench: Bench, folder: Path) -> Row:
    files, each = bench.scaled(589, least=2), bench.scaled(20_000, least=10)
    table = SmallFiles(folder, events(0, 1).schema)
    table.append(table.write(events(n * each, (n + 1) * each)) for n in range(files))
    keys = [id_ for id_ in range(files * each) if id_ % 5]
    table.delete_by_id(keys, bench.scaled(585))
    return rewrite(f"{files} data files and {len(keys):,} deleted keys", table, files * each - len(keys))


def long_strings(bench: Bench, folder: Path) -> Iterator[Row]:
    """More than 32-bit offsets can address, in as many rows as one batch usually has."""
    rows, length = 8_192, bench.scaled(300_000, least=10)
    texts = pa.DictionaryArray.from_arrays(pa.array([0] * rows, pa.int32()), ["x" * length])
    table = SmallFiles(folder, pa.schema([("text", pa.string())]))
    file = table.write(pa.table({"text": [""] * rows}))
    schema = pa.schema([pa.field("text", texts.type, metadata={"PARQUET:field_id": "1"})])
    pq.write_table(pa.table([texts], schema=schema), local(file.file_path), store_schema=False)
    table.append(table.linked(file) for _ in range(2))
    name = f"Two files that each hold {rows * length / 2**30:.1f} GiB of strings"
    yield rewrite(name, table, 2 * rows)
    yield rewrite(f"{name}, sorted by them", table, 2 * rows, "--set=rewrite-data-files.sort-order=text")


def many_bytes(bench: Bench, folder: Path) -> Iterator[Row]:
    rng, count = random.Random(1), bench.scaled(40_000, least=10)
    rows = events(0, count).append_column("payload", pa.array([rng.randbytes(200) for _ in range(count)]))
    table = SmallFiles(folder, rows.schema)
    file = table.write(rows)
    copies = bench.scaled(10**10 // file.file_size_in_bytes + 1, least=2) if bench.wants("large") else 2
    table.append(table.linked(file) for _ in range(copies))
    name = f"{copies * file.file_size_in_bytes / 1e9:.1f} GB in {copies:,} files"
    yield rewrite(f"{name}, encoded anew", table, copies * count, *set_flags(ALL_FILES))
    order = "--set=rewrite-data-files.sort-order=country, account"
    yield rewrite(f"{name}, sorted as one group", table, copies * count, order, limit_mib=1_024)


def large_plan(bench: Bench, folder: Path) -> Row:
    """The limit does not cover it."""
    table = WideTable(bench)
    timing = time_run(folder, REWRITE_DATA, table.folder, "--dry-run", *set_flags(ALL_FILES))
    assert timing.json()["summary"]["files-planned"] == str(table.entries), timing.output
    return timed(f"Plan a rewrite of {table.entries:,} files", timing)
