"""Runs that between them bring out every key of a process's summary. Each function yields its processes."""

import json
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyiceberg.types import LongType

from harness.clock import tag_any_recent_snapshot
from harness.dated_tables import A_YEAR, FUTURE, OLD, append, create_dated, create_with_both_kinds_of_garbage, millis
from harness.http_proxy import HttpProxy
from harness.minio import Bucket
from harness.product import Cli
from harness.release.lake import refuse_deletes
from harness.s3_inventory import Inventory, rows_of
from harness.s3_lake import ANY_AGE, S3Lake
from harness.s3_protocol import slow_down
from harness.tables import EXPIRE_ALL, Lake, backdate, local, plant, rows

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
FLINK_JOB = "f" * 32


def processes(cli: Cli, work: Path, bucket: Bucket) -> Iterator[Any]:
    lake = Lake(work / "summaries")
    lake.register(cli)
    yield from sweeps(cli, lake)
    yield from expiries(cli, lake)
    yield from drops(cli, lake)
    yield from other_catalog(cli, lake, Lake(work / "other"))
    cli("catalog", "remove", "lake")
    with HttpProxy(bucket.endpoint) as proxy:
        yield from object_store(cli, S3Lake(work, bucket, proxy))


def run(cli: Cli, action: str, table: str, *flags: str, **settings: object) -> Any:
    """However it ends: a key that is lost is then reported by its name."""
    sets = [f"--set={name}={value}" for name, value in settings.items()]
    return json.loads(cli("-o", "json", "run", action, f"lake.db.{table}", *flags, *sets, status=None).stdout)


def sweeps(cli: Cli, lake: Lake) -> Iterator[Any]:
    lake.create("swept", {"write.metadata.path": f"file://{lake.warehouse.parent}/elsewhere"})
    yield run(cli, SWEEP, "swept")
    table = lake.create("messy")
    folder = local(table.location())
    respelled = plant(folder / "data/respelled.parquet")
    live = next(iter(table.scan().plan_files())).file
    # Its path, for which PyIceberg has no setter.
    live[1] = f"mount://{respelled}"
    with table.transaction() as commit, commit.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(live)
    plant(folder / "data/young", days=0)
    plant(folder / "data/from-the-future", days=-30)
    plant(folder / f"metadata/{FLINK_JOB}-00000-0-1-00001.avro", days=2)
    (folder / "data/link").symlink_to("nowhere")
    plant(folder / "data/planned")
    gone = plant(folder / "data/gone")
    yield (plan := run(cli, SWEEP, "messy", "--dry-run", **{"clean-orphan-file.min-existing-time-minutes": 1}))
    gone.unlink()
    plant(folder / "data/unplanned")
    yield cli.json("process", "apply", plan["processId"], status=None)
    yield run(cli, SWEEP, "messy", **{"trash.retention": "1d"})
    yield run(cli, "purge-trash", "messy")
    yield run(cli, SWEEP, "messy", **{"gc.enabled": "false"})


def expiries(cli: Cli, lake: Lake) -> Iterator[Any]:
    table = lake.catalog.create_table("db.expired", rows([]).schema)
    outside = lake.warehouse.parent / "outside"
    table.transaction().set_properties({"write.data.path": f"file://{outside}"}).commit_transaction()
    table.append(rows([1]))
    table.transaction().remove_properties("write.data.path").commit_transaction()
    table.manage_snapshots().create_tag(table.snapshots()[0].snapshot_id, "old", max_ref_age_ms=1).commit()
    table.update_schema().add_column("extra", LongType()).commit()
    table.update_spec().add_identity("part").commit()
    table.overwrite(rows([2]))
    table.append(rows([3]), {"flink.job-id": FLINK_JOB, "flink.max-committed-checkpoint-id": "1"})
    table.append(rows([4]))
    settings = EXPIRE_ALL | {"clean-expired-metadata": "true", "trash.retention": "1d"}
    yield run(cli, EXPIRE, "expired", "--dry-run", **settings)
    yield (expiry := run(cli, EXPIRE, "expired", **settings))
    yield cli.json("process", "restore", expiry["processId"], status=None)
    yield run(cli, "auto-create-tags", "expired", "--dry-run", **tag_any_recent_snapshot())
    yield run(cli, "auto-create-tags", "expired", **tag_any_recent_snapshot())


def drops(cli: Cli, lake: Lake) -> Iterator[Any]:
    create_with_both_kinds_of_garbage(lake.catalog)
    for action in ("clean-dangling-delete-files", "expire-data"):
        yield run(cli, action, "t", "--dry-run")
        yield run(cli, action, "t")
    lake.catalog.rename_table("db.t", "db.dropped")

    lake.catalog.update_namespace_properties("db", updates={"location": f"file://{lake.warehouse}/second"})
    table = create_dated(lake.catalog, pa.int64(), properties=A_YEAR)
    old, in_seconds = millis(OLD), int((OLD + timedelta(days=1)).timestamp())
    append(table, {1: old}, {2: millis(FUTURE)}, {3: old, 4: None}, {5: in_seconds})
    table.transaction().set_properties({"write.metadata.metrics.default": "none"}).commit_transaction()
    append(table, {6: old})
    cli("catalog", "sync", "lake")
    yield run(cli, "expire-data", "t", "--dry-run")


def other_catalog(cli: Cli, lake: Lake, other: Lake) -> Iterator[Any]:
    table = lake.create("shared")
    other.catalog.register_table("db.shared", table.metadata_location).append(rows([20]))
    backdate(local(table.location()))
    yield run(cli, SWEEP, "shared")


def object_store(cli: Cli, lake: S3Lake) -> Iterator[Any]:
    table = lake.create("remote")
    lake.register(cli, {"io.max-tries": "1"})
    with lake.proxy.applying(slow_down):
        yield run(cli, SWEEP, "remote")
    [spared] = lake.plant(table, "spared")
    with lake.proxy.applying(refuse_deletes):
        yield run(cli, SWEEP, "remote", **ANY_AGE)
    # It is on record, but young by the next job's settings.
    yield run(cli, SWEEP, "remote")
    inventory = Inventory(lake.bucket, lake.bucket)
    manifest = inventory.deliver(rows_of(lake.bucket).values())
    lake.bucket.delete(spared)
    yield run(cli, SWEEP, "remote", **{"inventory.location": manifest})
    yield run(cli, EXPIRE, "remote", **EXPIRE_ALL)
