"""Merge small files on MinIO through a proxy, with and without 20 ms added to each request. Verification is on."""

import io
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFileContent

from bench.options import Bench
from bench.report import Row, at_most, timed
from bench.small_files import described, events
from bench.timing import Timing, median, time_run
from harness.compaction import REWRITE_DATA
from harness.http_proxy import HttpProxy
from harness.minio import Minio
from harness.product import Cli
from harness.s3_lake import S3Lake

DELAY = 0.02


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    files, each = bench.scaled(2_000, least=5), bench.scaled(1_500, least=20)
    rows = events(0, files * each)
    with Minio() as minio, HttpProxy(minio.url, record=False) as proxy:
        lake = S3Lake(folder, minio.new_bucket(), proxy)
        table = lake.catalog.create_table("db.t", rows.schema, properties={"write.parquet.compression-codec": "zstd"})
        with table.transaction() as commit, commit.update_snapshot().fast_append() as snapshot:
            for start in range(0, len(rows), each):
                part, contents = rows.slice(start, each), io.BytesIO()
                pq.write_table(
                    pa.table(part.columns, schema=schema_to_pyarrow(table.schema())), contents, compression="zstd"
                )
                lake.bucket.put(url := f"{table.location()}/data/{start}.parquet", contents.getvalue())
                snapshot.append_data_file(described(url, contents.tell(), DataFileContent.DATA, each))
        original = lake.bucket.keys()
        lake.register(Cli("--data-dir", folder / "data-dir"))

        def once(delay: float) -> Timing:
            proxy.rule = lambda _: time.sleep(delay)
            timing = time_run(folder / "data-dir", REWRITE_DATA, "lake.db.t")
            assert lake.catalog.load_table("db.t").scan().to_arrow().sort_by("id").cast(rows.schema) == rows
            lake.catalog.drop_table("db.t")
            for key in lake.bucket.keys() - original:
                lake.bucket.delete(key)
            lake.catalog.register_table("db.t", table.metadata_location)
            return timing

        prompt, delayed = map(median, zip(*[(once(0), once(DELAY)) for _ in bench.rounds], strict=True))
    yield timed(f"{len(rows):,} rows in {files:,} files", prompt, f"{prompt.json()['summary']['requests-read']} reads")
    yield timed("With the delay", delayed)
    yield at_most("With the delay / without", delayed.seconds / prompt.seconds, 1.5)
