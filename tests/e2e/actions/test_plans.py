"""Saved plans: the brake, reviewing a plan, and carrying it out."""

import csv
import io
import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from harness.effects import error_line, plant_orphan, size_of, untouched
from harness.product import serve
from harness.tables import EXPIRE_ALL, backdate, files_below, local, read_snapshots, rows
from harness.waiting import wait_for

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
SCHEDULED = {"clean-orphan-file.enabled": "true", "clean-orphan-files.interval": "1s"}


@pytest.fixture
def table(lake, cli):
    table = lake.create(properties=EXPIRE_ALL)
    lake.register(cli)
    return table


def plan(cli, action):
    return cli.run(action, "lake.db.t", "--dry-run")["processId"]


def apply(cli, process_id, status=0):
    return cli.json("process", "apply", process_id, status=status)


def set_properties(table, properties):
    table.transaction().set_properties(properties).commit_transaction()


def first_scheduled_run(cli, tmp_path):
    with serve(tmp_path / "data-dir", tmp_path / "serve.log") as node:
        process = wait_for("a scheduled run", lambda: cli.processes("--status", "success,failed"))[-1]
        node.terminate()
    return process


def test_the_brake_stops_an_unusual_scheduled_sweep_and_saves_its_plan(lake, cli, tmp_path):
    # A table property cannot release the brake.
    table = lake.create(properties=SCHEDULED | {"safety.brake.max-percent": "100"})
    before = read_snapshots(table)
    orphans = [plant_orphan(table, f"{number}.parquet", size=1) for number in range(1_000)]
    lake.register(cli)
    with untouched(lake.warehouse):
        stopped = first_scheduled_run(cli, tmp_path)
    process_id = stopped["processId"]
    assert (stopped["status"], stopped["retryNumber"], stopped["summary"]["plan"]) == ("FAILED", 0, "needs-review")
    assert "safety.brake.max-percent" in stopped["failMessage"]
    assert f"icesweep process apply {process_id}" in stopped["failMessage"]
    assert {(Path(file["path"]), file["state"]) for file in cli.files(process_id)} == {(o, "PLANNED") for o in orphans}

    assert apply(cli, process_id)["summary"]["files-deleted"] == "1000"
    assert not any(orphan.exists() for orphan in orphans) and read_snapshots(table) == before


@pytest.mark.parametrize(
    ("count", "size", "settings", "trips"),
    [
        (30, 1, {}, False),
        (2, 1, {"min-files": 2}, False),
        (2, 100_000, {"min-files": 2}, True),
        (30, 1, {"min-files": 2, "max-percent": 100}, False),
    ],
    ids=["few files", "a small share", "most of the bytes", "released"],
)
def test_the_brake_needs_both_a_count_and_a_share(count, size, settings, trips, lake, cli, tmp_path):
    table = lake.create(properties=SCHEDULED)
    orphans = [plant_orphan(table, f"{number}.parquet", size=size) for number in range(count)]
    lake.register(cli, *(f"--property=safety.brake.{name}={value}" for name, value in settings.items()))
    assert first_scheduled_run(cli, tmp_path)["status"] == ("FAILED" if trips else "SUCCESS")
    assert {orphan.exists() for orphan in orphans} == {trips}
    # Somebody is watching a run that was asked for.
    cli.run(SWEEP, "lake.db.t")
    assert not any(orphan.exists() for orphan in orphans)


def test_a_plan_is_listed_as_a_table_json_or_csv(table, cli):
    sizes = {str(plant_orphan(table, name, size=size)): size for name, size in [('a,"b" é', 2_048), ("c", 0)]}
    process_id = plan(cli, SWEEP)

    files = cli.files(process_id)
    assert {file["path"]: int(file["sizeBytes"]) for file in files} == sizes
    assert all(file["state"] == "PLANNED" and file["reason"].startswith("orphan") for file in files)
    records = csv.DictReader(io.StringIO(cli("-o", "csv", "process", "files", process_id).stdout))
    assert [(each["path"], each["size_bytes"], each["reason"]) for each in records] == [
        (file["path"], file["sizeBytes"], file["reason"]) for file in files
    ]
    text = cli("process", "files", process_id).stdout
    assert len(text.splitlines()) == 3 and "2.0 KiB" in text and all(path in text for path in sizes)


def test_a_plan_of_several_pages_has_one_heading_and_every_file(table, cli):
    orphans = sorted(str(plant_orphan(table, str(number), size=0)) for number in range(5_001))
    process_id = plan(cli, SWEEP)
    assert sorted(file["path"] for file in cli.files(process_id)) == orphans
    records = csv.DictReader(io.StringIO(cli("-o", "csv", "process", "files", process_id).stdout))
    assert sorted(record["path"] for record in records) == orphans


