"""Sweep orphans on MinIO, with 20 ms added to each request. Spark is left out: pyspark ships no S3 client."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bench import peers
from bench.options import Bench
from bench.report import Row, at_least, at_most, timed
from bench.tables import History, names_below, orphan_names, sql_catalog
from bench.timing import time_run
from harness.http_proxy import HttpProxy, Request
from harness.minio import Bucket, Minio, property_flags
from harness.product import Cli
from harness.s3_lake import ANY_AGE, set_flags
from harness.s3_protocol import is_delete, is_list, is_read

SNAPSHOTS, DELAY, PAGE = 10, 0.02, 1_000


class Objects:
    """A table's objects on MinIO's disk, where each is a folder with one file that does not know its own name."""

    def __init__(self, minio: Minio, bucket: Bucket) -> None:
        self._folder = minio.folder / "data" / bucket.name / "t"
        bucket.put("model")
        self._model = (self._folder.with_name("model") / "xl.meta").read_bytes()
        bucket.delete("model")

    def plant(self, names: list[str]) -> None:
        """Many times faster than a PUT each."""
        for name in names:
            os.makedirs(folder := f"{self._folder}/{name}", exist_ok=True)
            with open(f"{folder}/xl.meta", "wb", buffering=0) as file:
                file.write(self._model)

    def names(self) -> set[str]:
        """Without the folder markers that PyArrow writes."""
        return {name.removesuffix("/xl.meta") for name in names_below(self._folder) if "__XLDIR__" not in name}


def kind(request: Request) -> str:
    return "list" if is_list(request) else "read" if is_read(request) else "delete" if is_delete(request) else "write"


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    orphans, requests = list(orphan_names(bench.scaled(100_000))), list[str]()
    delete_times: list[float] = []

    def delay(request: Request) -> None:
        requests.append(kind(request))
        if is_delete(request):
            delete_times.append(time.monotonic())
        time.sleep(DELAY)

    with Minio() as minio, HttpProxy(minio.url, delay, record=False) as proxy:
        bucket = minio.new_bucket()
        table, objects = History(folder / "t", SNAPSHOTS, f"{bucket.url}/t"), Objects(minio, bucket)
        live = names_below(table.folder) - {"metadata/version-hint.text"}
        for name in live:
            bucket.put(f"t/{name}", (table.folder / name).read_bytes())
        catalog, slow = sql_catalog(folder, table.metadata_file, bucket.properties()), bucket.properties(proxy.url)
        cli = Cli("--data-dir", folder / "data-dir")
        cli("catalog", "add", "local", "--type", "sql", "--uri", catalog.properties["uri"], *property_flags(slow))

        def prepare() -> None:
            objects.plant(orphans)
            bench.settle()
            requests.clear()
            delete_times.clear()

        prepare()
        ours = time_run(folder / "data-dir", "clean-orphan-files", "local.db.t", *set_flags(ANY_AGE))
        assert objects.names() == live and ours.json()["summary"]["files-deleted"] == str(len(orphans)), ours.output
        table.assert_reads(catalog.load_table("db.t"), SNAPSHOTS)
        yield timed(f"{len(orphans):,} orphans: icesweep", ours)
        # The metadata file, and each snapshot's list and manifest.
        fewest = Counter(list=math.ceil((len(orphans) + len(live)) / PAGE), read=1 + 2 * SNAPSHOTS)
        fewest["delete"] = math.ceil(len(orphans) / PAGE)
        for name, counts in (("icesweep's requests", Counter(requests)), ("The fewest possible", fewest)):
            yield Row(name, f"{counts.total():,}: " + ", ".join(f"{n:,} {what}" for what, n in sorted(counts.items())))
        yield at_most("Requests / fewest", len(requests) / fewest.total(), 1.2)

        if bench.wants("zamboni"):
            prepare()
            zamboni = peers.zamboni_sweep(bench, folder, "--older-than-days", 0, properties=slow)
            left = objects.names()
            assert live <= left and (left == live or zamboni.was_stopped), "zamboni left the wrong files"
            yield timed("zamboni", zamboni, f"{len(requests):,} requests, {len(left - live):,} orphans left")
            yield at_least("zamboni / icesweep", zamboni.seconds / ours.seconds, 5, zamboni.was_stopped)
            if zamboni.was_stopped and len(delete_times) > 1:
                # It deletes one object a request, one after another.
                pace = (delete_times[-1] - delete_times[0]) / (len(delete_times) - 1)
                whole = zamboni.seconds + pace * len(left - live)
                yield at_least(f"The same, projected to {whole:,.0f} s from its pace", whole / ours.seconds, 5)
