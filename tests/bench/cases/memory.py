"""Sweep a generated S3 listing with a worker process. Each live entry has 20 columns of statistics."""

import time
from collections.abc import Iterator
from pathlib import Path

from bench.generated_bucket import GeneratedBucket
from bench.options import Bench
from bench.report import Row, under
from bench.timing import resident_mib
from harness.http_proxy import HttpProxy
from harness.minio import ACCESS_KEY, REGION, SECRET_KEY
from harness.product import coordinator, worker


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    orphans = bench.scaled(1_000_000)
    bucket = GeneratedBucket(bench, orphans)
    with HttpProxy(rule=bucket, record=False) as server:
        env = {
            "AWS_ENDPOINT_URL": server.url,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": REGION,
            "ICESWEEP_CACHE_DIR": str(folder / "cache"),
        }
        with (
            coordinator(f"sqlite:{folder}/store.db", folder / "coordinator.log") as node,
            worker(node.url, folder / "worker.log", env=env) as sweeper,
        ):
            sweeper.wait_for_log("connected to a coordinator")
            start = time.perf_counter()
            process = node.cli.run("clean-orphan-files", bucket.url)
            seconds = time.perf_counter() - start
            worker_mib, coordinator_mib = (resident_mib(each.process.pid, peak=True) for each in (sweeper, node))
    assert int(process["summary"]["files-scanned"]) >= bucket.listed, process
    # A collision of hashes may keep an orphan, but never take a live file.
    assert bucket.deleted <= bucket.orphans() and len(bucket.deleted) >= orphans * 0.999, process
    yield Row(f"{bucket.listed - orphans:,} live, {bucket.listed:,} listed", f"{seconds:.1f} s")
    yield Row("Orphans deleted", f"{len(bucket.deleted):,} of {orphans:,}")
    yield under("The worker's peak RSS", worker_mib, 256, "MiB")
    yield Row("The coordinator's peak RSS, on SQLite", f"{coordinator_mib:.1f} MiB")