def test_an_applied_sweep_takes_only_planned_files_that_are_still_the_same_and_still_orphans(table, cli):
    same, resized, touched, committed, gone = (plant_orphan(table, name) for name in "abcde")
    pq.write_table(rows([99]), committed)
    backdate(committed)
    process_id = plan(cli, SWEEP)

    times = resized.stat()
    resized.write_bytes(b"longer" * 100)
    os.utime(resized, ns=(times.st_atime_ns, times.st_mtime_ns))
    backdate(touched, days=20)
    table.add_files([f"file://{committed}"])
    gone.unlink()
    plant_orphan(table, "unplanned")
    files, before = files_below(same.parent.parent), read_snapshots(table)

    summary = apply(cli, process_id)["summary"]
    assert files - files_below(same.parent.parent) == {same} and read_snapshots(table) == before
    assert (summary["files-deleted"], summary["files-dropped-from-plan"]) == ("1", "4")
    assert apply(cli, process_id)["summary"]["files-deleted"] == "0"


def test_an_applied_sweep_obeys_the_orphan_age_as_it_now_stands(table, cli):
    older, newer = plant_orphan(table, "older", days=30), plant_orphan(table, "newer", days=5)
    process_id = plan(cli, SWEEP)
    set_properties(table, {"clean-orphan-file.min-existing-time-minutes": "10d"})
    apply(cli, process_id)
    assert newer.exists() and not older.exists()


def test_an_applied_expiry_removes_exactly_its_plan(table, cli):
    process_id, folder = plan(cli, EXPIRE), local(table.location())
    planned = {Path(file["path"]) for file in cli.files(process_id)}
    # Now a fresh plan would take more.
    table.overwrite(rows([20]))
    files, size = files_below(folder), size_of(planned)

    summary = apply(cli, process_id)["summary"]
    assert files - files_below(folder) == planned and summary["bytes-freed"] == str(size)
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20)), [], [20]]


@pytest.mark.parametrize("change", ["retention", "tag"])
def test_an_applied_expiry_keeps_what_is_now_retained(change, table, cli):
    process_id, before = plan(cli, EXPIRE), read_snapshots(table)
    first, second, _ = before
    if change == "tag":
        table.manage_snapshots().create_tag(first, "audit").commit()
    else:
        set_properties(table, {"snapshot.keep.min-count": "2"})
    del before[second if change == "tag" else first]
    assert apply(cli, process_id)["summary"]["snapshots-expired"] == "1"
    assert read_snapshots(table.refresh()) == before


@pytest.mark.parametrize("action", [SWEEP, EXPIRE])
def test_a_plan_is_skipped_once_gc_is_disabled(action, table, lake, cli):
    plant_orphan(table)
    process_id = plan(cli, action)
    set_properties(table, {"gc.enabled": "false"})
    with untouched(lake.warehouse):
        assert "gc.enabled" in apply(cli, process_id)["summary"]["skipped"]


@pytest.mark.parametrize("action", [SWEEP, EXPIRE])
def test_a_plan_is_refused_for_another_table_of_the_same_name(action, table, lake, cli):
    orphan = plant_orphan(table)
    process_id = plan(cli, action)
    lake.catalog.drop_table("db.t")
    shutil.rmtree(local(table.location()) / "metadata")
    lake.create(properties=EXPIRE_ALL)
    with untouched(lake.warehouse):
        message = apply(cli, process_id, status=1)["failMessage"]
    assert str(table.metadata.table_uuid) in message and "make a new plan" in message and orphan.exists()


def test_a_plan_is_refused_once_the_table_has_moved(table, lake, cli):
    plant_orphan(table)
    process_id = plan(cli, SWEEP)
    moved = lake.warehouse / "moved/metadata/00009-moved.metadata.json"
    moved.parent.mkdir(parents=True)
    moved.write_text(table.metadata.model_copy(update={"location": str(moved.parent.parent)}).model_dump_json())
    lake.catalog.drop_table("db.t")
    lake.catalog.register_table("db.t", f"file://{moved}")
    with untouched(lake.warehouse):
        assert f"is at {moved.parent.parent}; make a new plan" in apply(cli, process_id, status=1)["failMessage"]


def test_an_empty_plan_removes_nothing_and_a_real_run_is_no_plan(table, lake, cli):
    real, empty = cli.run(SWEEP, "lake.db.t")["processId"], plan(cli, SWEEP)
    plant_orphan(table)
    with untouched(lake.warehouse):
        assert cli.files(empty) == [] and apply(cli, empty)["summary"]["files-deleted"] == "0"
        assert "--dry-run" in error_line(cli("process", "apply", real, status=1))
