"""Dry runs, reviewed plans and refusals of the two actions that write a snapshot."""

from pathlib import Path

import pytest

from harness.dated_tables import (
    FUTURE,
    OLD,
    append,
    create_dated,
    create_with_both_kinds_of_garbage,
    delete_first_rows,
    drop,
    head_of,
    paths_of,
    read_ids,
    utc,
)
from harness.drops import DANGLING, EXPIRE_DATA, dropped_by, manifest_rows, snapshot_of
from harness.effects import error_line, size_of, untouched
from harness.tables import files_below, local
from harness.tamper import cut_last_block, read_metadata, rewrite_avro

both_actions = pytest.mark.parametrize("action", [DANGLING, EXPIRE_DATA])


def dry_run(cli, lake, action):
    with untouched(lake.warehouse):
        return cli.run(action, "lake.db.t", "--dry-run")


def apply(cli, plan):
    return cli.json("process", "apply", plan["processId"])


def recorded(cli, process):
    return {Path(file["path"]): (file["kind"], file["state"]) for file in cli.files(process["processId"])}


def test_a_dry_run_shows_partitions_rows_and_bytes_and_applying_it_drops_no_more(lake, cli):
    table = create_dated(lake.catalog, transform="day")
    planned = paths_of(append(table, {1: OLD, 2: OLD}, {3: OLD}, {4: utc("2020-01-02")}))
    append(table, {5: FUTURE})
    lake.register(cli)

    plan = dry_run(cli, lake, EXPIRE_DATA)

    counts = [plan["summary"][f"{what}-planned"] for what in ("partitions", "files", "rows", "bytes")]
    assert counts == ["2", "3", "4", str(size_of(planned))]
    assert "2020-01-01" in plan["summary"]["partitions"] and "2020-01-02" in plan["summary"]["partitions"]
    assert recorded(cli, plan) == dict.fromkeys(planned, ("EXPIRED_DATA", "PLANNED"))
    listed = sorted((file["partition"], int(file["recordCount"])) for file in cli.files(plan["processId"]))
    assert listed == [("at_day=2020-01-01", 1), ("at_day=2020-01-01", 2), ("at_day=2020-01-02", 1)]

    append(table, {6: utc("2020-01-03")})
    applied = apply(cli, plan)

    assert {entry.path for entry in dropped_by(EXPIRE_DATA, head_of(table))} == planned
    assert recorded(cli, applied) == dict.fromkeys(planned, ("EXPIRED_DATA", "DROPPED"))
    assert read_ids(table) == [5, 6]


def test_a_delete_file_stays_for_an_expired_file_that_the_plan_lacks(lake, cli):
    table = create_dated(lake.catalog, properties={"data-expire.field": "at", "data-expire.level": "file"})
    files = append(table, {1: OLD, 2: OLD}, {3: utc("2021-01-01"), 4: utc("2021-01-01")})
    delete_first_rows(table, *files)
    between = table.current_snapshot().timestamp_ms - 1_600_000_000_000
    table.transaction().set_properties({"data-expire.retention-time": str(between)}).commit_transaction()
    lake.register(cli)
    plan = dry_run(cli, lake, EXPIRE_DATA)
    table.transaction().set_properties({"data-expire.retention-time": "1d"}).commit_transaction()

    apply(cli, plan)

    assert read_ids(table) == [4]


def test_a_planned_delete_file_stays_if_a_rollback_has_brought_its_data_back(lake, cli):
    table = create_dated(lake.catalog)
    first, second, third = append(table, {1: OLD, 2: OLD}, {3: OLD, 4: OLD}, {5: OLD, 6: OLD})
    dangling, revived, unplanned = (delete_first_rows(table, file) for file in (first, second, third))
    drop(table, first)
    before_the_drop = table.current_snapshot().snapshot_id
    drop(table, second)
    lake.register(cli)
    plan = dry_run(cli, lake, DANGLING)
    assert recorded(cli, plan) == dict.fromkeys([dangling, revived], ("DANGLING_DELETES", "PLANNED"))
    assert plan["summary"]["bytes-planned"] == str(size_of([dangling, revived]))
    table.manage_snapshots().rollback_to_snapshot(before_the_drop).commit()
    drop(table, third)

    applied = apply(cli, plan)

    assert [entry.path for entry in dropped_by(DANGLING, head_of(table))] == [dangling]
    assert recorded(cli, applied) == {dangling: ("DANGLING_DELETES", "DROPPED")}
    assert unplanned.exists() and read_ids(table) == [4]


def test_a_table_without_delete_files_gets_no_commit(lake, cli):
    table = create_dated(lake.catalog, properties={"format-version": "1"})
    lake.register(cli)
    with untouched(lake.warehouse):
        cli.run(DANGLING, "lake.db.t")
    append(table, {1: OLD})
    with untouched(lake.warehouse):
        cli.run(DANGLING, "lake.db.t")


@both_actions
def test_gc_disabled_skips_and_a_pause_refuses(lake, cli, action):
    create_with_both_kinds_of_garbage(lake.catalog, {"gc.enabled": "False"})
    lake.register(cli)

    with untouched(lake.warehouse):
        assert "gc.enabled" in cli.run(action, "lake.db.t")["summary"]["skipped"]
        cli("cluster", "pause")
        assert "pause" in error_line(cli("run", action, "lake.db.t", status=1))


@both_actions
@pytest.mark.parametrize("damage", ["missing", "cut short"])
def test_a_damaged_data_manifest_does_not_make_its_deletes_dangle(lake, cli, action, damage):
    table = create_with_both_kinds_of_garbage(lake.catalog)
    rows = manifest_rows(snapshot_of(read_metadata(head_of(table))))
    [manifest] = [local(path) for path, row in rows.items() if not row["content"] and row["existing_rows_count"]]
    rewrite_avro(manifest)
    manifest.unlink() if damage == "missing" else cut_last_block(manifest)
    lake.register(cli)
    files = files_below(lake.warehouse)

    assert manifest.name in error_line(cli("run", action, "lake.db.t", status=1))
    assert files_below(lake.warehouse) == files


def test_new_manifests_go_where_the_table_keeps_its_metadata(lake, cli, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    table = create_with_both_kinds_of_garbage(lake.catalog, {"write.metadata.path": f"file://{elsewhere}"})
    lake.register(cli)

    with untouched(lake.warehouse):
        cli.run(DANGLING, "lake.db.t")

    assert len(dropped_by(DANGLING, head_of(table))) == 1
    assert read_ids(table) == [2, 4]
